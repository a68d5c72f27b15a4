"""Signals recorded from people: their voices, and their movements."""

import functools
import io
import re
from typing import NamedTuple

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from torch import Tensor

from robustlib.lab._settings import scale
from robustlib.lab.data._sources import read_members, source, stand_in

_SPEAKERS = ("jackson", "theo", "lucas", "yweweler", "nicolas", "george")
_CLIP, _WINDOW = 12_800, 128
_HAPT = "Data/Original-Data/HAPT-Dataset"


class Recordings(NamedTuple):
    """Signals ``x``, their labels ``y``, and the ``person`` who made each."""

    x: Tensor
    y: Tensor
    person: Tensor


def spoken_digits() -> Recordings:
    """FSDD: six people say each digit 25 times (50 at the ``full`` scale); shuffled.

    Persons 0 and 1 have US accents, 2 and 3 German ones, 4 a Belgian French and 5 a
    Greek one. ``x`` is ``[n, 12800]``: 0.8 s at 16 kHz, cut or padded, with peak 1.

    Example:
        >>> from robustlib.lab.data import spoken_digits
        >>> spoken_digits().person.unique()
        Smoke scale: a random stand-in replaces FSDD.
        tensor([0, 1, 2, 3, 4, 5])
    """
    if stand_in("FSDD"):
        return _noise((_CLIP,), classes=10, people=6)
    files = read_members(
        source("fsdd"),
        functools.partial(_takes, count=25),
        functools.partial(_takes, count=50 if scale() == "full" else 25),
    )
    x, names = torch.zeros(len(files), _CLIP), []
    for row, (path, content) in zip(x, files.items(), strict=True):
        sound = resample_poly(wavfile.read(io.BytesIO(content))[1] / 1.0, 2, 1)[:_CLIP]
        row[: len(sound)] = torch.from_numpy(sound / np.abs(sound).max())
        names.append(path.removeprefix("recordings/").split("_"))
    labels = torch.tensor([(int(d), _SPEAKERS.index(who)) for d, who, _ in names])
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    return Recordings(x[order], *labels[order].T)


def activities() -> Recordings:
    """HAPT: 30 people walk, climb, descend, sit, stand and lie (0 to 5), with a phone.

    ``x`` is ``[n, 6, 128]``: 2.56 s of acceleration, in units of gravity, and of
    turning, in radians a second. The windows are in the order of time, overlap by half,
    and come from each person's first recording.

    Example:
        >>> from robustlib.lab.data import activities
        >>> activities().x.shape[1:]
        Smoke scale: a random stand-in replaces HAPT.
        torch.Size([6, 128])
    """
    if stand_in("HAPT"):
        return _noise((6, _WINDOW), classes=6, people=30)
    files = read_members(source("hapt"), _first_recordings)
    spans = np.loadtxt(io.BytesIO(files[f"{_HAPT}/Raw-Data/labels.txt"]), int)
    windows, labels = [], []
    for path in (path for path in files if "/acc_" in path):
        sensors = files[path], files[path.replace("/acc_", "/gyro_")]
        signal = np.hstack([np.loadtxt(io.BytesIO(s), np.float32) for s in sensors])
        recording = int(re.findall(r"exp(\d+)", path)[0])
        for _, person, activity, first, last in spans[spans[:, 0] == recording]:
            if activity <= 6:  # the others are changes of posture
                for start in range(first - 1, last - _WINDOW + 1, _WINDOW // 2):
                    windows.append(signal[start : start + _WINDOW].T)
                    labels.append((activity - 1, person - 1))
    return Recordings(torch.from_numpy(np.stack(windows)), *torch.tensor(labels).T)


def _takes(paths: list[str], count: int) -> list[str]:
    found = (re.fullmatch(r"recordings/\d_[a-z]+_(\d+)\.wav", path) for path in paths)
    return [match[0] for match in found if match and int(match[1]) < count]


def _first_recordings(paths: list[str]) -> list[str]:
    first: dict[tuple[str, ...], str] = {}
    for path in sorted(paths):
        if match := re.fullmatch(rf"{_HAPT}/Raw-Data/(\w+)_exp\d+_(\w+)\.txt", path):
            first.setdefault(match.groups(), path)
    tables = f"{_HAPT}/Raw-Data/labels.txt", f"{_HAPT}/activity_labels.txt"
    return [*first.values(), *(path for path in tables if path in paths)]


def _noise(shape: tuple[int, ...], classes: int, people: int) -> Recordings:
    generator = torch.Generator().manual_seed(0)
    rows = torch.arange(2 * classes * people)
    y = rows // 2 % classes
    x = torch.randn(classes, *shape, generator=generator)[y]
    x += torch.randn(x.shape, generator=generator)
    return Recordings(x / 4, y, rows // (2 * classes))
