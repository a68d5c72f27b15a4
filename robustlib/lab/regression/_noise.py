"""Noise on a share of the samples."""

import torch
from torch import Tensor

from robustlib._core.randomness import own_generator
from robustlib._core.validation import require_choice, require_floats, require_number

_KINDS = ("gaussian", "cauchy", "quantised", "correlated")
_CORRELATION_LENGTH = 1 / 8  # of each axis


def corrupt(
    values: Tensor, kind: str, scale: float, *, share: float = 0.3, seed: int = 0
) -> Tensor:
    """A copy of ``values``, ``[n, ...]``, with noise on every entry of some rows.

    One seed picks the same rows whatever the kind, and the same draws at any scale.

    Args:
        values: the clean samples.
        kind: ``"gaussian"`` or ``"cauchy"``, drawn for each entry; ``"quantised"``,
            which rounds; or ``"correlated"``, a smooth periodic Gaussian field whose
            correlation falls to 0.61 over an eighth of each axis.
        scale: the standard deviation, Cauchy's median size, or the rounding step.
        share: of the rows, rounded to a whole number of them.
        seed: for the rows and the noise.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import corrupt
        >>> noisy = corrupt(torch.zeros(10, 4), "cauchy", 0.1, share=0.3)
        >>> noisy.any(1).sum().item()
        3
    """
    require_floats("values", values)
    require_choice("kind", kind, _KINDS)
    if require_number("share", share) > 1:
        raise ValueError(f"share must be at most 1, got {share}. Pass 0.3 for 30%.")
    draws, noisy = own_generator("label noise", seed), values.clone()
    rows = torch.randperm(len(values), generator=draws)[: round(share * len(values))]
    if require_number("scale", scale) == 0 or len(rows) == 0:
        return noisy
    if kind == "quantised":
        noisy[rows] = (values[rows] / scale).round() * scale
        return noisy
    noise = torch.empty(len(rows), *values.shape[1:], dtype=values.dtype)
    (noise.cauchy_ if kind == "cauchy" else noise.normal_)(generator=draws)
    if kind == "correlated":
        for axis in range(1, noise.ndim):
            noise = _smoothed(noise.movedim(axis, -1)).movedim(-1, axis)
    noisy[rows] += scale * noise.to(values.device)
    return noisy


def _smoothed(noise: Tensor) -> Tensor:
    """Blur white noise along the last axis, and keep its variance."""
    waves = torch.fft.fftfreq(noise.shape[-1], 1 / noise.shape[-1], dtype=noise.dtype)
    gain = torch.exp(-((torch.pi * _CORRELATION_LENGTH * waves) ** 2))
    return torch.fft.ifft(
        torch.fft.fft(noise) * gain / gain.square().mean().sqrt()
    ).real
