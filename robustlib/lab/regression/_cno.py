"""A small convolutional neural operator on periodic fields."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu


def resampler(before: int, after: int) -> Tensor:
    """``[before, after]``: ideal interpolation of the waves that both grids hold."""
    waves = torch.arange(1, (min(before, after) + 1) // 2, dtype=torch.float64)
    gaps = torch.arange(before)[:, None] / before - torch.arange(after).double() / after
    return (
        (1 + 2 * torch.cos(2 * torch.pi * gaps[..., None] * waves).sum(2)) / before
    ).float()


def _along_each_axis(fields: Tensor, matrix: Tensor) -> Tensor:
    # In two dimensions this also swaps the axes, and a second call swaps them back.
    fields = fields @ matrix
    return fields.mT @ matrix if fields.ndim == 4 else fields


def _with_halo(size: int) -> Tensor:
    return torch.arange(-1, size + 1) % size


class Activation(nn.Module):
    """Upsample by two, apply a leaky ReLU, and filter down to the next grid.

    The new waves that the kink makes are thus removed, instead of folding back as
    aliases. The result has a periodic border of one cell, for the next convolution.
    """

    up: Tensor
    down: Tensor

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        down = resampler(2 * before, after)[:, _with_halo(after)]
        self.register_buffer("up", resampler(before, 2 * before), persistent=False)
        self.register_buffer("down", down, persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        fine = leaky_relu(_along_each_axis(fields, self.up), 0.2)
        return _along_each_axis(fine, self.down)


class CNO(nn.Module):
    """A U-Net on three grids with anti-aliased activations, after Raonić et al. (2023).

    Theirs is far deeper and has batch normalisation. Ours is for periodic fields, for
    which the filters can be ideal. It maps ``[n, size]`` or ``[n, size, size]`` to the
    same shape.

    Args:
        size: cells along an axis, a multiple of 4.
        axes: 1 or 2.
        width: channels on the finest grid; they double on each coarser one.

    Example:
        >>> import torch
        >>> from robustlib.lab.regression import CNO
        >>> CNO(16, axes=2, width=4)(torch.zeros(3, 16, 16)).shape
        torch.Size([3, 16, 16])
    """

    halo: Tensor

    def __init__(self, size: int, *, axes: int, width: int) -> None:
        super().__init__()
        if size < 8 or size % 4 or axes not in (1, 2):
            raise ValueError(
                f"size must be a multiple of 4 from 8 up, and axes 1 or 2, got {size} "
                f"and {axes}. Resample the fields."
            )
        convolution = nn.Conv1d if axes == 1 else nn.Conv2d

        def block(channels: tuple[int, int], grids: tuple[int, int]) -> nn.Module:
            before, after = (size // factor for factor in grids)
            return nn.Sequential(convolution(*channels, 3), Activation(before, after))

        self.lift = block((1, width), (1, 1))
        self.to_half = block((width, 2 * width), (1, 2))
        self.to_quarter = block((2 * width, 4 * width), (2, 4))
        self.from_quarter = block((4 * width, 2 * width), (4, 2))
        self.from_half = block((4 * width, width), (2, 1))
        self.project = convolution(2 * width, 1, 3)
        self.register_buffer("halo", _with_halo(size), persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        """The operator's output for each field."""
        for axis in range(1, fields.ndim):
            fields = fields.index_select(axis, self.halo)
        whole = self.lift(fields[:, None])
        half = self.to_half(whole)
        coarse = self.from_quarter(self.to_quarter(half))
        fine = self.from_half(torch.cat([half, coarse], 1))
        return self.project(torch.cat([whole, fine], 1))[:, 0]
