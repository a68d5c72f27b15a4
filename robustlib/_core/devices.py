"""Memory, precision and host transfers, on any device."""

import functools
import os
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def memory_budget(device: torch.device) -> int:
    """Half of the device's memory, in bytes.

    The total, not what is free, so that a call accepted once is accepted again.
    """
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 2
    return _host_memory() // 2


@functools.cache
def _host_memory() -> int:
    total = 16 * 2**30  # a guess, for Windows
    with suppress(AttributeError, ValueError, OSError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(ValueError, OSError):  # a container's own limit
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def gibibytes(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size < 2**1000 else "over 1e+290 GiB"


def widened(tensor: Tensor) -> Tensor:
    """Half precision as float32, and anything else as it is."""
    half = isinstance(tensor, Tensor) and tensor.dtype in (torch.half, torch.bfloat16)
    return tensor.float() if half else tensor


def no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    kind = device.type
    if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return nullcontext()


def to_host(values: Any) -> NDArray[Any]:
    if isinstance(values, Tensor):
        return widened(values).numpy(force=True)
    return np.asarray(values)


def to_device(array: NDArray[Any], like: Tensor) -> Tensor:
    """An array on the device of ``like``; floats take its dtype too."""
    if array.dtype.kind == "f":
        array = array.astype(np.float64 if like.dtype == torch.double else np.float32)
    host = torch.as_tensor(np.ascontiguousarray(array), device="cpu")
    # A blocking copy would wait for all of a GPU's queued work.
    return host.to(like.device, non_blocking=like.is_cuda)
