"""The same classes, pictured in two ways."""

import functools

import numpy as np
import torch

from robustlib._core.validation import require_choice, require_integer
from robustlib.lab._settings import scale
from robustlib.lab.data._images import Images, _random_images, _shuffled, decode
from robustlib.lab.data._sources import (
    first_of_each_folder,
    read_members,
    source,
    stand_in,
)

_OFFICE, _PACS = ("amazon", "webcam"), ("photo", "sketch")


def office(domain: str, *, side: int) -> Images:
    """Ten kinds of office object: 958 from ``"amazon"`` or 295 from a ``"webcam"``.

    The webcam pictures show a few objects of each kind from several angles.

    Example:
        >>> from robustlib.lab.data import office
        >>> office("webcam", side=32).x.shape[1:]
        Smoke scale: a random stand-in replaces Office.
        torch.Size([3, 32, 32])
    """
    require_choice("domain", domain, _OFFICE)
    require_integer("side", side, minimum=1)
    if stand_in("Office"):
        return _stand_in(domain == "amazon", side, classes=10)
    files = read_members(source("office10"), _office_paths)
    return _by_folder(files, domain, side)


def pacs(domain: str, *, side: int) -> Images:
    """PACS without its class of people: a ``"photo"`` or a ``"sketch"`` of six kinds.

    The ``book`` scale takes a fixed 70 of each kind, and ``full`` all there are.

    Example:
        >>> from robustlib.lab.data import pacs
        >>> x, y = pacs("sketch", side=32)
        Smoke scale: a random stand-in replaces PACS.
    """
    require_choice("domain", domain, _PACS)
    require_integer("side", side, minimum=1)
    if stand_in("PACS"):
        return _stand_in(domain == "photo", side, classes=6)
    files = read_members(
        source("pacs"),
        functools.partial(_pacs_paths, count=70),
        functools.partial(_pacs_paths, count=None if scale() == "full" else 70),
    )
    return _by_folder(files, domain, side)


def _office_paths(paths: list[str]) -> list[str]:
    return [p for p in paths if p.partition("/")[0] in _OFFICE and p.endswith(".jpg")]


def _pacs_paths(paths: list[str], count: int | None) -> list[str]:
    folders = tuple(f"PACS/{domain}/" for domain in _PACS)
    kept = (p for p in paths if p.startswith(folders) and "/person/" not in p)
    return first_of_each_folder(kept, count)


def _by_folder(files: dict[str, bytes], domain: str, side: int) -> Images:
    paths = [path for path in files if path.split("/")[-3] == domain]
    _, labels = np.unique([path.split("/")[-2] for path in paths], return_inverse=True)
    pixels = torch.stack([decode(files[path], (side, side)) for path in paths])
    return _shuffled(pixels, torch.from_numpy(labels))


def _stand_in(is_source: bool, side: int, classes: int) -> Images:
    x, y = _random_images("train" if is_source else "test", (3, side, side), classes)
    return Images(x if is_source else x.sqrt(), y)
