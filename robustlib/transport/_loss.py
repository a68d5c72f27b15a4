"""The batch-matching loss."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from robustlib._core.compiling import uncompiled
from robustlib._core.validation import require_choice, require_finite, require_number
from robustlib._core.warning import outside_the_library
from robustlib.transport._entropic import entropic_cost
from robustlib.transport._inputs import read_groups, read_pair, require_power
from robustlib.transport._matching import find_order

_warned_of_scalars = False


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
            :math:`\min_P \langle P, M \rangle + \kappa\,\mathrm{KL}(P \Vert 1/b^2)`,
            where :math:`M` holds each pair's mean error. It needs POT, is not zero for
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
    elif not local and target.numel() == len(target) > 1:
        _warn_of_scalars()
    if entropy:
        loss = entropic_cost(prediction, target, p, groups, entropy)
    else:
        order = find_order(prediction, target, p, groups)
        paired = target if order is None else target.index_select(0, order)
        loss = (mse_loss if p == 2 else l1_loss)(
            prediction, paired, reduction=reduction
        )
    if relative:
        loss = loss / target.abs().pow(p).mean()
    if validate and not math.isfinite((loss.max() if loss.ndim else loss).item()):
        _explain(prediction, target, relative)
    if root and p == 2:
        perfect = loss == 0  # where the root's slope is infinite
        loss = loss.masked_fill(perfect, 1).sqrt().masked_fill(perfect, 0)
    return loss


class WBMLoss(nn.Module):
    """:func:`wbm_loss` as a module, with the same options; it replaces ``nn.MSELoss``.

    Example:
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


def _explain(prediction: Tensor, target: Tensor, relative: bool) -> None:
    require_finite("prediction", prediction)
    require_finite("target", target)
    if relative and not target.any():
        raise ValueError(
            "A relative loss needs a target that is not all zero, got zeros of shape "
            f"{list(target.shape)}. Use relative=False."
        )
    low, high = torch.cat([prediction, target]).aminmax()
    raise ValueError(
        f"The squared errors must fit {target.dtype}, got inputs from {low:.3g} to "
        f"{high:.3g}. Rescale them, or use float64."
    )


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
