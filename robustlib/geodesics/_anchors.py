"""A latent of the target class, at which the first path ends."""

import math

import torch
from torch import Tensor

from robustlib._core.randomness import own_generator
from robustlib.geodesics._engine.calls import rows_of
from robustlib.geodesics._engine.lbfgs import minimise
from robustlib.geodesics._goal import Goal
from robustlib.geodesics._task import Task

_DRAWS = 256
_NEAREST = 31  # examples that are tried as one row's anchor
_SURE = 0.999  # the probability at which an ascent to the target class stops


def choose_anchors(
    task: Task, start: Tensor, target: Tensor, given: Tensor | None
) -> Tensor:
    """The given anchors, and new ones in place of any that is of another class."""
    if given is None:
        return _find(task, start, target)
    anchors = task.region.reachable(given, start).clone()
    ranks_first = Goal.of(task.goal.classifiers, 0.0).met
    wrong = ~ranks_first(task.log_probs(anchors), target)
    if wrong.any():
        anchors[wrong] = _find(task, start[wrong], target[wrong])
    return anchors


def _find(task: Task, start: Tensor, target: Tensor) -> Tensor:
    """The nearest valid candidate, or else the best one after a climb to the goal."""
    seeded = own_generator("anchors", 0)
    draws = torch.randn(_DRAWS, start.shape[1], generator=seeded, device="cpu")
    draws = draws.to(start)
    if task.typicality is None and task.region.mutable is None:
        anchors, valid = _best_of(task, start, target, task.region.inside(draws))
    else:  # each row has candidates of its own
        found = []
        for origin, wanted in zip(start.split(1), target.split(1), strict=True):
            pool = _candidates(task, origin, wanted, draws)
            found.append(_best_of(task, origin, wanted, pool))
        anchors, valid = (torch.cat(parts) for parts in zip(*found, strict=True))
    if not valid.all():
        anchors[~valid] = _climb(task, anchors[~valid], target[~valid])
    return anchors


def _candidates(task: Task, start: Tensor, target: Tensor, draws: Tensor) -> Tensor:
    """For one row: the draws, or the examples whose latents are nearest."""
    if task.typicality is None:
        return task.region.reachable(draws, start)
    examples = task.typicality.nearest_first(start, int(target))
    count = _NEAREST if task.region.mutable is None else _DRAWS
    return task.region.reachable(examples[:count], start)


def _best_of(
    task: Task, start: Tensor, target: Tensor, candidates: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's nearest valid candidate, or its most promising; and which it is."""
    batch, pool = len(start), torch.cat([start, candidates])
    own = task.phi(start).reshape(batch, -1)
    distances, losses, met = [], [], []  # [batch, some of the pool] each
    for latents in pool.split(32):
        images = task.g(latents)
        features = rows_of("features", task.features, images).reshape(len(images), -1)
        distances.append(torch.cdist(own, features))
        # Every latent against every row's target.
        log_probs = [part.repeat(batch, 1) for part in task.goal.log_probs(images)]
        pairs = latents.repeat(batch, 1), log_probs
        wanted = target.repeat_interleave(len(images))
        losses.append(task.loss(*pairs, wanted).view(batch, -1))
        met.append(task.met(*pairs, wanted).view(batch, -1))
    # Another row's start is no candidate, or the rows would depend on each other.
    allowed = torch.eye(batch, len(pool), dtype=torch.bool, device=start.device)
    allowed[:, batch:] = True
    valid = torch.cat(met, 1) & allowed

    def least(scores: list[Tensor], among: Tensor) -> Tensor:
        table = torch.cat(scores, 1).nan_to_num(math.inf)
        return pool[table.where(among, math.inf).argmin(1)]

    found = valid.any(1)
    return least(distances, valid).where(found[:, None], least(losses, allowed)), found


def _climb(task: Task, first: Tensor, target: Tensor) -> Tensor:
    enough = -math.log(max(_SURE, (1 + max(task.goal.confidences)) / 2))

    def loss(z: Tensor, rows: Tensor) -> Tensor:
        return task.loss(z, task.log_probs(z), target[rows]).clamp(min=enough)

    reach = first.norm(dim=1).clamp(min=1) / 2
    found, _ = minimise(loss, first, reach=reach, tolerance=1e-6, iterations=100)
    return task.region.inside(found.to(first))
