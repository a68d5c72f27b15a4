"""How a model's features respond to a nuisance, by each way of measuring it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from robustlib._core.attack import unit_rows
from robustlib._core.devices import no_autocast, widened
from robustlib._core.validation import require_finite
from robustlib.matching._nuisance import Nuisance
from robustlib.matching._replay import Replay
from robustlib.matching._taps import Model, Tapped
from robustlib.matching._unfused import unfused

_MOST_PASSES, _ROWS_FOR_SPREAD = 4096, 8


class Response:
    """Runs the clean pass, and then measures against it.

    If the model is ``pure``, the clean pass waits for the one shifted view.
    """

    def __init__(
        self,
        model: Model,
        tapped: Tapped,
        nuisance: Nuisance,
        normalize: bool | str,
        positions: str | None,
        *,
        keep_buffers: bool,
        validate: bool,
        pure: bool,
    ) -> None:
        self._validate, self._pure = validate, pure
        self._tapped, self._normalize, self._positions = tapped, normalize, positions
        self._replay = Replay(model, tapped.device)
        if tapped.input is not None:  # refuse before the pass can change a buffer
            _require_fit(tapped.input, nuisance, positions)
            if validate and not math.isfinite(tapped.input.sum().item()):
                require_finite("x", tapped.input)
        if pure and tapped.input is not None:
            self._given = tapped.input
        else:
            with self._replay.first(keep_buffers=keep_buffers):
                self.clean = tapped.run()
            self._given = self.clean.source
        self._source = widened(self._given.detach())
        _require_fit(self._source, nuisance, positions)
        self._nuisance = nuisance.to(self._source)
        #: The axes between the batch and those that the nuisance describes.
        self._places = self._source.shape[1 : -len(nuisance.input_shape)]

    @cached_property
    def _divisors(self) -> list[Tensor | float]:
        return [self._divisor(features) for features in self.clean.features]

    def penalty(self, method: str, probes: int, step: float | None) -> Tensor:
        if method == "exact":
            total = self._exact()
        elif method == "jvp":
            total = self._along(self._draw() for _ in range(probes)) / probes
        else:
            one = self._source.new_ones(())
            scale = self._small_step(step) if method == "paired" else one
            views = (self._difference(self._draw(), scale) for _ in range(probes))
            total = sum_of(views) / probes if probes > 1 else next(views)
        if self._validate and not math.isfinite(total.item()):
            for features in self.clean.features:
                require_finite("The features", features)
            require_finite("The penalty", total[None])
        return total

    def _draw(self) -> Tensor:
        batch = len(self._source)
        if self._positions == "independent":
            shifts = self._nuisance.sample(batch * self._places.numel())
            return shifts.view(self._source.shape)
        shape = [batch, *[1] * len(self._places), *self._nuisance.input_shape]
        return self._nuisance.sample(batch).view(shape)

    def _small_step(self, step: float | None) -> Tensor:
        """A step that is small beside the moved coordinates' spread, yet not lost."""
        source, shares = self._source, self._nuisance._shares
        coarse = (
            torch.is_autocast_enabled(source.device.type)
            or self._given.dtype != source.dtype
            or (not self._pure and self._tapped.rounds_inside(self.clean))
        )
        rows = source[:: max(1, len(source) // _ROWS_FOR_SPREAD)].reshape(
            -1, len(shares)
        )
        mean = rows.mean(0)
        # Rounding goes with the values' size, so their mean keeps a little of its say.
        squares = (
            (rows - mean)
            .square_()
            .mean(0)
            .addcmul_(mean, mean, value=1 if coarse else 1e-4)
        )
        size = (squares * shares).sum().sqrt()
        step = step or (0.1 if coarse else 0.01)
        return size.where(size > 0, 1) * (step / (self._nuisance._reach or 1))

    def _difference(self, shift: Tensor, scale: Tensor) -> Tensor:
        def move(source: Tensor) -> Tensor:
            # In place where it fits, since fresh memory costs more than the sum.
            fits = source is self._tapped.input and source.shape == shift.shape
            if fits and source.is_contiguous():
                return shift.mul_(scale).add_(source).to(source.dtype)
            return source.addcmul(shift, scale).to(source.dtype)

        shifted = self._again(move)
        clean = map(self._prepared, self.clean.features)
        squares = self._mean_square(
            [a - b for a, b in zip(shifted, clean, strict=True)]
        )
        # Rounding in BatchNorm could leave a trace where the nuisance is zero.
        return squares / scale / scale if self._nuisance._reach else 0 * squares

    def _linearised(self) -> tuple[Tensor, list[Tensor]]:
        """A zero shift, and the features as differentiable functions of it."""
        if torch.is_inference_mode_enabled():
            raise ValueError(
                "The methods 'jvp' and 'exact' need autograd, got inference_mode. "
                "Use torch.no_grad(), or method='paired'."
            )
        shift = torch.zeros_like(self._source, requires_grad=True)
        with unfused():
            layers = self._again(
                lambda source: source + shift.to(source.dtype), bare=True
            )
        if not _reaches(shift, layers):
            raise ValueError(
                "The features must be differentiable in the shift, and autograd finds "
                "no path. Remove no_grad or detach from the encoder and freeze weights "
                "with requires_grad_(False), or use method='paired'."
            )
        # The zero keeps in the graph a layer that the shift does not reach.
        return shift, [features + 0 * shift.sum() for features in layers]

    def _along(self, directions: Iterator[Tensor]) -> Tensor:
        """The sum of the mean squares of J d, over the directions d.

        Jᵀu is linear in u, so its gradient in u gives J d by reverse mode alone, which
        far more layers support than forward mode.
        """
        keep_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            shift, layers = self._linearised()
            dummies = [torch.zeros_like(f, requires_grad=True) for f in layers]
            (pulled,) = torch.autograd.grad(layers, shift, dummies, create_graph=True)
        options = {"retain_graph": True, "create_graph": keep_graph}
        slopes = (
            torch.autograd.grad(pulled, dummies, d.expand_as(pulled), **options)
            for d in directions
        )
        return sum_of(map(self._mean_square, slopes))

    def _exact(self) -> Tensor:
        nuisance = self._nuisance
        forward = nuisance.rank + (
            nuisance.input_shape.numel() if nuisance.floor else 0
        )
        forward *= self._places.numel() if self._positions == "independent" else 1
        backward = sum(features.shape[1] for features in self.clean.features)
        if min(forward, backward) > _MOST_PASSES:
            raise ValueError(
                f"method='exact' may take at most {_MOST_PASSES} passes, and needs "
                f"{min(forward, backward)} here. Use method='jvp' with more probes."
            )
        if 0 < forward <= backward:
            return self._along(self._directions())
        return self._by_feature()

    def _directions(self) -> Iterator[Tensor]:
        rows, size = (
            self._nuisance.factor.flatten(1),
            self._nuisance.input_shape.numel(),
        )
        if self._nuisance.floor:
            identity = torch.eye(size, dtype=rows.dtype, device=rows.device)
            rows = torch.cat([rows, math.sqrt(self._nuisance.floor) * identity])
        places = self._places.numel() if self._positions == "independent" else 1
        shape = (self._places if places > 1 else ()) + self._nuisance.input_shape
        for place in range(places):
            for row in rows:
                yield torch.nn.functional.pad(
                    row, (place * size, (places - 1 - place) * size)
                ).view(shape)

    def _by_feature(self) -> Tensor:
        """The exact penalty from the Jacobian's rows, one backward pass for each."""
        rows, keep_graph = self._nuisance.factor.flatten(1), torch.is_grad_enabled()
        with torch.enable_grad():
            shift, layers = self._linearised()
            sums = [features.sum(0) for features in layers]
            totals = []
            for features, divisor in zip(sums, self._divisors, strict=True):
                for feature in features:
                    (slope,) = torch.autograd.grad(
                        feature, shift, retain_graph=True, create_graph=keep_graph
                    )
                    slope = slope.reshape(len(slope), -1, rows.shape[1])
                    slope = slope.sum(1) if self._positions == "shared" else slope
                    with no_autocast(slope.device):
                        along = (slope @ rows.T).square().sum()
                    floor = self._nuisance.floor * slope.square().sum()
                    totals.append((along + floor) / divisor)
        return sum_of(t if keep_graph else t.detach() for t in totals)

    def _again(
        self, shift: Callable[[Tensor], Tensor], *, bare: bool = False
    ) -> list[Tensor]:
        if self._pure:
            self.clean, layers = self._tapped.run_both(self._given, shift(self._given))
        else:
            with self._replay.again():
                layers = self._tapped.run(shift, bare=bare).features
        return [self._prepared(features) for features in layers]

    def _prepared(self, features: Tensor) -> Tensor:
        return unit_rows(features) if self._normalize is True else features

    def _divisor(self, features: Tensor) -> Tensor | float:
        """What one layer's sum of squares over the batch is divided by."""
        count = len(features) * len(self.clean.features)
        if self._normalize != "spread":
            return count
        if len(features) < 2:
            raise ValueError(
                "normalize='spread' needs a batch of two or more, got one example. "
                "Drop a last short batch, or use normalize=True."
            )
        # A copy, since the caller may yet work on the features in place.
        spread = features.clone().var(0).sum()
        return count * spread.clamp(min=torch.finfo(features.dtype).tiny)

    def _mean_square(self, changes: Sequence[Tensor]) -> Tensor:
        pairs = zip(changes, self._divisors, strict=True)
        return sum_of(change.square().sum() / divisor for change, divisor in pairs)


def sum_of(terms: Iterator[Tensor]) -> Tensor:
    return sum(terms, next(terms))


def _reaches(leaf: Tensor, outputs: list[Tensor]) -> bool:
    waiting, seen = [output.grad_fn for output in outputs], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if getattr(node, "variable", None) is leaf:
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


def _require_fit(source: Tensor, nuisance: Nuisance, positions: str | None) -> None:
    wanted, found = list(nuisance.input_shape), list(source.shape[1:])
    if wanted != (found[-len(wanted) :] if positions else found):
        raise ValueError(
            f"The nuisance must describe what is shifted, one example of shape "
            f"{found}, got one for {wanted}. Estimate it on that input, not on the "
            "features; if it describes the last axes only, pass positions=."
        )
