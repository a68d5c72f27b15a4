"""The latents that a counterfactual may visit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustlib._core.devices import to_host
from robustlib._core.validation import require_all


@dataclass(frozen=True)
class Region:
    """Coordinates that are not ``mutable`` stay as they start; all stay in a box."""

    mutable: Tensor | None  # [d]; None if all are
    box: tuple[Tensor, Tensor] | None  # the least and the greatest values, [d] each

    @classmethod
    def of(cls, start: Tensor, mutable: Any, bounds: Sequence[Any] | None) -> "Region":
        mask = None if mutable is None else _read_mask(mutable, start)
        mask = None if mask is None or mask.all() else mask
        return cls(mask, None if bounds is None else _read_box(bounds, start))

    def inside(self, z: Tensor) -> Tensor:
        """The nearest latents in the box. No gradient reaches a fixed coordinate."""
        if self.mutable is not None:
            z = z.where(self.mutable, z.detach())
        return z if self.box is None else z.clamp(*self.box)

    def reachable(self, z: Tensor, start: Tensor) -> Tensor:
        """The nearest latents to which ``start`` may move."""
        return self.inside(z if self.mutable is None else z.where(self.mutable, start))


def _read_mask(mutable: Any, start: Tensor) -> Tensor:
    mask = np.array(to_host(mutable))
    if mask.dtype != bool or mask.shape != start.shape[1:]:
        raise ValueError(
            f"mutable must hold True or False for each of {start.shape[1]} latent "
            f"coordinates, got {mask.dtype} of shape {list(mask.shape)}. Pass a mask, "
            "not positions or names."
        )
    if not mask.any():
        raise ValueError(
            "mutable must be True for some coordinate, got False for all. Mark those "
            "that may change."
        )
    return torch.as_tensor(mask, device=start.device)


def _read_box(bounds: Sequence[Any], start: Tensor) -> tuple[Tensor, Tensor]:
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise TypeError(
            f"bounds must be a pair (low, high), got {bounds!r:.80}. Pass None for a "
            "side that is open."
        )
    low, high = (
        _read_side(open_end if side is None else side, start)
        for side, open_end in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    require_all("bounds[0]", low, low <= high, "be at most bounds[1]", "Mend them.")
    inside = (low <= start) & (start <= high)
    require_all("start", start, inside, "lie within bounds", "Widen them, or clamp it.")
    return low, high


def _read_side(side: Any, start: Tensor) -> Tensor:
    values = np.array(to_host(side))
    if values.dtype.kind not in "iuf" or values.shape not in [(), start.shape[1:]]:
        raise ValueError(
            f"Each of bounds must be one number, or one for each of {start.shape[1]} "
            f"latent coordinates, got {side!r:.80}. Use math.inf where there is none."
        )
    values = np.broadcast_to(values, start.shape[1:]).copy()
    return torch.as_tensor(values, dtype=start.dtype, device=start.device)
