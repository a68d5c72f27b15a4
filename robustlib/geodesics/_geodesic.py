"""The shortest path between two points, by minimising its discrete energy.

Chapter: "Geodesics".

    z   the waypoints z_0, …, z_T of each path      [batch, T + 1, d]
    Φ   the embedding, whose distances we trust     [n, d] -> [n, ...]
    G   a metric tensor, given in place of Φ        [n, d] -> [n, d, d]

The optimiser, its preconditioning and the spline are in ``_engine``.
"""

from functools import partial

import torch
from torch import Tensor

from robustlib._core.validation import (
    require_alike,
    require_finite,
    require_floats,
    require_integer,
    require_number,
)
from robustlib.geodesics._engine import calls
from robustlib.geodesics._engine.bending import bend, nudged
from robustlib.geodesics._engine.conditioning import conditioning, polyline_length
from robustlib.geodesics._engine.spline import resampled
from robustlib.geodesics._metric import Geometry, Metric, embedded, tensors_along
from robustlib.geodesics._path import Path

_FINER = 8
_MOST_RATIO = 1.1  # of the fine and the coarse length
_NUMBERS_AT_ONCE = 2**15  # at d × d for each point, as a metric takes
_FEWEST_AT_ONCE = 16  # segments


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
    Jacobian. Pairs are solved independently. The answer is the local minimum that the
    first path leads to; another may be shorter, so try ``initial`` if there are
    obstacles. The first path is nudged a little, so that no symmetry holds it on a
    saddle. Coordinates may have any units, but an oblique direction that is thousands
    of times cheaper than the rest can go unnoticed. The result carries no gradient, and
    autocast and TF32 are off. Chapter: :doc:`/book/geodesics/shortest-paths`.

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
    first = calls.read_latents("start", start, single=True)  # [batch, d]
    last = calls.read_latents("end", end, single=True)
    calls.require_same_shape("end", end, "start", start)
    require_alike("end", end, "start", start)
    calls.require_segments(segments, first)
    require_integer("iterations", iterations, minimum=0)
    require_number("tolerance", tolerance)

    with calls.solving(start):
        stops = torch.cat([first[:, None], *_stops(initial, start), last[:, None]], 1)
        z = resampled(stops, segments)  # the first path
        z, converged = shorten(embed, z, iterations, tolerance, thorough=True)
        path = measured(embed, z, converged)
    if start.ndim == 1:  # a single path has no batch axis
        return Path(*(part[0] for part in vars(path).values()))
    return path


def squared_chords(geometry: Geometry, z: Tensor) -> Tensor:
    """``[batch, T]``: the squared length of each segment."""
    if isinstance(geometry, Metric):
        v = z.diff(dim=1)  # z_{i+1} − z_i, [batch, T, d]
        G = tensors_along(geometry, z)  # at each segment's middle, [batch, T, d, d]
        outer = v.unsqueeze(3) * v.unsqueeze(2)
        return (G * outer).sum((2, 3)).abs()  # vᵀ G v; rounding could take it below 0
    phi = embedded(geometry, z)  # Φ(z_i), [batch, T + 1, features]
    return phi.diff(dim=1).square().sum(2)  # ‖Φ(z_{i+1}) − Φ(z_i)‖²


def energy(geometry: Geometry, z: Tensor) -> Tensor:
    """``[batch]``: E_T = T / 2 · Σ_i ‖Φ(z_{i+1}) − Φ(z_i)‖²."""
    T = z.shape[1] - 1
    return T / 2 * squared_chords(geometry, z).sum(1)


def shorten(
    geometry: Geometry, z: Tensor, iterations: int, tolerance: float, *, thorough: bool
) -> tuple[Tensor, Tensor]:
    """Minimise E_T over the inner waypoints; and say which paths reached a minimum.

    Twice the energy is the squared length plus the variance of the speed. So the result
    is both short and evenly spaced, where the length alone would leave gaps. A search
    that is ``thorough`` rescales the coordinates, and does not stop on a saddle.
    """
    if z.shape[1] == 2:  # there is nothing between the ends
        return z, z.new_ones(len(z), dtype=torch.bool)
    # stretch: the search's unit for each coordinate, longer for a cheap one.
    # rounding: the share of a segment's length that rounding leaves uncertain, which
    # under a large offset can leave the path too blurred to trust.
    stretch, rounding, blurred = conditioning(geometry, z)
    enough = tolerance + rounding.square()  # a smaller gain is lost in rounding
    if thorough and iterations:
        z = nudged(partial(energy, geometry), z, stretch, enough)
    else:
        stretch = torch.ones_like(stretch)
    # L-BFGS on the amplitudes of sine waves that are added to the path. Its first
    # steps are no longer than the path itself.
    z, converged = bend(
        lambda points, rows: energy(geometry, points),
        z,
        reach=polyline_length(z / stretch),
        stretch=stretch,
        iterations=iterations,
        tolerance=enough,
    )
    return z, converged & ~blurred


def measured(geometry: Geometry, z: Tensor, converged: Tensor) -> Path:
    """The spline through the waypoints, measured on a finer grid than theirs.

    Chords cut corners, so the waypoints' own length flatters a path. If the two lengths
    differ by more than a tenth, the waypoints have jumped over something.
    """
    T = z.shape[1] - 1
    coarse = _chords(geometry, z, T)  # [batch, T]
    fine = _chords(geometry, resampled(z, _FINER * T), T)  # [batch, 8 T]
    length, own_length = fine.sum(1), coarse.sum(1)
    agree = length.maximum(own_length) <= _MOST_RATIO * length.minimum(own_length)
    # Between ends that the geometry cannot tell apart, both lengths are mere rounding.
    still = (own_length == 0) & (fine.amin(1) == 0)
    fine_energy = _FINER * T / 2 * fine.square().sum(1)
    return Path(z, length, fine_energy, converged & (agree | still))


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
        >>> from robustlib.geodesics import path_length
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
    with calls.measuring(points):
        chords = _chords(embed, points.reshape(-1, *points.shape[-2:]), _FEWEST_AT_ONCE)
    return chords.sum(1).reshape(points.shape[:-2])  # L_T


@torch.no_grad()
def _chords(geometry: Geometry, z: Tensor, at_least: int) -> Tensor:
    """``[batch, T]``: the chords' lengths, some at a time so as to bound the memory."""
    count = max(at_least, _NUMBERS_AT_ONCE // z[:, 0].numel() // z.shape[2])
    pieces = [z[:, i : i + count + 1] for i in range(0, z.shape[1] - 1, count)]
    return torch.cat([squared_chords(geometry, piece) for piece in pieces], 1).sqrt()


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
