"""The shortest path between two points."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import gibibytes, memory_budget, to_device
from robustlib._core.validation import (
    require_alike,
    require_finite,
    require_floats,
    require_integer,
    require_number,
)
from robustlib.geodesics._calls import read_latents, require_same_shape, solving
from robustlib.geodesics._conditioning import span, survey
from robustlib.geodesics._metric import Geometry, energy
from robustlib.geodesics._minimise import minimise
from robustlib.geodesics._path import Path, measured, spline_at

MOST_SEGMENTS = 1024
_COPIES = 64  # of the waypoints: mostly the search's memory, and the finer grid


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
    Coordinates may have any units, but an oblique direction that is thousands of times
    cheaper than the rest can go unnoticed. The result carries no gradient, and autocast
    is off. Chapter: :doc:`/book/geodesics/shortest-paths`.

    Args:
        embed: :math:`\Phi`, from ``[n, d]`` to ``[n, ...]``, row by row; or a
            :class:`Metric`, which is read at the middle of each segment.
        start: ``[d]`` or ``[batch, d]``.
        end: the same shape.
        segments: :math:`T`, at most 1,024.
        initial: ``[k, d]`` or ``[batch, k, d]``, points through which the first path
            passes on its way. By default it is the straight line.
        iterations: the most that it may take; see the result's ``converged``.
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
    require_segments(segments, first)
    require_integer("iterations", iterations, minimum=0)
    require_number("tolerance", tolerance)
    with solving(start):
        stops = [first[:, None], *_stops(initial, start), last[:, None]]
        waypoints = resampled(torch.cat(stops, 1), segments)
        path = measured(
            embed, *shorten(embed, waypoints, iterations, tolerance, rescale=True)
        )
    return path if start.ndim == 2 else Path(*(part[0] for part in vars(path).values()))


def require_segments(segments: int, starts: Tensor) -> None:
    if require_integer("segments", segments, minimum=1) > MOST_SEGMENTS:
        raise ValueError(
            f"segments must be at most {MOST_SEGMENTS}, got {segments}. Use fewer; "
            "the path can be evaluated between its waypoints."
        )
    needed = _COPIES * (segments + 1) * starts.numel() * starts.element_size()
    if needed > (budget := memory_budget(starts.device)):
        raise ValueError(
            f"The search must fit in {gibibytes(budget)}, got {len(starts)} paths of "
            f"{segments} segments in {starts.shape[1]} dimensions, which need "
            f"{gibibytes(needed)}. Solve fewer paths at a time."
        )


def resampled(waypoints: Tensor, segments: int, until: Tensor | None = None) -> Tensor:
    """New waypoints on the same curve, up to time 1 or to ``until``, ``[batch]``."""
    t = to_device(np.linspace(0, 1, segments + 1), waypoints)[None]
    return spline_at(waypoints, t if until is None else t * until[:, None])


def shorten(
    geometry: Geometry,
    waypoints: Tensor,
    iterations: int,
    tolerance: float,
    *,
    rescale: bool,
) -> tuple[Tensor, Tensor]:
    """Minimise the energy with both ends fixed: the waypoints, and which converged."""
    if waypoints.shape[1] == 2:  # there is nothing between the ends
        return waypoints, waypoints.new_ones(len(waypoints), dtype=torch.bool)
    stretch, rounding = survey(geometry, waypoints)
    stretch = stretch if rescale else torch.ones_like(stretch)
    return bend(
        lambda points, _: energy(geometry, points),
        waypoints,
        reach=span(waypoints / stretch),
        stretch=stretch,
        iterations=iterations,
        tolerance=tolerance + rounding.square(),
    )


def bend(
    objective: Callable[[Tensor, Tensor], Tensor],
    waypoints: Tensor,
    *,
    iterations: int,
    tolerance: Tensor | float,
    free_end: bool = False,
    reach: Tensor,
    stretch: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Minimise ``objective(waypoints, rows)`` over all waypoints that may move."""
    modes = to_device(_modes(waypoints.shape[1] - 1, free_end), waypoints)

    def moved(amounts: Tensor, rows: Tensor | slice) -> Tensor:
        change = modes @ amounts.view(len(amounts), modes.shape[1], -1)
        return waypoints[rows] + (change if stretch is None else change * stretch[rows])

    amounts, converged = minimise(
        lambda amounts, rows: objective(moved(amounts, rows), rows),
        waypoints.new_zeros(len(waypoints), modes.shape[1] * waypoints.shape[2]),
        reach=reach,
        tolerance=tolerance,
        iterations=iterations,
    )
    return moved(amounts, slice(None)), converged


@functools.lru_cache(maxsize=8)
def _modes(segments: int, free_end: bool) -> NDArray[Any]:
    """``[waypoints, modes]``: sine waves, each with the same energy in a flat space.

    In these coordinates a search is no harder with many segments than with few.
    """
    waves = np.arange(segments) + 0.5 if free_end else np.arange(1, segments)
    modes = np.sin(np.pi * np.linspace(0, 1, segments + 1)[:, None] * waves)
    modes[-1] *= free_end
    return modes / np.sqrt(segments * np.square(np.diff(modes, axis=0)).sum(0))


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
