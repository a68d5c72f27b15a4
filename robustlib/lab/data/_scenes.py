"""Rendered scenes with exact depth."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from robustlib._core.validation import require_integer

_SIDE, _BALLS = 32, 3


def scenes(count: int, *, seed: int) -> tuple[Tensor, Tensor]:
    """Three balls on a chequered floor before a wall, lit by a lamp at the camera.

    Perspective, the balls' places and the fading of the light all tell depth. The
    camera's height, the wall's distance and every colour vary.

    Returns:
        Pictures ``[count, 3, 32, 32]`` in [0, 1], and ``[count, 1, 32, 32]`` depths
        along the camera's axis, in metres.

    Example:
        >>> from robustlib.lab.data import scenes
        >>> pictures, depths = scenes(5, seed=0)
        >>> bool(1 < depths.min() and depths.max() <= 9)
        True
    """
    require_integer("count", count, minimum=1)
    generator = torch.Generator().manual_seed(seed)

    def uniform(low: float, high: float, width: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, width, generator=generator)

    ticks = 0.5 - (torch.arange(_SIDE) + 0.5) / _SIDE
    up, left = torch.cartesian_prod(ticks, ticks).T
    # A ray's last coordinate is 1, so the multiple of it that hits is the depth.
    rays = torch.stack([-left, up - 0.2, torch.ones_like(up)], 1).expand(count, -1, -1)
    height, wall = uniform(1, 2), uniform(5, 9)
    floor = height / (-rays[..., 1:2]).clamp(min=1e-6)
    depth = torch.minimum(floor, wall)
    normal = torch.where(floor < wall, torch.eye(3)[1], -torch.eye(3)[2])
    squares = (depth * rays + uniform(0, 2, 3))[..., ::2].floor().sum(2, True) % 2
    tiles = uniform(0.5, 1, 3) * (1 - 0.3 * squares)
    colour = torch.where(floor < wall, tiles, uniform(0.5, 1, 3))
    for _ in range(_BALLS):
        radius, far = uniform(0.3, 0.7), uniform(2.5, 4.3)
        centre = torch.cat([far * uniform(-0.45, 0.45), radius - height, far], 2)
        hit = _first_hit(rays, centre, radius)
        normal = torch.where(hit < depth, (hit * rays - centre) / radius, normal)
        colour = torch.where(hit < depth, uniform(0.5, 1, 3), colour)
        depth = torch.minimum(hit, depth)
    facing = -(normal * normalize(rays, dim=2)).sum(2, True)
    pictures = (colour * (0.4 + 0.6 * facing) * 2.5 / depth).clamp(0, 1)
    return pictures.mT.unflatten(2, (_SIDE, _SIDE)), depth.view(-1, 1, _SIDE, _SIDE)


def _first_hit(rays: Tensor, centre: Tensor, radius: Tensor) -> Tensor:
    length, along = rays.square().sum(2, True), (rays * centre).sum(2, True)
    room = along.square() - length * (centre.square().sum(2, True) - radius.square())
    return torch.where(room > 0, (along - room.abs().sqrt()) / length, torch.inf)
