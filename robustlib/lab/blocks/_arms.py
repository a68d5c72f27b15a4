"""The arms that every block trains."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from robustlib._core.modes import evaluating
from robustlib._core.validation import require_choice
from robustlib.lab._settings import device, scale, seeded
from robustlib.lab._training import train
from robustlib.matching import (
    Nuisance,
    isotropic_control,
    jacobian_penalty,
    penalized_forward,
    wrong_direction_control,
)
from robustlib.matching._engine.taps import Tapped
from robustlib.matching._nuisance import sample_shifts

Loss = Callable[..., Tensor]
Nuisances = Nuisance | Mapping[str, Nuisance]
_ARMS = ("plain", "matched", "isotropic", "wrong direction", "two views")


def arms(
    grids: Mapping[str | tuple[str, ...], Sequence[float]],
) -> dict[str, dict[str, Sequence[float]]]:
    """The plain arm and these, each with its strengths to try, for ``lab.compare``.

    Arms in one tuple share a grid, and an empty grid means no strength. The ``smoke``
    scale tries only the first of each.

    Example:
        >>> from robustlib.lab.blocks import arms
        >>> arms({("matched", "isotropic"): [1]})
        {'plain': {}, 'matched': {'strength': [1]}, 'isotropic': {'strength': [1]}}
    """
    tried = slice(1 if scale() == "smoke" else None)
    return {"plain": {}} | {
        arm: {"strength": grid[tried]} if grid else {}
        for names, grid in grids.items()
        for arm in ([names] if isinstance(names, str) else names)
    }


def seeds(count: int = 5) -> int:
    """``count``, or two at the ``smoke`` scale.

    Example:
        >>> from robustlib.lab.blocks import seeds
        >>> seeds()
        2
    """
    return 2 if scale() == "smoke" else count


def arm_loss(
    arm: str,
    task: Loss,
    nuisance: Nuisances,
    strength: float,
    *,
    seed: int,
    positions: str | None = None,
    **options: Any,
) -> Loss:
    r"""The ``loss(model, x, *targets)`` of one of the five standard arms.

    With :math:`\ell` the task loss and :math:`\delta \sim \mathcal{N}(0, \Sigma)`:

    - ``"plain"`` is :math:`\ell(f(x))`;
    - ``"matched"`` adds :math:`\lambda \lVert f(x + \delta) - f(x) \rVert^2`;
    - ``"isotropic"`` and ``"wrong direction"`` do so with those controls of
      :math:`\Sigma`;
    - ``"two views"`` is the mean of :math:`\ell(f(x))` and
      :math:`\ell(f(x + \sqrt\lambda\,\delta))`.

    Args:
        arm: one of those names.
        task: ``task(outputs, *targets)``.
        nuisance: :math:`\Sigma` on the input; or one for each of several layers, by
            name, with ``""`` for the input. Each step shifts one, drawn at random.
        strength: :math:`\lambda`.
        seed: fixes the wrong directions.
        positions: as for :func:`~robustlib.matching.jacobian_penalty`.
        options: its ``layers`` and ``normalize``.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import arm_loss
        >>> from robustlib.matching import Nuisance
        >>> nuisance = Nuisance.from_factor(torch.tensor([[1.0, 0.0]]))
        >>> loss = arm_loss("matched", nn.MSELoss(), nuisance, 5.0, seed=0)
        >>> loss(lambda x: x[:, 1], torch.ones(4, 2), torch.zeros(4))  # blind to it
        tensor(1.)
    """
    require_choice("arm", arm, _ARMS)
    places = _places(nuisance)
    if arm == "isotropic":
        places = [(at, isotropic_control(given)) for at, given in places]
    elif arm == "wrong direction":
        places = [(at, wrong_direction_control(n, seed=seed)) for at, n in places]
    elif arm == "two views":
        places = [(at, strength * given) for at, given in places]

    # Checking values would make the host wait, and the loop checks the loss anyway.
    settings: Any = {
        "method": "finite",
        "positions": positions,
        "validate": False,
    } | options

    def loss(model: nn.Module, x: Tensor, *targets: Tensor) -> Tensor:
        if arm == "plain":
            return task(model(x), *targets)
        at, given = random.choice(places)
        if arm == "two views":

            def move(source: Tensor) -> Tensor:
                shifts = sample_shifts(given, source.shape, positions)
                return (source + shifts).to(source.dtype)

            shifted = Tapped(model, x, at, None).run(move).output
            return (task(model(x), *targets) + task(shifted, *targets)) / 2
        outputs, penalty = penalized_forward(model, x, given, at=at, **settings)
        return task(outputs, *targets) + strength * penalty

    return loss


def augmented_loss(
    task: Loss, shifts: Sequence[Callable[[Tensor], Tensor]], strength: float = 1.0
) -> Loss:
    """Ordinary augmentation: the mean of the task loss on a batch, and on its shift.

    Each example gets one of ``shifts``, which map a batch to a batch. The change
    that it makes is multiplied by the square root of ``strength``.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import augmented_loss
        >>> loss = augmented_loss(nn.MSELoss(), [lambda x: x + 2])
        >>> loss(nn.Identity(), torch.zeros(3, 1), torch.zeros(3, 1))
        tensor(2.)
    """

    def loss(model: nn.Module, x: Tensor, *targets: Tensor) -> Tensor:
        parts = zip(shifts, x.chunk(len(shifts)), strict=False)
        shifted = torch.cat([shift(part) for shift, part in parts])
        shifted = x.lerp(shifted, strength**0.5)
        return (task(model(x), *targets) + task(model(shifted), *targets)) / 2

    return loss


def fit(
    model: nn.Module,
    loss: Loss,
    data: Sequence[Tensor],
    *,
    lr: float,
    epochs: int,
    batch_size: int,
    seed: int,
) -> nn.Module:
    """:func:`~robustlib.lab.train` with Adam, on the lab's device; returns the model.

    At the ``smoke`` scale it takes two steps.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import fit
        >>> loss = lambda model, x: model(x).square().mean()
        >>> settings = dict(lr=0.1, epochs=1, batch_size=2, seed=0)
        >>> fit(nn.Linear(1, 1), loss, [torch.ones(4, 1)], **settings).training
        False
    """
    if scale() == "smoke":
        data, epochs = [tensor[: 2 * batch_size] for tensor in data], 1
    trained = [p for p in model.to(device()).parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(trained, lr=lr, fused=True)
    train(model, loss, data, optimizer, epochs=epochs, batch_size=batch_size, seed=seed)
    return model


def drift(model: nn.Module, x: Tensor, nuisance: Nuisances, **options: Any) -> float:
    """What the matched arm penalises, measured after training on the inputs ``x``.

    Every model meets the same shifts. ``options`` are those of :func:`arm_loss`.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import drift
        >>> from robustlib.matching import Nuisance
        >>> drift(nn.Identity(), torch.ones(9, 2), Nuisance.isotropic([2], std=0))
        0.0
    """
    total, places = 0.0, _places(nuisance)
    with seeded(0), evaluating(model):
        for rows in x.to(device()).split(128):
            for at, given in places:
                value = jacobian_penalty(
                    model, rows, given, method="finite", at=at, **options
                )
                total += value.item() * len(rows)
    return total / len(x) / len(places)


def _places(nuisance: Nuisances) -> list[tuple[str | None, Nuisance]]:
    named = nuisance if isinstance(nuisance, Mapping) else {"": nuisance}
    return [(name or None, given.to(device())) for name, given in named.items()]
