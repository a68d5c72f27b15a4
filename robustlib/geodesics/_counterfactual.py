"""Perceptual counterfactual geodesics. Chapter: "Counterfactuals".

    z   the waypoints z_0, …, z_T of each row's path     [batch, T + 1, d]
    g   the generator, from latents to images
    f   the classifier, from images to logits
    Φ   the embedding, features(g(z))

A point is *valid* if f puts its image in the target class, with the confidence asked
for, and if it is typical of that class, where examples are given. ``_task`` holds that
test and its loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from robustlib._core.progress import progress
from robustlib._core.validation import require_alike, require_integer, require_number
from robustlib.geodesics._anchors import choose_anchors
from robustlib.geodesics._engine import calls
from robustlib.geodesics._engine.bending import bend
from robustlib.geodesics._engine.calls import Function
from robustlib.geodesics._engine.conditioning import polyline_length
from robustlib.geodesics._engine.spline import resampled, spline_at
from robustlib.geodesics._geodesic import energy, measured, shorten, squared_chords
from robustlib.geodesics._goal import Goal, read_target
from robustlib.geodesics._path import Path
from robustlib.geodesics._plot import plot
from robustlib.geodesics._region import Region
from robustlib.geodesics._task import Task
from robustlib.geodesics._typical import Typicality

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOLERANCE = 1e-4
_BISECTIONS = 8
_TYPICALITY = 0.5
_FURTHER_ROUNDS = (5, 25, 125)  # times the last strength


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
        >>> import torch
        >>> from robustlib.geodesics import counterfactual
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

    def plot(
        self,
        rows: int | Sequence[int] = 4,
        *,
        labels: Sequence[Any] | None = None,
        names: Sequence[Any] | None = None,
        shape: Sequence[int] | None = None,
    ) -> "Figure":
        """Draw what changed, and mark the rows that are not valid. It needs Matplotlib.

        Pictures are shown from start to end, and then their difference: blue where the
        end is brighter, and red where it is darker. For rows of a table, bars show the
        largest changes, in the generator's units.

        Args:
            rows: how many of the first rows to draw, or a list of row numbers.
            labels: a few words for each row of the batch, such as ``"3 to 8"``.
            names: of a table's columns.
            shape: of a picture that the generator gives flat, such as ``(28, 28)``.
        """
        return plot(self.frames, self.valid, rows, labels, names, shape)


def counterfactual(
    classifier: Function | Sequence[Function],
    generator: Function,
    features: Function,
    start: Tensor,
    target: Tensor | int,
    *,
    anchor: Tensor | None = None,
    confidence: float | Sequence[float] = 0.0,
    segments: int = 10,
    shortening: int = 30,
    strengths: Sequence[float] = (0.03, 0.1, 0.3, 1.0, 3.0),
    iterations: int = 15,
    reanchor: bool = True,
    examples: Tensor | None = None,
    typicality: float = _TYPICALITY,
    mutable: Tensor | Sequence[bool] | None = None,
    bounds: tuple[Any, Any] | None = None,
) -> Counterfactual:
    r"""An image of the target class, at the end of a short path from the start.

    Phase 1 bends the line from ``start`` to ``anchor`` towards a geodesic of
    ``features(generator(z))``. Phase 2 frees the end :math:`z_T`, and for each strength
    :math:`\lambda` in turn minimises

    .. math:: E_T / E_\text{ref}
        + \lambda\, \mathrm{CE}\big(f(g(z_T)), \text{target}\big),

    where :math:`E_T` is the energy of :func:`geodesic` and :math:`E_\text{ref}` its
    value after Phase 1. After each search the path is cut where it first meets the
    goal. The result is the shortest of these cuts. It can still be an adversarial
    example. If the class must really change, pass ``examples``: the end must then be
    typical of the target class as well.
    Chapter: :doc:`/book/geodesics/counterfactuals`.

    Args:
        classifier: :math:`f`, from images to logits ``[n, classes]``, to an object
            with ``logits``, or to probabilities that sum to one. With a list of them,
            all must agree, and their cross-entropies are added.
        generator: :math:`g`, from ``[n, d]`` to ``[n, ...]``, without randomness.
        features: from images to ``[n, ...]``, such as a :class:`LayerFeatures`.
        start: ``[batch, d]``; see :func:`invert`.
        target: ``[batch]``, class numbers; or one integer for all rows.
        anchor: ``[batch, d]``, latents of the target class. If omitted, or of another
            class, they are sought among the ``examples``, or standard normal draws.
        confidence: the least probability for the target, or one for each classifier.
            It must be ranked first in any case.
        segments: :math:`T`. At 1 there is no path, only a search for the end.
        shortening: the iterations of Phase 1, at most.
        strengths: the values of :math:`\lambda`. If all of them let a row's end fall
            short, it gets up to three more rounds, each five times as strong.
        iterations: for each of them, at most.
        reanchor: whether each search starts from the cut path. If not, it starts from
            the whole of the last one.
        examples: ``[n, d]``, the latents of real data of all classes; a few hundred
            of each is good. The first classifier labels them, and scikit-learn fits a
            mixture of up to three Gaussians to each target class.
        typicality: with ``examples``, the share of the target class's own examples
            that the end must exceed, both in density and in the first classifier's
            margin. More is more convincing, and further; near 1 nothing passes.
        mutable: ``[d]``, true at the positions that may change. The others keep
            the start's values, and the end is compared with examples that share them.
        bounds: the least and the greatest latents, each a number, ``[d]`` or ``None``.
            The generator sees no other, and the waypoints and the end obey them; the
            spline between two waypoints may overshoot a little. A search is slow to
            slide along a bound, so an end that touches one may not be the nearest.

    Example:
        >>> import torch
        >>> from robustlib.geodesics import counterfactual
        >>> def beyond_two(x):
        ...     return torch.stack([0 * x[:, 0], 5 * (x[:, 0] - 2)], 1)
        >>> same, start = torch.nn.Identity(), torch.tensor([[0.0, 1.0]])
        >>> result = counterfactual(beyond_two, same, same, start, torch.tensor([1]))
        >>> result.valid, result.image.round(decimals=1)
        (tensor([True]), tensor([[2., 1.]]))

        Real members of the class lie round (4, 0). With them the end goes there too,
        except in a coordinate that must stay as it is:

        >>> noise = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
        >>> real = torch.tensor([4.0, 0.0]) + 0.3 * noise
        >>> counterfactual(
        ...     beyond_two, same, same, start, 1, examples=real, mutable=[True, False]
        ... ).image.round()
        tensor([[4., 1.]])
    """
    goal = Goal.of(classifier, confidence)
    start = calls.read_latents("start", start)
    if anchor is not None:
        anchor = calls.read_latents("anchor", anchor)
        calls.require_same_shape("anchor", anchor, "start", start)
        require_alike("anchor", anchor, "start", start)
    if examples is not None:
        examples = _read_examples(examples, start)
    elif typicality != _TYPICALITY:
        raise ValueError(
            f"typicality needs examples, got {typicality} and none. Pass examples too."
        )
    if require_number("typicality", typicality) >= 1:
        raise ValueError(f"typicality must be below 1, got {typicality}. Try 0.5.")
    region = Region.of(start, mutable, bounds)
    calls.require_segments(segments, start)
    require_integer("shortening", shortening, minimum=0)
    require_integer("iterations", iterations, minimum=0)
    strengths = [require_number("A strength", value, zero=False) for value in strengths]
    # Beyond the chapter: a row that no round could hold in the class gets further ones.
    further = [k * strengths[-1] for k in _FURTHER_ROUNDS] if strengths else []

    with calls.solving(start), progress("counterfactuals", len(strengths) + 1) as bar:
        task = Task(goal, generator, features, region)
        task = replace(task, goal=goal.reading(task.g, start))
        classes = min(part.shape[1] for part in task.log_probs(start))
        target = read_target(target, start, classes)
        if examples is not None:
            task = _with_examples(task, examples, start, target, typicality)
        anchor = choose_anchors(task, start, target, anchor)

        # Phase 1: from the straight line to a geodesic that ends at the anchor.
        line = resampled(torch.stack([start, anchor], 1), segments)
        z, settled = shorten(task.phi, line, shortening, _TOLERANCE, thorough=False)
        reference = _or_one(energy(task.phi, z))  # E_ref, [batch]
        reach = _or_one(polyline_length(line))
        cut, length = _cut_where_valid(task, z, target)
        best, shortest, best_settled = cut.clone(), length, settled.clone()
        bar.update()

        # Phase 2: the end is free. Each round pulls it harder towards the target class.
        ever_valid = torch.zeros_like(settled)  # with a free end, so Phase 1 is no help
        for count, strength in enumerate([*strengths, *further]):
            planned = count < len(strengths)
            searching = ~ever_valid | planned  # all rows, in a planned round
            rows = searching.nonzero()[:, 0]
            if len(rows) == 0:
                break
            z = cut if reanchor else region.inside(z)
            z[rows], settled[rows] = bend(
                _objective(task, target[rows], strength, reference[rows]),
                z[rows],
                iterations=iterations,
                tolerance=_TOLERANCE,
                free_end=True,
                reach=reach[rows],
            )
            cut, length = _cut_where_valid(task, z, target)
            ever_valid |= length.isfinite()

            better = length <= shortest  # the shortest valid cut so far is the answer
            best = cut.where(better[:, None, None], best)
            shortest = length.where(better, shortest)
            best_settled = settled.where(better, best_settled)
            bar.update(1 if planned else 0)

        frames = task.g(best.flatten(0, 1)).unflatten(0, best.shape[:2])
        image = frames[:, -1]
        log_probs = task.goal.log_probs(image)[0]  # by the first classifier
        probability = log_probs.gather(1, target[:, None])[:, 0].exp()
        path = measured(task.phi, best, best_settled)
    valid = shortest.isfinite()
    return Counterfactual(image, best[:, -1], path, frames, valid, probability)


def _with_examples(
    task: Task, examples: Tensor, start: Tensor, target: Tensor, share: float
) -> Task:
    """The task, with the demand that the end be typical of its target class."""
    mutable = task.region.mutable
    log_probs = torch.cat([task.log_probs(some)[0] for some in examples.split(64)])
    typicality = Typicality(examples, log_probs, start, target, share, mutable)
    return replace(task, typicality=typicality)


def _read_examples(examples: Tensor, start: Tensor) -> Tensor:
    examples = calls.read_latents("examples", examples)
    require_alike("examples", examples, "start", start)
    if examples.shape[1] != start.shape[1]:
        raise ValueError(
            f"examples must be latents with {start.shape[1]} coordinates, got shape "
            f"{list(examples.shape)}. Encode or invert your data first."
        )
    return examples


def _valid(task: Task, z: Tensor, target: Tensor) -> Tensor:
    """``[batch, points]``, from ``[batch, points, d]``."""
    points, targets = z.flatten(0, 1), target.repeat_interleave(z.shape[1])
    return task.met(points, task.log_probs(points), targets).view(z.shape[:2])


def _objective(
    task: Task, target: Tensor, strength: float, reference: Tensor
) -> Callable[[Tensor, Tensor], Tensor]:
    """Phase 2's E_T + λ E_ref CE(f(g(z_T)), target), for the paths ``rows``.

    The factor E_ref frees the strength λ from the units of the features.
    """
    weight = strength * reference  # [batch]

    def objective(z: Tensor, rows: Tensor) -> Tensor:
        end = z[:, -1]
        cross_entropy = task.loss(end, task.log_probs(end), target[rows])
        return energy(task.phi, z) + weight[rows] * cross_entropy

    return objective


def _cut_where_valid(task: Task, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Re-anchoring: each path up to its first valid point, and the length of that.

    A path with no valid point stays whole, and its length is infinite.
    """
    T = z.shape[1] - 1
    valid = _valid(task, z, target)  # [batch, T + 1]
    first = valid.byte().argmax(1)  # the first valid waypoint
    first = first.where(valid.any(1), T).to(z.dtype)  # or else the last
    # The boundary lies between that waypoint's time and the time of the one before.
    outside = (first - 1).clamp(min=0) / T
    inside = first / T
    for _ in range(_BISECTIONS):
        middle = (outside + inside) / 2
        is_valid = _valid(task, spline_at(z, middle[:, None]), target)[:, 0]
        outside = outside.where(is_valid, middle)
        inside = middle.where(is_valid, inside)
    cut = task.region.inside(resampled(z, T, until=inside))
    length = squared_chords(task.phi, cut).sqrt().sum(1)
    return cut, length.where(_valid(task, cut[:, -1:], target)[:, 0], torch.inf)


def _or_one(sizes: Tensor) -> Tensor:
    """One in place of zero, for a row whose anchor is its start."""
    return sizes.where(sizes > 0, 1)
