"""The worst mean loss over three kinds of ball around the sample."""

from collections.abc import Callable

import torch
from torch import Tensor

from robustlib._core.validation import require_floats, require_integer, require_number


def cvar(losses: Tensor, *, level: float) -> Tensor:
    r"""The mean of the worst share :math:`\alpha` of ``losses``, ``[n]``.

    .. math:: \max \{ q \cdot \ell : q \text{ a distribution},\ q_i \le 1/(\alpha n) \}

    Chapter: :doc:`/book/transport/robust-regression`.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import cvar
        >>> cvar(torch.tensor([1.0, 2.0, 3.0, 6.0]), level=0.5)
        tensor(4.5000)
    """
    _require_losses(losses)
    if require_number("level", level, zero=False) > 1:
        raise ValueError(f"level must be at most 1, got {level}. Pass 0.1 for 10%.")
    kept = level * len(losses)
    ranks = torch.arange(len(losses), device=losses.device, dtype=losses.dtype)
    return losses.sort(descending=True).values @ (kept - ranks).clamp(0, 1) / kept


def chi_square(losses: Tensor, *, radius: float) -> Tensor:
    r"""The worst reweighting of ``losses``, ``[n]``, within a chi-square ball.

    .. math:: \max \Big\{ q \cdot \ell : q \text{ a distribution},\
        \frac{1}{2n} \sum_i (n q_i - 1)^2 \le \rho \Big\}

    The best weights are :math:`q \propto (\ell - t)_+`. For each number of weights
    that are positive, :math:`t` has a closed form, so no bisection is needed.
    Chapter: :doc:`/book/transport/robust-regression`.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import chi_square
        >>> chi_square(torch.tensor([1.0, 3.0]), radius=0.125)  # mean + √(2ρ variance)
        tensor(2.5000)
    """
    _require_losses(losses)
    n, ranked = len(losses), losses.sort(descending=True).values
    with torch.no_grad():
        below = ranked - ranked[0]
        below = below / below[-1].abs().clamp(min=torch.finfo(losses.dtype).tiny)
        kept = torch.arange(1, n + 1, device=losses.device, dtype=losses.dtype)
        means = below.cumsum(0) / kept
        squares = (below.square().cumsum(0) - kept * means.square()).clamp(min=0)
        room = (1 + 2 * require_number("radius", radius)) / n - 1 / kept
        slopes = torch.where(squares > 0, (room.clamp(min=0) / squares).sqrt(), 0)
        # The support is the largest on which the smallest weight is not negative.
        fits = 1 / kept + slopes * (below - means) >= 0
        last = (kept * fits).argmax()
        weights = (1 / kept[last] + slopes[last] * (below - means[last])) * (
            kept <= kept[last]
        )
    return weights @ ranked


def wasserstein_risk(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    *,
    radius: float,
    steps: int = 3,
) -> tuple[Tensor, Tensor]:
    r"""WDRL: the worst mean squared error when inputs and targets may be moved.

    .. math:: \min_{\lambda \ge 0}\ \lambda \delta^2 + \frac{1}{n s} \sum_i \max_{z}\,
        \big[ \lVert y - f(x) \rVert^2 - \lambda \lVert z - z_i \rVert^2 \big],
        \qquad z = (x, y)

    Each step climbs the inner objective, with the step size :math:`1/(2\lambda)`, and
    solves for the :math:`\lambda` at which the outer one is level: that at which the
    moves use up the radius. The value is a lower bound. For a linear model it converges
    to the worst case, at once for scalar targets and as a power iteration for vectors;
    for a network, to a local one. If every residual is zero, nothing moves.
    Chapter: :doc:`/book/transport/robust-regression`.

    Args:
        model: maps ``x`` to the shape of ``y``, each row on its own.
        x: ``[n, ...]``.
        y: ``[n, ...]``, with :math:`s` numbers in a row.
        radius: :math:`\delta`, in the units of one entry of the target.
        steps: of the ascent; each is a pass forward and back through the model.

    Returns:
        The value, differentiable in the model's parameters, and the multiplier.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import wasserstein_risk
        >>> x, y = torch.zeros(2, 1), torch.ones(2, 1)
        >>> wasserstein_risk(lambda x: 0 * x, x, y, radius=0.5)  # (1 + 0.5)²
        (tensor(2.2500), tensor(3.))
    """
    require_number("radius", radius, zero=False)
    moved, tiny = [x, y], torch.finfo(y.dtype).tiny ** 0.5
    for _ in range(require_integer("steps", steps, minimum=1)):
        with torch.enable_grad():
            moved = [part.detach().requires_grad_() for part in moved]
            slopes = torch.autograd.grad(_squared_errors(model, *moved).sum(), moved)
        length = (
            torch.stack([slope.norm() for slope in slopes]).norm() / y.numel() ** 0.5
        )
        multiplier = length.clamp(min=tiny) / (2 * radius)
        moved = [x + slopes[0] / (2 * multiplier), y + slopes[1] / (2 * multiplier)]
    # The moves use up δ², so the two terms in λ cancel.
    return _squared_errors(model, *moved).mean(), multiplier


def _squared_errors(model: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    prediction = model(x)
    if prediction.shape != y.shape:
        raise ValueError(
            f"The output must have the shape of y, got {list(prediction.shape)} "
            f"and {list(y.shape)}. Reshape one of them."
        )
    return (prediction - y).square()


def _require_losses(losses: Tensor) -> None:
    require_floats("losses", losses)
    if losses.ndim != 1:
        raise ValueError(
            f"losses must have shape [n], got {list(losses.shape)}. "
            "Average over each sample's entries first."
        )
