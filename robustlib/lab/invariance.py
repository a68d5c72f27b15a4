"""Rivals of the matched penalty. Chapter: :doc:`/book/matching/seven`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustlib._core.attack import unit_rows, worst_shift
from robustlib._core.modes import evaluating


def coral_loss(source: Tensor, target: Tensor) -> Tensor:
    r""":math:`\lVert C_T - C_S \rVert_F^2`, between two batches of features ``[n, k]``.

    Example:
        >>> import torch
        >>> from robustlib.lab.invariance import coral_loss
        >>> source = torch.tensor([[1.0], [-1.0]])
        >>> coral_loss(source, 2 * source)  # (8 - 2)²
        tensor(36.)
    """
    return (target.T.cov() - source.T.cov()).square().sum()


def coral_align(source: Tensor, target: Tensor, *, ridge: float = 1.0) -> Tensor:
    """CORAL for frozen features: give ``source`` the target's mean and covariance.

    ``ridge`` is added to both covariances' eigenvalues.

    Example:
        >>> import torch
        >>> from robustlib.lab.invariance import coral_align
        >>> source = torch.tensor([[1.0], [-1.0]])
        >>> coral_align(source, 2 * source + 5, ridge=0).round().flatten()
        tensor([7., 3.])
    """

    def power(rows: Tensor, exponent: float) -> Tensor:
        values, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.cov()))
        return axes * (values.clamp(min=0) + ridge) ** exponent @ axes.T

    white = (source - source.mean(0)) @ power(source, -0.5)
    return white @ power(target, 0.5) + target.mean(0)


def pgd_attack(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    radius: float,
    steps: int = 10,
    norm: str = "linf",
    limits: tuple[float, float] | None = None,
    random_start: bool = False,
) -> Tensor:
    """Inputs within ``radius`` of ``x`` that raise the cross-entropy for labels ``y``.

    The model is attacked in evaluation mode, and left as it was. ``norm`` is
    ``"linf"`` or ``"l2"``, and ``limits`` is the range of a valid input. The ascent
    begins at ``x``, or with ``random_start`` at a random point near it.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.invariance import pgd_attack
        >>> x, y = torch.tensor([[1.0, 0.0]]), torch.tensor([0])
        >>> pgd_attack(nn.Identity(), x, y, radius=0.25)
        tensor([[0.7500, 0.2500]])
    """

    def valid(inputs: Tensor) -> Tensor:
        return inputs if limits is None else inputs.clamp(*limits)

    def loss(inputs: Tensor) -> Tensor:
        # The clamp passes the gradient on, or a pixel at its limit could never return.
        inputs = inputs + (valid(inputs) - inputs).detach()
        return F.cross_entropy(model(inputs), y, reduction="sum")

    with evaluating(model):
        shift = worst_shift(loss, x, radius, steps, norm, random_start=random_start)
    return valid(x + shift)


def pgd_loss(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    radius: float,
    steps: int = 3,
    norm: str = "linf",
    limits: tuple[float, float] | None = None,
) -> Tensor:
    """Adversarial training: the cross-entropy on :func:`pgd_attack`'s inputs.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.invariance import pgd_loss
        >>> x, y = torch.tensor([[1.0, 0.0]]), torch.tensor([0])
        >>> pgd_loss(nn.Identity(), x, y, radius=0.5)
        tensor(0.6931)
    """
    worst = pgd_attack(
        model, x, y, radius=radius, steps=steps, norm=norm, limits=limits
    )
    return F.cross_entropy(model(worst), y)


def vat_loss(
    model: nn.Module,
    x: Tensor,
    *,
    radius: float,
    steps: int = 1,
    regression: bool = False,
) -> Tensor:
    """Virtual adversarial training: the divergence under the most disturbing shift.

    It needs no labels. ``steps`` of power iteration find the direction, in evaluation
    mode, and the shift has the Euclidean length ``radius``. For ``regression`` the
    divergence is the squared distance between the outputs.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.invariance import vat_loss
        >>> vat_loss(nn.Linear(3, 2), torch.ones(4, 3), radius=1).requires_grad
        True
    """
    with evaluating(model), torch.enable_grad():
        clean = model(x).detach()

        def divergence(shift: Tensor) -> Tensor:
            moved = model(x + shift)
            if regression:
                return (moved - clean).square().sum() / len(x)
            views = moved.log_softmax(1), clean.log_softmax(1)
            return F.kl_div(*views, reduction="batchmean", log_target=True)

        direction = torch.randn_like(x)
        for _ in range(steps):
            probe = (0.01 * radius * unit_rows(direction)).requires_grad_()
            (direction,) = torch.autograd.grad(divergence(probe), probe)
        return divergence(radius * unit_rows(direction))


def irm_penalty(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    r"""IRMv1: :math:`\sum_e (\partial_t R_e(t\,\text{outputs}))^2` at :math:`t = 1`.

    Each environment gives its outputs and targets. The risk :math:`R_e` is the
    cross-entropy for integer targets, and the mean squared error for floats.

    Example:
        >>> import torch
        >>> from robustlib.lab.invariance import irm_penalty
        >>> irm_penalty([torch.tensor([2.0])], [torch.tensor([1.0])])  # (2 · 1 · 2)²
        tensor(16.)
    """
    slopes = []
    for output, target in zip(outputs, targets, strict=True):
        if target.is_floating_point():
            slopes.append(2 * ((output - target.view_as(output)) * output).mean())
        else:
            errors = output.softmax(1) - F.one_hot(target, output.shape[1])
            slopes.append((errors * output).sum(1).mean())
    return torch.stack(slopes).square().sum()


def contrastive_loss(
    features: Tensor, labels: Tensor, *, margin: float = 1.0
) -> Tensor:
    """Metric learning: pull a class together, and push others beyond a margin.

    It is the mean squared distance over pairs with one label, plus the mean squared
    shortfall from ``margin`` over pairs with two.

    Example:
        >>> import torch
        >>> from robustlib.lab.invariance import contrastive_loss
        >>> contrastive_loss(torch.tensor([[0.0], [2], [9]]), torch.tensor([0, 0, 1]))
        tensor(4.)
    """
    lengths = features.square().sum(1)
    squares = (lengths[:, None] + lengths - 2 * features @ features.T).clamp(min=1e-12)
    other = labels[:, None] != labels
    same = (~other).triu(1)
    shortfall = (margin - squares.sqrt()).clamp(min=0).square()
    pull = (squares * same).sum() / same.sum().clamp(min=1)
    return pull + (shortfall * other).sum() / other.sum().clamp(min=1)


def dpo_loss(policy: Tensor, reference: Tensor, *, beta: float = 0.1) -> Tensor:
    r"""Direct preference optimisation: the mean of :math:`-\log\sigma(\beta\,\Delta)`.

    Both arguments are ``[n, 2]``: the log-probabilities of the chosen and the rejected
    answer. :math:`\Delta` is how much more the policy prefers the first than the frozen
    reference does.

    Example:
        >>> import torch
        >>> from robustlib.lab.invariance import dpo_loss
        >>> dpo_loss(torch.tensor([[-1.0, -3.0]]), torch.tensor([[-2.0, -4.0]]))
        tensor(0.6931)
    """
    chosen, rejected = (policy - reference.detach()).unbind(1)
    return -F.logsigmoid(beta * (chosen - rejected)).mean()
