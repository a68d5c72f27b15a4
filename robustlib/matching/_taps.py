"""Runs a model with a shift added at one place and features read at others."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robustlib._core.compiling import unwrapped
from robustlib._core.devices import widened
from robustlib._core.validation import require_floats, require_tensor

_LAST_OPERATIONS = 32
Model = Callable[..., Any]
Layer = str | nn.Module
Inputs = Tensor | Mapping[str, Any]


class Pass(NamedTuple):
    """What the model returned, what the shift is added to, and the features read."""

    output: Any
    source: Tensor
    features: list[Tensor]


class Tapped:
    def __init__(
        self, model: Model, x: Inputs, at: Layer | None, layers: Sequence[Layer] | None
    ) -> None:
        if not callable(model):
            raise TypeError(
                f"The model must be a module or a function, got "
                f"{type(model).__name__}. Pass it first, and its input second."
            )
        if layers is not None and (isinstance(layers, str | nn.Module) or not layers):
            raise TypeError(
                f"layers must be a non-empty list, got {layers!r}. Put one in a list."
            )
        self._model, self._x = model, x
        self._key = at if isinstance(x, Mapping) and at in x else None
        self._at = None if at is None or self._key else _find(model, at)
        self._layers = [_find(model, layer) for layer in layers or ()]
        #: The input, if that is what gets shifted.
        self.input: Tensor | None = None
        if self._at is None:
            x = x[self._key] if self._key else x  # type: ignore[index]
            if not isinstance(x, Tensor) or not x.is_floating_point():
                kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
                raise TypeError(
                    f"x must be a tensor of floats to be shifted, got {kind}. Convert "
                    "it, or pass at=: the key of a dict, or for token ids the "
                    "embedding layer."
                )
            require_floats("x", widened(x[:1]) if x.ndim else x)
            self.input = x
        given = x.values() if isinstance(x, Mapping) else [x]
        first = next((value for value in given if isinstance(value, Tensor)), x)
        require_tensor("x", first)
        self.device: torch.device = first.device  # type: ignore[union-attr]

    def run(
        self, shift: Callable[[Tensor], Tensor] | None = None, *, bare: bool = False
    ) -> Pass:
        """One pass, in which ``shift`` maps the source to its replacement.

        A ``bare`` one bypasses DistributedDataParallel, which would take an inner
        derivative for the step's own backward pass.
        """
        model = unwrapped(self._model) if bare else self._model
        sources, read = (
            list[Tensor](),
            {layer: list[Tensor]() for layer in self._layers},
        )

        recording, downstream = torch.is_grad_enabled(), list[bool]()

        def inject(module: object, inputs: object, output: Any) -> Any:
            # The copies are safe from a later in-place operation.
            sources.append(_tensor_of("at", output).detach().clone())
            if shift is None:
                return None
            moved = shift(_tensor_of("at", output))
            return moved if isinstance(output, Tensor) else (moved, *output[1:])

        def keep(module: nn.Module, inputs: object, output: Any) -> None:
            if recording and not torch.is_grad_enabled() and _is_trainable(module):
                raise ValueError(
                    "Each of layers must record its gradient, got one that runs under "
                    "no_grad or reentrant checkpointing. Name the checkpointed block."
                )
            downstream.append(bool(sources))
            read[module].append(_tensor_of("Each of layers", output).clone())

        x = self._x
        if self.input is not None:
            sources.append(self.input)
            # A copy, since the model may work on its input in place.
            x = self.input.clone() if shift is None else shift(self.input)
            x = {**self._x, self._key: x} if self._key else x  # type: ignore[dict-item]
        with ExitStack() as hooks:
            if self._at is not None:
                hooks.enter_context(self._at.register_forward_hook(inject))
            for layer in read:
                hooks.enter_context(layer.register_forward_hook(keep))
            output = model(**x) if isinstance(x, Mapping) else model(x)
        if len(sources) != 1 or not all(read.values()):
            raise ValueError(
                "at= must run once in a pass and each of layers= at least once, got "
                f"{len(sources)} and {[len(seen) for seen in read.values()]} times. "
                "Name modules that the model calls."
            )
        if read and not any(downstream):
            raise ValueError(
                "One of layers= must run after at=, and all ran before it, so the "
                "penalty would be zero. Name a later layer."
            )
        features: list[Any] = [f for seen in read.values() for f in seen]
        features = features or [getattr(output, "logits", output)]
        return Pass(output, sources[0], [_flat(f, len(sources[0])) for f in features])

    def rounds_inside(self, clean: Pass) -> bool:
        """Whether the model itself turns to half precision, as under Accelerate."""
        if hasattr(unwrapped(self._model), "_original_forward"):  # Accelerate's mark
            return True
        nodes = [features.grad_fn for features in clean.features]
        for node in itertools.islice(nodes, _LAST_OPERATIONS):  # grows as it goes
            results = getattr(node, "_input_metadata", ())
            if any(result.dtype in (torch.half, torch.bfloat16) for result in results):
                return True
            nodes += [earlier for earlier, _ in getattr(node, "next_functions", ())]
        return False

    def run_both(self, x: Tensor, moved: Tensor) -> tuple[Pass, list[Tensor]]:
        """The clean pass of a pure model, and the moved input's features."""
        if x.ndim == 2:  # one double batch is faster for rows, and slower for images
            clean, shifted = self._model(torch.cat([x, moved])).chunk(2)
            clean = clean.clone()  # the caller may work on it in place
        else:
            clean, shifted = self._model(x), self._model(moved)
        return Pass(clean, x, [_flat(clean, len(x))]), [_flat(shifted, len(x))]


def _is_trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def _find(model: Model, layer: Layer) -> nn.Module:
    if isinstance(layer, nn.Module):
        return layer
    named: dict[str, nn.Module] = {}
    if isinstance(model, nn.Module):
        named = dict(unwrapped(model).named_modules()) | dict(model.named_modules())
    if layer not in named:
        raise ValueError(
            f"A layer must be a module or one of the model's names, such as "
            f"{list(named)[1:9]}, got {layer!r}. If the model is a function, pass the "
            "module itself."
        )
    return named[layer]


def _tensor_of(name: str, output: Any) -> Tensor:
    first = output[0] if isinstance(output, tuple) and output else output
    if not isinstance(first, Tensor):
        raise TypeError(
            f"{name} must be a module that returns a tensor or a tuple that starts "
            f"with one, got one that returns {type(output).__name__}. Name another."
        )
    return first


def _flat(features: Any, batch: int) -> Tensor:
    if not isinstance(features, Tensor) or not features.is_floating_point():
        kind = (
            features.dtype if isinstance(features, Tensor) else type(features).__name__
        )
        raise TypeError(
            f"The model must return a tensor of floats, got {kind}. Wrap it in a "
            "function that picks the features, or pass layers=."
        )
    if features.shape[:1] != (batch,):
        raise ValueError(
            f"Features must have a first axis of the batch's {batch} examples, got "
            f"shape {list(features.shape)}. Use batch_first, and do not pool the batch."
        )
    return widened(features.reshape(batch, -1))
