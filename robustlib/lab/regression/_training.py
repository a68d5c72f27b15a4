"""Training with any loss of Part II."""

import itertools
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, l1_loss, mse_loss

from robustlib._core.validation import require_choice
from robustlib.lab._settings import device
from robustlib.lab._training import train
from robustlib.lab.models import outputs
from robustlib.lab.regression._calibrated import CalibratedDRO
from robustlib.lab.regression._worst_cases import chi_square, cvar, wasserstein_risk
from robustlib.transport import best_matching, wbm_loss

Loss = Callable[..., Tensor]
_WARM_START = 0.1  # of the steps

#: Three pointwise losses, each followed by its matched form, then two robust ones.
LOSSES: dict[str, Callable[..., Tensor]] = {
    "MSE": mse_loss,
    "WBM": wbm_loss,
    "RMSE": lambda f, y: (f - y).norm() / math.sqrt(y.numel()),
    "root WBM": partial(wbm_loss, root=True),
    "relative MSE": lambda f, y: mse_loss(f, y) / y.square().mean(),
    "relative WBM": partial(wbm_loss, relative=True),
    "MAE": l1_loss,
    "Huber": partial(huber_loss, delta=0.3),
}
_REWEIGHTINGS: dict[str, Callable[..., Tensor]] = {
    "CVaR": cvar,
    "chi-square": chi_square,
}


class Fit(NamedTuple):
    """What :func:`fit` saw.

    Attributes:
        repaired: at the end, the percentage of training rows that the best matching
            of a batch pairs with another row's target. The batches are drawn from
            torch's global generator.
        seconds: the time of training.
    """

    repaired: float
    seconds: float


def fit(
    method: str | Loss,
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    lr: float,
    steps: int,
    seed: int,
    batch_size: int = 16,
    fixed_batches: bool = False,
    warm_start: Loss | None = None,
    **options: Any,
) -> Fit:
    """Train ``model`` in place with Adam, on the lab's device.

    Args:
        method: a loss of a prediction and a target. Or a name: a key of ``LOSSES``
            (MSE, RMSE, relative MSE, their matched forms WBM, root WBM and relative
            WBM, then MAE and Huber), or one of WDRL, CVaR, chi-square and GCDRO-style.
        model: maps rows of ``x`` to rows of ``y``.
        x: ``[n, ...]``.
        y: ``[n, ...]``.
        lr: the peak learning rate.
        steps: rounded up to whole epochs.
        seed: for the order of the batches.
        batch_size: rows in a step.
        fixed_batches: keep each run of ``batch_size`` rows together. It must then
            divide ``n``.
        warm_start: a loss to use instead for the first tenth of the steps.
        options: those of the method's own function or class.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.regression import fit
        >>> x, line = torch.randn(32, 2), nn.Linear(2, 2)
        >>> fit("root WBM", line, x, 2 * x, lr=0.1, steps=4, seed=0).seconds > 0
        True
    """
    if not callable(method):
        names = [*LOSSES, *_REWEIGHTINGS, "WDRL", "GCDRO-style"]
        require_choice("method", method, names)
    if fixed_batches and len(x) % batch_size:
        raise ValueError(
            f"Fixed batches must divide the rows, got {len(x)} rows and batches of "
            f"{batch_size}. Drop the last rows, or change the size."
        )
    start = time.perf_counter()
    objective = _objective(method, x, options)
    x, y, rows = (part.to(device()) for part in (x, y, torch.arange(len(x))))
    epochs = math.ceil(steps / math.ceil(len(x) / batch_size))
    step = itertools.count()

    def loss(model: nn.Module, chosen: Tensor) -> Tensor:
        chosen = chosen.flatten()
        if warm_start is not None and next(step) < _WARM_START * steps:
            return warm_start(model(x[chosen]), y[chosen])
        return objective(model, x[chosen], y[chosen], chosen)

    optimizer = torch.optim.Adam(model.to(device()).parameters(), lr=lr, fused=True)
    units, size = (
        (rows.view(-1, batch_size), 1) if fixed_batches else (rows, batch_size)
    )
    train(model, loss, [units], optimizer, epochs=epochs, batch_size=size, seed=seed)
    seconds = time.perf_counter() - start
    order = torch.arange(len(x)) if fixed_batches else torch.randperm(len(x))
    batches = torch.arange(len(x)) // batch_size
    pairing = best_matching(outputs(model, x)[order], y.cpu()[order], groups=batches)
    return Fit(100 * (pairing != torch.arange(len(x))).double().mean().item(), seconds)


def error(model: nn.Module, x: Tensor, y: Tensor) -> float:
    """The mean absolute error of a model's outputs.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.regression import error
        >>> error(nn.PReLU(), torch.ones(3, 2), torch.zeros(3, 2))
        1.0
    """
    if (predicted := outputs(model, x)).shape != y.shape:
        raise ValueError(
            f"The output must have the shape of y, got {list(predicted.shape)} and "
            f"{list(y.shape)}. Reshape one of them."
        )
    return l1_loss(predicted, y).item()


def _objective(
    method: str | Loss, x: Tensor, options: dict[str, Any]
) -> Callable[..., Tensor]:
    def each(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return (model(x) - y).square().reshape(len(y), -1).mean(1)

    if callable(method):
        return lambda model, x, y, rows: method(model(x), y, **options)
    if method == "WDRL":
        return lambda model, x, y, rows: wasserstein_risk(model, x, y, **options)[0]
    if method == "GCDRO-style":
        reweight = CalibratedDRO(x, **options)
        return lambda model, x, y, rows: reweight(each(model, x, y), rows)
    if method in _REWEIGHTINGS:
        worst = partial(_REWEIGHTINGS[method], **options)
        return lambda model, x, y, rows: worst(each(model, x, y))
    if "WBM" in method:  # the loop checks the loss, once an epoch
        options = {"validate": False} | options
    return lambda model, x, y, rows: LOSSES[method](model(x), y, **options)
