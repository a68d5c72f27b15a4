"""Street scenes with a class for every pixel."""

import functools
import io

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate

from robustlib._core.validation import require_choice
from robustlib.lab._settings import scale
from robustlib.lab.data._images import Images, decode
from robustlib.lab.data._sources import in_hash_order, read_members, source, stand_in

STREET_CLASSES = (
    *("sky", "building", "pole", "road", "pavement", "tree"),
    *("sign", "fence", "car", "pedestrian", "bicyclist"),
)
_SIZE, _DUSK = (120, 160), "/0001TP"
_FOLDERS = {
    ("day", "train"): ("train", "test"),
    ("day", "test"): ("val",),
    ("dusk", "train"): ("train",),
    ("dusk", "test"): ("test",),
}


def camvid(light: str, split: str) -> Images:
    """CamVid at 120 by 160. The labels are ``[n, 120, 160]``, and 11 means none.

    By ``"day"`` there are 42 ``"train"`` and 8 ``"test"`` frames, and at ``"dusk"``
    14 and 16; the ``full`` scale takes all. A split is a stretch of a drive, so that
    neighbouring frames stay together. ``STREET_CLASSES`` names the classes.

    Example:
        >>> from robustlib.lab.data import camvid
        >>> camvid("dusk", "test").y.shape[1:]
        Smoke scale: a random stand-in replaces CamVid.
        torch.Size([120, 160])
    """
    require_choice("light", light, ("day", "dusk"))
    require_choice("split", split, ("train", "test"))
    if stand_in("CamVid"):
        generator = torch.Generator().manual_seed(len(light + split))
        patches = torch.randint(12, (3, 1, 6, 8), generator=generator)
        y = interpolate(patches.float(), _SIZE)
        x = (y / 12 + torch.rand(3, 3, *_SIZE, generator=generator)) / len(light)
        return Images(x, y[:, 0].long())
    every = functools.partial(_paths, dusk=None, day=None)
    files = read_members(source("camvid"), _paths, every if scale() == "full" else None)
    frames = [
        path
        for path in files
        if path.split("/")[1] in _FOLDERS[light, split]
        and (_DUSK in path) == (light == "dusk")
    ]
    masks = [
        Image.open(io.BytesIO(files[_mask_of(path)])).resize(
            _SIZE[::-1], Image.Resampling.NEAREST
        )
        for path in frames
    ]
    x = torch.stack([decode(files[path], _SIZE) for path in frames]) / 255
    return Images(x, torch.from_numpy(np.array(masks)).long())


def _paths(paths: list[str], dusk: int | None = 30, day: int | None = 50) -> list[str]:
    folders = tuple(f"CamVid/{name}/" for name in ("train", "val", "test"))
    frames = in_hash_order(p for p in paths if p.startswith(folders))
    chosen = [p for p in frames if _DUSK in p][:dusk]
    chosen += [p for p in frames if _DUSK not in p][:day]
    return [*chosen, *map(_mask_of, chosen)]


def _mask_of(frame: str) -> str:
    folder, _, name = frame.rpartition("/")
    return f"{folder}annot/{name}"
