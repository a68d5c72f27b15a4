"""A baseline in the style of geometry-calibrated DRO."""

import torch
from torch import Tensor

from robustlib._core.validation import require_integer, require_number

_STEP = 0.05


def calibrated_weights(
    losses: Tensor, edges: Tensor, *, calibration: float, entropy: float, steps: int
) -> Tensor:
    r"""Weights that climb a free energy, with mass moving only along a graph's edges.

    .. math:: R(q) = \sum_i q_i \ell_i - \beta \sum_i q_i \log q_i
        - \frac{\alpha n}{2} \sum_{(i, j)} w\, q_i q_j (\ell_i - \ell_j)^2

    The last term holds back a sample whose loss differs from its neighbours'; there
    :math:`w` is one over the mean degree. Mass flows to the end of an edge at which
    :math:`\partial R / \partial q` is larger, in proportion to what the other holds.
    Liu et al. (2024) describe such a method. We had only their abstract, so the
    formula may differ from theirs.
    Chapter: :doc:`/book/transport/wbm-dro`.

    Args:
        losses: ``[n]``, of order one.
        edges: ``[2, edges]``, each edge once.
        calibration: :math:`\alpha`.
        entropy: :math:`\beta`.
        steps: of the flow from uniform weights. Their number acts as a radius.

    Returns:
        ``[n]``, the weights times :math:`n`, so that their mean is one.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import calibrated_weights
        >>> chain = torch.tensor([[0, 1], [1, 2]])
        >>> weights = calibrated_weights(
        ...     torch.arange(3.0), chain, calibration=0, entropy=1, steps=500
        ... )
        >>> (weights / 3).round(decimals=2)  # the softmax of the losses
        tensor([0.0900, 0.2400, 0.6700])
    """
    require_number("calibration", calibration)
    require_number("entropy", entropy)
    source, sink = torch.cat([edges, edges.flip(0)], 1)
    w, weights = len(losses) / len(source), torch.ones_like(losses)
    gaps = calibration * w / 2 * (losses[source] - losses[sink]).square()
    for _ in range(require_integer("steps", steps, minimum=0)):
        slope = losses - entropy * weights.clamp(min=1e-12).log()
        slope.index_add_(0, source, -gaps * weights[sink])
        rates = _STEP * w * (slope[sink] - slope[source]).clamp(min=0)
        # No sample gives away more than half of its mass in one step.
        leaving = torch.zeros_like(weights).index_add_(0, source, rates)
        flow = rates * (weights / (2 * leaving).clamp(min=1))[source]
        weights = weights.index_add(0, sink, flow).index_add_(0, source, -flow)
    return weights


class CalibratedDRO:
    """Weights each batch's losses by :func:`calibrated_weights` on the whole data set.

    It keeps each sample's latest loss, and renews the weights once an epoch. The graph
    joins each input to its nearest neighbours, and losses are divided by their mean.

    Args:
        x: ``[n, ...]``, the training inputs.
        calibration: as for :func:`calibrated_weights`.
        entropy: the same.
        steps: the same.
        neighbours: of each input.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import CalibratedDRO
        >>> reweight = CalibratedDRO(torch.arange(8.0), calibration=1)
        >>> reweight(torch.tensor([1.0, 3.0]), rows=torch.tensor([4, 7]))
        tensor(2.)
    """

    def __init__(
        self,
        x: Tensor,
        *,
        calibration: float,
        entropy: float = 1.0,
        steps: int = 20,
        neighbours: int = 5,
    ) -> None:
        points = x.reshape(len(x), -1).cpu()
        points = points - points.mean(0)  # or an offset would drown the distances
        distances = torch.cdist(points, points).fill_diagonal_(torch.inf)
        nearest = distances.topk(min(neighbours, len(x) - 1), largest=False).indices
        joined = torch.zeros_like(distances, dtype=torch.bool).scatter_(
            1, nearest, True
        )
        self._edges = (joined | joined.T).triu().nonzero().T
        self._calibration, self._entropy, self._steps = calibration, entropy, steps
        self._losses, self._weights, self._seen = (
            torch.zeros(len(x)),
            torch.ones(len(x)),
            0,
        )

    def __call__(self, losses: Tensor, rows: Tensor) -> Tensor:
        """The weighted mean of ``losses``, which belong to these ``rows`` of ``x``."""
        rows = rows.cpu()
        value = (self._weights[rows].to(losses) * losses).mean()
        self._losses[rows] = losses.detach().to(self._losses)
        self._seen += len(rows)
        if self._seen >= len(self._losses):
            self._seen = 0
            self._weights = calibrated_weights(
                self._losses / self._losses.mean().clamp(min=1e-30),
                self._edges,
                calibration=self._calibration,
                entropy=self._entropy,
                steps=self._steps,
            )
        return value
