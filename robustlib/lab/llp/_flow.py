"""FlowLLP, which adds labelled anchor points half way through training."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustlib._core.devices import to_device, to_host
from robustlib.lab.llp._rivals import proportion_matching
from robustlib.lab.llp._training import train_on_bags


def train_flow(
    model: nn.Sequential,
    x: Tensor,
    bags: tuple[Tensor, Tensor],
    optimizer: torch.optim.Optimizer,
    *,
    epochs: int,
    batch_size: int,
    seed: int,
    anchors_per_class: int = 10,
    anchor_steps: int = 300,
    **options: Any,
) -> Tensor:
    """FlowLLP: PM for half of training, then PM plus 0.1 of a loss on anchors.

    The anchors are labelled points in the space that the last layer reads. With the
    model frozen they are moved, one bag a step, to lower the exact transport cost from
    the bag's features to the anchors weighted by its proportions, plus the last layer's
    cross-entropy on them. The published method has 1,000 a class and 3,000 steps. The
    other arguments are those of :func:`train_on_bags`.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.llp import train_flow
        >>> model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 2))
        >>> bags = torch.tensor([[0, 1]]), torch.tensor([[1, 1]])
        >>> history = train_flow(
        ...     model, torch.eye(2), bags, torch.optim.Adam(model.parameters()),
        ...     epochs=2, batch_size=1, seed=0, anchor_steps=2,
        ... )
    """
    members, counts = bags
    first_half = epochs * -(-len(members) // batch_size) // 2
    labels = torch.arange(counts.shape[1]).repeat(anchors_per_class)
    step, anchors = 0, torch.empty(0)

    def loss(logits: Tensor, batch_counts: Tensor) -> Tensor:
        nonlocal step, anchors
        step, value = step + 1, proportion_matching(logits, batch_counts)
        if step <= first_half or not value.isfinite():
            return value
        if not len(anchors):
            anchors = fit_anchors(model, x, bags, labels, anchor_steps)
        drawn = torch.randint(len(labels), (128,))
        scores, truth = model[-1](anchors[drawn]), labels[drawn].to(logits.device)
        return value + 0.1 * nn.functional.cross_entropy(scores, truth)

    options |= {"epochs": epochs, "batch_size": batch_size, "seed": seed}
    return train_on_bags(model, loss, x, bags, optimizer, **options)


def fit_anchors(
    model: nn.Sequential,
    x: Tensor,
    bags: tuple[Tensor, Tensor],
    labels: Tensor,
    steps: int,
) -> Tensor:
    import ot

    frozen = copy.deepcopy(model).requires_grad_(False).eval()
    where = next(model.parameters()).device
    features = torch.cat([frozen[:-1](rows.to(where)) for rows in x.split(1024)])
    anchors = (2 * torch.randn(len(labels), features.shape[1])).to(features)
    # Fewer steps than published, so longer ones, or the anchors would not arrive.
    optimizer = torch.optim.Adam([anchors.requires_grad_()], lr=15 / steps)
    for bag in torch.randint(len(bags[0]), (steps,)):
        members, weights = bags[0][bag], bags[1][bag][labels]
        points, present = features[members[members >= 0]], weights.nonzero()[:, 0]
        near = anchors[present]
        costs = (
            points.square().sum(1)[:, None] - 2 * points @ near.T + near.square().sum(1)
        )
        demand = to_host(weights[present]) / int(weights.sum())
        supply = np.full(len(points), 1 / len(points))
        plan = to_device(ot.emd(supply, demand, to_host(costs).astype(float)), costs)
        fit = nn.functional.cross_entropy(frozen[-1](anchors), labels.to(where))
        optimizer.zero_grad()
        ((plan * costs).sum() + fit).backward()
        optimizer.step()
    return anchors.detach()
