"""Checks in floating point. They can refute a statement, but never prove one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlib._core.validation import require_number
from robustlib.proofs._evidence import NUMERICAL, Evidence, Refuted, Undecided

_STANDARD_ERRORS = 4.5
_FEWEST_DRAWS = 100
_FALSE_ALARMS = 1e-5


def close(
    left: Any, right: Any, *, tolerance: float, sample: str, seed: int | None = None
) -> Evidence:
    r"""Check :math:`|l - r| \le \text{tolerance}\,(1 + |r|)` in every entry.

    Args:
        left: a number, array or tensor.
        right: the same shape, or one number.
        tolerance: absolute plus relative.
        sample: what was tried, in words.
        seed: the seed that drew the sample, if it is random.

    Example:
        >>> from robustlib.proofs import close
        >>> close([0.1 + 0.2], [0.3], tolerance=1e-12, sample="one sum").scope
        'one sum; tolerance 1e-12'
    """
    left, right = _pair(left, right)
    _bound(abs(left - right), left, right, tolerance)
    return _evidence(sample, seed, f"tolerance {tolerance:g}")


def at_most(
    smaller: Any, larger: Any, *, tolerance: float, sample: str, seed: int | None = None
) -> Evidence:
    """Check ``smaller <= larger`` in every entry, with the slack of :func:`close`.

    Example:
        >>> import numpy as np
        >>> from robustlib.proofs import at_most
        >>> x = np.linspace(-3, 3, 61)
        >>> at_most(1 + x, np.exp(x), tolerance=1e-12, sample="61 points").strength
        'numerical'
    """
    smaller, larger = _pair(smaller, larger)
    _bound(smaller - larger, smaller, larger, tolerance)
    return _evidence(sample, seed, f"tolerance {tolerance:g}")


def monte_carlo(draws: Any, mean: Any, *, resolution: float, seed: int) -> Evidence:
    """Check that independent draws average to ``mean``, within 4.5 standard errors.

    It refutes a true mean of nearly Gaussian draws at most once in 100,000 calls,
    however many entries there are. The distance that refutes also grows with the draws'
    skew, but a small sample underrates a long tail: for such draws allow one false
    alarm in 1,000. No rate covers values so rare and large that no draw hints at them.

    Args:
        draws: ``[n, ...]``, with ``n`` at least 100.
        mean: the claimed expectation, ``[...]``.
        resolution: the widest band that counts as agreement. Draws too noisy for it
            leave the check undecided, so a small sample cannot pass by being vague.
        seed: the seed that made the draws.

    Example:
        >>> import numpy as np
        >>> from robustlib.proofs import monte_carlo
        >>> draws = np.random.default_rng(0).normal(size=100_000) ** 2
        >>> monte_carlo(draws, 1, resolution=0.05, seed=0).scope
        '100,000 draws; seed 0; 4.5 standard errors, at most 0.05'
    """
    require_number("resolution", resolution, zero=False)
    single = "float32" in str(getattr(draws, "dtype", ""))
    rounding = 1e-6 if single else 1e-12
    draws = np.atleast_1d(_array(draws))
    if len(draws) < _FEWEST_DRAWS:
        raise Undecided(
            f"A mean needs at least {_FEWEST_DRAWS} draws, got {len(draws)}. Draw more."
        )
    estimate, mean = _pair(draws.mean(0), mean)
    # The spread of numbers that are all alike is rounding, and no standard error.
    varies = np.ptp(draws, axis=0) > rounding * abs(estimate)
    error = np.where(varies, draws.std(0, ddof=1) / np.sqrt(len(draws)), np.inf)
    miss, band = abs(estimate - mean), _STANDARD_ERRORS * error
    excess = miss - _refuting_distance(draws) * error - rounding * abs(estimate)
    _bound(excess, estimate, mean, 1e-12)
    if not varies.all():
        raise Undecided(
            "The draws of some entry are all alike, so its error is unknown: a rare "
            "value may not have come up. Draw more, or check that entry with close()."
        )
    if (miss > band).any():
        raise Undecided(
            f"The draws miss the mean by {(miss / error).max():.1f} standard errors, "
            "which neither confirms nor refutes it. Draw more."
        )
    if band.max() > resolution:
        raise Undecided(
            f"The draws fix the mean to within {band.max():.2g}, and the resolution "
            f"asked for is {resolution:g}. Draw more."
        )
    rule = f"{_STANDARD_ERRORS} standard errors, at most {resolution:g}"
    return _evidence(f"{len(draws):,} draws", seed, rule)


def _refuting_distance(draws: NDArray[np.float64]) -> Any:
    """In standard errors, for each entry: Student's quantile, with Bonferroni's rule.

    A skewed mean has one tail longer, by (2z² + 1) / 6 · skew / √n to first order. The
    draws that fall short are those that underrate the skew, so that is taken 3 times.
    """
    from scipy import stats  # it is slow to import

    count, entries = len(draws), draws[0].size
    z = max(_STANDARD_ERRORS, stats.t.isf(_FALSE_ALARMS / (4 * entries), count - 1))
    centred = draws - draws.mean(0)
    spread = centred.std(0)
    skew = ((centred / np.where(spread > 0, spread, 1)) ** 3).mean(0)
    return z + 3 * (2 * z**2 + 1) / 6 * abs(skew) / np.sqrt(count)


def _array(value: Any) -> NDArray[np.float64]:
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if np.iscomplexobj(value):
        raise TypeError(
            f"A numerical check compares real numbers, got {value}. "
            "Stack the real and imaginary parts."
        )
    array = np.asarray(value, dtype=np.float64)
    if array.size == 0 or not np.isfinite(array).all():
        raise Undecided(
            f"A numerical check needs finite numbers, got {array}. "
            "Mend the computation that produced them."
        )
    return array


def _pair(left: Any, right: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    left, right = _array(left), _array(right)
    if left.shape != right.shape and left.ndim and right.ndim:
        raise ValueError(
            f"Both sides must have one shape, got {left.shape} and {right.shape}. "
            "Reshape one; only a single number is broadcast."
        )
    left, right = np.broadcast_arrays(left, right)
    return left, right


def _bound(excess: Any, left: Any, right: Any, tolerance: float) -> None:
    if require_number("tolerance", tolerance) >= 1:
        raise ValueError(
            f"tolerance is relative too and must be below 1, got {tolerance}. "
            "Rescale both sides."
        )
    failures = np.flatnonzero(excess > tolerance * (1 + abs(right)))
    if len(failures):
        # Rounded, so that round-off near zero reads the same on every machine.
        a, b = (round(side.flat[failures[0]], 12) + 0.0 for side in (left, right))
        digits = next((n for n in range(3, 17) if f"{a:.{n}g}" != f"{b:.{n}g}"), 17)
        raise Refuted(f"found {a:.{digits}g} against {b:.{digits}g}")


def _evidence(sample: str, seed: int | None, rule: str) -> Evidence:
    parts = [sample, rule] if seed is None else [sample, f"seed {seed}", rule]
    return Evidence(NUMERICAL, "; ".join(parts))
