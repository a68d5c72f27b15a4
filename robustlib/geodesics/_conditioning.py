"""What the first path tells of a geometry: its scales, and the limits of rounding."""

import torch
from torch import Tensor

from robustlib.geodesics._metric import Geometry, Metric, embedded, tensors_along

_LEVEL_ENOUGH = 30  # the ratio of scales that L-BFGS copes with by itself


def survey(geometry: Geometry, waypoints: Tensor) -> tuple[Tensor, Tensor]:
    """How far to stretch each coordinate, and the share of a segment lost to rounding.

    A search cannot see a coordinate that is far cheaper than another, and would stop
    before using it. The shapes are ``[batch, 1, d]`` and ``[batch]``.
    """
    if isinstance(geometry, Metric):
        tensors, views = tensors_along(geometry, waypoints), [waypoints]
        _require_definite(tensors)
        prices = tensors.diagonal(dim1=2, dim2=3).abs().mean(1, keepdim=True).sqrt()
    else:
        with torch.enable_grad():
            points = waypoints.clone().requires_grad_()
            features = embedded(geometry, points)
            # Jᵀu for an irregular u has about the size of each column of J.
            u = (
                torch.arange(features[0].numel(), device=points.device)
                .to(points)
                .square()
                .sin()
            )
            (slopes,) = torch.autograd.grad(
                features, points, u.view_as(features[0]).expand_as(features)
            )
        prices, views = slopes.norm(dim=1, keepdim=True), [waypoints, features.detach()]
    ratios = prices.amax(2, keepdim=True) / (_LEVEL_ENOUGH * prices)
    eps = torch.finfo(waypoints.dtype).eps
    lost = torch.stack([_magnitude(view) / span(view) for view in views]).sum(0)
    share = (4 * eps * waypoints.shape[1] * lost).nan_to_num(1).clamp(max=1)
    # A price at the level of rounding is a blind direction, and stays as it is.
    return ratios.where(ratios < 1 / eps, 1).clamp(min=1), share


def span(points: Tensor) -> Tensor:
    """The Euclidean length of each polyline."""
    return points.diff(dim=1).norm(dim=2).sum(1)


def _magnitude(points: Tensor) -> Tensor:
    low, high = points.aminmax(dim=1)  # a constant coordinate adds no error
    return (high.maximum(-low) * (low != high)).norm(dim=1)


def _require_definite(tensors: Tensor) -> None:
    values = torch.linalg.eigvalsh((tensors + tensors.mT).nan_to_num(0, 0, 0) / 2)
    if (values[..., 0] < -1e-4 * values[..., -1].abs()).any():
        raise ValueError(
            "A metric must be positive semi-definite, got the eigenvalue "
            f"{values.min():.3g}. Check the signs of tensor_at."
        )
