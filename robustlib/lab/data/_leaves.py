"""Photographs of potato leaves."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from robustlib._core.validation import require_choice
from robustlib.lab.data._images import Images, _random_images, _shuffled, decode
from robustlib.lab.data._sources import (
    first_of_each_folder,
    read_members,
    source,
    stand_in,
)

_CLASSES = ("healthy", "Early_blight", "Late_blight")


def potato_leaves(split: str, *, masked: bool = False) -> Images:
    """Potato leaves at 32 by 32: healthy (0), early blight (1) and late blight (2).

    Of a fixed sample of 752, every fourth is ``"test"`` and the rest ``"train"``.
    One leaf may have been photographed several times. If ``masked``, each leaf is cut
    out of its background, turned upright and scaled to fill a black picture.

    Example:
        >>> from robustlib.lab.data import potato_leaves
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
    photos = (decode(jpeg).float() for _, jpeg in chosen)
    photos = (_cut_out(photo) if masked else photo for photo in photos)
    x = torch.cat([interpolate(photo[None], 32, mode="area") for photo in photos])
    y = torch.tensor(
        [_CLASSES.index(path.split("/")[1].partition("___")[2]) for path, _ in chosen]
    )
    return _shuffled(x, y)


def _cut_out(photo: Tensor) -> Tensor:
    """``[3, 128, 128]``: the leaf alone, with its long axis upright."""
    photo = interpolate(photo[None], 128, mode="area")[0]
    red, green, blue = photo
    # Green and brown both lack blue, more than the paper along the edges does.
    warmth = 0.3 * red + 0.7 * green - blue
    paper = torch.cat([warmth[0], warmth[-1], warmth[:, 0], warmth[:, -1]]).median()
    leafy = (warmth > max(6.0, paper.item() + 8)).numpy()
    regions, _ = ndimage.label(ndimage.binary_opening(leafy, iterations=2))
    largest = 1 + np.bincount(regions.ravel())[1:].argmax()
    closed = ndimage.binary_closing(regions == largest, iterations=2)
    mask = torch.from_numpy(ndimage.binary_fill_holes(closed))

    places = (mask.nonzero().flip(1) + 0.5) / 64 - 1  # (x, y), from -1 to 1
    variances, axes = torch.linalg.eigh(places.T.cov())  # the long axis comes last
    axes = axes.where(axes.diagonal() >= 0, -axes)  # whichever signs the solver chose
    reach = 2.2 * variances[1].sqrt()  # an ellipse reaches two standard deviations
    frame = torch.column_stack([reach * axes, places.mean(0)])
    grid = affine_grid(frame[None], [1, 3, 128, 128], align_corners=False)
    return grid_sample((photo * mask)[None], grid, align_corners=False)[0]


def _sample(paths: list[str]) -> list[str]:
    return first_of_each_folder(
        (p for p in paths if p.startswith("PlantVillage/Potato___")), 300
    )
