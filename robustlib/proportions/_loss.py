"""The moment-matching loss."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlib._core.compiling import uncompiled
from robustlib._core.devices import no_autocast, to_device, to_host, widened
from robustlib._core.validation import (
    require_choice,
    require_finite,
    require_integer,
    require_number,
)
from robustlib.proportions import _batches, _recursion, _split, _states
from robustlib.proportions._moments import hypergeometric
from robustlib.proportions._states import Integers

_METHODS = {"split": _split, "recursion": _recursion}


@uncompiled
def moment_loss(
    logits: Tensor,
    counts: Tensor,
    *,
    order: int = 3,
    smoothing: float = 1e-4,
    bags: Tensor | None = None,
    weights: Sequence[float] | None = None,
    form: str = "cross_entropy",
    reduction: str = "mean",
    method: str = "split",
    validate: bool = True,
) -> Tensor:
    r"""Match the factorial moments of each bag's predictions to those of its counts.

    A bag of :math:`m` members and :math:`q` classes has the loss
    :math:`\sum_{r \le s} \lambda_r \ell_r`. With :math:`t_r` and :math:`v_r` the
    entries of :func:`target_moments` and :func:`predicted_moments`, and sums over all
    :math:`q^r` of them, the two forms are

    .. math:: \ell_r = -\sum t_r \log\big((1 - \tau)\, v_r + \tau / q^r\big), \qquad
        \ell_r = \frac{1}{q^r} \sum \Big(\frac{(m)_r}{m^r}\,(t_r - v_r)\Big)^2.

    Order 1 is proportion matching. Early in training the cross-entropy's gradient is
    about :math:`(s + 1)/2` times that one's, so under SGD lower the rate as you raise
    the order. It supports second derivatives, but not ``torch.func``'s transforms.
    As for any loss, call ``backward`` outside an autocast block.
    Chapter: :doc:`/book/proportions/moments`.

    Args:
        logits: ``[bags, members, classes]``, or ``[rows, classes]`` with ``bags``.
            Half precision is computed and returned as float32.
        counts: ``[bags, classes]``, how many members each class has. Keeping them on
            the CPU spares a GPU one synchronisation.
        order: the top order :math:`s`. A smaller bag uses the orders up to its size.
        smoothing: :math:`\tau` in [0, 1), for the cross-entropy. At 0, use float64.
        bags: ``[rows]``, the row of ``counts`` to which each row of ``logits`` belongs.
        weights: one :math:`\lambda_r \ge 0` for each order, equal by default. They are
            rescaled to sum to one over the orders that a bag uses.
        form: ``"cross_entropy"`` or ``"squared_error"``. The first costs what the
            classes present in a bag cost; the second needs all classes.
        reduction: ``"mean"`` or ``"sum"`` over bags, or ``"none"`` for ``[bags]``.
        method: ``"split"``, or the published ``"recursion"``, which is far slower.
        validate: whether to read ``logits`` and ``bags`` to check their values.
            Without that, bag numbers that disagree with the counts go unnoticed.

    Example:
        >>> import torch
        >>> from robustlib.proportions import moment_loss
        >>> logits = torch.tensor([[[2.0, 0.0], [0.0, 1.0], [0.0, 3.0]]])
        >>> moment_loss(logits, torch.tensor([[1, 2]]), order=2)
        tensor(0.9233)

        Bags of unequal size:

        >>> counts, bags = torch.tensor([[1, 0], [0, 2]]), torch.tensor([0, 1, 1])
        >>> moment_loss(logits[0], counts, bags=bags, reduction="none")
        tensor([0.1270, 0.2671])
    """
    shares = _check_options(order, smoothing, weights, form, reduction, method)
    logits = widened(logits)
    _batches.require_layout("logits", logits, bags)
    table = _batches.read_counts(counts)
    _batches.require_matching("logits", logits, table, bags, validate)
    if validate:
        require_finite("logits", logits)
    sizes, parts = table.sum(1), []
    with no_autocast(logits.device):
        for block in _batches.blocks(logits.softmax(-1), sizes, bags, order):
            used = _shares_up_to(shares, sizes[block.bags[0]])
            losses = _losses(
                block.probs, table[block.bags], len(used), smoothing, form, method
            )
            parts.append((block.bags, to_device(used, logits) @ losses))
    each = _batches.in_bag_order(parts)
    if reduction == "none":
        return each
    return each.mean() if reduction == "mean" else each.sum()


class MomentLoss(nn.Module):
    """:func:`moment_loss` as a module, with the same options.

    Example:
        >>> criterion = MomentLoss(order=2)
        >>> criterion(torch.zeros(1, 4, 2), torch.tensor([[3, 1]]))
        tensor(1.0397)
    """

    def __init__(
        self,
        *,
        order: int = 3,
        smoothing: float = 1e-4,
        weights: Sequence[float] | None = None,
        form: str = "cross_entropy",
        reduction: str = "mean",
        method: str = "split",
        validate: bool = True,
    ) -> None:
        super().__init__()
        _check_options(order, smoothing, weights, form, reduction, method)
        self.order, self.smoothing, self.weights = order, smoothing, weights
        self.form, self.reduction = form, reduction
        self.method, self.validate = method, validate

    def forward(
        self, logits: Tensor, counts: Tensor, bags: Tensor | None = None
    ) -> Tensor:
        """The loss of one batch of equal or ragged bags."""
        return moment_loss(logits, counts, bags=bags, **self._options())

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self._options().items())

    def _options(self) -> dict[str, Any]:
        names = "order smoothing weights form reduction method validate".split()  # noqa: SIM905
        return {name: getattr(self, name) for name in names}


def _losses(
    probs: Tensor,
    counts: Integers,
    order: int,
    smoothing: float,
    form: str,
    method: str,
) -> Tensor:
    """``[order, bags]``: the loss of each order, for bags of at least that size."""
    classes, sizes, algorithm = counts.shape[1], counts.sum(1), _METHODS[method]
    if form == "cross_entropy" and method == "split" and order > 1:
        probs, counts = _merge_absent_classes(probs, counts)
    _batches.require_room(
        lambda s: algorithm.bytes_needed(*probs.shape, s, probs.element_size()),
        order,
        probs.shape[2],
        probs.device,
    )
    floor = _floor(probs.dtype, classes, order, smoothing)
    predicted = algorithm.all_orders(probs, sizes, order)
    targets, losses = hypergeometric(counts, order, probs), []
    for r, (entries, masses) in enumerate(zip(predicted, targets, strict=True), 1):
        if form == "cross_entropy":
            uniform = max(floor, smoothing * float(classes) ** -r)
            # 1 - τ stands outside the logarithm, to save two passes over the states.
            logs = (entries + uniform / (1 - smoothing)).log()
            losses.append(-(masses * logs).sum(0) - math.log1p(-smoothing))
        else:
            ways = _states.degree_table(classes, r, probs.device, probs.dtype).orderings
            scale = (1 - np.arange(r)[:, None] / sizes).prod(0) ** 2 / float(
                classes
            ) ** r
            squares = (ways * (masses / ways - entries).square()).sum(0)
            losses.append(to_device(scale, probs) * squares)
    return torch.stack(losses)


def _merge_absent_classes(probs: Tensor, counts: Integers) -> tuple[Tensor, Integers]:
    """Keep each bag's own classes, and add all the others into one last column."""
    present = int(np.count_nonzero(counts, axis=1).max())
    if present + 1 >= counts.shape[1]:
        return probs, counts
    ranked = np.argsort(-counts, axis=1, kind="stable")
    columns = to_device(ranked[:, None], probs).expand_as(probs)
    kept, rest = probs.gather(2, columns).tensor_split([present], dim=2)
    counts = np.take_along_axis(counts, ranked[:, : present + 1], axis=1)
    return torch.cat([kept, rest.sum(2, keepdim=True)], 2), counts


def _floor(dtype: torch.dtype, classes: int, order: int, smoothing: float) -> float:
    """The least entry whose reciprocal cannot overflow the backward pass."""
    floor = torch.finfo(dtype).tiny / torch.finfo(dtype).eps
    if math.log(smoothing or 1) - order * math.log(classes) < math.log(floor):
        raise ValueError(
            f"Entries as small as smoothing / classes**order must fit {dtype}, got "
            f"{smoothing:g} / {classes}**{order}. Pass logits.double(), raise the "
            "smoothing or lower the order."
        )
    return floor


def _shares_up_to(shares: NDArray[Any], size: int) -> NDArray[Any]:
    if not shares[:size].any():
        raise ValueError(
            f"weights must be positive for some order up to each bag's size, got "
            f"{shares.tolist()} and a bag of size {size}. Weight a lower order too."
        )
    return shares[:size] / shares[:size].sum()


def _check_options(
    order: int,
    smoothing: float,
    weights: Sequence[float] | None,
    form: str,
    reduction: str,
    method: str,
) -> NDArray[Any]:
    """Check the options, and return the weights of the orders."""
    require_integer("order", order, minimum=1)
    if require_number("smoothing", smoothing) >= 1:
        raise ValueError(f"smoothing must be below 1, got {smoothing}. Try 1e-4.")
    require_choice("form", form, ("cross_entropy", "squared_error"))
    require_choice("reduction", reduction, ("mean", "sum", "none"))
    require_choice("method", method, _METHODS)
    if weights is None:
        return np.ones(order)
    shares = to_host(weights).astype(float)
    if shares.shape != (order,) or not (
        np.isfinite(shares).all() and shares.min() >= 0 < shares.max()
    ):
        raise ValueError(
            f"weights must be {order} non-negative numbers, one for each order and not "
            f"all zero, got {weights}. Pass such a list, or leave it out."
        )
    return shares
