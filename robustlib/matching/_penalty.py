"""The matched Jacobian penalty, E tr(J Σ′ Jᵀ). Chapter: "Deep encoders".

The two front doors come first, and the mathematics follows from ``_penalty`` on.

    x    the input, or the output of the layer ``at``     [batch, ...]
    φ    the encoder's features                           [batch, features]
    J    the Jacobian of one example's φ in its x         never formed
    Σ′   the second moment of ``nuisance``: the sum of a_k a_kᵀ, plus floor · I
    δ    a random shift with that second moment           shaped like x

The penalty's weight λ, with its warm-up and cap, is ``penalty_weight``.
How a pass is repeated on any model, with the same dropout masks and batch statistics,
is in ``_engine``.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from robustlib._core.attack import unit_rows
from robustlib._core.compiling import explains_transforms, uncompiled
from robustlib._core.devices import no_autocast
from robustlib._core.jacobian import Jacobian
from robustlib._core.layers import Layer
from robustlib._core.validation import require_choice, require_integer, require_number
from robustlib.matching._engine.passes import Passes
from robustlib.matching._engine.taps import Inputs, Model, Tapped
from robustlib.matching._nuisance import Nuisance, require_nuisance, sample_shifts

_MOST_PASSES = 4096


@uncompiled
@explains_transforms
def jacobian_penalty(
    encoder: Model,
    x: Inputs,
    nuisance: Nuisance,
    *,
    method: str = "paired",
    probes: int = 1,
    normalize: bool | str = False,
    step: float | None = None,
    at: Layer | None = None,
    layers: Sequence[Layer] | None = None,
    positions: str | None = None,
    mask: Tensor | None = None,
    validate: bool = True,
) -> Tensor:
    r"""The penalty :math:`\mathbb{E}_x \operatorname{tr}(J \Sigma J^\top)`.

    Here :math:`J` is the Jacobian of one example's features. All passes share one
    dropout mask and the clean batch's BatchNorm statistics, and none of them changes
    the encoder. In a training step prefer :func:`penalized_forward`, which saves a
    pass.

    **If a free head follows the encoder, use** ``normalize=True``. Otherwise the
    encoder can shrink its features while the head grows, and the penalty falls with
    nothing gained. Surer still is to penalise the whole model's outputs.

    Apart from BatchNorm, the examples of a batch must not interact. For padded text,
    pass ``mask``. It does not run under ``torch.func``'s transforms.
    Gradient checkpointing works with ``"paired"`` and ``"finite"``, except around
    BatchNorm in training mode. For compiled and distributed models, see
    :doc:`/book/recipes/at-scale`. Chapter: :doc:`/book/matching/deep`.

    Args:
        encoder: a module or a function, from a batch to ``[batch, ...]``, or to an
            object with ``logits``, as Hugging Face's classifiers return.
        x: ``[batch, *input_shape]``. With ``at``, any input, such as token ids, or a
            dict of keyword arguments.
        nuisance: :math:`\Sigma`, on the input or on the output of ``at``. It is moved
            to their device and dtype; doing that once yourself is faster.
        method: ``"paired"`` compares two views a small step apart, at one more pass
            for each probe. ``"jvp"`` has no step, and is slower. ``"exact"`` has no
            sampling either, and takes a pass for each row of the nuisance or for each
            feature, whichever are fewer. ``"finite"`` compares views a whole shift
            apart, which is the drift itself and not its linearisation.
        probes: random shifts for each example.
        normalize: ``True`` penalises features scaled to unit length. ``"spread"``
            divides by the features' total variance over the batch, which a constant
            offset cannot inflate either.
        step: for ``"paired"``, the largest standard deviation of a coordinate's step,
            over the batch's spread in the coordinates moved. It does not change the
            value's scale. By default 0.01, or 0.1 in half precision, and shortened to
            suit each coordinate's own units. Where the inputs leave that in doubt, a
            few more passes try the model, and it warns if no step will do.
        at: shift this layer's output and not the input; a module or its name. If
            ``x`` is a dict, it may also be the key of the input to shift.
        layers: penalise the mean over these layers' outputs, not the encoder's.
        positions: lets the nuisance describe only the last axes, such as one token's
            embedding. Then ``"shared"`` moves all positions of an example alike, and
            ``"independent"`` each on its own.
        mask: ``[batch, positions]``, zero at padding, as an attention mask is. Padded
            positions are not shifted, and do not count in features of the shape
            ``[batch, positions, ...]``. Features with two axes are taken to be pooled.
        validate: whether to check that the input and the result are finite, and the
            default step sound. This makes the host wait for a GPU.

    Returns:
        A scalar, in float32 if the features have half precision.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, jacobian_penalty
        >>> nuisance = Nuisance.from_factor(torch.tensor([[2.0, 0.0]]))
        >>> x = torch.tensor([[1.0, 5.0], [3.0, 5.0]])
        >>> jacobian_penalty(torch.square, x, nuisance, method="exact").item()
        80.0
    """
    _check_options(nuisance, method, probes, normalize, step, positions)
    tapped = Tapped(encoder, x, at, layers, mask, validate)
    passes = Passes(tapped, nuisance, positions, method, validate, update_buffers=False)
    return _penalty(passes, nuisance, method, probes, normalize, step, positions)


@uncompiled
@explains_transforms
def penalized_forward(
    encoder: Model,
    x: Inputs,
    nuisance: Nuisance,
    *,
    method: str = "paired",
    probes: int = 1,
    normalize: bool | str = False,
    step: float | None = None,
    at: Layer | None = None,
    layers: Sequence[Layer] | None = None,
    positions: str | None = None,
    mask: Tensor | None = None,
    validate: bool = True,
) -> tuple[Any, Tensor]:
    """``encoder(x)`` and its :func:`jacobian_penalty`, from one clean pass.

    That pass is an ordinary one: it updates BatchNorm's statistics, once, and its
    result comes back as it is, whatever ``normalize`` and ``layers`` say. The options
    are those of :func:`jacobian_penalty`, which says more of each.
    Chapter: :doc:`/book/matching/deep`.

    Args:
        encoder: a module or a function of a batch.
        x: ``[batch, *input_shape]``; with ``at``, any input, or a dict of them.
        nuisance: the shifts, of the input or of the output of ``at``.
        method: ``"paired"``, ``"jvp"``, ``"exact"`` or ``"finite"``.
        probes: random shifts for each example.
        normalize: use ``True`` or ``"spread"`` whenever a free head follows the
            encoder, or it can shrink its features and escape the penalty.
        step: the size of the ``"paired"`` method's step.
        at: the layer whose output to shift, or the key of the input to shift.
        layers: those whose outputs to penalise, in place of the encoder's own.
        positions: ``"shared"`` or ``"independent"``, for a nuisance of one token.
        mask: ``[batch, positions]``, zero at padding, which neither moves nor counts.
        validate: whether to check the values, which makes the host wait for a GPU.

    Returns:
        The encoder's output, and the penalty as a scalar.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, penalized_forward
        >>> encoder, head = torch.nn.Linear(8, 4), torch.nn.Linear(4, 2)
        >>> x, y = torch.randn(16, 8), torch.randint(2, (16,))
        >>> nuisance = Nuisance.from_factor(torch.ones(1, 8))
        >>> features, penalty = penalized_forward(encoder, x, nuisance, normalize=True)
        >>> task = torch.nn.functional.cross_entropy(head(features), y)
        >>> (task + 0.3 * penalty).backward()
    """
    _check_options(nuisance, method, probes, normalize, step, positions)
    tapped = Tapped(encoder, x, at, layers, mask, validate)
    passes = Passes(tapped, nuisance, positions, method, validate, update_buffers=True)
    penalty = _penalty(passes, nuisance, method, probes, normalize, step, positions)
    return passes.output, penalty


def _penalty(
    passes: Passes,
    nuisance: Nuisance,
    method: str,
    probes: int,
    normalize: bool | str,
    step: float | None,
    positions: str | None,
) -> Tensor:
    """The mean over the batch of tr(J Σ′ Jᵀ), which is E ‖J δ‖²."""
    x = passes.x
    nuisance = nuisance.to(x)
    phi = _feature_map(passes, normalize)

    if method == "exact":
        total = _trace(passes.jacobian(phi), nuisance, positions)
        return passes.checked(total / len(x))

    # δ, for each probe: one random shift for each example.
    deltas = (sample_shifts(nuisance, x.shape, positions) for _ in range(probes))
    if method == "jvp":
        J = passes.jacobian(phi)
        changes = (J.times(delta) for delta in deltas)  # J δ, [batch, features]
    elif method == "paired":
        # J δ ≈ (φ(x + σδ) − φ(x)) / σ, for a small step σ.
        sigma = passes.small_step(nuisance, step)
        clean = phi(passes.layers)
        shifted = (phi(passes.shifted(delta, sigma)) for delta in deltas)
        changes = ((features - clean) / sigma for features in shifted)
    else:
        # φ(x + δ) − φ(x): its mean square is the drift itself, not its linearisation.
        clean = phi(passes.layers)
        changes = (phi(passes.shifted(delta)) - clean for delta in deltas)

    mean_square = _sum_of_squares(changes) / (len(x) * probes)
    if nuisance._is_zero:  # then so is the penalty, whatever rounding has left
        mean_square = 0 * mean_square
    return passes.checked(mean_square)


def _feature_map(
    passes: Passes, normalize: bool | str
) -> Callable[[list[Tensor]], Tensor]:
    """φ, from the layers' outputs: side by side, each scaled so that they average.

    Normalising closes the scale loophole, by which the encoder shrinks its features
    while the head grows.
    """
    count = len(passes.layers)
    scales: list[Tensor | float] = [count**-0.5] * count
    if normalize == "spread":
        scales = [(count * variance).rsqrt() for variance in passes.total_variances()]

    def phi(layers: list[Tensor]) -> Tensor:
        if normalize is True:
            layers = [unit_rows(layer) for layer in layers]  # φ / ‖φ‖
        if count == 1 and normalize != "spread":
            return layers[0]
        # A copy of each, since the caller may yet change the model's output in place.
        scaled = [s * layer.clone() for s, layer in zip(scales, layers, strict=True)]
        return torch.cat(scaled, 1)

    return phi


def _trace(J: Jacobian, nuisance: Nuisance, positions: str | None) -> Tensor:
    """tr(J Σ′ Jᵀ), summed over the batch, by whichever way takes fewer passes."""
    size = nuisance.input_shape.numel()
    # With independent positions, Σ′ has one block for each.
    blocks = J.inputs[0].numel() // size if positions == "independent" else 1
    floor_rows = size if nuisance.floor else 0
    directions = blocks * (nuisance.rank + floor_rows)
    features = J.outputs.shape[1]
    if min(directions, features) > _MOST_PASSES:
        raise ValueError(
            f"method='exact' may take at most {_MOST_PASSES} passes, and needs "
            f"{min(directions, features)} here. Use method='jvp' with more probes."
        )
    if 0 < directions <= features:  # the sum of ‖J a_k‖²
        shape = J.inputs.shape[1:] if blocks > 1 else nuisance.input_shape
        rows = _rows_of_sigma(nuisance, blocks)
        return _sum_of_squares(J.times(a.view(shape)) for a in rows)

    # The sum of j Σ′ jᵀ, over the rows j of J.
    if torch.is_grad_enabled():  # meet a missing second derivative now, not in backward
        J.times(torch.zeros_like(J.inputs))
    a = nuisance.factor.flatten(1)  # [rank, size]
    total = a.new_zeros(())
    for i in range(features):
        one_hot = torch.zeros_like(J.outputs)
        one_hot[:, i] = 1
        j = J.transposed_times(one_hot)
        j = j.reshape(len(j), -1, size)  # [batch, positions, size]
        if positions == "shared":  # one shift moves them all, so their slopes add
            j = j.sum(1)
        with no_autocast(j.device):
            total = total + (j @ a.T).square().sum() + nuisance.floor * j.square().sum()
    return total


def _rows_of_sigma(nuisance: Nuisance, blocks: int) -> Iterator[Tensor]:
    """The flat a_k of a Σ′ with so many like blocks. A floor adds √floor · e_i."""
    rows = nuisance.factor.flatten(1)  # [rank, size]
    if nuisance.floor:
        axes = torch.eye(rows.shape[1], dtype=rows.dtype, device=rows.device)
        rows = torch.cat([rows, math.sqrt(nuisance.floor) * axes])
    for block in torch.eye(blocks, dtype=rows.dtype, device=rows.device):
        yield from (torch.kron(block, row) for row in rows)


def _sum_of_squares(tensors: Iterator[Tensor]) -> Tensor:
    squares = (tensor.square().sum() for tensor in tensors)
    return sum(squares, start=next(squares))


def _check_options(
    nuisance: Nuisance,
    method: str,
    probes: int,
    normalize: bool | str,
    step: float | None,
    positions: str | None,
) -> None:
    require_nuisance(nuisance)
    require_choice("method", method, ("paired", "jvp", "exact", "finite"))
    require_integer("probes", probes, minimum=1)
    if not isinstance(normalize, bool):
        require_choice("Besides True and False, normalize", normalize, ("spread",))
    if positions is not None:
        require_choice("positions", positions, ("shared", "independent"))
    if step is not None:
        require_number("step", step, zero=False)
        if method != "paired":
            raise ValueError(
                f"step applies to method='paired' only, got method={method!r}. "
                "Leave one of them out."
            )
