"""Counterfactuals by walking from the start, with no view of a whole path.

Each takes the arguments of :func:`robustlib.geodesics.counterfactual` that it needs.
It returns, as that does, the first valid point of its way, found by bisection, and
whether there was one. So all methods are read at the same confidence.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from robustlib._core.attack import unit_rows
from robustlib.geodesics import Pullback
from robustlib.geodesics._engine.calls import Function
from robustlib.geodesics._goal import Goal

Classifiers = Function | Sequence[Function]
Confidence = float | Sequence[float]
# The way uphill, from the unfinished latents and their images, losses and rows.
_Uphill = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def vsgd(
    classifier: Classifiers,
    generator: Function,
    start: Tensor,
    target: Tensor,
    *,
    confidence: Confidence = 0.0,
    step: float = 0.1,
    steps: int = 150,
) -> tuple[Tensor, Tensor]:
    """Descent on the cross-entropy in steps of one length: latents, and validity.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import vsgd
        >>> same = torch.nn.Identity()
        >>> z, valid = vsgd(same, same, torch.tensor([[2.0, 0.0]]), torch.tensor([1]))
        >>> z.round(decimals=1), valid
        (tensor([[1., 1.]]), tensor([True]))
    """

    def uphill(z: Tensor, images: Tensor, loss: Tensor, rows: Tensor) -> Tensor:
        return _slope(loss, z)

    goal = Goal.of(classifier, confidence).reading(generator, start)
    return _walk(goal, generator, start, target, uphill, step, steps)


def rsgd(
    classifier: Classifiers,
    generator: Function,
    features: Function,
    start: Tensor,
    target: Tensor,
    *,
    confidence: Confidence = 0.0,
    step: float = 0.1,
    steps: int = 150,
    damping: float = 1e-2,
) -> tuple[Tensor, Tensor]:
    """As :func:`vsgd`, along the natural gradient of ``features(generator(z))``.

    With the identity for features this is RSGD, and with the classifier's own last
    hidden layer RSGD-C (Pegios et al., 2024). Six conjugate-gradient steps find the
    direction, with no matrix.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import rsgd
        >>> same, start = torch.nn.Identity(), torch.tensor([[2.0, 0.0]])
        >>> stiff = lambda x: x * torch.tensor([1.0, 100.0])
        >>> z, _ = rsgd(same, same, stiff, start, torch.tensor([1]), damping=0)
        >>> z.abs().round(decimals=1)
        tensor([[0., 0.]])
    """

    def uphill(z: Tensor, images: Tensor, loss: Tensor, rows: Tensor) -> Tensor:
        metric = Pullback(lambda z: features(generator(z)), z.detach())
        return metric.solve(_slope(loss, z), damping=damping, iterations=6)

    goal = Goal.of(classifier, confidence).reading(generator, start)
    return _walk(goal, generator, start, target, uphill, step, steps)


def revise(
    classifier: Classifiers,
    generator: Function,
    start: Tensor,
    target: Tensor,
    *,
    confidence: Confidence = 0.0,
    step: float = 0.1,
    steps: int = 150,
    strength: float = 0.02,
) -> tuple[Tensor, Tensor]:
    """As :func:`vsgd`, with ``strength`` times the pixel L1 distance in the loss.

    This is the objective of REVISE (Joshi et al., 2019).

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import revise
        >>> same, start = torch.nn.Identity(), torch.tensor([[2.0, 0.0]])
        >>> revise(same, same, start, torch.tensor([1]), strength=5)[1]  # held back
        tensor([False])
    """
    with torch.no_grad():
        original = generator(start)

    def uphill(z: Tensor, images: Tensor, loss: Tensor, rows: Tensor) -> Tensor:
        moved = (images - original[rows]).abs().flatten(1).sum(1)
        return _slope(loss + strength * moved, z)

    goal = Goal.of(classifier, confidence).reading(generator, start)
    return _walk(goal, generator, start, target, uphill, step, steps)


def _slope(values: Tensor, z: Tensor) -> Tensor:
    return torch.autograd.grad(values.sum(), z)[0]


@torch.enable_grad()
def _walk(
    goal: Goal,
    generator: Function,
    start: Tensor,
    target: Tensor,
    uphill: _Uphill,
    step: float,
    steps: int,
) -> tuple[Tensor, Tensor]:
    before, after = start.detach().clone(), start.detach().clone()
    valid = torch.zeros_like(target, dtype=torch.bool)
    for count in range(steps + 1):
        (rows,) = (~valid).nonzero(as_tuple=True)
        z = after[rows].requires_grad_()
        images = generator(z)
        log_probs = goal.log_probs(images)
        valid[rows] = met = goal.met(log_probs, target[rows])
        if met.all() or count == steps:
            break
        loss = goal.loss(log_probs, target[rows])
        moves = -step * unit_rows(uphill(z, images, loss, rows))
        before[rows[~met]] = after[rows[~met]]
        after[rows[~met]] += moves[~met].detach()
    with torch.no_grad():
        for _ in range(6):
            middle = (before + after) / 2
            inside = (goal.met(goal.log_probs(generator(middle)), target) & valid)[
                :, None
            ]
            before, after = before.where(inside, middle), middle.where(inside, after)
    return after, valid
