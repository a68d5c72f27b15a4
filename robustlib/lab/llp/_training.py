"""Bags of labelled data, and training on their counts alone."""

from typing import Any

import torch
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from torch import Tensor, nn

from robustlib._core.validation import require_choice
from robustlib.lab._training import train
from robustlib.lab.llp._rivals import BagLoss, moment_matching
from robustlib.lab.models import outputs
from robustlib.proportions import (
    alpha_first_bags,
    cluster_bags,
    count_labels,
    random_bags,
)


def make_bags(
    kind: str, labels: Tensor, clusters: Tensor | None, *, size: int, seed: int
) -> tuple[Tensor, Tensor]:
    """``"Random"``, ``"Cluster"`` or ``"α-First"`` bags, and their counts.

    Only Cluster bags read ``clusters``.

    Returns:
        The row numbers, ``[bags, size]``, and the counts, ``[bags, classes]``.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import make_bags
        >>> labels = torch.arange(40) % 2
        >>> members, counts = make_bags("Cluster", labels, labels, size=8, seed=0)
        >>> members.shape, counts.sum(0)
        (torch.Size([5, 8]), tensor([20, 20]))
    """
    require_choice("kind", kind, ("Random", "Cluster", "α-First"))
    if kind == "Random":
        members = random_bags(len(labels), size=size, seed=seed)
    elif kind == "Cluster":
        members = cluster_bags(clusters, size=size, seed=seed)
    else:
        members = alpha_first_bags(labels, size=size, seed=seed)
    return members, count_labels(labels[members], classes=int(labels.max()) + 1)


def pixel_clusters(images: Tensor, count: int) -> Tensor:
    """``[n]``: k-means clusters of the leading principal components of the pixels.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import pixel_clusters
        >>> pixel_clusters(torch.rand(20, 1, 4, 4), 3).unique().tolist()
        [0, 1, 2]
    """
    pixels = images.flatten(1).numpy()
    components = PCA(min(128, *pixels.shape), random_state=0).fit_transform(pixels)
    means = KMeans(min(count, len(pixels)), n_init=1, random_state=0)
    return torch.from_numpy(means.fit_predict(components)).long()


def pad_bags(bags: Tensor) -> Tensor:
    """From each row's bag number to each bag's row numbers, padded with -1.

    Example:
        >>> import torch
        >>> from robustlib.lab.llp import pad_bags
        >>> pad_bags(torch.tensor([1, 0, 1])).tolist()
        [[1, -1], [0, 2]]
    """
    rows = bags.argsort(stable=True).split(bags.bincount().tolist())
    return nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-1)


def train_on_bags(
    model: nn.Module,
    loss: BagLoss,
    x: Tensor,
    bags: tuple[Tensor, Tensor],
    optimizer: torch.optim.Optimizer,
    **options: Any,
) -> Tensor:
    """:func:`~robustlib.lab.train` with a loss on bags; ``batch_size`` counts bags.

    Args:
        model: maps rows of ``x`` to logits. It never sees padding.
        loss: one of this module's.
        x: all the rows.
        bags: the row numbers and the counts, as from :func:`make_bags`.
        optimizer: holds the model's parameters.
        options: passed on to :func:`~robustlib.lab.train`.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.llp import train_on_bags
        >>> from robustlib.lab.llp import proportion_matching
        >>> model = nn.Linear(2, 2)
        >>> bags = torch.tensor([[0, 1]]), torch.tensor([[2, 0]])
        >>> history = train_on_bags(
        ...     model, proportion_matching, torch.eye(2), bags,
        ...     torch.optim.Adam(model.parameters()), epochs=2, batch_size=1, seed=0,
        ... )
    """
    x = x.to(next(model.parameters()).device)
    ragged = bool((bags[0] < 0).any())

    def on_batch(model: nn.Module, members: Tensor, counts: Tensor) -> Tensor:
        if not ragged:
            logits = model(x.index_select(0, members.flatten()))
            return loss(logits.view(*members.shape, -1), counts)
        real = members >= 0  # picking these out makes the host wait for a GPU
        logits = model(x.index_select(0, members[real]))
        padded = logits.new_zeros(*members.shape, logits.shape[1])
        return loss(padded.index_put((real,), logits), counts)

    return train(model, on_batch, bags, optimizer, **options)


def beyond_the_mean(
    model: nn.Module, x: Tensor, bags: tuple[Tensor, Tensor], order: int
) -> float:
    """How much of the moment loss's gradient no multiple of PM's could supply.

    It is the sine of the angle between the two gradients, taken with respect to the
    logits of the first 64 bags. Zero means that the higher orders are idle.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.llp import beyond_the_mean
        >>> bags = torch.tensor([[0, 1]]), torch.tensor([[2, 0]])
        >>> round(beyond_the_mean(nn.Linear(2, 2), torch.ones(2, 2), bags, order=2), 3)
        0.0
    """
    members, counts = (part[:64] for part in bags)
    logits = outputs(model, x[members.flatten()]).double().view(*members.shape, -1)
    first, top = (
        torch.autograd.grad(moment_matching(s)(logits.requires_grad_(), counts), logits)
        for s in (1, order)
    )
    cosine = torch.cosine_similarity(first[0].ravel(), top[0].ravel(), 0, eps=1e-30)
    return (1 - cosine**2).clamp(min=0).sqrt().item()
