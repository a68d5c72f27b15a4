"""Whether a sample pins down the nuisance's leading directions."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robustlib._core.randomness import own_generator
from robustlib._core.validation import require_alike, require_integer
from robustlib.matching._engine.pairing import PairingTest
from robustlib.matching._engine.sketch import require_stack

_SPLITS, _LEAST_STABILITY, _LEAST_EVIDENCE = 6, 0.5, 2.5


@dataclass(frozen=True)
class Preflight:
    r"""What :func:`preflight` found. Print it for a verdict in words.

    Attributes:
        rank: the number of directions :math:`r` that was tested.
        spectrum: all the estimate's eigenvalues, largest first, before any cut.
        eigengap: :math:`s_r / s_{r+1}`. It is reported, and decides nothing: noise
            can have a large one.
        stability: the squared cosine of the *largest* angle between the subspaces
            of two random halves of the sample. At 1 they agree.
        evidence: in standard errors, how much more one half's :math:`r`-th direction
            moves the other half than its next direction does. For noise it is near 0.
        paired: false if the clean inputs were given, and the shifts look like the
            differences between unrelated inputs.
    """

    rank: int
    spectrum: Tensor
    eigengap: float
    stability: float
    evidence: float
    paired: bool = True

    @property
    def passed(self) -> bool:
        """Whether the stability is above 0.5 and the evidence above 2.5, on pairs."""
        clear = self.stability > _LEAST_STABILITY and self.evidence > _LEAST_EVIDENCE
        return clear and self.paired

    def __str__(self) -> str:
        verdict = "passed" if self.passed else "FAILED; try another rank or more data"
        verdict = verdict if self.paired else "FAILED; the rows are not pairs"
        return (
            f"rank {self.rank}: eigengap {self.eigengap:.3g}, stability "
            f"{self.stability:.2f}, evidence {self.evidence:.1f}: {verdict}"
        )


def preflight(
    deltas: Tensor, *, rank: int, seed: int = 0, clean: Tensor | None = None
) -> Preflight:
    """Test, before training, whether shifts determine a subspace of this rank.

    A pass says that the estimate is repeatable. It cannot say that the shifts are the
    ones that you will meet. Passing takes at least 14 shifts, however clean they are.
    Chapter: :doc:`/book/matching/estimating`.

    Args:
        deltas: ``[n, *input_shape]``, independent of each other.
        rank: below half of ``n``, and below the size of one input.
        seed: for the random halves.
        clean: the unshifted inputs, shaped like ``deltas``. Pass them if the shifts
            come from two arrays: rows out of order give a repeatable estimate too, of
            the data's own spread, and only these can reveal it.

    Example:
        >>> import torch
        >>> from robustlib.matching import preflight
        >>> noise = torch.randn(200, 10, generator=torch.Generator().manual_seed(0))
        >>> preflight(noise, rank=1).passed
        False
        >>> preflight(noise * torch.tensor([5] + [1] * 9), rank=1).passed
        True
    """
    require_stack("deltas", deltas, decomposed=True)
    pairing = PairingTest()
    if clean is not None:
        require_stack("clean", clean)
        require_alike("clean", clean, "deltas", deltas)
        if clean.shape != deltas.shape:
            raise ValueError(
                f"clean must have the shape of deltas, {list(deltas.shape)}, got "
                f"{list(clean.shape)}. Pass the input of each shift."
            )
        pairing.add(clean, clean + deltas)
    return replace(_report([deltas], rank, seed), paired=not pairing.unpaired)


def preflight_domains(
    source: Tensor, target: Tensor, *, rank: int, seed: int = 0
) -> Preflight:
    """:func:`preflight` for the unpaired samples of :meth:`Nuisance.from_domains`.

    Example:
        >>> import torch
        >>> from robustlib.matching import preflight_domains
        >>> x = torch.randn(400, 10, generator=torch.Generator().manual_seed(0))
        >>> preflight_domains(x[:200], x[200:] + 1, rank=1).passed
        True
    """
    require_stack("source", source, decomposed=True)
    require_stack("target", target, decomposed=True)
    require_alike("target", target, "source", source)
    if source.shape[1:] != target.shape[1:]:
        raise ValueError(
            f"target must hold inputs of the source's shape {list(source.shape[1:])}, "
            f"got {list(target.shape[1:])}. Resize one to match."
        )
    return _report([target - source.mean(0), source - source.mean(0)], rank, seed)


def _report(samples: list[Tensor], rank: int, seed: int) -> Preflight:
    """``samples`` is the shifts alone, or a target and the source to subtract."""
    sizes, width = [len(sample) for sample in samples], samples[0][0].numel()
    most = min(min(sizes) // 2, width) - 1
    if require_integer("rank", rank, minimum=1) > most:
        raise ValueError(
            f"rank must be below half the sample and below an input's size, so at most "
            f"{most}, got {rank}. Lower it, or pass more data."
        )
    rows = torch.cat(samples).detach().flatten(1)
    if len(rows) < width:  # only the rows' own span matters
        rows = torch.linalg.qr(rows.T, mode="r").R.T
    rounding = torch.finfo(rows.dtype).eps ** (4 / 3)
    samples = list(rows.split(sizes))
    spectrum = _decompose(samples)[0]
    kept, next_one = spectrum[rank - 1 : rank + 1].tolist()
    least = spectrum[0].item() * (rounding if len(samples) == 1 else rounding**0.5)
    if kept <= least:
        return Preflight(rank, spectrum, 1.0, 0.0, 0.0)

    generator = own_generator("halves", seed)
    stability = evidence = 0.0
    for _ in range(_SPLITS):
        orders = (torch.randperm(n, generator=generator, device="cpu") for n in sizes)
        shuffled = [
            sample[order] for sample, order in zip(samples, orders, strict=True)
        ]
        halves = [[sample[start::2] for sample in shuffled] for start in (0, 1)]
        axes = [_decompose(half)[1][: rank + 1] for half in halves]
        cosines = torch.linalg.svdvals(axes[0][:rank] @ axes[1][:rank].T)
        stability += cosines[-1].item() ** 2 / _SPLITS
        for found, other in zip(axes, halves[::-1], strict=True):
            evidence += _evidence(found[-2:], other) / (2 * _SPLITS)
    gap = kept / next_one if next_one > least else math.inf
    return Preflight(rank, spectrum, gap, stability, evidence)


def _decompose(samples: list[Tensor]) -> tuple[Tensor, Tensor]:
    if len(samples) == 1:
        _, scales, axes = torch.linalg.svd(samples[0], full_matrices=False)
        return scales.square() / len(samples[0]), axes
    target, source = samples
    offset, centred = target.mean(0) - source.mean(0), [s - s.mean(0) for s in samples]
    gain, loss = (rows.T @ rows / (len(rows) - 1) for rows in centred)
    values, axes = torch.linalg.eigh(gain - loss + offset.outer(offset))
    return values.flip(0), axes.flip(1).T


def _evidence(pair: Tensor, samples: list[Tensor]) -> float:
    """A z-score, on rows not used to find them, for the first direction of a pair."""
    squares = [(sample @ pair.T).square() for sample in samples]
    tiny = torch.finfo(pair.dtype).tiny
    leads = [square[:, 0] - square[:, 1] for square in squares]
    if len(leads) == 1:
        # Bounded, so that a few wild rows cannot decide.
        shares = leads[0] / squares[0].sum(1).clamp(min=tiny)
        return (shares.sum() / shares.norm().clamp(min=tiny)).item()
    target, source = leads
    error = (target.var() / len(target) + source.var() / len(source)).sqrt()
    return ((target.mean() - source.mean()) / error.clamp(min=tiny)).item()
