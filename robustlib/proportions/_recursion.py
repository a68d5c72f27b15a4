"""Predicted moments by the published recursion: one member at a time, every state.

It is the benchmark's baseline, so it takes the steps of the published kernel, untuned.
"""

import numpy as np
import torch
from torch import Tensor

from robustlib._core.devices import to_device
from robustlib.proportions import _states
from robustlib.proportions._states import Integers, state_count


def all_orders(probs: Tensor, sizes: Integers, order: int) -> list[Tensor]:
    """Entries ``[states, bags]`` of each order, as the split algorithm gives them."""
    bags, _, classes = probs.shape
    steps = np.arange(order)[:, None]
    binomials = ((sizes - steps) / (steps + 1)).cumprod(0)
    if binomials.max() > torch.finfo(probs.dtype).max:
        raise ValueError(
            f"The recursion's sums must fit {probs.dtype}, got {binomials.max():.2g}. "
            "Use float64, or method='split'."
        )
    degrees = range(1, order + 1)
    links = {
        d: _states.join_table(classes, d - 1, 1, probs.device).flatten()
        for d in degrees
    }
    totals = [probs.new_ones(bags, 1)]
    totals += [probs.new_zeros(bags, state_count(classes, d)) for d in degrees]
    for seen, member in enumerate(probs.unbind(1), 1):
        for d in range(min(seen, order), 0, -1):
            terms = (totals[d - 1][:, :, None] * member[:, None]).flatten(1)
            gained = torch.zeros_like(totals[d])
            gained.scatter_add_(1, links[d].expand_as(terms), terms)
            totals[d] = totals[d] + gained
    subsets = to_device(binomials, probs)
    return [
        totals[d].T
        / subsets[d - 1]
        / _states.degree_table(classes, d, probs.device, probs.dtype).orderings
        for d in degrees
    ]


def bytes_needed(bags: int, members: int, classes: int, order: int, width: int) -> int:
    """A generous estimate of the peak; autograd keeps the states of every member."""
    states = state_count(classes + 1, order)
    links = classes * state_count(classes + 1, order - 1)
    tables = 16 * links + 32 * order * states
    return tables + width * bags * ((12 + 2 * members) * states + 4 * links)
