"""Reaching every module of a model, even of one that is a plain function."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from robustlib._core.compiling import eagerly


@contextmanager
def each_module(model: object, visit: Callable[[nn.Module], None]) -> Iterator[None]:
    """Visit each module before it first runs, even those that a function hides."""
    if isinstance(model, nn.Module):
        for module in model.modules():
            visit(module)
        yield
        return
    seen, thread = set[nn.Module](), threading.get_ident()

    def hook(called: nn.Module, inputs: object) -> None:
        if called not in seen and threading.get_ident() == thread:
            for module in set(called.modules()) - seen:
                seen.add(module)
                visit(module)

    with eagerly(), nn.modules.module.register_module_forward_pre_hook(hook):
        yield


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Evaluation mode and no gradients; each module gets its own mode back."""
    with ExitStack() as stack, torch.no_grad():

        def visit(module: nn.Module) -> None:
            stack.callback(setattr, module, "training", module.training)
            module.training = False

        with each_module(model, visit):
            yield
