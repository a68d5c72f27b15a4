"""Calling the user's functions."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from robustlib._core.compiling import eagerly
from robustlib._core.devices import no_autocast
from robustlib._core.validation import require_finite, require_floats

Function = Callable[[Tensor], Tensor]


@contextmanager
def evaluating() -> Iterator[None]:
    """Run every module that this thread calls in evaluation mode, then put it back.

    A hook finds the modules, since they may be hidden inside a plain function.
    """
    thread = threading.get_ident()
    switched: list[nn.Module] = []

    def switch(module: nn.Module, _: object) -> None:
        if module.training and threading.get_ident() == thread:
            switched.extend(part for part in module.modules() if part.training)
            for part in switched:
                part.training = False

    handle = register_module_forward_pre_hook(switch)
    try:
        with eagerly():
            yield
    finally:
        handle.remove()
        for module in switched:
            module.training = True


@contextmanager
def solving(like: Tensor) -> Iterator[None]:
    """Evaluation mode and full precision, with gradients only where asked for."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        no_autocast(like.device),
        evaluating(),
    ):
        yield


def rows_of(name: str, function: Function, inputs: Tensor) -> Tensor:
    """``function(inputs)``, which must keep the rows and their gradient."""
    if not callable(function):
        raise TypeError(
            f"{name} must be a function of a batch, got {type(function).__name__}. "
            "Pass a module or a function."
        )
    outputs = function(inputs)
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
        got = (
            list(outputs.shape)
            if isinstance(outputs, Tensor)
            else type(outputs).__name__
        )
        raise ValueError(
            f"{name} must return a tensor with one row for each of {len(inputs)} "
            f"inputs, got {got}. Apply it row by row along the first axis."
        )
    if inputs.requires_grad and torch.is_grad_enabled() and not outputs.requires_grad:
        raise ValueError(
            f"{name} must be differentiable, got an output with no gradient. "
            "Remove no_grad, detach and NumPy from it."
        )
    return outputs


def read_latents(name: str, value: Tensor, *, single: bool = False) -> Tensor:
    """Checked latents as ``[batch, d]``, cut off from any graph."""
    require_floats(name, value)
    if value.ndim != 2 and not (single and value.ndim == 1):
        raise ValueError(
            f"{name} must have shape {'[d] or ' * single}[batch, d], got "
            f"{list(value.shape)}. Give each point one row, and reshape it inside "
            "your function."
        )
    require_finite(name, value)
    return value.detach().reshape(-1, value.shape[-1])


def require_same_shape(
    name: str, value: Tensor, other_name: str, other: Tensor
) -> None:
    if value.shape != other.shape:
        raise ValueError(
            f"{name} must have the shape of {other_name}, {list(other.shape)}, got "
            f"{list(value.shape)}. Use expand to repeat a row."
        )
