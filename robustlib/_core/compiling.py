"""Living beside ``torch.compile`` and ``DistributedDataParallel``."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

P = ParamSpec("P")
T = TypeVar("T")


def uncompiled(function: Callable[P, T]) -> Callable[P, T]:
    """``torch.compiler.disable``, without the second that importing dynamo takes."""
    disabled: list[Callable[P, T]] = []

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if "torch._dynamo" not in sys.modules:  # so nothing is being compiled
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call


def eagerly(needed: bool = True) -> AbstractContextManager[Any]:
    """Run compiled modules as plain ones, which hooks and second derivatives need."""
    if (
        needed
        and "torch._dynamo" in sys.modules
        and hasattr(torch.compiler, "set_stance")
    ):
        return torch.compiler.set_stance("force_eager")
    return nullcontext()


def unwrapped(model: Any) -> Any:
    """The user's own module, inside any compiled and distributed wrappers."""
    while True:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module
        elif isinstance(model, nn.Module) and "_orig_mod" in model._modules:
            model = model._orig_mod
        else:
            return model
