"""Further passes through a model that repeat the first in all but their input.

They draw the same dropout masks, start from the same buffers and leave the model's own
alone. BatchNorm uses the first pass's batch statistics, so that one example's shift
does not reach another and cannot be normalised away.
"""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robustlib._core.modes import each_module


class Replay:
    def __init__(self, model: object, device: torch.device) -> None:
        self._model, self._device = model, device
        self._buffers: list[tuple[nn.Module, str, Tensor]] = []
        self._batch_norm = _BatchStatistics()
        self._watch = not isinstance(model, nn.Module)

    @contextmanager
    def first(self, *, keep_buffers: bool) -> Iterator[None]:
        """An ordinary pass; ``keep_buffers`` discards its updates as well."""
        self._torch = _torch_state(self._device)
        self._python = random.getstate()
        self._numpy: Any = np.random.get_state()  # noqa: NPY002
        with ExitStack() as stack:

            def visit(module: nn.Module) -> None:
                scripted = isinstance(module, torch.jit.ScriptModule)
                if (
                    scripted
                    and module.training
                    and "BatchNorm" in str(module.original_name)
                ):
                    raise ValueError(
                        "BatchNorm in training mode must be an ordinary module, got a "
                        "TorchScript one. Train the unscripted model."
                    )
                if module.training and _synchronises(module):
                    raise ValueError(
                        "BatchNorm's statistics must be this process's own to be "
                        "reused, got SyncBatchNorm in training mode. Use plain "
                        "BatchNorm, or put that layer in eval mode."
                    )
                self._watch |= isinstance(module, nn.modules.batchnorm._BatchNorm)
                for name, buffer in module._buffers.items() if module.training else ():
                    if buffer is not None:
                        self._buffers.append((module, name, buffer.clone()))
                        if keep_buffers:
                            _lend(stack, module, name, buffer)

            stack.enter_context(each_module(self._model, visit))
            if self._watch:
                stack.enter_context(self._batch_norm)
            yield

    @contextmanager
    def again(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(_set_torch_state, self._device, _torch_state(self._device))
            _set_torch_state(self._device, self._torch)
            # Nothing else draws from these two, so the pass itself moves them back.
            random.setstate(self._python)
            name, words, *rest = self._numpy
            # NumPy reads a list several times faster than its own array.
            np.random.set_state((name, words.tolist(), *rest))  # noqa: NPY002
            for module, name, buffer in self._buffers:
                _lend(stack, module, name, buffer)
            if self._batch_norm.statistics:
                self._batch_norm.replayed = 0
                stack.enter_context(self._batch_norm)
            yield


def _synchronises(module: nn.Module) -> bool:
    return (
        isinstance(module, nn.SyncBatchNorm)
        and torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size(module.process_group) > 1
    )


def _lend(stack: ExitStack, module: nn.Module, name: str, buffer: Tensor) -> None:
    # A swap, since writing the old values back would spoil a graph that holds them.
    stack.callback(module._buffers.__setitem__, name, module._buffers[name])
    module._buffers[name] = buffer.clone()


class _BatchStatistics(TorchFunctionMode):
    """Records each BatchNorm call's batch statistics, and later reuses them."""

    def __init__(self) -> None:
        self.statistics: list[tuple[Tensor, Tensor]] = []
        self.replayed: int | None = None
        self._recording = torch.is_grad_enabled()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = self._normalise if function is nn.functional.batch_norm else function
        return run(*args, **(kwargs or {}))

    def _normalise(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        axes, shape = [0, *range(2, input.ndim)], [-1] + [1] * (input.ndim - 2)
        trained = weight is not None and weight.requires_grad
        if training and trained and self._recording and not torch.is_grad_enabled():
            raise ValueError(
                "BatchNorm in training mode must record its gradient, got one under "
                "no_grad or checkpointing. Put it in eval mode, or do not "
                "checkpoint it."
            )
        if training and self.replayed is None:
            wide = input.to(torch.promote_types(input.dtype, torch.float32))
            mean = wide.mean(axes)
            self.statistics.append(
                (mean, (wide - mean.view(shape)).square().mean(axes))
            )
        if not training or self.replayed is None:
            return nn.functional.batch_norm(
                input, running_mean, running_var, weight, bias, training, momentum, eps
            )
        mean, variance = self.statistics[self.replayed]
        self.replayed += 1
        scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
        offset = (0 if bias is None else bias) - mean * scale
        return torch.addcmul(offset.view(shape), input, scale.view(shape)).to(
            input.dtype
        )


def _torch_state(device: torch.device) -> list[Tensor]:
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return states


def _set_torch_state(device: torch.device, states: list[Tensor]) -> None:
    torch.set_rng_state(states[0])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(states[1], device)
