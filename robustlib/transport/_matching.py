"""The best pairing of predictions with targets."""

from typing import Any

import torch
from torch import Tensor

from robustlib._core.compiling import uncompiled
from robustlib._core.devices import to_device
from robustlib._core.validation import require_finite
from robustlib.transport._assignment import assign
from robustlib.transport._inputs import read_groups, read_pair, require_power


def best_matching(
    prediction: Tensor, target: Tensor, *, p: int = 2, groups: Any = None
) -> Tensor:
    r"""The pairing that :func:`wbm_loss` uses.

    .. math:: \operatorname{arg\,min}_\pi \sum_i \lVert f_i - y_{\pi(i)} \rVert_p^p

    If several pairings are best, it returns one of them.
    Chapter: :doc:`/book/transport/batch-matching`.

    Args:
        prediction: ``[batch, ...]``.
        target: the same shape.
        p: 2 for squared errors, 1 for absolute errors.
        groups: ``[batch]``, integers or strings. Rows are paired only within a group.

    Returns:
        ``[batch]``, such that ``target[result]`` lines up with ``prediction``.

    Example:
        >>> import torch
        >>> from robustlib.transport import best_matching
        >>> best_matching(torch.tensor([0.0, 1.0, 2.0]), torch.tensor([2.1, 0.2, 0.9]))
        tensor([1, 2, 0])
    """
    require_power(p)
    prediction, target = read_pair(prediction, target)
    require_finite("prediction", prediction)
    require_finite("target", target)
    ids = None if groups is None else read_groups(groups, len(target))
    order = find_order(prediction, target, p, ids)
    return torch.arange(len(target), device=target.device) if order is None else order


@uncompiled
def find_order(
    prediction: Tensor, target: Tensor, p: int, groups: Tensor | None
) -> Tensor | None:
    """As :func:`best_matching` on checked arguments, with ``None`` for the identity."""
    f, y = (side.detach().reshape(len(side), -1) for side in (prediction, target))
    if f.shape[1] == 1:
        first, second = (_ascending(side[:, 0], groups) for side in (f, y))
        return torch.empty_like(first).scatter_(0, first, second)
    order = assign(f, y, p, groups)
    return None if order is None else to_device(order, target)


def _ascending(values: Tensor, groups: Tensor | None) -> Tensor:
    order = values.argsort(stable=True)
    if groups is None:
        return order
    return order[groups.to(values.device)[order].argsort(stable=True)]
