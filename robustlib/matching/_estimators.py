"""The ways to estimate a nuisance, which are class methods of Nuisance."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from robustlib._core.attack import worst_shift
from robustlib._core.validation import require_alike, require_integer, require_tensor
from robustlib._core.warning import outside_the_library
from robustlib.matching._engine.pairing import PairingTest
from robustlib.matching._engine.sketch import (
    Batches,
    Sketch,
    batches_of,
    signed_spectrum,
)


class Estimators:
    def __init__(self, rows: Tensor, floor: Tensor | float = 0.0) -> None:
        raise NotImplementedError

    @classmethod
    def from_deltas(
        cls, deltas: Batches, *, rank: int | None = None, floor: bool = False
    ) -> Self:
        r"""Estimate :math:`\Sigma = \frac1n \sum_i \delta_i \delta_i^\top` from shifts.

        The shifts are not centred: a constant offset has no covariance, yet it moves
        a model's output.

        Like every estimator, this takes one tensor or an iterable of batches. With a
        ``rank``, a stream needs memory for a few hundred inputs only: it keeps its
        strongest ``max(256, 4 * rank)`` directions as it goes, and is exact if the
        shifts span no more. Chapter: :doc:`/book/matching/estimating`.

        Args:
            deltas: ``[n, *input_shape]``. Each is a shifted input minus *the same*
                input unshifted. For unrelated inputs use :meth:`from_domains`.
            rank: keep at most this many leading eigendirections. All by default.
            floor: spread the variance that ``rank`` cuts off over all directions, so
                that the trace is kept.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> deltas = torch.tensor([[3.0, 1.0], [3.0, -1.0]])
            >>> Nuisance.from_deltas(deltas, rank=1).spectrum()[0]
            tensor([9.0000])
            >>> Nuisance.from_deltas(deltas.split(1), rank=1, floor=True)
            Nuisance(rank=1, input_shape=[2], trace=10, floor=1)
        """
        sketch = Sketch("deltas", batches_of("deltas", deltas), rank)
        _, scales, axes = torch.linalg.svd(sketch.rows, full_matrices=False)
        scales, axes = scales[:rank], axes[:rank]  # [rank] and [rank, size]
        level = scales.new_zeros(())
        if floor and (others := axes.shape[1] - len(axes)):
            level = (sketch.trace - scales.square().sum()).clamp(min=0) / others
            scales = (scales.square() - level).clamp(min=0).sqrt()
        return cls((scales[:, None] * axes).unflatten(1, sketch.shape), level)

    @classmethod
    def from_pairs(cls, clean: Batches, shifted: Batches, **options: Any) -> Self:
        """D1: :meth:`from_deltas` of the same inputs, recorded both ways.

        It warns if the rows show no sign of being pairs, as when one side was shuffled.
        Here and below, ``options`` are its ``rank`` and ``floor``.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> x = torch.randn(50, 4)
            >>> Nuisance.from_pairs(x, x + 0.5, rank=1)
            Nuisance(rank=1, input_shape=[4], trace=1)
        """
        return cls.from_deltas(
            _differences("clean", clean, "shifted", shifted), **options
        )

    @classmethod
    def from_isotropic_noise(cls, deltas: Batches) -> Self:
        r"""D2: :math:`\hat\sigma^2 I`, with :math:`\hat\sigma^2` the mean square entry.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_isotropic_noise(torch.tensor([[3.0, -1.0]]))
            Nuisance(rank=0, input_shape=[2], trace=10, floor=5)
        """
        sums, entries = [], 0
        for batch in batches_of("deltas", deltas):
            sums.append(batch.square().sum())
            entries += batch.numel()
        return cls(batch[:0], torch.stack(sums).sum() / entries)

    @classmethod
    def from_augmentations(
        cls,
        x: Batches,
        augmentations: Sequence[Callable[[Tensor], Tensor]],
        **options: Any,
    ) -> Self:
        r"""D3: the second moment of :math:`a_k(x) - x`, averaged over the :math:`a_k`.

        Each augmentation maps a batch to a batch of the same shape, and may be random.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> modes = [lambda x: x + 1, lambda x: 3 * x]
            >>> Nuisance.from_augmentations(torch.ones(8, 2), modes, rank=1)
            Nuisance(rank=1, input_shape=[2], trace=5)
        """
        if not isinstance(augmentations, Sequence) or not augmentations:
            raise TypeError(
                f"augmentations must be a non-empty list, got {augmentations!r}. "
                "Put a single function in a list of one."
            )
        deltas = (
            delta
            for batch in batches_of("x", x)
            for augment in augmentations
            for delta in _differences(
                "x", batch, "its augmentation", augment(batch.clone()), test=False
            )
        )
        return cls.from_deltas(deltas, **options)

    @classmethod
    def from_domains(
        cls, source: Batches, target: Batches, *, rank: int | None = None
    ) -> Self:
        r"""D4: the positive part of :math:`C_T - C_S + \mu\mu^\top`, without pairs.

        :math:`C_S` and :math:`C_T` are the covariances of the two samples, which may
        differ in size, and :math:`\mu` is the difference of their means. It assumes
        that the target is the source plus an independent shift. Its error grows with
        the spread of the data, so set a ``rank``, and see :func:`preflight_domains`.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> source = torch.tensor([[3.0, 0], [-3.0, 0]])
            >>> Nuisance.from_domains(source, source + torch.tensor([0, 2]), rank=1)
            Nuisance(rank=1, input_shape=[2], trace=4)
        """
        before, source_mean, source_offset = _centred("source", source, rank)
        after, target_mean, target_offset = _centred("target", target, rank)
        require_alike("target", target_mean, "source", source_mean)
        if after.shape != before.shape:
            raise ValueError(
                f"target must hold inputs of the source's shape {list(before.shape)}, "
                f"got {list(after.shape)}. Resize one to match."
            )
        # C_T − C_S + μμᵀ, as the rows that it adds and those that it subtracts.
        values, axes = signed_spectrum(
            torch.cat([after.rows, source_offset, target_mean - source_mean]),
            torch.cat([before.rows, target_offset]),
        )
        kept = min(rank or len(values), max(1, int((values > 0).sum())))
        rows = values[:kept, None].clamp(min=0).sqrt() * axes[:kept]
        return cls(rows.unflatten(1, before.shape))

    @classmethod
    def from_coordinates(
        cls, x: Batches, mask: Tensor, *, rank: int | None = None
    ) -> Self:
        """D5: the covariance of the coordinates in ``mask``, and zero elsewhere.

        It has the right range, and the right size only if those coordinates will move
        as much as they vary in ``x``. ``mask`` is boolean, shaped like one input.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> x = torch.tensor([[5.0, 1.0], [-5.0, 3.0]])
            >>> Nuisance.from_coordinates(x, torch.tensor([False, True])).dense()
            tensor([[0.0000, 0.0000],
                    [0.0000, 2.0000]])
        """
        require_tensor("mask", mask)

        def picked(batch: Tensor) -> Tensor:
            if (
                mask.dtype != torch.bool
                or mask.shape != batch.shape[1:]
                or not mask.any()
            ):
                raise ValueError(
                    f"mask must be booleans of shape {list(batch.shape[1:])}, not all "
                    f"False, got {mask.dtype} of shape {list(mask.shape)}. Mark each "
                    "coordinate that the nuisance moves."
                )
            return batch[:, mask]

        sketch, _, offset = _centred("x", map(picked, batches_of("x", x)), rank)
        values, axes = signed_spectrum(sketch.rows, offset)
        rows = axes.new_zeros(len(axes[:rank]), *mask.shape)
        rows[:, mask] = values[:rank, None].clamp(min=0).sqrt() * axes[:rank]
        return cls(rows)

    @classmethod
    def from_sequences(
        cls, sequences: Batches, *, lag: int = 1, **options: Any
    ) -> Self:
        r"""D6: half the second moment of :math:`x_{t + \text{lag}} - x_t`.

        ``sequences`` is ``[n, time, *input_shape]``, each with a content that stays
        the same. If the nuisance has the correlation :math:`\rho` at that lag, this
        estimates :math:`(1 - \rho)\,\Sigma`, so it misses what never changes.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_sequences(torch.tensor([[[7.0], [9.0], [7.0]]]))
            Nuisance(rank=1, input_shape=[1], trace=2)
        """
        require_integer("lag", lag, minimum=1)

        def steps(batch: Tensor) -> Tensor:
            if batch.ndim < 3 or batch.shape[1] <= lag:
                raise ValueError(
                    f"sequences must be [n, time, *input_shape] with over {lag} steps, "
                    f"got {list(batch.shape)}. For one, pass sequences[None]."
                )
            return (batch[:, lag:] - batch[:, :-lag]).flatten(0, 1) / math.sqrt(2)

        return cls.from_deltas(
            map(steps, batches_of("sequences", sequences)), **options
        )

    @classmethod
    def from_style_pairs(cls, first: Batches, second: Batches, **options: Any) -> Self:
        """D7: half the second moment of the difference between two styles of a content.

        Both sides carry a random style, hence the half, and what all styles share
        cancels. If ``first`` is a neutral original, use :meth:`from_pairs`.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> Nuisance.from_style_pairs(torch.tensor([[7.0]]), torch.tensor([[9.0]]))
            Nuisance(rank=1, input_shape=[1], trace=2)
        """
        deltas = _differences("first", first, "second", second)
        return cls.from_deltas((delta / math.sqrt(2) for delta in deltas), **options)

    @classmethod
    def from_attack_steps(
        cls,
        loss: Callable[[Tensor, Tensor], Tensor],
        batches: Iterable[tuple[Tensor, Tensor]],
        *,
        radius: float,
        steps: int = 5,
        norm: str = "l2",
        **options: Any,
    ) -> Self:
        """D7: the second moment of the shifts that projected gradient ascent finds.

        They depend on the model, so they go stale as it trains.

        Args:
            loss: ``loss(x, y)``, through a model that you have put in evaluation mode.
            batches: pairs ``(x, y)``, such as a DataLoader's.
            radius: the largest shift.
            steps: of the ascent.
            norm: ``"l2"`` or ``"linf"``.
            options: ``rank`` and ``floor``.

        Example:
            >>> import torch
            >>> from robustlib.matching import Nuisance
            >>> batch = torch.zeros(4, 2), torch.ones(4)
            >>> Nuisance.from_attack_steps(
            ...     lambda x, y: (x[:, 0] - y).square(), [batch], radius=0.5
            ... ).dense()
            tensor([[0.2500, 0.0000],
                    [0.0000, 0.0000]])
        """

        def attack(x: Tensor, y: Tensor) -> Tensor:
            (x,) = batches_of("x", x)
            return worst_shift(lambda moved: loss(moved, y), x, radius, steps, norm)

        return cls.from_deltas(itertools.starmap(attack, batches), **options)


def _differences(
    name: str, before: Batches, other_name: str, after: Batches, *, test: bool = True
) -> Iterator[Tensor]:
    pairing = PairingTest()
    pairs = itertools.zip_longest(
        batches_of(name, before), batches_of(other_name, after)
    )
    for a, b in pairs:
        if a is None or b is None or a.shape != b.shape:
            shapes = ["no batch" if t is None else list(t.shape) for t in (a, b)]
            raise ValueError(
                f"{name} and {other_name} must pair up row by row, got {shapes[0]} and "
                f"{shapes[1]}. For samples without pairs, use from_domains."
            )
        require_alike(other_name, b, name, a)
        if test:
            pairing.add(a, b)
        yield b - a
    if pairing.unpaired:
        warnings.warn(
            f"{name} and {other_name} should hold the same inputs in the same order, "
            "yet a row is no more like its partner than like any other. The estimate "
            "is then the data's own spread. Line the rows up, or use from_domains.",
            stacklevel=outside_the_library(),
        )


def _centred(
    name: str, data: Batches, rank: int | None
) -> tuple[Sketch, Tensor, Tensor]:
    """A sketch about a provisional mean, the true mean, and the offset between them.

    The sample covariance is rowsᵀrows − offsetᵀoffset.
    """
    batches = batches_of(name, data)
    first = next(batches)
    origin = first.mean(0)  # near enough to the mean to keep a large offset out
    moved = (
        b - origin if b.shape[1:] == origin.shape else b
        for b in itertools.chain([first], batches)
    )
    sketch = Sketch(name, moved, rank)
    if sketch.count < 2:
        raise ValueError(f"{name} must have at least 2 rows, got 1. Pass more.")
    bessel = math.sqrt(sketch.count / (sketch.count - 1))
    sketch.rows = sketch.rows * bessel
    return sketch, (origin.flatten() + sketch.mean)[None], bessel * sketch.mean[None]
