"""How much of a penalty to add to the task loss."""

import torch
from torch import Tensor

from robustlib._core.validation import require_integer, require_number, require_tensor


def penalty_weight(
    penalty: Tensor,
    task_loss: Tensor,
    *,
    strength: float,
    cap: float | None = None,
    warmup: int = 0,
    update: int | None = None,
) -> Tensor:
    r"""The weight :math:`w` for ``task_loss + w * penalty``, warmed up and capped.

    .. math:: w = \min\Big(1, \frac{\text{update} + 1}{\text{warmup}}\Big) \cdot
        \min\Big(\lambda,
        \frac{\text{cap} \cdot |\text{task loss}|}{\text{penalty}}\Big)

    The cap lowers the *weight*, which carries no gradient, so the penalty keeps its
    own. Clamping the penalty's value would give the same number and no gradient at
    all. Log the weight to see when the cap binds. It never reads its tensors, so it
    makes no host wait, and a NaN goes on into your loss.
    Chapter: :doc:`/book/matching/deep`.

    Args:
        penalty: a scalar.
        task_loss: a scalar.
        strength: :math:`\lambda`.
        cap: the most that the weighted penalty may be, as a share of the task loss.
        warmup: the number of updates over which the weight rises.
        update: the number of updates so far; needed with ``warmup``.

    Example:
        >>> import torch
        >>> from robustlib.matching import penalty_weight
        >>> penalty_weight(torch.tensor(6.0), torch.tensor(2.0), strength=1, cap=0.3)
        tensor(0.1000)
    """
    for name, value in (("penalty", penalty), ("task_loss", task_loss)):
        require_tensor(name, value)
        if value.ndim:
            raise ValueError(
                f"{name} must be a scalar, got shape {list(value.shape)}. Pass "
                "its mean."
            )
    weight = torch.full_like(penalty, require_number("strength", strength))
    if cap is not None:
        most = require_number("cap", cap, zero=False) * task_loss.detach().abs()
        weight = torch.where(weight * penalty > most, most / penalty.detach(), weight)
    if require_integer("warmup", warmup, minimum=0):
        done = require_integer("With a warmup, update", update, minimum=0)
        weight = weight * min(1, (done + 1) / warmup)
    return weight
