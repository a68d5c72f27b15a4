"""A mouse seen from above, with four marked points."""

import io
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from robustlib._core.validation import require_choice, require_integer
from robustlib.lab.data._images import decode
from robustlib.lab.data._sources import read_members, source, stand_in

_FOLDER = "examples/openfield-Pranav-2018-10-30/labeled-data/m4s1"
_TABLE = f"{_FOLDER}/CollectedData_Pranav.csv"
_FRAMES = [f"{_FOLDER}/img{number:04}.png" for number in range(116)]
_SPLITS = {"train": slice(70), "validation": slice(70, 88), "test": slice(88, None)}
_SIDE, _SHRINK, _REACH = 32, 4, 24  # a crop covers 2 * 24 pixels of the shrunk frame


def mouse(split: str, *, views: int) -> tuple[Tensor, Tensor]:
    """Crops around a mouse, and where its snout, ears and tail base are.

    The 116 frames are split in their order, 70 to ``"train"``, 18 to ``"validation"``
    and 28 to ``"test"``. Each gives ``views`` crops, turned and moved at random.

    Returns:
        Grey crops ``[n, 1, 32, 32]``, and ``[n, 4, 2]`` points as (across, down), in
        units in which the crop spans -1 to 1.

    Example:
        >>> from robustlib.lab.data import mouse
        >>> mouse("test", views=2)[1].shape
        Smoke scale: a random stand-in replaces the mouse video.
        torch.Size([56, 4, 2])
    """
    require_choice("split", split, _SPLITS)
    require_integer("views", views, minimum=1)
    generator = torch.Generator().manual_seed(len(split))
    if stand_in("the mouse video"):
        frames = torch.rand(116, 1, 120, 160, generator=generator)
        points = 50 + 20 * torch.rand(116, 4, 2, generator=generator)
    else:
        members = [_TABLE, *_FRAMES]
        files = read_members(
            source("mouse"),
            lambda paths: [p for p in paths if p in members],
        )
        frames = torch.stack([decode(files[p], (120, 160))[:1] for p in _FRAMES]) / 255
        table = np.loadtxt(
            io.BytesIO(files[_TABLE]), delimiter=",", skiprows=3, usecols=range(1, 9)
        )
        points = torch.from_numpy(table).float().view(-1, 4, 2) / _SHRINK
    chosen = frames[_SPLITS[split]], points[_SPLITS[split]]
    x, y = zip(*(crop(*chosen, generator) for _ in range(views)), strict=True)
    return torch.cat(x), torch.cat(y)


def crop(
    frames: Tensor, points: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    angle = 2 * math.pi * torch.rand(len(frames), generator=generator)
    cos, sin = angle.cos(), angle.sin()
    turn = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    centre = (points[:, :1] + points[:, 3:]) / 2
    centre = centre + 5 * (2 * torch.rand(len(frames), 1, 2, generator=generator) - 1)
    ticks = (torch.arange(_SIDE) + 0.5) * 2 / _SIDE - 1
    grid = torch.cartesian_prod(ticks, ticks).flip(1)
    places = centre + _REACH * grid @ turn
    places = 2 * places / torch.tensor(frames.shape[:1:-1]) - 1
    x = grid_sample(
        frames,
        places.view(-1, _SIDE, _SIDE, 2),
        padding_mode="border",
        align_corners=False,
    )
    return x, (points - centre) @ turn.mT / _REACH
