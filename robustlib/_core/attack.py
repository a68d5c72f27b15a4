"""Projected gradient ascent on an input."""

from collections.abc import Callable

import torch
from torch import Tensor

from robustlib._core.validation import require_choice, require_integer, require_number


def worst_shift(
    loss: Callable[[Tensor], Tensor],
    x: Tensor,
    radius: float,
    steps: int,
    norm: str,
    *,
    random_start: bool = False,
) -> Tensor:
    """For each row, a shift within the ball that raises ``loss(x + shift)``."""
    require_number("radius", radius)
    require_choice("norm", norm, ("l2", "linf"))
    length = radius * min(1, 2.5 / require_integer("steps", steps, minimum=1))
    shift = torch.zeros_like(x)
    if random_start:  # the first step projects it into an l2 ball
        shift.uniform_(-radius, radius)
    for _ in range(steps):
        with torch.enable_grad():
            value = loss(x.detach() + shift.requires_grad_()).sum()
            (slope,) = torch.autograd.grad(value, shift)
        if norm == "linf":
            shift = (shift.detach() + length * slope.sign()).clamp(-radius, radius)
        else:
            shift = shift.detach() + length * unit_rows(slope)
            lengths = shift.reshape(len(x), -1).norm(dim=1).clamp(max=radius)
            shift = unit_rows(shift) * lengths.view(-1, *[1] * (x.ndim - 1))
    return shift


def unit_rows(rows: Tensor) -> Tensor:
    """Each row at length one, however short it was; a zero row stays zero."""
    flat = rows.reshape(len(rows), -1)
    # Dividing by the largest entry first keeps the squares from underflowing.
    largest = flat.detach().abs().amax(1, keepdim=True)
    flat = flat / largest.where(largest > 0, 1)
    return (flat / flat.norm(dim=1, keepdim=True).clamp(min=0.5)).view_as(rows)
