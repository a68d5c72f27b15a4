"""Curves through waypoints, and their length."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import no_autocast, to_device
from robustlib._core.validation import require_all, require_finite, require_floats
from robustlib.geodesics._calls import measuring
from robustlib.geodesics._metric import Geometry, squared_steps

FINER = 8
_NUMBERS_AT_ONCE = 2**15  # latent coordinates; the embedding may be far larger
_GAP = 1.1


@dataclass(frozen=True)
class Path:
    """The cubic spline through some waypoints, at equal steps of a time from 0 to 1.

    A path between single points has no batch axis.
    Chapter: :doc:`/book/geodesics/shortest-paths`.

    Attributes:
        waypoints: ``[batch, segments + 1, d]``.
        length: ``[batch]``, of the spline, on a grid 8 times finer than the waypoints.
        energy: ``[batch]``, on that grid. At constant speed it is half the squared
            length.
        converged: ``[batch]``, whether the search expects no further gain *and* the
            fine length is within 10% of the waypoints' own. The second fails if
            they have jumped over something; use more segments.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import geodesic
        >>> path = geodesic(lambda z: 2 * z, torch.zeros(2), torch.tensor([3.0, 4.0]))
        >>> path.length, path(torch.tensor([0.5]))
        (tensor(10.), tensor([[1.5000, 2.0000]]))
    """

    waypoints: Tensor
    length: Tensor
    energy: Tensor
    converged: Tensor

    def __call__(self, t: Tensor | float) -> Tensor:
        """The points at the times ``t``, ``[k]``: ``[batch, k, d]``, or ``[k, d]``."""
        like = self.waypoints
        try:
            t = torch.as_tensor(t, dtype=like.dtype, device=like.device)
        except (TypeError, ValueError):
            raise TypeError(
                f"t must hold numbers, got {t!r:.80}. Pass times between 0 and 1."
            ) from None
        require_all("t", t, (t >= 0) & (t <= 1), "lie in [0, 1]", "Clamp it.")
        points = spline_at(like.reshape(-1, *like.shape[-2:]), t.reshape(1, -1))
        return points.reshape(*like.shape[:-2], *t.shape, like.shape[-1])


def path_length(embed: Geometry, points: Tensor) -> Tensor:
    r"""The length of a sampled curve.

    .. math:: \sum_i \lVert \Phi(z_{i+1}) - \Phi(z_i) \rVert

    Use it to measure a path in a geometry other than the one that chose it. The result
    carries no gradient.
    Chapter: :doc:`/book/geodesics/shortest-paths`.

    Args:
        embed: an embedding :math:`\Phi`, or a :class:`Metric`.
        points: ``[k, d]`` or ``[batch, k, d]``, close enough to follow the curve.

    Example:
        >>> import torch
        >>> path_length(lambda z: z, torch.tensor([[0.0, 0], [3, 4], [3, 5]]))
        tensor(6.)
    """
    require_floats("points", points)
    require_finite("points", points)
    if points.ndim not in (2, 3) or points.shape[-2] < 2:
        raise ValueError(
            "points must have shape [k, d] or [batch, k, d] with k at least 2, got "
            f"{list(points.shape)}. Sample the curve at more times."
        )
    with measuring():
        squares = _in_pieces(embed, points.reshape(-1, *points.shape[-2:]), 16)
    return squares.sqrt().sum(1).reshape(points.shape[:-2])


def measured(geometry: Geometry, waypoints: Tensor, stationary: Tensor) -> Path:
    segments = waypoints.shape[1] - 1
    fine = _combine(to_device(_refiner(segments), waypoints), waypoints)
    squares = _in_pieces(geometry, fine, segments)
    length = squares.sqrt().sum(1)
    coarse = _in_pieces(geometry, waypoints, segments).sqrt().sum(1)
    # Between ends that the geometry cannot tell apart, both lengths are mere rounding.
    resolved = (length.maximum(coarse) <= _GAP * length.minimum(coarse)) | (
        squares.amin(1) == 0
    ) & (coarse == 0)
    energy = squares.sum(1) * (squares.shape[1] / 2)
    return Path(waypoints, length, energy, stationary & resolved)


def spline_at(waypoints: Tensor, t: Tensor) -> Tensor:
    """``[batch, k, d]``, at the times ``[batch, k]`` or ``[1, k]``."""
    segments = waypoints.shape[1] - 1
    piece = (t * segments).long().clamp(max=segments - 1)
    cubic = to_device(_cubics(segments), waypoints)[:, piece]
    s = (t * segments - piece)[..., None]
    weights = ((cubic[0] * s + cubic[1]) * s + cubic[2]) * s + cubic[3]
    return torch.where(
        t[..., None] == 1, waypoints[:, -1:], _combine(weights, waypoints)
    )


def _combine(weights: Tensor, waypoints: Tensor) -> Tensor:
    # From the first waypoint, so that a path that stands still does so exactly.
    with no_autocast(waypoints.device):
        return waypoints[:, :1] + weights @ (waypoints - waypoints[:, :1])


@torch.no_grad()
def _in_pieces(geometry: Geometry, points: Tensor, least: int) -> Tensor:
    step = max(least, _NUMBERS_AT_ONCE // points[:, 0].numel() // points.shape[2])
    starts = range(0, points.shape[1] - 1, step)
    return torch.cat(
        [squared_steps(geometry, points[:, i : i + step + 1]) for i in starts], 1
    )


@functools.lru_cache(maxsize=8)
def _cubics(segments: int) -> NDArray[Any]:
    """``[4, segments, waypoints]``: each waypoint's weight on a piece, as a cubic."""
    return _spline(segments).c


@functools.lru_cache(maxsize=8)
def _refiner(segments: int) -> NDArray[Any]:
    return _spline(segments)(np.linspace(0, segments, FINER * segments + 1))


def _spline(segments: int) -> Any:
    from scipy.interpolate import CubicSpline  # SciPy is slow to import

    return CubicSpline(np.arange(segments + 1), np.eye(segments + 1))
