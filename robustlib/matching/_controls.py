"""Penalties with a nuisance's trace and other directions, to test its own."""

import torch
from torch import Tensor

from robustlib._core.randomness import own_generator
from robustlib.matching._nuisance import Nuisance, require_nuisance


def isotropic_control(nuisance: Nuisance) -> Nuisance:
    r"""The same trace, spread evenly: :math:`(\operatorname{tr}\Sigma / d)\, I`.

    Chapter: :doc:`/book/matching/controls`.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, isotropic_control
        >>> isotropic_control(Nuisance.from_factor(torch.tensor([[2.0, 0.0]])))
        Nuisance(rank=0, input_shape=[2], trace=4, floor=2)
    """
    require_nuisance(nuisance)
    return Nuisance(nuisance.factor[:0], nuisance.trace / nuisance.input_shape.numel())


def wrong_direction_control(nuisance: Nuisance, *, seed: int | None) -> Nuisance:
    r"""The same eigenvalues on uniformly random directions.

    Keep one for all of training, and it is a penalty that misses the nuisance. Make a
    new one at each step, and it is the isotropic penalty on average.
    Chapter: :doc:`/book/matching/controls`.

    Args:
        nuisance: the one to imitate.
        seed: fixes the directions, alike on every device. ``None`` draws new ones from
            torch's global generator at each call.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, wrong_direction_control
        >>> wrong_direction_control(Nuisance.from_factor(torch.ones(1, 4)), seed=0)
        Nuisance(rank=1, input_shape=[4], trace=4)
    """
    require_nuisance(nuisance)
    rows = nuisance.factor.flatten(1)
    if len(rows) > rows.shape[1]:
        rows = torch.linalg.qr(rows, mode="r").R
    if seed is None:
        noise = torch.randn_like(rows)
    else:
        generator = own_generator("directions", seed)
        noise = torch.randn(
            rows.shape, generator=generator, device="cpu", dtype=rows.dtype
        )
    axes = torch.linalg.qr(noise.to(rows.device).T).Q.T
    scales = torch.linalg.eigvalsh(rows @ rows.T).clamp(min=0).sqrt()
    moved = (scales[:, None] * axes).unflatten(1, nuisance.input_shape)
    return Nuisance(moved, nuisance.floor)


def signal_control(nuisance: Nuisance, signal: Tensor) -> Nuisance:
    """The same trace, shared equally by the directions that carry the label.

    Chapter: :doc:`/book/matching/controls`.

    Args:
        nuisance: the one to imitate.
        signal: ``[k, *input_shape]``, rows that span those directions: the centred
            class means, say, or the weights of a linear classifier.

    Example:
        >>> import torch
        >>> from robustlib.matching import Nuisance, signal_control
        >>> nuisance = Nuisance.from_factor(torch.tensor([[2.0, 0.0]]))
        >>> signal_control(nuisance, torch.tensor([[0.0, 7.0]])).dense().abs()
        tensor([[0., 0.],
                [0., 4.]])
    """
    require_nuisance(nuisance)
    rows = nuisance._flat("signal", signal).unflatten(1, nuisance.input_shape)
    _, axes = Nuisance(rows)._span()
    span = Nuisance(axes.unflatten(1, nuisance.input_shape))
    return span.with_trace(nuisance.trace.item())
