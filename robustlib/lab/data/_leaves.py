"""Photographs of potato leaves."""

import torch
from torch.nn.functional import interpolate

from robustlib._core.validation import require_choice
from robustlib.lab.data._images import Images, _random_images, _shuffled, decode
from robustlib.lab.data._sources import (
    first_of_each_folder,
    read_members,
    source,
    stand_in,
)

_CLASSES = ("healthy", "Early_blight", "Late_blight")


def potato_leaves(split: str) -> Images:
    """Potato leaves at 32 by 32: healthy (0), early blight (1) and late blight (2).

    Of a fixed sample of 752, every fourth is ``"test"`` and the rest ``"train"``.
    One leaf may have been photographed several times.

    Example:
        >>> potato_leaves("test").x.shape[1:]
        Smoke scale: a random stand-in replaces PlantVillage.
        torch.Size([3, 32, 32])
    """
    require_choice("split", split, ("train", "test"))
    if stand_in("PlantVillage"):
        return _random_images(split, (3, 32, 32), classes=3)
    members = list(read_members(source("potato"), _sample).items())
    chosen = [
        pair for i, pair in enumerate(members) if (i % 4 == 0) == (split == "test")
    ]
    x = torch.cat(
        [interpolate(decode(jpeg)[None].float(), 32, mode="area") for _, jpeg in chosen]
    )
    y = torch.tensor(
        [_CLASSES.index(path.split("/")[1].partition("___")[2]) for path, _ in chosen]
    )
    return _shuffled(x, y)


def _sample(paths: list[str]) -> list[str]:
    return first_of_each_folder(
        (p for p in paths if p.startswith("PlantVillage/Potato___")), 300
    )
