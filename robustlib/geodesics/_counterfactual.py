"""Perceptual counterfactual geodesics."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustlib._core.progress import progress
from robustlib._core.validation import require_alike, require_integer, require_number
from robustlib.geodesics._calls import (
    Function,
    read_latents,
    require_same_shape,
    rows_of,
    solving,
)
from robustlib.geodesics._conditioning import span
from robustlib.geodesics._geodesic import (
    bend,
    require_segments,
    resampled,
    shorten,
)
from robustlib.geodesics._goal import Goal, find_anchor, read_target
from robustlib.geodesics._metric import energy, squared_steps
from robustlib.geodesics._path import Path, measured, spline_at

_TOLERANCE, _HALVINGS = 1e-4, 8
_GROWTH, _FURTHER = 5, (1, 2, 3)


@dataclass(frozen=True)
class Counterfactual:
    """What :func:`counterfactual` found, for each row.

    Attributes:
        image: ``[batch, ...]``, the generator's output at the end of the path.
        latent: ``[batch, d]``, that end.
        path: from the start to it. Its ``converged`` tells whether the last search
            along it had settled, which is often not so at the default budget.
        frames: ``[batch, segments + 1, ...]``, the images at its waypoints.
        valid: ``[batch]``, whether the image meets the goal. Where it is false the
            other fields hold the last attempt, which is no counterfactual.
        probability: ``[batch]``, of the target, by the first classifier.

    Example:
        >>> z, never = torch.zeros(1, 2), lambda x: x.tanh() + torch.tensor([3.0, 0.0])
        >>> same = torch.nn.Identity()
        >>> print(counterfactual(never, same, same, z, torch.tensor([1])))
        0 of 1 counterfactuals are valid. No path reached the target in rows [0].
    """

    image: Tensor
    latent: Tensor
    path: Path
    frames: Tensor
    valid: Tensor
    probability: Tensor

    def __repr__(self) -> str:
        failed = (~self.valid).nonzero()[:, 0].tolist()
        text = f"{self.valid.sum()} of {len(self.valid)} counterfactuals are valid."
        return text + f" No path reached the target in rows {failed}." * bool(failed)


def counterfactual(
    classifier: Function | Sequence[Function],
    generator: Function,
    features: Function,
    start: Tensor,
    target: Tensor,
    *,
    anchor: Tensor | None = None,
    confidence: float | Sequence[float] = 0.0,
    segments: int = 10,
    shortening: int = 30,
    strengths: Sequence[float] = (0.03, 0.1, 0.3, 1.0, 3.0),
    iterations: int = 15,
    reanchor: bool = True,
) -> Counterfactual:
    r"""An image of the target class, at the end of a short path from the start.

    Phase 1 bends the line from ``start`` to ``anchor`` towards a geodesic of
    ``features(generator(z))``. Phase 2 frees the end :math:`z_T`, and for each strength
    :math:`\lambda` in turn minimises

    .. math:: E_T / E_1 + \lambda\, \mathrm{CE}\big(f(g(z_T)), \text{target}\big),

    where :math:`E_T` is the energy of :func:`geodesic` and :math:`E_1` its value after
    Phase 1. After each search the path is cut where it first meets the goal. The result
    is the shortest of these cuts. It can still be an adversarial example: pass a robust
    classifier as well if the class must really change.
    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Args:
        classifier: :math:`f`, from images to logits ``[n, classes]``. With a list of
            them, all must agree, and their cross-entropies are added.
        generator: :math:`g`, from ``[n, d]`` to ``[n, ...]``, without randomness.
        features: from images to ``[n, ...]``, such as a :class:`LayerFeatures`.
        start: ``[batch, d]``; see :func:`invert`.
        target: ``[batch]``, class numbers.
        anchor: ``[batch, d]``, latents of the target class. If omitted, or of another
            class, they are sought among standard normal draws.
        confidence: the least probability for the target, or one for each classifier.
            It must be ranked first in any case.
        segments: :math:`T`. At 1 there is no path, only a search for the end.
        shortening: the iterations of Phase 1, at most.
        strengths: the values of :math:`\lambda`. If all of them let a row's end fall
            short, it gets up to three more rounds, each five times as strong.
        iterations: for each of them, at most.
        reanchor: whether each search starts from the cut path. If not, it starts from
            the whole of the last one.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import counterfactual
        >>> def beyond_two(x):
        ...     return torch.stack([0 * x[:, 0], 5 * (x[:, 0] - 2)], 1)
        >>> same, start = torch.nn.Identity(), torch.tensor([[0.0, 1.0]])
        >>> result = counterfactual(beyond_two, same, same, start, torch.tensor([1]))
        >>> result.valid, result.image.round(decimals=1)
        (tensor([True]), tensor([[2., 1.]]))
    """
    goal, start = Goal.of(classifier, confidence), read_latents("start", start)
    if anchor is not None:
        anchor = read_latents("anchor", anchor)
        require_same_shape("anchor", anchor, "start", start)
        require_alike("anchor", anchor, "start", start)
    require_segments(segments, start)
    require_integer("shortening", shortening, minimum=0)
    require_integer("iterations", iterations, minimum=0)
    strengths = [require_number("A strength", value, zero=False) for value in strengths]
    with solving(start), progress("counterfactuals", len(strengths) + 1) as bar:
        search = _Search(goal, generator, features, start, target)
        anchor = search.anchors(start, anchor)
        line = resampled(torch.stack([start, anchor], 1), segments)
        waypoints, settled = shorten(
            search.embed, line, shortening, _TOLERANCE, rescale=False
        )
        scale, reach = energy(search.embed, waypoints), span(line)
        scale, reach = scale.where(scale > 0, 1), reach.where(reach > 0, 1)
        cut, _ = search.cut_and_keep(waypoints, settled)
        bar.update()
        further = [_GROWTH**k * strengths[-1] for k in _FURTHER] if strengths else []
        held = torch.zeros_like(settled)
        for count, strength in enumerate([*strengths, *further]):
            (rows,) = (~held | (count < len(strengths))).nonzero(as_tuple=True)
            if len(rows) == 0:
                break
            waypoints = cut if reanchor else waypoints
            waypoints[rows], settled[rows] = search.pull(
                rows, waypoints, strength * scale, reach, iterations
            )
            cut, valid = search.cut_and_keep(waypoints, settled)
            held |= valid
            bar.update(count < len(strengths))
        return search.result()


class _Search:
    """The models of one call, and the shortest valid path that it has seen."""

    def __init__(
        self,
        goal: Goal,
        generator: Function,
        features: Function,
        start: Tensor,
        target: Tensor,
    ) -> None:
        self.goal, self._generator, self._features = goal, generator, features
        classes = min(part.shape[1] for part in goal.log_probs(self.draw(start)))
        self.target = read_target(target, start, classes)
        self._length = start.new_full(start.shape[:1], torch.inf)
        self._best, self._settled = start[:, None], self._length < 0

    def draw(self, z: Tensor) -> Tensor:
        return rows_of("generator", self._generator, z)

    def describe(self, images: Tensor) -> Tensor:
        return rows_of("features", self._features, images)

    def embed(self, z: Tensor) -> Tensor:
        return self.describe(self.draw(z))

    def pull(
        self,
        chosen: Tensor,
        waypoints: Tensor,
        strength: Tensor,
        reach: Tensor,
        iterations: int,
    ) -> tuple[Tensor, Tensor]:
        """One round of Phase 2 for the chosen rows."""
        target, strength = self.target[chosen], strength[chosen]

        def objective(points: Tensor, rows: Tensor) -> Tensor:
            loss = self.goal.loss(
                self.goal.log_probs(self.draw(points[:, -1])), target[rows]
            )
            return energy(self.embed, points) + strength[rows] * loss.to(points.dtype)

        return bend(
            objective,
            waypoints[chosen],
            iterations=iterations,
            tolerance=_TOLERANCE,
            free_end=True,
            reach=reach[chosen],
        )

    def anchors(self, start: Tensor, given: Tensor | None) -> Tensor:
        """The given anchors, and new ones in place of any that is of another class."""
        if given is None:
            return find_anchor(self.goal, self.draw, self.describe, start, self.target)
        ranks_first = Goal.of(self.goal.classifiers, 0.0).met
        wrong = ~ranks_first(self.goal.log_probs(self.draw(given)), self.target)
        anchors = given.clone()
        if wrong.any():
            anchors[wrong] = find_anchor(
                self.goal, self.draw, self.describe, start[wrong], self.target[wrong]
            )
        return anchors

    def cut_and_keep(self, waypoints: Tensor, settled: Tensor) -> tuple[Tensor, Tensor]:
        """Each path up to its first valid point, or whole; and which have one."""
        segments = waypoints.shape[1] - 1
        met = self._met(waypoints)
        first = met.byte().argmax(1).where(met.any(1), segments).to(waypoints.dtype)
        low, high = (first - 1).clamp(min=0) / segments, first / segments
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            inside = self._met(spline_at(waypoints, middle[:, None]))[:, 0]
            low, high = low.where(inside, middle), middle.where(inside, high)
        cut = resampled(waypoints, segments, high)
        length = squared_steps(self.embed, cut).sqrt().sum(1)
        length = length.where(self._met(cut[:, -1:])[:, 0], torch.inf)
        better = length <= self._length
        self._best = cut.where(better[:, None, None], self._best)
        self._settled, self._length = (
            settled.where(better, self._settled),
            length.where(better, self._length),
        )
        return cut, length.isfinite()

    def result(self) -> Counterfactual:
        latent = self._best[:, -1]
        frames = self.draw(self._best.flatten(0, 1)).unflatten(0, self._best.shape[:2])
        log_probs = self.goal.log_probs(frames[:, -1])
        probability = log_probs[0].gather(1, self.target[:, None])[:, 0].exp()
        path = measured(self.embed, self._best, self._settled)
        return Counterfactual(
            frames[:, -1], latent, path, frames, self._length.isfinite(), probability
        )

    def _met(self, points: Tensor) -> Tensor:
        log_probs = self.goal.log_probs(self.draw(points.flatten(0, 1)))
        target = self.target.repeat_interleave(points.shape[1])
        return self.goal.met(log_probs, target).view(points.shape[:2])
