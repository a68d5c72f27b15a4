"""Generated patterns, for nuisances that are known exactly."""

import torch
from torch import Tensor


def cosine_patterns(side: int, *, degree: int) -> Tensor:
    """The smoothest orthonormal cosine images, ``[patterns, 1, side, side]``.

    They are those whose two frequencies add up to at most ``degree``.

    Example:
        >>> from robustlib.lab.data import cosine_patterns
        >>> cosine_patterns(28, degree=3).shape
        torch.Size([10, 1, 28, 28])
    """
    phases = torch.arange(degree + 1)[:, None] * (torch.arange(side) + 0.5)
    waves = torch.nn.functional.normalize((torch.pi * phases / side).cos())
    pairs = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    return torch.stack([waves[i].outer(waves[j]) for i, j in pairs])[:, None]
