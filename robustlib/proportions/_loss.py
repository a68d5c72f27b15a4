"""Moment matching, from a bag's logits and counts to its loss.

Chapters: "Factorial moments" for the loss, and "Computing the moments" for the split.

    m, q, s   a bag's members, the classes and the top order
    p, z      the members' class probabilities, and the bag's counts
    k         a state: how often each class occurs among r members drawn
    w(k)      the number of orders in which those classes can be drawn
    t(k)      an entry of the target moment; its mass is H(k) = w(k) t(k)
    v(k)      an entry of the predicted moment; its mass is Q(k) = w(k) v(k)

Whatever is indexed by k is a tensor ``[states, bags]``, one for each order r. The lists
of states, the packing of ragged bags and the kernels are in ``_engine``, and the
published recursion is in ``_recursion``.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlib._core.compiling import explains_transforms, uncompiled
from robustlib._core.devices import no_autocast, to_device, to_host, widened
from robustlib._core.validation import (
    require_choice,
    require_finite,
    require_integer,
    require_number,
)
from robustlib.proportions._engine import batches, footprint, states
from robustlib.proportions._engine.polynomials import (
    running_sum,
    sum_of_products,
    times_form,
)
from robustlib.proportions._engine.states import Integers
from robustlib.proportions._engine.triples import Triples, suits_triples
from robustlib.proportions._recursion import entries_by_recursion


@uncompiled
@explains_transforms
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
    lambdas = _check_options(order, smoothing, weights, form, reduction, method)
    logits = widened(logits)
    z = batches.read_bags("logits", logits, counts, bags, validate)  # [bags, q]
    if validate:
        require_finite("logits", logits)
    m = z.sum(1)  # [bags]

    parts = []
    with no_autocast(logits.device):
        # Equal bags are one block. Ragged ones are padded with rows of zeros, which
        # are members that are never drawn.
        for rows, p in batches.blocks(logits.softmax(-1), m, bags, order):
            s = min(order, int(m[rows[0]]))
            terms = _terms(p, z[rows], s, smoothing, form, method)  # ℓ_r, [s, bags]
            parts.append((rows, _rescaled(lambdas, s, p) @ terms))  # Σ_r λ_r ℓ_r
    each = batches.in_bag_order(parts)  # [bags]
    if reduction == "none":
        return each
    return each.mean() if reduction == "mean" else each.sum()


def _terms(
    p: Tensor, z: Integers, s: int, tau: float, form: str, method: str
) -> Tensor:
    """ℓ_1 to ℓ_s, as ``[s, bags]``, from p, ``[bags, members, q]``."""
    q, m = z.shape[1], z.sum(1)
    if form == "cross_entropy" and method == "split" and s > 1:
        p, z = _merge_absent_classes(p, z)
    footprint.require_room_for(method, len(p), p.shape[1], p.shape[2], s, p)
    tiny = _least_entry(p.dtype, q, s, tau)

    predicted = (_entries if method == "split" else entries_by_recursion)(p, m, s)
    targets = target_masses(z, s, p)
    terms = []
    for r, v, H in zip(range(1, s + 1), predicted, targets, strict=True):
        if form == "cross_entropy":
            # ℓ_r = −Σ_k H(k) log((1 − τ) v(k) + τ / q^r). Since H sums to one, 1 − τ
            # can stand outside the logarithm, which saves two passes over the states.
            uniform = max(tau * float(q) ** -r, tiny)  # never zero, even at τ = 0
            logs = (v + uniform / (1 - tau)).log()
            terms.append(-(H * logs).sum(0) - math.log1p(-tau))
        else:
            # ℓ_r = ((m)_r / m^r)² Σ_k w(k) (t(k) − v(k))² / q^r
            w = states.weights(q, r, p)
            distinct = (1 - np.arange(r)[:, None] / m).prod(0)  # (m)_r / m^r, [bags]
            squares = (w * (H / w - v).square()).sum(0)
            terms.append(to_device(distinct**2 / float(q) ** r, p) * squares)
    return torch.stack(terms)


def target_masses(z: Integers, s: int, like: Tensor) -> list[Tensor]:
    """H(k) for the orders 1 to s: the multivariate hypergeometric law.

    H(k) = w(k) t(k), where t(k) = (z_1)_{k_1} ⋯ (z_q)_{k_q} / (m)_r. So the r-th
    member drawn, if it is the k_c-th of its class c, brings one more factor:

        H(k) = H(k − e_c) · (z_c − k_c + 1) / k_c · r / (m − r + 1)
    """
    counts = to_device(z.T.astype(float), like)  # [q, bags]
    m = counts.sum(0)
    H = [like.new_ones(1, len(z))]
    for r in range(1, s + 1):
        k_c = torch.arange(1, r + 1, device=like.device)[:, None, None]
        left = (counts - (k_c - 1)).clamp(min=0)  # of class c, [r, q, bags]
        factors = left / k_c * (r / (m - r + 1))
        # For each state: which of the [r, q] factors it takes, and where k − e_c is.
        last, parent, _ = states.degree_table(len(counts), r, like.device, like.dtype)
        factor = factors.flatten(0, 1).index_select(0, last)
        H.append(factor.mul_(H[-1].index_select(0, parent)))
    return H[1:]


def _entries(p: Tensor, m: Integers, s: int) -> list[Tensor]:
    """v(k) for the orders 1 to s: the top one, and the rest down the ladder."""
    v = [top_entries(p, m, s)]
    for r in range(s, 1, -1):
        sum_over_a_class = states.marginaliser(p.shape[2], r, p.device)
        v.append(sum_over_a_class(v[-1]))  # v(k) = Σ_c v(k + e_c)
    return v[::-1]


def top_entries(p: Tensor, m: Integers, s: int) -> Tensor:
    """v(k) of order s, which is A(k) / (C(m, s) w(k)).

    A(k) is the coefficient of u^k in E_s(L_1, …, L_m), the sum of the products of all
    sets of s of the members' linear forms, L_j = p_j1 u_1 + … + p_jq u_q.
    """
    q = p.shape[2]
    if s == 1:
        return p.sum(1).T / to_device(m.astype(float), p)  # the mean prediction
    if suits_triples(q, s):  # a kernel for the same numbers, when classes are many
        draws = m * (m - 1.0) * (m - 2.0)  # (m)_3
        return Triples.apply(p * to_device(draws ** (-1 / 3), p)[:, None, None])
    # A(k) and C(m, s) could overflow float32. So each form is divided by the s-th root
    # of C(m, s), and E_s of those forms has the coefficients Q(k) = A(k) / C(m, s).
    i = np.arange(s)
    log_root = np.log((m[:, None] - i) / (i + 1)).mean(1)  # [bags]
    scaled = p * to_device(np.exp(-log_root), p)[:, None, None]
    Q = _split(scaled.permute(2, 0, 1), s)  # from [q, bags, members]
    return Q / states.weights(q, s, p)


def _split(L: Tensor, s: int) -> Tensor:
    """E_s(L_1, …, L_m) = Σ_j X_j Y_j, the split identity, which never subtracts.

    For a + b = s, X_j = E_{a−1}(L_1, …, L_{j−1}) L_j and Y_j = E_b(L_{j+1}, …, L_m).
    A polynomial for each j is a tensor ``[states, bags, places]``.
    """
    q, _, members = L.shape
    b = s // 2
    a = s - b
    # A set of s members, in order, leaves each of them m − s + 1 places. Counting from
    # 0, its member number i is one of i, …, i + m − s, whose forms are factors[i]. That
    # window starts one later than the one before it, so a running sum of the factor
    # before, up to the same place, is a sum over strictly earlier members.
    windows = L.unfold(2, members - s + 1, 1)  # [q, bags, s, places]
    factors = windows.movedim(2, 0).contiguous().unbind()

    # One running sum and one more form raise the degree for every j at once.
    X = factors[0]
    for d in range(2, a + 1):
        X = times_form(running_sum(X), factors[d - 1], d)
    # Y comes in the same way, from the other end of the bag.
    Y = factors[-1]
    for d in range(2, b + 1):
        Y = times_form(running_sum(Y, from_the_end=True), factors[-d], d)
    Y = running_sum(Y, from_the_end=True)
    return sum_of_products(X, Y, q, a, b)  # one matrix product, XᵀY


def _merge_absent_classes(p: Tensor, z: Integers) -> tuple[Tensor, Integers]:
    """Keep each bag's own classes, and add all the others into one last column.

    H(k) is zero for any state with an absent class, so the cross-entropy is unchanged.
    """
    present = int(np.count_nonzero(z, axis=1).max())
    if present + 1 >= z.shape[1]:
        return p, z
    by_count = np.argsort(-z, axis=1, kind="stable")  # [bags, q], the absent ones last
    columns = to_device(by_count[:, None], p).expand_as(p)
    kept, absent = p.gather(2, columns).tensor_split([present], dim=2)
    z = np.take_along_axis(z, by_count[:, : present + 1], axis=1)
    return torch.cat([kept, absent.sum(2, keepdim=True)], 2), z


class MomentLoss(nn.Module):
    """:func:`moment_loss` as a module, with the same options.

    Example:
        >>> import torch
        >>> from robustlib.proportions import MomentLoss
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


def _least_entry(
    dtype: torch.dtype, classes: int, order: int, smoothing: float
) -> float:
    """The least entry whose reciprocal cannot overflow the backward pass."""
    floor = torch.finfo(dtype).tiny / torch.finfo(dtype).eps
    if math.log(smoothing or 1) - order * math.log(classes) < math.log(floor):
        raise ValueError(
            f"Entries as small as smoothing / classes**order must fit {dtype}, got "
            f"{smoothing:g} / {classes}**{order}. Pass logits.double(), raise the "
            "smoothing or lower the order."
        )
    return floor


def _rescaled(lambdas: NDArray[Any], s: int, like: Tensor) -> Tensor:
    """λ_1 to λ_s, scaled to sum to one."""
    if not lambdas[:s].any():
        raise ValueError(
            f"weights must be positive for some order up to each bag's size, got "
            f"{lambdas.tolist()} and a bag of size {s}. Weight a lower order too."
        )
    return to_device(lambdas[:s] / lambdas[:s].sum(), like)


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
    require_choice("method", method, ("split", "recursion"))
    if weights is None:
        return np.ones(order)
    shares = to_host(weights).astype(float)
    usable = np.isfinite(shares).all() and (shares >= 0).all() and shares.any()
    if shares.shape != (order,) or not usable:
        raise ValueError(
            f"weights must be {order} non-negative numbers, one for each order and not "
            f"all zero, got {weights}. Pass such a list, or leave it out."
        )
    return shares
