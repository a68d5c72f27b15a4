"""The assignment of vectors to vectors.

Squared distances come from one matrix product, which in float32 loses the small
differences between points that lie far from the origin. So an answer is kept only if
it is clear of that rounding, and is otherwise found again on the host in float64.
``None`` stands for the identity.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import no_autocast, to_host
from robustlib._core.products import inner
from robustlib.transport._inputs import Indices, members, require_room

Matrix = NDArray[Any]
_ROUNDINGS = 8  # of a long dot product, in units of eps times the two lengths
_SMALL = 2**18  # multiplications; below this, launching kernels is the main cost
_LARGE = 2**22  # above this a matrix product is far faster than differences
_SPREAD = 1e4  # a cost this many times the typical one is an outlier's
_WORTH_PRICING, _SHARPNESS, _PRICING_STEPS = 200, 15, 20


def assign(f: Tensor, y: Tensor, p: int, groups: Tensor | None) -> Indices | None:
    """The best order of the rows of ``y``; both are ``[batch, outputs]``."""
    if groups is not None:
        order, host_f, host_y = np.arange(len(f)), to_host(f), to_host(y)
        for rows in members(groups, len(f)):
            require_room(len(rows), f.device)
            found = _in_float64(host_f[rows], host_y[rows], p)
            order[rows] = rows if found is None else rows[found]
        return order
    require_room(len(f), f.device)
    if p == 1 or len(f) * f.numel() <= _SMALL:
        return _in_float64(to_host(f), to_host(y), p)
    return _by_products(f, y)


def _by_products(f: Tensor, y: Tensor) -> Indices | None:
    lengths = torch.linalg.vector_norm(f, dim=1), torch.linalg.vector_norm(y, dim=1)
    gains = to_host(inner(f[None], y[None])[0])
    of_f, of_y = to_host(torch.stack(lengths))
    # TF32 and bfloat16 products, if the caller has asked for them, round far more.
    eps = torch.finfo(f.dtype).eps if _products_are_exact(f) else 2.0**-8
    with np.errstate(over="ignore", invalid="ignore"):
        slack = _ROUNDINGS * eps * of_f
        costs = of_y**2 / 2 - gains
        # Every prediction is nearest to its own target, however the products rounded.
        own = costs.diagonal() + slack * (of_y + of_y.max()) + eps * of_y**2
        np.fill_diagonal(costs, np.inf)
        if (own < costs.min(1)).all():
            return None
        if np.isfinite(gains).all():
            order = _solve(-gains.astype(float))
            if _beats_every_swap(gains, order, slack, of_y):
                return order
    return _in_float64(to_host(f), to_host(y), 2)


def _beats_every_swap(
    gains: Matrix, order: Indices, slack: Matrix, of_y: Matrix
) -> bool:
    """Whether swapping any two pairs would lose, however the products rounded."""
    rows, owner = np.arange(len(order)), order.argsort()
    # What each row loses, at the least, by taking each column in place of its own.
    lost = (gains[rows, order] - slack * of_y[order])[:, None] - gains
    lost -= np.outer(slack, of_y)
    lost[rows, order] = np.inf
    # A swap that loses nothing must tempt one of its two rows, and few are tempted.
    tempted, column = np.divmod(np.flatnonzero(~(lost > 0)), len(order))
    return bool((lost[tempted, column] + lost[owner[column], order[tempted]] > 0).all())


def _products_are_exact(f: Tensor) -> bool:
    if f.dtype == torch.float64:
        return True
    try:
        exact = torch.get_float32_matmul_precision() == "highest"
    except RuntimeError:  # a backend's own switch has been set
        return False
    convolutions = getattr(torch.backends.mkldnn, "conv", None)
    return exact and getattr(convolutions, "fp32_precision", "none") in ("none", "ieee")


def _in_float64(f: Matrix, y: Matrix, p: int) -> Indices | None:
    from scipy.spatial.distance import cdist  # SciPy is slow to import

    if p == 1 or len(f) * f.size <= _LARGE:
        costs = cdist(f, y, "sqeuclidean" if p == 2 else "cityblock")
        if (costs.diagonal() <= costs.min(1)).all():
            return None
    if p == 2:  # an outlier enters these once, and a distance squared
        with np.errstate(over="ignore", invalid="ignore"):
            costs = -_centred(f) @ _centred(y).T
    return _solve(costs) if np.isfinite(costs).all() else None  # the caller reports it


def _centred(rows: Matrix) -> Matrix:
    """Less the median of some rows. Shifting either cloud changes no answer."""
    some = np.sort(rows[:: len(rows) // 16 + 1].T)
    return rows.astype(float) - some[:, some.shape[1] // 2]


def _solve(costs: Matrix) -> Indices:
    from scipy.optimize import linear_sum_assignment

    # Constants on rows and columns change no answer, and shorten the solver's search.
    # Means would spread a huge outlier over the other costs, and drown them.
    if abs(costs).max() < _SPREAD * np.median(abs(costs.diagonal())):
        costs -= costs.mean(1, keepdims=True)
        costs -= costs.min(0)
        if len(costs) >= _WORTH_PRICING:
            costs += _prices(costs)
    return linear_sum_assignment(costs)[1]


def _prices(costs: Matrix) -> Matrix:
    """A surcharge on each column that many rows want, from a few Sinkhorn steps.

    It approximates the optimal duals, with which most rows' first choice is free.
    """
    size = float(costs[:: len(costs) // 16].std())
    if not 0 < size < np.inf:
        return np.zeros(len(costs))
    blur = size / _SHARPNESS
    liking = torch.from_numpy((costs / -blur).astype(np.float32))
    liking = liking.sub_(liking.amax(1, keepdim=True)).clamp_(min=-60).exp_()
    weights = torch.ones_like(liking[0])
    with no_autocast(liking.device):
        for _ in range(_PRICING_STEPS):
            weights = ((liking @ weights).reciprocal() @ liking).reciprocal()
    return -blur * weights.log().nan_to_num(0, 0, 0).numpy().astype(float)
