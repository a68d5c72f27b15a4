"""Wasserstein batch matching: the usual loss, on the best pairing within a batch.

Chapter: "Batch matching". A batch has b predictions f_i and b labels y_j, each of s
numbers. Pairing f_i with y_j costs M_ij = ‖f_i − y_j‖², and π is the permutation with
the least total cost. The solver, and its care for rounding, are in ``_engine``.
"""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from robustlib._core.compiling import explains_transforms, uncompiled
from robustlib._core.devices import to_device, to_host
from robustlib._core.validation import require_choice, require_finite, require_number
from robustlib._core.warning import outside_the_library
from robustlib.transport._engine import assignment
from robustlib.transport._engine.assignment import Matrix
from robustlib.transport._engine.inputs import (
    Indices,
    explain_overflow,
    members,
    read_groups,
    read_pair,
    require_power,
    require_room,
)
from robustlib.transport._entropic import entropic_cost

_FEW_PRODUCTS = 2**22  # above this, distances take far longer than a matrix product
_warned_of_scalars = False


@explains_transforms
def wbm_loss(
    prediction: Tensor,
    target: Tensor,
    *,
    p: int = 2,
    root: bool = False,
    relative: bool = False,
    groups: Any = None,
    entropy: float = 0.0,
    reduction: str = "mean",
    local: bool = False,
    validate: bool = True,
) -> Tensor:
    r"""The mean squared error on the best pairing of predictions with targets.

    For :math:`b` rows of :math:`s` numbers it is

    .. math:: \min_\pi \frac{1}{b s} \sum_{i=1}^b \lVert f_i - y_{\pi(i)} \rVert_p^p,

    which is the Wasserstein cost between the two clouds of rows, divided by :math:`s`.
    Scalars are sorted; vectors take :math:`O(b^2 s + b^3)` at worst. It repairs labels
    that have lost their order, and does little against additive noise: see
    :doc:`/book/transport/which-loss`. Chapter: :doc:`/book/transport/batch-matching`.

    Args:
        prediction: ``[batch, ...]``. Half precision is widened to float32.
        target: the same shape and dtype.
        p: 2 for squared errors, as ``mse_loss``; 1 for absolute errors, as ``l1_loss``.
        root: take the :math:`p`-th root, which bounds the gradient. At zero loss the
            gradient is zero.
        relative: divide by the batch's mean of :math:`|y|^p`, before any root.
        groups: ``[batch]``, integers or strings. Rows are paired only within a group,
            and groups may differ in size.
        entropy: if positive, :math:`\kappa` in
            :math:`\min_P \langle P, M/s \rangle + \kappa\,\mathrm{KL}(P \Vert 1/b^2)`,
            where :math:`M` holds each pair's cost. It needs POT, is not zero for
            perfect predictions, has no second derivative, and warns if the plan has not
            converged. It is in the units of the errors, even with ``relative``.
        reduction: ``"mean"``, or for the plain loss also ``"sum"`` or ``"none"``.
        local: say that the batch holds neighbouring inputs, as from
            :class:`LocalBatches`. Scalar targets with neither this nor ``groups`` get
            one warning, since in random batches they teach only their own distribution.
        validate: whether to read the result, and raise if an input was not finite.
            Switch it off to let a gradient scaler deal with overflow.

    Example:
        >>> import torch
        >>> from robustlib.transport import wbm_loss
        >>> prediction = torch.tensor([[0.0, 0.0], [1.0, 1.0]])
        >>> target = torch.tensor([[1.0, 1.0], [0.0, 1.0]])
        >>> wbm_loss(prediction, target)
        tensor(0.2500)
        >>> wbm_loss(prediction, target, groups=["a", "b"])  # mse_loss: no choice left
        tensor(0.7500)
    """
    _check_options(p, root, relative, entropy, reduction)
    prediction, target = read_pair(prediction, target)
    if groups is not None:
        groups = read_groups(groups, len(target))
    elif not local and len(target) > 1 and target.numel() == len(target):
        _warn_of_scalars()

    # A relative loss is computed in the labels' own unit, so that no square overflows.
    unit = _unit_of(target) if relative else None
    if entropy:
        loss = entropic_cost(prediction, target, p, groups, entropy)
        loss = loss if unit is None else loss / unit / unit ** (p - 1)
    else:
        # The best plan is a pairing. It is found without gradients and then held
        # fixed, which gives the envelope gradient, a multiple of f_i − y_π(i).
        pi = _best_pairing(prediction, target, p, groups)  # [b]
        partners = target if pi is None else target.index_select(0, pi)  # y_π(i)
        pair = (
            (prediction, partners)
            if unit is None
            else (prediction / unit, partners / unit)
        )
        pointwise_loss = mse_loss if p == 2 else l1_loss
        loss = pointwise_loss(*pair, reduction=reduction)  # W_p^p / s
    if unit is not None:
        loss = loss / (target / unit).abs().pow(p).mean()
    if validate and not math.isfinite((loss.max() if loss.ndim else loss).item()):
        _explain(prediction, target, relative)
    if root and p == 2:
        perfect = loss == 0  # where the root's slope is infinite
        loss = loss.masked_fill(perfect, 1).sqrt().masked_fill(perfect, 0)
    return loss


@uncompiled
def _best_pairing(
    prediction: Tensor, target: Tensor, p: int, groups: Tensor | None
) -> Tensor | None:
    """π, as ``[b]``. ``None`` says that the matching is idle: π is the identity."""
    b = len(target)
    f = prediction.detach().reshape(b, -1)  # [b, s]
    y = target.detach().reshape(b, -1)  # [b, s]

    if f.shape[1] == 1:
        # Scalars are sorted: the k-th smallest prediction gets the k-th smallest label.
        f_order = _ascending(f[:, 0], groups)
        y_order = _ascending(y[:, 0], groups)
        return torch.empty_like(f_order).scatter_(0, f_order, y_order)

    if groups is None:
        require_room(b, f.device)
        # A large batch first tries _assign's steps on its own device, in its own dtype.
        quick = assignment.pairing_on_device(f, y) if p == 2 else None
        pi = _assign(to_host(f), to_host(y), p) if quick is None else quick
    else:  # each group is a batch of its own
        pi, host_f, host_y = np.arange(b), to_host(f), to_host(y)
        for rows in members(groups, b):
            require_room(len(rows), f.device)
            pi[rows] = rows[_assign(host_f[rows], host_y[rows], p)]
    return None if pi.tolist() == list(range(b)) else to_device(pi, target)


def _ascending(values: Tensor, groups: Tensor | None) -> Tensor:
    """The rows, by group and then by value."""
    order = values.argsort(stable=True)
    if groups is None:
        return order
    return order[groups.to(values.device)[order].argsort(stable=True)]


def _assign(f: Matrix, y: Matrix, p: int) -> Indices:
    """π for vectors, ``[b, s]``: the assignment problem on the costs M, in float64."""
    b, s = f.shape
    if p == 1 or b * b * s <= _FEW_PRODUCTS:
        costs = M = assignment.distances(f, y, p)  # ‖f_i − y_j‖^p, [b, b]
        # If each prediction is nearest to its own label, the matching is idle.
        if (M.diagonal() <= M.min(1)).all():
            return np.arange(b)
    if p == 2:
        # M_ij = ‖f_i‖² + ‖y_j‖² − 2 f_i·y_j, and every pairing pays the first two terms
        # in full. So the products alone give the same π, wherever each cloud is
        # centred, and an outlier's square does not drown the rest.
        with np.errstate(over="ignore", invalid="ignore"):
            costs = -assignment.centred(f) @ assignment.centred(y).T
    return assignment.solve(costs, f, y, p)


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
    order = _best_pairing(prediction, target, p, ids)
    return torch.arange(len(target), device=target.device) if order is None else order


class WBMLoss(nn.Module):
    """:func:`wbm_loss` as a module, with the same options; it replaces ``nn.MSELoss``.

    Example:
        >>> import torch
        >>> from robustlib.transport import WBMLoss
        >>> criterion = WBMLoss(root=True)
        >>> criterion(torch.zeros(4, 3, 8, 8), torch.full((4, 3, 8, 8), 2.0))
        tensor(2.)
    """

    def __init__(
        self,
        *,
        p: int = 2,
        root: bool = False,
        relative: bool = False,
        entropy: float = 0.0,
        reduction: str = "mean",
        local: bool = False,
        validate: bool = True,
    ) -> None:
        super().__init__()
        _check_options(p, root, relative, entropy, reduction)
        self.p, self.root, self.relative, self.entropy = p, root, relative, entropy
        self.reduction, self.local, self.validate = reduction, local, validate

    def forward(self, prediction: Tensor, target: Tensor, groups: Any = None) -> Tensor:
        """The loss of one batch, matched within ``groups`` if they are given."""
        return wbm_loss(prediction, target, groups=groups, **self._options())

    def extra_repr(self) -> str:
        return ", ".join(f"{k}={v!r}" for k, v in self._options().items())

    def _options(self) -> dict[str, Any]:
        names = "p", "root", "relative", "entropy", "reduction", "local", "validate"
        return {name: getattr(self, name) for name in names}


def _check_options(
    p: int, root: bool, relative: bool, entropy: float, reduction: str
) -> None:
    require_power(p)
    require_number("entropy", entropy)
    require_choice("reduction", reduction, ("mean", "sum", "none"))
    if reduction != "mean" and (root or relative or entropy):
        raise ValueError(
            f"root, relative and entropy act on the mean, got reduction={reduction!r}. "
            "Use 'mean', or leave those options out."
        )


def _unit_of(target: Tensor) -> Tensor:
    """A power of two near the largest label, by which dividing is exact."""
    return target.detach().abs().amax().log2().floor().sub(1).exp2()


def _explain(prediction: Tensor, target: Tensor, relative: bool) -> None:
    if relative and not target.any():
        raise ValueError(
            "A relative loss needs a target that is not all zero, got zeros of shape "
            f"{list(target.shape)}. Use relative=False."
        )
    explain_overflow(prediction, target)


@uncompiled
def _warn_of_scalars() -> None:
    global _warned_of_scalars
    if not _warned_of_scalars:
        _warned_of_scalars = True
        warnings.warn(
            "With scalar targets in random batches, wbm_loss learns only the targets' "
            "distribution, not which input has which. Draw batches of neighbours with "
            "LocalBatches and pass local=True, or pass groups.",
            stacklevel=outside_the_library(),
        )
