"""What a counterfactual must achieve, and a latent that achieves it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustlib._core.randomness import own_generator
from robustlib._core.validation import require_all, require_number, require_tensor
from robustlib.geodesics._calls import Function, rows_of
from robustlib.geodesics._minimise import minimise

_DRAWS, _CLIMB, _SURE = 256, 100, 0.999


@dataclass(frozen=True)
class Goal:
    """Every classifier must rank the target first, with at least its confidence."""

    classifiers: Sequence[Function]
    confidences: Sequence[float]

    @classmethod
    def of(
        cls,
        classifier: Function | Sequence[Function],
        confidence: float | Sequence[float],
    ) -> "Goal":
        models = (
            list(classifier) if isinstance(classifier, list | tuple) else [classifier]
        )
        each = (
            confidence
            if isinstance(confidence, list | tuple)
            else [confidence] * len(models)
        )
        levels = [require_number("confidence", level) for level in each]
        if not models or len(levels) != len(models) or max(levels) >= 1:
            raise ValueError(
                f"confidence must be below 1, and one number or one for each of "
                f"{len(models)} classifiers, got {confidence}. Try 0.9."
            )
        return cls(models, levels)  # type: ignore[arg-type]

    def log_probs(self, images: Tensor) -> list[Tensor]:
        """``[n, classes]`` from each classifier."""
        outputs = [rows_of("classifier", model, images) for model in self.classifiers]
        for logits in outputs:
            if logits.ndim != 2 or logits.shape[1] < 2:
                raise ValueError(
                    "classifier must return logits [n, classes], with two or more, "
                    f"got {list(logits.shape)}. Pad one logit with a column of zeros."
                )
        return [logits.log_softmax(1) for logits in outputs]

    def loss(self, log_probs: Sequence[Tensor], target: Tensor) -> Tensor:
        """``[n]``, the sum of the cross-entropies."""
        return -torch.stack(
            [part.gather(1, target[:, None])[:, 0] for part in log_probs]
        ).sum(0)

    def met(self, log_probs: Sequence[Tensor], target: Tensor) -> Tensor:
        """``[n]``. A hair's margin keeps the answer when rounding changes."""
        votes = []
        for part, level in zip(log_probs, self.confidences, strict=True):
            own = part.gather(1, target[:, None])[:, 0]
            sure = own.exp() >= level + 1e-4 * (1 - level)
            votes.append(sure & (lead(part, target) > 1e-3))
        return torch.stack(votes).all(0)


def lead(scores: Tensor, target: Tensor) -> Tensor:
    """``[n]``: the target's score less the best other one."""
    place = target[:, None]
    return scores.gather(1, place)[:, 0] - scores.scatter(1, place, -math.inf).amax(1)


def read_target(
    target: Tensor, start: Tensor, classes: int, name: str = "target"
) -> Tensor:
    require_tensor(name, target)
    if target.is_floating_point() or target.shape != start.shape[:1]:
        raise ValueError(
            f"{name} must hold one integer for each row, shape [{len(start)}], got "
            f"{target.dtype} of shape {list(target.shape)}. Pass class numbers."
        )
    inside = (target >= 0) & (target < classes)
    require_all(name, target, inside, f"lie in 0 to {classes - 1}", "Count from 0.")
    return target.to(start.device, torch.long, copy=True)


def find_anchor(
    goal: Goal, generator: Function, features: Function, start: Tensor, target: Tensor
) -> Tensor:
    """The nearest of some standard normal latents that meets the goal.

    If none does, the most promising of them and of the start climbs towards it.
    """
    draws = torch.randn(
        _DRAWS, start.shape[1], generator=own_generator("anchors", 0), device="cpu"
    )
    pool = torch.cat([start, draws.to(start)])
    own = features(generator(start)).reshape(len(start), -1)
    distances, losses, met = [], [], []
    for latents in pool.split(32):
        images = generator(latents)
        distances.append(torch.cdist(own, features(images).reshape(len(images), -1)))
        pairs = [part.repeat(len(start), 1) for part in goal.log_probs(images)]
        wanted = target.repeat_interleave(len(images))
        losses.append(goal.loss(pairs, wanted).view(len(start), -1))
        met.append(goal.met(pairs, wanted).view(len(start), -1))
    # Another row's start is no candidate, or the rows would depend on each other.
    allowed = torch.eye(len(start), len(pool), dtype=torch.bool, device=start.device)
    allowed[:, len(start) :] = True
    valid = torch.cat(met, 1) & allowed
    nearest = (
        torch.cat(distances, 1).nan_to_num(math.inf).where(valid, math.inf).argmin(1)
    )
    likeliest = (
        torch.cat(losses, 1).nan_to_num(math.inf).where(allowed, math.inf).argmin(1)
    )
    anchor, (lacking,) = pool[nearest], (~valid.any(1)).nonzero(as_tuple=True)
    if len(lacking):
        enough = -math.log(max(_SURE, (1 + max(goal.confidences)) / 2))

        def loss(z: Tensor, rows: Tensor) -> Tensor:
            return goal.loss(goal.log_probs(generator(z)), target[lacking[rows]]).clamp(
                min=enough
            )

        first = pool[likeliest[lacking]]
        reach = first.norm(dim=1).clamp(min=1) / 2
        anchor[lacking] = minimise(
            loss, first, reach=reach, tolerance=1e-6, iterations=_CLIMB
        )[0].to(start)
    return anchor
