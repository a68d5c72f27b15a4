"""The scale, device, seed and cache folder of a run."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from robustlib._core.validation import require_choice

T = TypeVar("T")


def scale() -> str:
    """The size at which experiments run: ``ROBUSTLIB_SCALE``, or ``"book"``.

    Example:
        >>> from robustlib import lab
        >>> lab.scale() in ("smoke", "book", "full")
        True
    """
    name = os.environ.get("ROBUSTLIB_SCALE") or "book"
    require_choice("ROBUSTLIB_SCALE", name, ("smoke", "book", "full"))
    return name


def by_scale(*, smoke: T, book: T, full: T) -> T:
    """Pick the value for the current scale.

    Example:
        >>> from robustlib.lab import by_scale
        >>> epochs = by_scale(smoke=1, book=20, full=200)
    """
    return {"smoke": smoke, "book": book, "full": full}[scale()]


def device() -> torch.device:
    """``ROBUSTLIB_DEVICE`` if set, else CUDA, else the CPU.

    Example:
        >>> import torch
        >>> from robustlib.lab import device
        >>> weights = torch.zeros(3, device=device())
    """
    if name := os.environ.get("ROBUSTLIB_DEVICE"):
        try:
            return torch.empty(0, device=name).device
        except (RuntimeError, AssertionError) as error:
            raise ValueError(
                f"ROBUSTLIB_DEVICE must name a device of this machine, got {name!r}. "
                "Unset it, or use 'cpu'."
            ) from error
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe(where: torch.device) -> str:
    if where.type == "cuda":
        return torch.cuda.get_device_name(where)
    threads = torch.get_num_threads()
    cpu = f"CPU, {threads} thread{'s' * (threads > 1)}"
    return cpu if where.type == "cpu" else where.type


def matmul_precision() -> str:
    """torch's setting for float32, or "" once a backend's own switch has been set."""
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:
        return ""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python, NumPy and torch inside a block, and restore them afterwards.

    Example:
        >>> import torch
        >>> from robustlib.lab import seeded
        >>> with seeded(0):
        ...     first = torch.rand(1)
        >>> with seeded(0):
        ...     first.equal(torch.rand(1))
        True
    """
    # NumPy's legacy global state is the one that scikit-learn draws from.
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def cache_folder() -> Path:
    import platformdirs

    default = platformdirs.user_cache_dir("robustlib", appauthor=False)
    return Path(os.environ.get("ROBUSTLIB_CACHE") or default).expanduser()
