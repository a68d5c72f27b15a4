"""Six geometries whose geodesics are known."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from robustlib.geodesics import Metric
from robustlib.geodesics._metric import Geometry


class Surface(NamedTuple):
    geometry: Geometry
    start: tuple[float, float]
    end: tuple[float, float]
    distance: float
    middle: tuple[float, float]


def polar(z: Tensor) -> Tensor:
    r, angle = z.unbind(1)
    return torch.stack([r * angle.cos(), r * angle.sin()], 1)


def sheared(z: Tensor) -> Tensor:
    a, b = z.unbind(1)
    return torch.stack([a, b + a**2], 1)


def sphere(z: Tensor) -> Tensor:
    down, around = z.unbind(1)
    return torch.stack(
        [down.sin() * around.cos(), down.sin() * around.sin(), down.cos()], 1
    )


def cone(z: Tensor) -> Tensor:
    return torch.cat([0.6 * polar(z), 0.8 * z[:, :1]], 1)


def pseudosphere(z: Tensor) -> Tensor:
    x, y = z.unbind(1)
    return torch.stack([x.cos() / y, x.sin() / y, y.acosh() - (1 - y**-2).sqrt()], 1)


def half_plane(z: Tensor) -> Tensor:
    return torch.eye(2, dtype=z.dtype, device=z.device) / z[:, 1, None, None] ** 2


RIGHT = math.pi / 2
SURFACES = {
    "polar plane": Surface(polar, (1, 0), (2, RIGHT), 5**0.5, (1.118034, 1.107149)),
    "sheared plane": Surface(sheared, (-1, 0), (1, 0), 2, (0, 1)),
    "sphere": Surface(
        sphere, (RIGHT / 2, 0), (RIGHT / 2, RIGHT), math.pi / 3, (0.615480, RIGHT / 2)
    ),
    "cone": Surface(
        cone, (1, 0), (2, 2), math.sqrt(5 - 4 * math.cos(1.2)), (1.269786, 1.373686)
    ),
    "pseudosphere": Surface(
        pseudosphere, (-1, 2), (1, 2), math.acosh(1.5), (0, 5**0.5)
    ),
    "half-plane": Surface(
        Metric(half_plane), (-1, 1), (1, 1), math.acosh(3), (0, 2**0.5)
    ),
}
