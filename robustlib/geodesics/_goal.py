"""What a counterfactual must achieve with the classifiers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from robustlib._core.devices import widened
from robustlib._core.validation import require_all, require_number, require_tensor
from robustlib.geodesics._engine.calls import Function, rows_of
from robustlib.geodesics._engine.conditioning import irregular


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
        models = classifier if isinstance(classifier, list | tuple) else [classifier]
        if not isinstance(confidence, list | tuple):
            confidence = [confidence] * len(models)  # type: ignore[list-item]
        levels = [require_number("confidence", level) for level in confidence]
        if not models or len(levels) != len(models) or max(levels) >= 1:
            raise ValueError(
                f"confidence must be below 1, and one number or one for each of "
                f"{len(models)} classifiers, got {confidence}. Try 0.9."
            )
        return cls(models, levels)  # type: ignore[arg-type]

    def reading(self, generator: Function, start: Tensor) -> "Goal":
        """The same goal, with a logarithm after a classifier that gives probabilities.

        A softmax of probabilities would be nearly flat, and never confident.
        """
        near = start[:1] + 0.01 * irregular(start.new_empty(3, start.shape[1]))
        with torch.no_grad():
            images = generator(torch.cat([start[:1], near]))
            models = [_as_logits(model, images) for model in self.classifiers]
        return Goal(models, self.confidences)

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
        own = [part.gather(1, target[:, None])[:, 0] for part in log_probs]
        return -torch.stack(own).sum(0)

    def met(self, log_probs: Sequence[Tensor], target: Tensor) -> Tensor:
        """``[n]``. A hair's margin keeps the answer when rounding changes."""
        votes = []
        for part, level in zip(log_probs, self.confidences, strict=True):
            own = part.gather(1, target[:, None])[:, 0]
            sure = own.exp() >= level + 1e-4 * (1 - level)
            votes.append(sure & (lead(part, target) > 1e-3))
        return torch.stack(votes).all(0)


def _as_logits(model: Function, images: Tensor) -> Function:
    outputs = widened(rows_of("classifier", model, images))
    slack = 1e-5 if outputs.dtype == images.dtype else 1e-2  # or in half precision
    if (outputs < 0).any() or not ((outputs.sum(-1) - 1).abs() < slack).all():
        return model

    def logits(images: Tensor) -> Tensor:
        chances = widened(rows_of("classifier", model, images))
        return chances.clamp(min=torch.finfo(chances.dtype).tiny).log()

    return logits


def lead(scores: Tensor, target: Tensor) -> Tensor:
    """``[n]``: the target's score less the best other one."""
    place = target[:, None]
    return scores.gather(1, place)[:, 0] - scores.scatter(1, place, -math.inf).amax(1)


def read_target(
    target: Tensor | int, start: Tensor, classes: int, name: str = "target"
) -> Tensor:
    """``[batch]``; one integer stands for all rows."""
    if isinstance(target, Integral) and not isinstance(target, bool):
        target = torch.tensor(int(target), device=start.device)
    require_tensor(name, target)
    assert isinstance(target, Tensor)
    if target.ndim == 0:
        target = target.expand(len(start))
    if target.is_floating_point() or target.shape != start.shape[:1]:
        raise ValueError(
            f"{name} must hold one integer for each row, shape [{len(start)}], got "
            f"{target.dtype} of shape {list(target.shape)}. Pass class numbers."
        )
    inside = (target >= 0) & (target < classes)
    require_all(name, target, inside, f"lie in 0 to {classes - 1}", "Count from 0.")
    return target.to(start.device, torch.long, copy=True)
