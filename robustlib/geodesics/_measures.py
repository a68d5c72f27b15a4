"""How far a counterfactual has gone, and how real it looks."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from robustlib._core.memory import require_memory
from robustlib._core.validation import (
    require_alike,
    require_finite,
    require_floats,
    require_integer,
    require_number,
)
from robustlib.geodesics._engine.calls import (
    Function,
    measuring,
    read_latents,
    require_same_shape,
    rows_of,
)
from robustlib.geodesics._features import LayerFeatures
from robustlib.geodesics._goal import lead, read_target


def distance(
    a: Tensor, b: Tensor, *, features: Function | None = None, p: float = 2
) -> Tensor:
    r"""``[n]``: :math:`\lVert h(a) - h(b) \rVert_p` between the rows of two batches.

    Without features this is the pixel distance :math:`L_1` or :math:`L_2`. With those
    of a standard network it is :math:`L_F`, and of a robust one :math:`L_R`.
    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import distance
        >>> distance(torch.zeros(1, 2), torch.tensor([[3.0, 4.0]]))
        tensor([5.])
    """
    _require_pair(a, b)
    require_number("p", p, zero=False, infinity=True)
    if features is not None:
        with measuring(a):
            a, b = rows_of("features", features, a), rows_of("features", features, b)
    return (a - b).reshape(len(a), -1).norm(p, dim=1)


def layerwise_distance(a: Tensor, b: Tensor, *, features: LayerFeatures) -> Tensor:
    r"""``[n]``: a distance in the style of LPIPS, without its learned weights.

    In each layer the channels (axis 1) are scaled to unit length at every place. The
    squared differences are summed over channels, averaged over places, and summed over
    layers with their ``weights``. It is not comparable with published LPIPS scores.
    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import LayerFeatures, layerwise_distance
        >>> pixels = LayerFeatures(torch.nn.Identity(), [""])
        >>> layerwise_distance(torch.eye(2), 5 * torch.eye(2)[[0, 0]], features=pixels)
        tensor([0., 2.])
    """
    _require_pair(a, b)
    with measuring(a):
        of_a, of_b = features.by_layer(a), features.by_layer(b)
    terms = []
    for weight, u, v in zip(features.weights, of_a, of_b, strict=True):
        squares = (normalize(u) - normalize(v)).square().sum(1)  # [n, *places]
        terms.append(weight * squares.reshape(len(a), -1).mean(1))
    return torch.stack(terms).sum(0)


def frechet_feature_distance(a: Tensor, b: Tensor) -> Tensor:
    r"""The Fréchet distance between Gaussians fitted to ``[n, k]`` and ``[m, k]``.

    .. math:: \lVert \mu_a - \mu_b \rVert^2
        + \operatorname{tr} (\Sigma_a + \Sigma_b - 2 (\Sigma_a \Sigma_b)^{1/2})

    It is FID only if the rows are Inception features. It is biased upwards in small
    samples, so compare sets of one size.
    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import frechet_feature_distance
        >>> cloud = torch.tensor([[0.0], [2.0]])
        >>> frechet_feature_distance(cloud, cloud + 3).round()
        tensor(9.)
    """
    a, b = _read_clouds(a, b, least=2)
    u, v = ((side - side.mean(0)) / math.sqrt(len(side) - 1) for side in (a, b))
    # With Σ = RᵀR, the trace of the root is the sum of the singular values of R_a R_bᵀ.
    u, v = torch.linalg.qr(u).R, torch.linalg.qr(v).R
    trace_of_root = torch.linalg.svdvals(u @ v.T).sum()
    spread = u.square().sum() + v.square().sum() - 2 * trace_of_root
    return (a.mean(0) - b.mean(0)).square().sum() + spread.clamp(min=0)


def logit_margin(logits: Tensor, target: Tensor) -> Tensor:
    """``[n]``: the target's logit less the best other one, from ``[n, classes]``.

    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import logit_margin
        >>> logit_margin(torch.tensor([[1.0, 4.0, 2.5]]), torch.tensor([1]))
        tensor([1.5000])
    """
    read_latents("logits", logits)
    return lead(logits, read_target(target, logits, logits.shape[1]))


def neighbour_margin(
    points: Tensor,
    target: Tensor,
    *,
    examples: Tensor,
    labels: Tensor,
    neighbours: int = 5,
) -> Tensor:
    """``[n]``: how much nearer each point is to its target class than to the others.

    It is the mean distance to the nearest examples of other classes, less that to the
    nearest of the target. Chapter: :doc:`/book/geodesics/counterfactuals`.

    Args:
        points: ``[n, k]``, in a feature space that the search did not see.
        target: ``[n]``.
        examples: ``[m, k]``, real data in that space.
        labels: ``[m]``.
        neighbours: how many to average over, on each side.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import neighbour_margin
        >>> neighbour_margin(
        ...     torch.tensor([[3.0]]), torch.tensor([1]), neighbours=1,
        ...     examples=torch.tensor([[0.0], [4.0]]), labels=torch.arange(2),
        ... )
        tensor([2.])
    """
    points, examples = _read_clouds(points, examples, least=1)
    target = read_target(target, points, 2**31)
    labels = read_target(labels, examples, 2**31, "labels")
    own = target[:, None] == labels  # [n, m]: the examples of each point's target
    fewest = int(torch.stack([own.sum(1), (~own).sum(1)]).min())
    if require_integer("neighbours", neighbours, minimum=1) > fewest:
        raise ValueError(
            f"neighbours must not exceed the examples on either side, got {neighbours} "
            f"and a side with {fewest}. Pass more examples of every target."
        )
    needed = 3 * own.numel() * points.element_size()
    require_memory("The distances", needed, points.device, "Pass fewer points.")
    distances = torch.cdist(points - examples.mean(0), examples - examples.mean(0))
    to_others, to_target = (
        distances.where(side, math.inf).topk(neighbours, largest=False).values.mean(1)
        for side in (~own, own)
    )
    return to_others - to_target


def _require_pair(a: Tensor, b: Tensor) -> None:
    for name, value in (("a", a), ("b", b)):
        require_floats(name, value)
        require_finite(name, value)
    if not a.ndim:
        raise ValueError("a must be a batch, got a single number. Pass a[None].")
    require_same_shape("b", b, "a", a)
    require_alike("b", b, "a", a)


def _read_clouds(a: Tensor, b: Tensor, least: int) -> tuple[Tensor, Tensor]:
    a, b = read_latents("The first set", a), read_latents("The second set", b)
    require_alike("The second set", b, "the first", a)
    if a.shape[1] != b.shape[1] or min(len(a), len(b)) < least:
        raise ValueError(
            f"Both sets must have the same features and at least {least} rows, got "
            f"{list(a.shape)} and {list(b.shape)}. Pass both through one network."
        )
    return a, b
