"""The shortest path between two points."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import no_autocast, to_device
from robustlib._core.validation import (
    require_alike,
    require_finite,
    require_floats,
    require_integer,
    require_number,
)
from robustlib.geodesics._calls import evaluating, read_latents, require_same_shape
from robustlib.geodesics._metric import Geometry, Metric, embedded, squared_steps
from robustlib.geodesics._minimise import minimise
from robustlib.geodesics._path import Path, measured, spline_at

MOST_SEGMENTS = 1024


def geodesic(
    embed: Geometry,
    start: Tensor,
    end: Tensor,
    *,
    segments: int = 16,
    initial: Tensor | None = None,
    iterations: int = 500,
    tolerance: float = 1e-7,
) -> Path:
    r"""A locally shortest path from ``start`` to ``end``.

    It minimises the discrete energy of :math:`T` segments over the inner waypoints,

    .. math:: E_T = \frac{T}{2} \sum_{i<T} \lVert \Phi(z_{i+1}) - \Phi(z_i) \rVert^2,

    with one pass forward and back through :math:`\Phi` for each iteration, and no
    Jacobian. Pairs are solved independently. The answer is the geodesic that the first
    path leads to; another may be shorter, so try ``initial`` if there are obstacles.
    It carries no gradient. Chapter: :doc:`/book/geodesics/shortest-paths`.

    Args:
        embed: :math:`\Phi`, from ``[n, d]`` to ``[n, ...]``, row by row; or a
            :class:`Metric`, which is read at the middle of each segment.
        start: ``[d]`` or ``[batch, d]``.
        end: the same shape.
        segments: :math:`T`, at most 1,024.
        initial: ``[k, d]`` or ``[batch, k, d]``, points through which the first path
            passes on its way. By default it is the straight line.
        iterations: the most that it may take; see :attr:`Path.converged`.
        tolerance: it stops when it expects to gain less than this share of the energy.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import geodesic
        >>> def polar(z):
        ...     return z[:, :1] * torch.stack([z[:, 1].cos(), z[:, 1].sin()], 1)
        >>> ends = torch.tensor([[3.0, 0.0], [4.0, torch.pi / 2]])
        >>> path = geodesic(polar, *ends)
        >>> round(path.length.item(), 3), path.converged.item()
        (5.0, True)
    """
    first, last = (
        read_latents(*pair, single=True) for pair in (("start", start), ("end", end))
    )
    require_same_shape("end", end, "start", start)
    require_alike("end", end, "start", start)
    require_segments(segments)
    require_integer("iterations", iterations, minimum=0)
    require_number("tolerance", tolerance)
    with torch.inference_mode(False), torch.no_grad(), evaluating():
        stops = [first[:, None], *_stops(initial, start), last[:, None]]
        waypoints = resampled(torch.cat(stops, 1), segments)
        path = measured(embed, *shorten(embed, waypoints, iterations, tolerance))
    return path if start.ndim == 2 else Path(*(part[0] for part in vars(path).values()))


def require_segments(segments: int) -> None:
    if require_integer("segments", segments, minimum=2) > MOST_SEGMENTS:
        raise ValueError(
            f"segments must be at most {MOST_SEGMENTS}, got {segments}. Use fewer; "
            "the path can be evaluated between its waypoints."
        )


def resampled(waypoints: Tensor, segments: int, until: Tensor | None = None) -> Tensor:
    """New waypoints on the same curve, up to time 1 or to ``until``, ``[batch]``."""
    t = to_device(np.linspace(0, 1, segments + 1), waypoints)[None]
    return spline_at(waypoints, t if until is None else t * until[:, None])


def shorten(
    geometry: Geometry, waypoints: Tensor, iterations: int, tolerance: float
) -> tuple[Tensor, Tensor]:
    """Minimise the energy with both ends fixed: the waypoints, and which converged."""
    segments = waypoints.shape[1] - 1

    def energy(points: Tensor, _: Tensor) -> Tensor:
        return squared_steps(geometry, points).abs().sum(1) * (segments / 2)

    floor = _rounding(geometry, waypoints).square()
    return bend(energy, waypoints, iterations=iterations, tolerance=tolerance + floor)


def bend(
    objective: Callable[[Tensor, Tensor], Tensor],
    waypoints: Tensor,
    *,
    iterations: int,
    tolerance: Tensor | float,
    free_end: bool = False,
    reach: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Minimise ``objective(waypoints, rows)`` over all waypoints that may move."""
    modes = to_device(_modes(waypoints.shape[1] - 1, free_end), waypoints)

    def moved(amounts: Tensor, base: Tensor) -> Tensor:
        with no_autocast(base.device):
            return base + modes @ amounts.view(len(base), modes.shape[1], -1)

    amounts, converged = minimise(
        lambda amounts, rows: objective(moved(amounts, waypoints[rows]), rows),
        waypoints.new_zeros(len(waypoints), modes.shape[1] * waypoints.shape[2]),
        reach=span(waypoints) if reach is None else reach,
        tolerance=tolerance,
        iterations=iterations,
    )
    return moved(amounts, waypoints), converged


def span(waypoints: Tensor) -> Tensor:
    """The length of each polyline in the latent coordinates."""
    return waypoints.diff(dim=1).norm(dim=2).sum(1)


@functools.lru_cache(maxsize=8)
def _modes(segments: int, free_end: bool) -> NDArray[Any]:
    """``[waypoints, modes]``: sine waves, each with the same energy in a flat space.

    In these coordinates a search is no harder with many segments than with few.
    """
    waves = np.arange(segments) + 0.5 if free_end else np.arange(1, segments)
    modes = np.sin(np.pi * np.linspace(0, 1, segments + 1)[:, None] * waves)
    modes[-1] *= free_end
    return modes / np.sqrt(segments * np.square(np.diff(modes, axis=0)).sum(0))


def _rounding(geometry: Geometry, waypoints: Tensor) -> Tensor:
    """The share of a segment that is lost to rounding; no search can do better."""
    if isinstance(geometry, Metric):
        if (least := squared_steps(geometry, waypoints).min()) < -1e-6:
            raise ValueError(
                "A metric must be positive semi-definite, got a step of squared "
                f"length {least:.3g}. Check the signs of tensor_at."
            )
        views = [waypoints]
    else:
        views = [waypoints, embedded(geometry, waypoints)]
    ratios = [view.norm(dim=2).amax(1) / span(view) for view in views]
    share = 4 * torch.finfo(waypoints.dtype).eps * waypoints.shape[1]
    return (share * torch.stack(ratios).sum(0)).nan_to_num(1).clamp(max=1)


def _stops(initial: Tensor | None, start: Tensor) -> list[Tensor]:
    if initial is None:
        return []
    require_floats("initial", initial)
    require_alike("initial", initial, "start", start)
    require_finite("initial", initial)
    if initial.ndim != start.ndim + 1 or initial.select(-2, 0).shape != start.shape:
        raise ValueError(
            f"initial must have the shape of start, {list(start.shape)}, with an axis "
            f"of points before the last, got {list(initial.shape)}. Add that axis."
        )
    return [initial.detach().reshape(-1, *initial.shape[-2:])]
