"""Finished work on disk, as named arrays in ``.npz`` files without pickles."""

import os
import time
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from robustlib._core.files import replacing, write_text
from robustlib._core.warning import outside_the_library
from robustlib.lab._fingerprint import fingerprint
from robustlib.lab._settings import cache_folder, describe, device, scale, seeded

Arrays = dict[str, NDArray[Any]]
_SECONDS, _DEVICE = "__seconds__", "__device__"


def cached(
    prepare: Callable[..., Mapping[str, Any]], /, *args: Any, **kwargs: Any
) -> tuple[dict[str, torch.Tensor], float]:
    """Run slow preparation once, seeded, and afterwards read it from the cache.

    The key covers the code of ``prepare`` and all that it refers to, the arguments,
    the scale and the kind of device.

    Args:
        prepare: returns a mapping from names to tensors or numeric arrays.

    Returns:
        Those tensors, on the CPU, and the seconds that it took to compute them.

    Example:
        >>> tensors, seconds = cached(lambda n: {"ramp": torch.arange(n)}, 3)
        >>> tensors
        {'ramp': tensor([0, 1, 2])}
    """
    key = fingerprint(prepare, args, kwargs)
    if (done := recall("prepared", key)) is None:
        done = perform(lambda: prepare(*args, **kwargs), seed=0)
        store("prepared", key, done)
    return {name: torch.from_numpy(a) for name, a in done.arrays.items()}, done.seconds


class Finished(NamedTuple):
    """Values, the seconds that they took, and the hardware that computed them."""

    arrays: Arrays
    seconds: float
    hardware: str


def recall(kind: str, key: str) -> Finished | None:
    path = _path(kind, key)
    if path.exists() and not os.environ.get("ROBUSTLIB_FRESH"):
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = dict(stored)
            seconds, hardware = float(arrays.pop(_SECONDS)), str(arrays.pop(_DEVICE))
            _note_saving(path, seconds)
            return Finished(arrays, seconds, hardware)
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile):
            warnings.warn(
                f"{path} is damaged; computing it again.",
                stacklevel=outside_the_library(),
            )
    return None


def perform(work: Callable[[], Mapping[str, Any]], seed: int) -> Finished:
    start = time.perf_counter()
    with seeded(seed):
        arrays = _arrays(work())
    return Finished(arrays, time.perf_counter() - start, describe(device()))


def store(kind: str, key: str, work: Finished) -> None:
    contents: dict[str, Any] = {_SECONDS: work.seconds, _DEVICE: work.hardware}
    contents |= work.arrays
    with replacing(_path(kind, key)) as scratch:
        np.savez(scratch, **contents)
    _note_saving(_path(kind, key), 0.0)


def _note_saving(path: Path, seconds: float) -> None:
    """Tell ``make reproduce`` the time that the cache saved, once for each result."""
    if folder := os.environ.get("ROBUSTLIB_RESULTS"):
        note = Path(folder, "saved", path.stem)
        if not note.exists():
            write_text(note, str(seconds))


def _path(kind: str, key: str) -> Path:
    return cache_folder() / kind / f"{scale()}-{device().type}-{key}.npz"


def _arrays(values: Mapping[str, Any]) -> Arrays:
    if not isinstance(values, Mapping):
        raise TypeError(
            f"Cached work must return named values, got {type(values).__name__}. "
            "Return a dict, such as {'accuracy': 0.9}."
        )
    arrays = {}
    for name, value in values.items():
        tensor = isinstance(value, torch.Tensor)
        arrays[name] = value.numpy(force=True) if tensor else np.asarray(value)
        if arrays[name].dtype.kind not in "biuf":
            raise TypeError(
                f"Cached values must be numbers or numeric arrays, got {value!r} for "
                f"{name!r}. For a model, return its state_dict()."
            )
    return arrays
