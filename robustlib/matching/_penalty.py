"""The matched Jacobian penalty."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from robustlib._core.compiling import eagerly, uncompiled
from robustlib._core.validation import require_choice, require_integer, require_number
from robustlib.matching._nuisance import Nuisance, require_nuisance
from robustlib.matching._pure import is_pure
from robustlib.matching._response import Response
from robustlib.matching._taps import Inputs, Layer, Model, Tapped


@uncompiled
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

    Apart from BatchNorm, the examples of a batch must not interact. Every position of a
    layer counts, padding too, so for padded text penalise a pooled or masked output.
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
            value's scale. By default 0.01, or 0.1 under autocast or in half precision.
        at: shift this layer's output and not the input; a module or its name. If
            ``x`` is a dict, it may also be the key of the input to shift.
        layers: penalise the mean over these layers' outputs, not the encoder's.
        positions: lets the nuisance describe only the last axes, such as one token's
            embedding. Then ``"shared"`` moves all positions of an example alike, and
            ``"independent"`` each on its own.
        validate: whether to check that the input and the result are finite, which
            makes the host wait for a GPU.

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
    tapped = Tapped(encoder, x, at, layers)
    with eagerly(_needs_eager(encoder, method, at, layers)):
        response = Response(
            encoder,
            tapped,
            nuisance,
            normalize,
            positions,
            keep_buffers=True,
            validate=validate,
            pure=False,
        )
        return response.penalty(method, probes, step)


@uncompiled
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
    validate: bool = True,
) -> tuple[Any, Tensor]:
    """``encoder(x)`` and its :func:`jacobian_penalty`, from one clean pass.

    That pass is an ordinary one: it updates BatchNorm's statistics, once, and its
    result comes back as it is, whatever ``normalize`` and ``layers`` say. The options
    are :func:`jacobian_penalty`'s, and so is the advice: use ``normalize=True``
    whenever a free head follows the encoder.

    Example:
        >>> import torch
        >>> encoder, head = torch.nn.Linear(8, 4), torch.nn.Linear(4, 2)
        >>> x, y = torch.randn(16, 8), torch.randint(2, (16,))
        >>> nuisance = Nuisance.from_factor(torch.ones(1, 8))
        >>> features, penalty = penalized_forward(encoder, x, nuisance, normalize=True)
        >>> task = torch.nn.functional.cross_entropy(head(features), y)
        >>> (task + 0.3 * penalty).backward()
    """
    _check_options(nuisance, method, probes, normalize, step, positions)
    tapped = Tapped(encoder, x, at, layers)
    one_view = method in ("paired", "finite") and probes == 1
    with eagerly(_needs_eager(encoder, method, at, layers)):
        response = Response(
            encoder,
            tapped,
            nuisance,
            normalize,
            positions,
            keep_buffers=False,
            validate=validate,
            pure=one_view and at is None and not layers and is_pure(encoder),
        )
        penalty = response.penalty(method, probes, step)
    return response.clean.output, penalty


def _needs_eager(
    encoder: Model, method: str, at: Layer | None, layers: Sequence[Layer] | None
) -> bool:
    hooked = at is not None or bool(layers) or not isinstance(encoder, nn.Module)
    return hooked or method in ("jvp", "exact")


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
