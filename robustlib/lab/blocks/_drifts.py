"""How far the test's shift moves a trained model's features and outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from robustlib._core.layers import Layer, find_layer, reading
from robustlib.lab.models import outputs

FEATURE_DRIFT, OUTPUT_DRIFT = "log feature drift", "log output drift"
OVER_SPREAD = "log feature drift over spread"
_LEAST = 1e-12  # an exactly invariant model still gets a logarithm


def features_of(model: nn.Module, x: Tensor, layers: Sequence[Layer]) -> list[Tensor]:
    """What each of ``layers`` makes of ``x``, as ``[n, k]`` on the CPU.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import features_of
        >>> model = nn.Sequential(nn.Linear(2, 5), nn.Linear(5, 1))
        >>> features_of(model, torch.ones(3, 2), ["0"])[0].shape
        torch.Size([3, 5])
    """
    return _read(model, x, layers)[0]


def drifts(
    model: nn.Module,
    clean: Tensor,
    shifted: Tensor,
    layers: Sequence[Layer],
    *,
    classes: tuple[Tensor, Tensor] | None = None,
) -> dict[str, float]:
    r"""The logarithms of three drifts, :math:`\mathbb{E}\lVert g(x') - g(x) \rVert^2`.

    The *feature drift* is the paper's: :math:`g` is a layer's output, scaled to unit
    length, and the layers are averaged. A large constant in the features would lower
    it, so it is also given *over spread*, which is the total variance of :math:`g` on
    the clean inputs. The *output drift* is that of the model's outputs, over their
    spread. Chapter: :doc:`/book/matching/blocks`.

    Args:
        model: in evaluation mode.
        clean: inputs :math:`x`.
        shifted: the same inputs after the shift, :math:`x'`.
        layers: where the features are.
        classes: the labels of ``clean`` and of ``shifted``, if the two are not paired.
            Then each class's mean of :math:`g` stands for its examples.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.blocks import drifts
        >>> model = nn.Sequential(nn.Identity(), nn.Linear(2, 1))
        >>> found = drifts(model, torch.eye(2), -torch.eye(2), ["0"])
        >>> round(found["log feature drift"], 3)  # log 4
        1.386
    """

    def drift(before: Tensor, after: Tensor) -> Tensor:
        if classes is not None:
            shared = [c for c in classes[0].unique() if c in classes[1]]
            before = torch.stack([before[classes[0] == c].mean(0) for c in shared])
            after = torch.stack([after[classes[1] == c].mean(0) for c in shared])
        return (after - before).square().sum(1).mean().clamp(min=_LEAST)

    def over_spread(before: Tensor, after: Tensor) -> Tensor:
        return drift(before, after) / before.var(0).sum().clamp(min=_LEAST)

    def log_mean(values: Sequence[Tensor]) -> float:
        return torch.stack(list(values)).mean().log().item()

    clean_features, clean_outputs = _read(model, clean, layers)
    shifted_features, shifted_outputs = _read(model, shifted, layers)
    pairs = [
        (normalize(before), normalize(after))
        for before, after in zip(clean_features, shifted_features, strict=True)
    ]
    return {
        FEATURE_DRIFT: log_mean([drift(*pair) for pair in pairs]),
        OVER_SPREAD: log_mean([over_spread(*pair) for pair in pairs]),
        OUTPUT_DRIFT: log_mean([over_spread(clean_outputs, shifted_outputs)]),
    }


def _read(
    model: nn.Module, x: Tensor, layers: Sequence[Layer]
) -> tuple[list[Tensor], Tensor]:
    """The layers' features and the model's outputs, each ``[n, k]``."""
    modules = [find_layer(model, layer) for layer in layers]
    with reading(modules, lambda _, rows: rows.flatten(1).float().cpu()) as batches:
        found = outputs(model, x, batch_size=256)
    return [torch.cat(its) for its in batches], found.reshape(len(x), -1)
