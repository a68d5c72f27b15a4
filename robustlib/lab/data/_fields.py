"""Pairs of initial and later fields, simulated once and cached."""

from typing import NamedTuple

import torch
from torch import Tensor

from robustlib._core.validation import require_choice
from robustlib.lab import equations
from robustlib.lab._cache import cached
from robustlib.lab._settings import by_scale, device

_HIGHEST_WAVE = 3


class Pairs(NamedTuple):
    """Inputs and clean targets of a regression, each split as ``(x, y)``.

    Attributes:
        train: the training split.
        validation: the validation split.
        test: the test split.
        seconds: the time that it took to prepare them.
    """

    train: tuple[Tensor, Tensor]
    validation: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]
    seconds: float = 0.0


def fields(name: str) -> Pairs:
    """Random smooth fields, and what an equation makes of them.

    The initial fields are Gaussian, with equal power in every wave up to number 3.
    Inputs and targets are each scaled to a mean square of one on the training split.
    At the ``book`` scale there are 256 training, 128 validation and 256 test pairs, on
    16 × 16 cells in the plane and 64 on the line. They are solved on a finer grid.

    Args:
        name: ``"navier-stokes"``, ``"wave"``, or Burgers' equation before any shock
            (``"smooth"``) or once nearly all profiles have one (``"shocks"``).

    Example:
        >>> from robustlib.lab.data import fields
        >>> x, y = fields("wave").train
        >>> x.shape == y.shape
        True
    """
    require_choice("name", name, ("navier-stokes", "wave", "smooth", "shocks"))
    counts = by_scale(smoke=[64, 8, 8], book=[256, 128, 256], full=[1024, 256, 512])
    stored, seconds = cached(
        _simulate, name, sum(counts), by_scale(smoke=8, book=16, full=64)
    )
    x, y = (
        (stored[key] / stored[key][: counts[0]].square().mean().sqrt()).split(counts)
        for key in "xy"
    )
    return Pairs((x[0], y[0]), (x[1], y[1]), (x[2], y[2]), seconds)


def _simulate(name: str, count: int, size: int) -> dict[str, Tensor]:
    if name in ("smooth", "shocks"):
        start = _random_fields(count, [32 * size]).to(device())
        end = equations.burgers(start, time=0.015 if name == "smooth" else 0.15)
        return {"x": start[:, ::8], "y": end[:, ::8]}
    stride = max(2, 64 // size) if size > 8 else 2
    start = _random_fields(count, [stride * size] * 2).to(device())
    if name == "wave":
        end = equations.wave(start, time=0.3)
    else:
        end = equations.navier_stokes(start, time=2.0, viscosity=1e-3)
    return {"x": start[:, ::stride, ::stride], "y": end[:, ::stride, ::stride]}


def _random_fields(count: int, shape: list[int]) -> Tensor:
    waves = torch.meshgrid([torch.fft.fftfreq(n, 1 / n) for n in shape], indexing="ij")
    length = torch.stack(waves).norm(dim=0).round(decimals=3)
    band = ((length > 0) & (length <= _HIGHEST_WAVE)).float()
    axes = list(range(1, len(shape) + 1))
    white = torch.fft.fftn(torch.randn(count, *shape), dim=axes)
    return torch.fft.ifftn(white * band, dim=axes).real / band.mean().sqrt()
