"""Losses for learning from label proportions."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from robustlib._core.devices import to_device, to_host
from robustlib.lab.llp._poisson_binomial import log_poisson_binomial
from robustlib.proportions import moment_loss

BagLoss = Callable[[Tensor, Tensor], Tensor]


def moment_matching(order: int) -> BagLoss:
    """:func:`~robustlib.proportions.moment_loss` of one order, on padded bags.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import moment_matching
        >>> logits, counts = torch.zeros(2, 3, 2), torch.tensor([[2, 1], [0, 2]])
        >>> moment_matching(2)(logits, counts)
        tensor(1.0397)
    """
    return functools.partial(_padded_moment_loss, order=order)


def _padded_moment_loss(logits: Tensor, counts: Tensor, order: int) -> Tensor:
    on_host = counts.cpu()  # the one wait for a GPU: the counts size the work
    if (on_host.sum(1) == logits.shape[1]).all():
        return moment_loss(logits, on_host, order=order, validate=False)
    real = _real(logits, counts)[..., 0]
    bags = real.nonzero()[:, 0]
    return moment_loss(logits[real], on_host, order=order, bags=bags, validate=False)


def proportion_matching(logits: Tensor, counts: Tensor) -> Tensor:
    r"""PM: the mean over bags of :math:`-\sum_c \alpha_c \log \bar p_c`.

    Here :math:`\alpha` is a bag's proportions and :math:`\bar p` its mean prediction.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import proportion_matching
        >>> proportion_matching(torch.zeros(1, 3, 2), torch.tensor([[2, 1]]))
        tensor(0.6931)
    """
    mean = _bag_mean(logits.softmax(2), counts).clamp(min=1e-12)
    return -(_shares(counts, logits) * mean.log()).sum(1).mean()


class DSQ:
    r"""The debiased square loss. Make a new one for each run: it keeps an average.

    It is the mean over bags of
    :math:`m \lVert\bar p - \alpha\rVert^2 - (m - 1) \lVert\mu - \pi\rVert^2`, where
    :math:`\pi` is the batch's class prior and :math:`\mu` a moving average of the mean
    prediction, whose newest term alone carries a gradient.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import DSQ
        >>> DSQ()(torch.zeros(1, 4, 2), torch.tensor([[3, 1]]))
        tensor(0.1250)
    """

    def __init__(self, decay: float = 0.99) -> None:
        self._decay, self._average = decay, torch.empty(0)

    def __call__(self, logits: Tensor, counts: Tensor) -> Tensor:
        sizes, means = counts.sum(1).to(logits), _bag_mean(logits.softmax(2), counts)
        average = sizes @ means / sizes.sum()
        if len(self._average):
            average = self._decay * self._average + (1 - self._decay) * average
        self._average = average.detach()
        error = (means - _shares(counts, logits)).square().sum(1)
        bias = (average - _prior(counts, logits)).square().sum()
        return (sizes * error - (sizes - 1) * bias).mean()


def easy_llp(logits: Tensor, counts: Tensor) -> Tensor:
    r"""EasyLLP: cross-entropy against the soft label :math:`m\alpha - (m - 1)\pi`.

    On random bags it is an unbiased estimate of the supervised loss. Its weights can
    be negative, so on a fixed sample it has no lower bound.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import easy_llp
        >>> easy_llp(torch.zeros(2, 2, 2), torch.tensor([[2, 0], [1, 1]]))
        tensor(0.6931)
    """
    sizes = counts.sum(1, keepdim=True).to(logits)
    weights = counts - (sizes - 1) * _prior(counts, logits)
    costs = sizes * _bag_mean(-logits.log_softmax(2), counts)
    return (weights * costs).sum() / sizes.sum()


def general_upm(logits: Tensor, counts: Tensor, *, leave_out: bool = True) -> Tensor:
    r"""GeneralUPM: an unbiased loss, centred to lower its variance.

    A bag pays :math:`\sum_c (\alpha_c - \pi_c) \sum_j (\ell_{jc} - E_c) + \pi^\top E`,
    where :math:`\ell_{jc} = -\log p_{jc}` and :math:`E` is its mean over the batch's
    other bags. With ``leave_out=False`` the mean is over all of them, and on equal
    bags the loss is then exactly :func:`easy_llp`.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import general_upm
        >>> general_upm(torch.zeros(2, 2, 2), torch.tensor([[2, 0], [1, 1]]))
        tensor(0.6931)
    """
    sizes, prior = counts.sum(1, keepdim=True).to(logits), _prior(counts, logits)
    costs = sizes * _bag_mean(-logits.log_softmax(2), counts)
    own = float(leave_out and len(counts) > 1)
    centre = (costs.sum(0) - own * costs) / (sizes.sum() - own * sizes)
    surplus = (_shares(counts, logits) - prior) * (costs - sizes * centre)
    return (surplus + prior * centre).sum(1).mean()


def absolute(loss: BagLoss) -> BagLoss:
    """The ABS form of a loss: the absolute value of each batch's value.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import absolute, easy_llp
        >>> absolute(easy_llp)(torch.zeros(1, 2, 2), torch.tensor([[1, 1]]))
        tensor(0.6931)
    """
    return lambda logits, counts: loss(logits, counts).abs()


def rot(logits: Tensor, counts: Tensor) -> Tensor:
    """ROT: 0.6 of PM, and 0.4 of the cross-entropy against pseudo-labels.

    Three rounds of Sinkhorn scaling pull a bag's predictions towards its proportions,
    and a member's label is the largest entry of its row.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import rot
        >>> rot(torch.zeros(1, 3, 2), torch.tensor([[2, 1]]))
        tensor(0.6931)
    """
    real, logs = _real(logits, counts), logits.log_softmax(2)
    plan = logs.detach().exp() * real
    for _ in range(3):
        plan = plan / plan.sum(2, keepdim=True).clamp(min=1e-30)
        plan = plan / plan.sum(1, keepdim=True).clamp(min=1e-30) * counts[:, None]
    costs = -logs.gather(2, plan.argmax(2, keepdim=True))
    return (
        0.6 * proportion_matching(logits, counts)
        + 0.4 * _bag_mean(costs, counts).mean()
    )


def llp_fc(logits: Tensor, counts: Tensor) -> Tensor:
    r"""LLP-FC: treat a member's bag as a noisy label, and correct the loss forward.

    The batch's bags are split at random into groups of :math:`q`, and the rest are
    dropped. In a group, :math:`\gamma` is the mixture of bags nearest to the prior,
    :math:`T_{ic} \propto \gamma_i \alpha_{ic}`, and a member of bag :math:`i` pays
    :math:`-\log (T p)_i`. With fewer bags than classes there is no group: it then
    warns, and falls back to :func:`proportion_matching`.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import llp_fc
        >>> llp_fc(torch.zeros(2, 2, 2), torch.tensor([[2, 0], [0, 2]]))
        tensor(0.6931)
    """
    bags, classes = counts.shape
    if bags < classes:
        warnings.warn(
            f"LLP-FC needs at least {classes} bags in a batch, one for each class, and "
            "falls back to PM. Use a larger batch to get LLP-FC itself.",
            stacklevel=2,
        )
        return proportion_matching(logits, counts)
    used = torch.randperm(bags, device="cpu")[: bags - bags % classes]
    groups = to_host(_shares(counts, logits)[used]).reshape(-1, classes, classes)
    # A heavy last row holds the weights to a sum of one.
    prior, rows = np.append(to_host(_prior(counts, logits)), 100), []
    for shares in groups.astype(float):
        mixture = nnls(np.vstack([shares.T, np.full(classes, 100)]), prior)[0]
        joint = mixture.clip(1e-6)[:, None] * shares
        rows.append(joint / joint.sum(0).clip(1e-30))
    transition = to_device(np.concatenate(rows), logits)
    chances = logits[used].softmax(2) @ transition[..., None]
    return _bag_mean(-chances.clamp(min=1e-30).log(), counts[used]).mean()


def llp_pvc(logits: Tensor, counts: Tensor) -> Tensor:
    r"""LLP-PVC: one sigmoid for each class, and the likelihood of each count alone.

    The logits are shifted by :math:`-\log(q - 1)`, so that zero means a chance of
    :math:`1/q`. Bags are weighted by their size.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import llp_pvc
        >>> llp_pvc(torch.zeros(1, 2, 2), torch.tensor([[1, 1]]))
        tensor(1.3863)
    """
    shifted = logits - math.log(logits.shape[2] - 1)
    shifted = shifted.masked_fill(~_real(logits, counts), -math.inf)
    sizes = counts.sum(1).to(logits)
    return -sizes @ log_poisson_binomial(shifted.mT, counts).sum(1) / sizes.sum()


def _real(logits: Tensor, counts: Tensor) -> Tensor:
    """``[bags, members, 1]``: which places are members, not padding."""
    places = torch.arange(logits.shape[1], device=logits.device)
    return (places < counts.sum(1, keepdim=True))[..., None]


def _bag_mean(values: Tensor, counts: Tensor) -> Tensor:
    return (values * _real(values, counts)).sum(1) / counts.sum(1, keepdim=True)


def _shares(counts: Tensor, like: Tensor) -> Tensor:
    return counts.to(like) / counts.sum(1, keepdim=True)


def _prior(counts: Tensor, like: Tensor) -> Tensor:
    return counts.sum(0).to(like) / counts.sum()
