"""Slow preparation, done once."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from robustlib.lab._runner.keys import key_of
from robustlib.lab._runner.store import can_store, perform, recall, store


def cached(
    prepare: Callable[..., Mapping[str, Any]], /, *args: Any, **kwargs: Any
) -> tuple[dict[str, torch.Tensor], float]:
    """Run slow preparation once, seeded, and afterwards read it from the cache.

    It runs again after a change to its source or arguments, to any value or library
    module that it uses, or to the scale or the kind of device. A file that it opens
    is not watched: pass in the file's contents. Work that cannot be cached is still
    done, after a warning that says why.

    Args:
        prepare: returns a mapping from names to tensors or numeric arrays.

    Returns:
        Those tensors, on the CPU, and the seconds that it took to compute them.

    Example:
        >>> import torch
        >>> from robustlib.lab import cached
        >>> tensors, seconds = cached(lambda n: {"ramp": torch.arange(n)}, 3)
        >>> tensors
        {'ramp': tensor([0, 1, 2])}
    """
    key = key_of(prepare, args, kwargs)
    done = recall("prepared", key)
    if done is None:
        key = key if can_store("prepared") else None
        done = perform(lambda: prepare(*args, **kwargs), seed=0)
        store("prepared", key, done)
    return done.tensors(), done.seconds
