"""The normalised factorial moments of counts and of predictions."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from robustlib._core.devices import no_autocast, to_device, widened
from robustlib._core.validation import require_integer
from robustlib.proportions._engine import batches, footprint, states
from robustlib.proportions._engine.states import Integers
from robustlib.proportions._loss import target_masses, top_entries


@dataclass(frozen=True)
class Moments:
    r"""Each bag's symmetric tensor of order :math:`r`, by its distinct entries.

    An entry is the chance that :math:`r` members, drawn in order without replacement,
    have the given classes. Chapter: :doc:`/book/proportions/moments`.

    Attributes:
        states: ``[N, r]``, the sorted classes of each distinct entry.
        entries: ``[bags, N]``, their values.

    Example:
        >>> import torch
        >>> from robustlib.proportions import target_moments
        >>> pairs = target_moments(torch.tensor([[3, 1]]), order=2)
        >>> pairs.states.tolist()
        [[0, 0], [0, 1], [1, 1]]
        >>> pairs.entries, pairs.masses()
        (tensor([[0.5000, 0.2500, 0.0000]]), tensor([[0.5000, 0.5000, 0.0000]]))
    """

    states: Tensor
    entries: Tensor

    def masses(self) -> Tensor:
        """``[bags, N]``: the chance of each state in any order. Rows sum to one."""
        return self.entries * states.weights(*self._size(), self.entries).T

    def dense(self) -> Tensor:
        """The whole tensors, ``[bags, q, ..., q]`` with :math:`r` axes of classes."""
        classes, order = self._size()
        each = 24 * order + len(self.entries) * self.entries.element_size()
        device = self.entries.device
        footprint.require_room(lambda r: each * classes**r, order, classes, device)
        tuples = np.sort(np.indices([classes] * order).reshape(order, -1).T)
        places = to_device(states.rank(tuples, classes), self.entries)
        return self.entries[:, places].view(-1, *[classes] * order)

    def _size(self) -> tuple[int, int]:
        return int(self.states[-1, 0]) + 1, self.states.shape[1]


def target_moments(counts: Tensor, *, order: int) -> Moments:
    r"""The moment of order :math:`r` that a bag's counts :math:`z` determine.

    The entry in which class :math:`c` occurs :math:`k_c` times is
    :math:`\prod_c (z_c)_{k_c} / (m)_r`, where :math:`(a)_r = a(a-1)\cdots(a-r+1)`.
    Chapter: :doc:`/book/proportions/moments`.

    Args:
        counts: ``[bags, classes]``, whole numbers. The result has their dtype if it
            is a float, and torch's default otherwise.
        order: :math:`r`, at most the size of the smallest bag.

    Example:
        >>> import torch
        >>> from robustlib.proportions import target_moments
        >>> target_moments(torch.tensor([[3, 1]]), order=2).dense()
        tensor([[[0.5000, 0.2500],
                 [0.2500, 0.0000]]])
    """
    table = batches.read_counts(counts)
    like = widened(counts) if counts.is_floating_point() else counts * 1.0
    _require_order(order, table.sum(1), like, members=0)
    classes = table.shape[1]
    entries = target_masses(table, order, like)[-1] / states.weights(
        classes, order, like
    )
    return _moments(entries.T, classes, order)


def predicted_moments(
    probs: Tensor, *, order: int, bags: Tensor | None = None
) -> Moments:
    r"""The moment of order :math:`r` of a bag's predictions, differentiable in them.

    .. math:: \frac{1}{(m)_r} \sum_{j_1, \dots, j_r \text{ distinct}}
        p_{j_1} \otimes \dots \otimes p_{j_r}

    Chapter: :doc:`/book/proportions/computing`.

    Args:
        probs: ``[bags, members, classes]``, or ``[rows, classes]`` with ``bags``.
        order: :math:`r`, at most the size of the smallest bag.
        bags: ``[rows]``, the number of each row's bag, counted from 0.

    Example:
        >>> import torch
        >>> from robustlib.proportions import predicted_moments
        >>> probs = torch.tensor([[[0.9, 0.1], [0.2, 0.8]]])
        >>> predicted_moments(probs, order=2).dense()
        tensor([[[0.1800, 0.3700],
                 [0.3700, 0.0800]]])
    """
    probs = widened(probs)
    batches.require_layout("probs", probs, bags)
    batches.require_probabilities(probs)
    sizes = batches.bag_sizes(probs, bags)
    _require_order(order, sizes, probs, members=2 * int(sizes.mean()))
    with no_autocast(probs.device):
        parts = [
            (block.bags, top_entries(block.probs, sizes[block.bags], order).T)
            for block in batches.blocks(probs, sizes, bags, order)
        ]
    return _moments(batches.in_bag_order(parts), probs.shape[-1], order)


def _require_order(order: int, sizes: Integers, like: Tensor, members: int) -> None:
    if require_integer("order", order, minimum=1) > sizes.min():
        raise ValueError(
            f"order must be at most the size of each bag, got {order} for bag "
            f"{sizes.argmin()} of size {sizes.min()}. Lower it, or leave that bag out."
        )
    classes = like.shape[-1]
    footprint.require_room_for("split", len(sizes), members, classes, int(order), like)


def _moments(entries: Tensor, classes: int, order: int) -> Moments:
    return Moments(to_device(states.list_states(classes, order), entries), entries)
