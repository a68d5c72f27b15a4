"""Measurements of a trained model's geometry.

Each runs the model in evaluation mode without gradients, puts every module's mode back,
and draws its shifts from its own seed, so that two models meet the same ones.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from robustlib._core.attack import unit_rows
from robustlib._core.devices import widened
from robustlib._core.layers import Layer
from robustlib._core.memory import require_memory
from robustlib._core.modes import evaluating
from robustlib._core.precision import full_precision
from robustlib._core.randomness import own_generator
from robustlib._core.validation import (
    require_alike,
    require_choice,
    require_finite,
    require_number,
    require_tensor,
)
from robustlib.matching._engine.sketch import require_stack
from robustlib.matching._engine.taps import Inputs, Model, Tapped
from robustlib.matching._nuisance import (
    Nuisance,
    require_fit,
    require_nuisance,
    sample_shifts,
)

_BATCH = 256
# From one batch of what is shifted, and its rows among all, to its shifts.
_Shifts = Callable[[Tensor, slice], Tensor]


def output_drift(
    model: Model,
    x: Inputs,
    shift: Nuisance | Tensor,
    *,
    seed: int = 0,
    at: Layer | None = None,
    positions: str | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    r"""The drift :math:`\mathbb{E}\,\lVert f(x + \delta) - f(x) \rVert^2` of a model.

    On a whole model, no rescaling inside it can change this.
    Chapter: :doc:`/book/matching/measuring`.

    Args:
        model: a module or a function, from a batch to ``[batch, ...]``. For a
            classifier, append a softmax, or smaller logits will pass for less drift.
        x: ``[n, *input_shape]``; with ``at``, token ids or a dict of inputs too.
        shift: a nuisance to draw one shift for each input from, or the shifts
            themselves, shaped like what they shift.
        seed: for those draws.
        at: the layer, or the key of ``x``, to shift. This and the next two mean in
            every measure what they do in :func:`jacobian_penalty`.
        positions: ``"shared"`` or ``"independent"``, for a nuisance on the last axes.
        mask: ``[n, positions]``, zero at padding.

    Example:
        >>> import torch
        >>> from robustlib.matching import output_drift
        >>> output_drift(lambda x: 3 * x, torch.zeros(5, 2), torch.ones(5, 2))
        tensor(18.)
    """
    shifts = _shifts(x, shift, positions, seed)
    return _squared_changes(model, x, shifts, at, None, mask)[0].mean()


def embedding_drift(
    encoder: Model,
    x: Inputs,
    shift: Nuisance | Tensor,
    *,
    seed: int = 0,
    at: Layer | None = None,
    positions: str | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """:func:`output_drift` of an encoder's features, each scaled to unit length.

    It lies between 0 and 4, and is 2 for unrelated directions.

    Example:
        >>> import torch
        >>> from robustlib.matching import embedding_drift
        >>> embedding_drift(lambda x: 3 * x, torch.eye(2), 1 - 2 * torch.eye(2))
        tensor(2.)
    """
    shifts = _shifts(x, shift, positions, seed)
    return _squared_changes(encoder, x, shifts, at, None, mask, unit_rows)[0].mean()


def trajectory_tdi(
    model: Model,
    x: Inputs,
    *,
    layers: Sequence[Layer] | None = None,
    std: float = 0.01,
    seed: int = 0,
    at: Layer | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    r"""The trajectory deviation index: the layers' mean relative drift under noise.

    .. math:: \frac1L \sum_\ell \frac{\mathbb{E}\,\lVert \phi_\ell(x + \delta) -
        \phi_\ell(x) \rVert^2}{\mathbb{E}\,\lVert \phi_\ell(x) \rVert^2},
        \qquad \delta \sim \mathcal{N}(0, \text{std}^2 I)

    It knows nothing of directions, and a constant added to the features lowers it.
    ``layers`` are modules or their names; by default, the model's output alone.
    Chapter: :doc:`/book/matching/measuring`.

    Example:
        >>> import torch
        >>> from robustlib.matching import trajectory_tdi
        >>> tdi = trajectory_tdi(lambda x: x, torch.ones(1000, 50), std=0.1)
        >>> round(tdi.item(), 3)
        0.01
    """
    std = require_number("std", std, zero=False)
    generator = own_generator("probes", seed)

    def noise(source: Tensor, rows: slice) -> Tensor:
        return Nuisance(source[:0], std**2).sample(len(source), generator=generator)

    changes, sizes = _squared_changes(model, x, noise, at, layers, mask)
    return _ratio(changes.mean(1), sizes.mean(1), "features").mean()


def layout_tdi(features: Tensor, groups: Tensor) -> Tensor:
    """The spread within groups over the distance between them, on unit features.

    The spread is the root mean square distance between two members, averaged over the
    groups, and the distance is the mean one between two groups' centroids. With
    classes as groups this is the layout TDI. With one group for each content, and its
    rewrites as members, it is the style TDI. Chapter: :doc:`/book/matching/measuring`.

    Args:
        features: ``[n, ...]``.
        groups: ``[n]`` integers: at least two groups, each of at least two members.

    Example:
        >>> import torch
        >>> from robustlib.matching import layout_tdi
        >>> features = torch.tensor([[3.0, 4], [3, -4], [-3, 4], [-3, -4]])
        >>> layout_tdi(features, torch.tensor([0, 0, 1, 1]))  # 8 / 6
        tensor(1.3333)
    """
    require_stack("features", features)
    require_tensor("groups", groups)
    _, index, sizes = groups.to(features.device).unique(
        return_inverse=True, return_counts=True
    )
    if groups.shape != features.shape[:1] or len(sizes) < 2 or sizes.min() < 2:
        raise ValueError(
            f"groups must give each of the {len(features)} rows a group, with two or "
            f"more groups of two or more, got shape {list(groups.shape)} and sizes "
            f"{sizes.sort().values[:5].tolist()}. Leave out groups of one."
        )
    points = unit_rows(features.detach().flatten(1))
    centres = points.new_zeros(len(sizes), points.shape[1]).index_add(0, index, points)
    centres = centres / sizes[:, None]
    squares = (points - centres[index]).square().sum(1)
    # The mean square distance between two members is twice their variance.
    within = (
        2 * squares.new_zeros(len(sizes)).index_add(0, index, squares) / (sizes - 1)
    )
    needed = len(sizes) ** 2 * centres.element_size()
    require_memory(
        "The groups' distances", needed, centres.device, "Pass fewer groups."
    )
    return _ratio(within.sqrt().mean(), torch.pdist(centres).mean(), "group distances")


def directional_ratio(
    encoder: Model,
    x: Inputs,
    nuisance: Nuisance,
    *,
    length: float = 0.1,
    seed: int = 0,
    at: Layer | None = None,
    positions: str | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    r""":math:`D_N / D_S`: how far features move along the nuisance, and across it.

    Each is the mean of :math:`\lVert \phi(x + \delta) - \phi(x) \rVert` over shifts of
    one ``length``, uniform in the span of the nuisance's rows or in its complement. So
    an isometry scores 1, and an encoder blind to the nuisance 0.
    Chapter: :doc:`/book/matching/measuring`.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, directional_ratio
        >>> nuisance = Nuisance.from_factor(torch.tensor([[1.0, 0.0]]))
        >>> stretch = torch.tensor([1.0, 4.0])
        >>> directional_ratio(lambda x: stretch * x, torch.zeros(9, 2), nuisance)
        tensor(0.2500)
    """
    require_nuisance(nuisance)
    require_number("length", length, zero=False)
    if not 0 < (rank := len(nuisance._span()[1])) < nuisance.input_shape.numel():
        raise ValueError(
            f"The nuisance's rows must span some directions and not all, got {rank} of "
            f"{nuisance.input_shape.numel()}. Estimate it with a lower rank."
        )

    def mean_distance(along: bool) -> Tensor:
        white_noise = _shifts(x, Nuisance(nuisance.factor[:0], 1), positions, seed)

        def shifts(source: Tensor, rows: slice) -> Tensor:
            noise = white_noise(source, rows)
            each = noise.reshape(-1, *nuisance.input_shape)  # a row for each position
            across = nuisance.to(each).project(each)
            return length * unit_rows(each - across if along else across).view_as(noise)

        changes, _ = _squared_changes(encoder, x, shifts, at, None, mask)
        return changes.sqrt().mean()

    return _ratio(mean_distance(True), mean_distance(False), "responses across it")


def _shifts(
    x: Inputs, shift: Nuisance | Tensor, positions: str | None, seed: int
) -> _Shifts:
    generator = own_generator("probes", seed)
    if positions is not None:
        require_choice("positions", positions, ("shared", "independent"))

    def drawn(source: Tensor, rows: slice) -> Tensor:
        assert isinstance(shift, Nuisance)
        require_fit(shift, source, positions)
        return sample_shifts(shift.to(source), source.shape, positions, generator)

    def given(source: Tensor, rows: slice) -> Tensor:
        assert isinstance(shift, Tensor)
        require_alike("shift", widened(shift), "x", source)
        if shift.shape != (wanted := (_count(x), *source.shape[1:])):
            raise ValueError(
                f"The shifts must have the shape of x, or of what at= shifts, "
                f"{list(wanted)}, got {list(shift.shape)}. They do not belong to the "
                "features."
            )
        return shift[rows]

    if isinstance(shift, Tensor):
        require_stack("shift", widened(shift))
        return given
    require_nuisance(shift)
    return drawn


def _squared_changes(
    model: Model,
    x: Inputs,
    shifts: _Shifts,
    at: Layer | None,
    layers: Sequence[Layer] | None,
    mask: Tensor | None,
    prepare: Callable[[Tensor], Tensor] = torch.clone,
) -> tuple[Tensor, Tensor]:
    """``[layers, n]`` twice: the squared length of each change, and of each feature."""
    whole, count = Tapped(model, x, at, layers, mask), _count(x)
    if whole.input is not None:
        require_stack("x", widened(whole.input))
    changes, sizes = [], []
    with evaluating(model), full_precision(whole.device):
        for start in range(0, count, _BATCH):
            rows = slice(start, start + _BATCH)
            batch, its_mask = _take(x, rows, count), _take(mask, rows, count)
            tapped = Tapped(model, batch, at, layers, its_mask)
            clean = tapped.run()
            before = list(map(prepare, clean.features))
            shift = shifts(widened(clean.source), rows)
            moved = clean.source + shift
            # type_as(source) puts it in the source's place, with the source's dtype.
            after = map(prepare, tapped.run(moved.type_as).features)
            pairs = zip(before, after, strict=True)
            changes.append(torch.stack([(b - a).square().sum(1) for a, b in pairs]))
            sizes.append(torch.stack([a.square().sum(1) for a in before]))
    require_finite("The features' change", torch.cat(changes, 1))
    return torch.cat(changes, 1), torch.cat(sizes, 1)


def _count(x: Inputs) -> int:
    """The number of examples, by the first tensor that has an axis."""
    given = x.values() if isinstance(x, Mapping) else [x]
    count = next((len(v) for v in given if isinstance(v, Tensor) and v.ndim), 0)
    if not count:
        raise ValueError("x must not be empty, got no example. Pass at least one.")
    return count


def _take(value: Any, rows: slice, count: int) -> Any:
    """Some rows of whatever has one for each example."""
    if isinstance(value, Mapping):
        return {key: _take(entry, rows, count) for key, entry in value.items()}
    per_example = isinstance(value, Tensor) and value.shape[:1] == (count,)
    return value[rows] if per_example else value


def _ratio(top: Tensor, bottom: Tensor, name: str) -> Tensor:
    if not bottom.all():
        raise ValueError(
            f"This probe divides by the {name}, and they are all zero. "
            "The encoder has collapsed: look at its accuracy."
        )
    return top / bottom
