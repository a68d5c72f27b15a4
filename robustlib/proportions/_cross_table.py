"""Ecological inference: from two tables of totals to the table that crosses them.

Chapter: "Recipe: crossing two tables of totals".

    n_bg, z_bc   bag b's members of group g, and of class c
    p_gc         the mean, over bags, of group g's share in class c
    D_g          diag p_g − p_g p_gᵀ, the covariance of one member's class
    ρ            the correlation of two members of one group in one bag

A bag's own shares vary round p_g as under a Dirichlet law. Group g then adds
n_bg p_g to the mean of z_b, and C_bg = n_bg (1 + (n_bg − 1) ρ) D_g to its covariance
V_b. The last class follows from the others, so vectors of classes leave it out.
"""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from robustlib._core.memory import HOST, require_memory
from robustlib._core.validation import require_number
from robustlib._core.warning import outside_the_library
from robustlib.proportions._engine.simplex import MOST_MISFIT, OnSimplices
from robustlib.proportions._saddlepoint import saddlepoint

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Array = NDArray[np.float64]
_MOST_ROUNDS, _TOLERANCE = 500, 1e-6
_SPARE_BAGS = 5  # beyond one for each group, to measure ρ


@dataclass(frozen=True, eq=False, repr=False)
class CrossTable:
    """What :func:`cross_table` found. Each table is ``[groups, classes]``.

    Attributes:
        shares: the estimated share of each group's members that is in each class.
        low: the lower end of its interval.
        high: the upper end.
        bounds: the least and the greatest shares that the totals allow. Unlike the
            interval, they assume nothing.
        correlation: :math:`\\rho`. A share :math:`p` varies between bags with the
            standard deviation :math:`\\sqrt{\\rho\\, p (1 - p)}`.
        misfit: by how many standard errors the totals ask for a negative share. Over
            4, they contradict the model, and the interval should not be trusted. A
            small value does not confirm the model.
        converged: whether the estimate had stopped changing.
        rounds: how many rounds the fit took.
    """

    shares: "DataFrame"
    low: "DataFrame"
    high: "DataFrame"
    bounds: tuple["DataFrame", "DataFrame"]
    correlation: float
    misfit: float
    converged: bool
    rounds: int

    def __repr__(self) -> str:
        from robustlib.proportions._engine.sheets import describe

        return describe(self)

    def plot(self) -> "Figure":
        """Draw each share with its interval and its bounds, a panel to a group."""
        from robustlib._core.optional import load

        draw = load("robustlib.proportions._engine.picture", "draw", needs="matplotlib")
        return draw(self)


def cross_table(
    groups: "DataFrame",
    totals: "DataFrame",
    *,
    sizes: Any = None,
    remainder: str | None = None,
    level: float = 0.95,
    confounding: float = 0.0,
) -> CrossTable:
    r"""Estimate how each group divides among the classes, from each bag's totals.

    Say that every precinct reports its voters by age, and its votes by party. This
    estimates the votes by age. Its model is

    .. math:: \mathbb{E}\, z_b = \sum_g n_{bg}\, p_g , \qquad
        \operatorname{Cov} z_b = \sum_g n_{bg} \big(1 + (n_{bg} - 1) \rho\big)
        \big(\operatorname{diag} p_g - p_g p_g^\top\big) ,

    in which a group's shares vary at random between bags. It assumes that they do not
    vary *with the make-up of the bag*. No table of totals can confirm that, and where
    it fails the interval is wrong, so report ``bounds`` too. It needs pandas.
    Chapter: :doc:`/book/recipes/group-totals`.

    Args:
        groups: ``[bags, groups]``, each bag's members of each group.
        totals: ``[bags, classes]``, and of each class. Rows are matched by their index.
            Cells may be text, such as ``"1,250"`` or ``"40%"``.
        sizes: ``[bags]``, each bag's members. With it, either table may hold shares
            or percentages in place of counts.
        remainder: a name for one more class, such as ``"did not vote"``, which takes
            the members that ``totals`` leaves out.
        level: of the interval.
        confounding: widen the interval to allow for shares that follow a bag's make-up,
            with a correlation of about this size. Try 0.25 and 0.5, to see how much
            of a conclusion rests on the assumption.

    Example:
        >>> import pandas as pd
        >>> from robustlib.proportions import cross_table
        >>> young = pd.Series([200, 100, 300, 400, 500, 600, 700, 800])
        >>> ages = pd.DataFrame({"young": young, "old": 1000 - young})
        >>> votes = pd.DataFrame({"yes": [310, 270, 390, 430, 510, 550, 630, 670]})
        >>> cross_table(ages, votes, remainder="no").shares.round(1)
               yes   no
        young  0.8  0.2
        old    0.2  0.8
    """
    from robustlib.proportions._engine.sheets import read_two_tables

    if require_number("level", level, zero=False) >= 1:
        raise ValueError(f"level must be below 1, got {level}. Pass 0.95 for 95%.")
    if require_number("confounding", confounding) > 1:
        raise ValueError(
            f"confounding must be at most 1, got {confounding}. Pass a correlation."
        )
    n, z, labelled = read_two_tables(groups, totals, sizes, remainder)
    _require_enough(n, z)
    members = n.sum(0)[:, None]  # [G, 1]

    # Arithmetic alone: a cell holds no more than its row or its column, and no less
    # than the column has left once all other groups have been put in it.
    others = n.sum(1, keepdims=True) - n
    least = np.maximum(z[:, None] - others[..., None], 0).sum(0) / members
    most = np.minimum(z[:, None], n[..., None]).sum(0) / members

    p, uncertainty, rho, rounds = _fit(n, z[:, :-1])
    cells, variance = _share_out(n, z[:, :-1], p, uncertainty, rho)
    shares = (_fit_margins(cells, n, z).sum(0) / members).clip(least, most)
    variance = variance / members**2 + confounding**2 * rho * _exposure(n, z)
    spare = len(n) - n.shape[1]
    low, high = _interval(shares, variance, least, most, level, spare)

    converged = rounds < _MOST_ROUNDS
    if not converged:
        warnings.warn(
            f"The estimate must settle, and was still changing after {rounds} rounds. "
            "Merge the smallest groups or classes. The bounds still hold.",
            stacklevel=outside_the_library(),
        )
    misfit = OnSimplices(*p.shape).misfit(*_regression(n, z[:, :-1], p, rho))
    if misfit > MOST_MISFIT:
        warnings.warn(
            f"The totals ask for a share that is {misfit:.0f} standard errors below "
            "zero, so shares do depend on the make-up of a bag. Rely on the bounds, "
            "and not on the interval.",
            stacklevel=outside_the_library(),
        )
    shares, low, high = map(labelled, (shares, low, high))
    bounds = labelled(least), labelled(most)
    return CrossTable(shares, low, high, bounds, rho, misfit, converged, rounds)


def _covariances(n: Array, p: Array, rho: float) -> Array:
    """C_bg, as ``[B, G, q − 1, q − 1]``."""
    D = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
    return (n * (1 + np.maximum(n - 1, 0) * rho))[..., None, None] * D


def _fit(n: Array, z: Array) -> tuple[Array, Array, float, int]:
    """The mean shares p, their covariance, ρ, and the rounds taken.

    This is Goodman's regression of z on n, with each bag weighted by the inverse of
    V_b, and with every valid set of shares equally likely beforehand.
    """
    G, k = n.shape[1], z.shape[1]
    valid = OnSimplices(G, k)
    p, rho = np.full((G, k), 1 / (k + 1)), 1.0
    for rounds in range(1, _MOST_ROUNDS + 1):  # noqa: B007
        before = p
        p, uncertainty = valid.refine(*_regression(n, z, p, rho))
        rho = _correlation(n, z, p)
        if abs(p - before).max() < _TOLERANCE:
            break
    return p, uncertainty, rho, rounds


def _regression(n: Array, z: Array, p: Array, rho: float) -> tuple[Array, Array]:
    """The two sides of the normal equations, ``[G k, G k]`` and ``[G k]``."""
    weight = np.linalg.inv(_covariances(n, p, rho).sum(1))  # V_b⁻¹, [B, k, k]
    information = np.einsum("bg,bh,bcd->gchd", n, n, weight, optimize=True)
    evidence = np.einsum("bg,bcd,bd->gc", n, weight, z, optimize=True)
    return information.reshape(p.size, p.size), evidence.ravel()


def _correlation(n: Array, z: Array, p: Array) -> float:
    """The ρ at which the residuals are as large as the model says."""
    from scipy.optimize import brentq  # SciPy is slow to import

    residuals = (z - n @ p)[..., None]  # [B, k, 1]
    expected = (len(n) - n.shape[1]) * z.shape[1]
    V_0, V_1 = (_covariances(n, p, rho).sum(1) for rho in (0, 1))

    def excess(rho: float) -> float:
        V = V_0 + rho * (V_1 - V_0)
        return float((residuals * np.linalg.solve(V, residuals)).sum() - expected)

    if excess(0) <= 0 or excess(1) >= 0:
        return float(excess(0) > 0)
    return float(brentq(excess, 0, 1, xtol=1e-15))


def _share_out(
    n: Array, z: Array, p: Array, uncertainty: Array, rho: float
) -> tuple[Array, Array]:
    """Each bag's table, ``[B, G, q]``, and the variance of the error in their sum.

    A group takes a part of its bag's residual, in proportion to the variance that it
    adds: the gain is K_bg = C_bg V_b⁻¹.
    """
    G, k = p.shape
    C = _covariances(n, p, rho)
    K = C @ np.linalg.inv(C.sum(1))[:, None]
    cells = n[..., None] * p + np.einsum("bgcd,bd->bgc", K, z - n @ p)
    cells = np.concatenate([cells, n[..., None] - cells.sum(2, keepdims=True)], 2)

    # The sum errs because each bag has shares of its own, and because p is uncertain.
    own = (C - K @ C).sum(0)  # [G, k, k]
    direct = np.einsum("g,gh,cd->gchd", n.sum(0), np.eye(G), np.eye(k))
    slope = direct - np.einsum("bgcd,bh->gchd", K, n, optimize=True)  # of the sum, in p
    slope = slope.reshape(G, k, G * k)
    covariance = own + slope @ uncertainty @ slope.transpose(0, 2, 1)
    last = covariance.sum((1, 2))
    return cells, np.column_stack([covariance.diagonal(axis1=1, axis2=2), last])


def _exposure(n: Array, z: Array) -> Array:
    """The squared bias of each share, ``[G, q]``, for each unit of ρ and correlation².

    Let all shares of a bag move with its make-up x, by γᵀx. The regression credits
    group g with the share that it would have in a bag of its own, x = e_g, while its
    members really live at a mean make-up x_g. So it is off by γᵀ(e_g − x_g).
    """
    G, make_up = n.shape[1], n / n.sum(1, keepdims=True)
    gaps = (np.eye(G) - n.T @ make_up / n.sum(0)[:, None])[:, :-1]  # e_g − x_g
    spread = np.atleast_2d(np.cov(make_up[:, :-1].T, aweights=n.sum(1)))
    leverage = (gaps @ np.linalg.pinv(spread) * gaps).sum(1) / (G - 1)  # [G]
    overall = z.sum(0) / z.sum()
    return np.outer(leverage, overall * (1 - overall))


def _fit_margins(cells: Array, n: Array, z: Array) -> Array:
    """Raise any negative cell to nearly zero, and tilt each table to its totals."""
    with torch.device("cpu"):
        log_p = torch.tensor(cells.clip(min=1e-6)).log().log_softmax(2)
        _, tilted = saddlepoint(log_p, z, torch.tensor(n), validate=True)
    return n[..., None] * tilted.numpy()


def _interval(
    shares: Array, variance: Array, least: Array, most: Array, level: float, spare: int
) -> tuple[Array, Array]:
    """Quantiles of the beta law between the bounds that has this mean and variance."""
    from scipy import stats

    tail = (1 + level) / 2
    # Student's allowance for having estimated ρ from the spare bags.
    variance = variance * (stats.t.ppf(tail, spare) / stats.norm.ppf(tail)) ** 2
    width = np.maximum(most - least, 1e-12)
    mean = ((shares - least) / width).clip(1e-9, 1 - 1e-9)
    size = mean * (1 - mean) * width**2 / np.maximum(variance, 1e-18) - 1
    size = size.clip(1, 1e9)
    low, high = stats.beta.interval(level, mean * size, (1 - mean) * size)
    low, high = (least + width * end for end in (low, high))
    return low.clip(least, shares), high.clip(shares, most)


def _require_enough(n: Array, z: Array) -> None:
    (B, G), q = n.shape, z.shape[1]
    if B < G + _SPARE_BAGS:
        raise ValueError(
            f"{G} groups need at least {G + _SPARE_BAGS} bags with members, got {B}. "
            "Merge groups, or use totals for smaller areas."
        )
    needed = 8 * (6 * B * G * q**2 + 2 * B * G**2 + 6 * (G * q) ** 2)
    work = f"A table of {G} groups and {q} classes, from {B} bags,"
    require_memory(work, needed, HOST, "Merge groups or classes.")
