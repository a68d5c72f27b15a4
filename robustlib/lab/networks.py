"""The networks of Part I's blocks. Chapter: :doc:`/book/matching/blocks`.

None has BatchNorm, whose statistics would differ between arms that see shifted inputs
and arms that do not. The U-Net and the ViT train in
:func:`~robustlib.lab.models.mixed_precision`, and are evaluated in float32.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from robustlib._core.layers import reading
from robustlib._core.modes import evaluating
from robustlib.lab._settings import device
from robustlib.lab.models import mixed_precision


def convolutions(*widths: int, stride: int = 1, axes: int = 2) -> nn.Sequential:
    """Convolutions over one or two ``axes``, each with this stride and a leaky ReLU.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import convolutions
        >>> convolutions(1, 8, 16, stride=2)(torch.ones(5, 1, 28, 28)).shape
        torch.Size([5, 16, 7, 7])
    """
    kind, size = (nn.Conv2d, 3) if axes == 2 else (nn.Conv1d, 5)
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(widths):
        layer = kind(before, after, size, stride, size // 2)
        nn.init.kaiming_normal_(layer.weight, 0.1)
        layers += [layer, nn.LeakyReLU(0.1)]
    return nn.Sequential(*layers)


class Pool(nn.Module):
    """The mean over all positions of ``[n, channels, ...]``, in float32.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import Pool
        >>> Pool()(torch.ones(5, 3, 8, 8)).shape
        torch.Size([5, 3])
    """

    def forward(self, maps: Tensor) -> Tensor:
        return maps.flatten(2).mean(2, dtype=torch.float32)


class Pooled(nn.Module):
    """A place for ``layers=`` in a network with positions; it changes nothing.

    Its submodule ``mean`` sees the mean over these axes, ``[n, channels]``.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import Pooled
        >>> Pooled(2, 3)(torch.ones(5, 3, 8, 8)).shape
        torch.Size([5, 3, 8, 8])
    """

    def __init__(self, *axes: int) -> None:
        super().__init__()
        self.axes, self.mean = axes, nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        self.mean(maps.mean(self.axes, dtype=torch.float32))
        return maps


class ChannelShift(nn.Module):
    """A place for ``at=`` in a convolutional network; it changes nothing.

    Its submodule ``last`` sees the maps with their channels last, so that a nuisance on
    the channels can move all positions alike, with ``positions="shared"``.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import ChannelShift
        >>> ChannelShift()(torch.ones(5, 3, 8, 8)).shape
        torch.Size([5, 3, 8, 8])
    """

    def __init__(self) -> None:
        super().__init__()
        self.last = nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        return self.last(maps.movedim(1, -1)).movedim(-1, 1)


def channel_means(model: nn.Module, x: Tensor) -> dict[str, Tensor]:
    """The ``[n, channels]`` means at each :class:`ChannelShift`, by its ``at=`` name.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.networks import ChannelShift, channel_means
        >>> channel_means(nn.Sequential(ChannelShift()), torch.ones(1, 2, 8, 8))
        {'0.last': tensor([[1., 1.]])}
    """
    names = [
        f"{name}.last"
        for name, module in model.named_modules()
        if isinstance(module, ChannelShift)
    ]

    def mean(_: int, maps: Tensor) -> Tensor:  # from [n, ..., channels]
        return maps.flatten(1, -2).float().mean(1).cpu()

    layers = [model.get_submodule(name) for name in names]
    with reading(layers, mean) as means, evaluating(model):
        for rows in x.split(64):
            model(rows.to(device()))
    return dict(zip(names, map(torch.cat, means), strict=True))


class UNet(nn.Module):
    """An image to a map of the same size, through ``len(widths) - 1`` halvings.

    The input and each level of the way down end in a :class:`ChannelShift`.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import UNet
        >>> UNet(3, 8, 16, outputs=2)(torch.ones(5, 3, 32, 32)).shape
        torch.Size([5, 2, 32, 32])
    """

    def __init__(self, channels: int, *widths: int, outputs: int) -> None:
        super().__init__()
        steps = list(itertools.pairwise(widths))
        self.pixels = ChannelShift()
        self.down = nn.ModuleList(
            [nn.Sequential(convolutions(channels, widths[0]), ChannelShift())]
        )
        self.down.extend(
            nn.Sequential(
                convolutions(fine, coarse, stride=2),
                convolutions(coarse, coarse),
                ChannelShift(),
            )
            for fine, coarse in steps
        )
        self.up = nn.ModuleList(convolutions(coarse, fine) for fine, coarse in steps)
        self.head = nn.Sequential(
            convolutions(widths[0], widths[0]), nn.Conv2d(widths[0], outputs, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = [(self.pixels(x) - 0.5).contiguous(memory_format=torch.channels_last)]
        with mixed_precision(x.device, self.training):
            for level in self.down:
                maps.append(level(maps[-1]))
            result = maps.pop()
            for level in reversed(self.up):
                skip = maps.pop()
                result = skip + interpolate(level(result), skip.shape[2:])
            return self.head(result).float()


class ViT(nn.Module):
    """A vision transformer for 32 by 32 images, whose 16 tokens come from convolutions.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import ViT
        >>> ViT(classes=10)(torch.ones(5, 3, 32, 32)).shape
        torch.Size([5, 10])
    """

    def __init__(self, *, classes: int, width: int = 96, depth: int = 2) -> None:
        super().__init__()
        self.first = convolutions(3, width // 4, stride=2)
        self.stem = convolutions(width // 4, width // 2, width, stride=2)
        self.places = nn.Parameter(0.02 * torch.randn(16, width))
        self.blocks = nn.Sequential(*(_Block(width, heads=3) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        # In float32, since bfloat16 cannot tell neighbouring grey levels apart.
        maps = self.first((4 * x - 2).contiguous(memory_format=torch.channels_last))
        with mixed_precision(x.device, self.training):
            tokens = self.blocks(self.stem(maps).flatten(2).mT + self.places)
        return self.head(self.norm(tokens).mean(1))


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.merge = heads, nn.Linear(width, width)
        self.split = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.split(tokens).unflatten(2, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        weights = (query @ key.mT / query.shape[3] ** 0.5).softmax(3)
        tokens = tokens + self.merge((weights @ value).transpose(1, 2).flatten(2))
        return tokens + self.mix(tokens)


class MoleculeNet(nn.Module):
    """A graph network from ``[n, atoms, 3 + elements]`` to one number a molecule.

    Atoms exchange messages that are weighted by a learnt function of their distance, so
    turning, moving or renumbering a molecule changes nothing.

    Example:
        >>> import torch
        >>> from robustlib.lab.networks import MoleculeNet
        >>> MoleculeNet(elements=5)(torch.randn(4, 15, 8)).shape
        torch.Size([4, 1])
    """

    def __init__(self, *, elements: int, width: int = 32, rounds: int = 3) -> None:
        super().__init__()
        self.embed = nn.Linear(elements, width)
        self.filters = nn.Parameter(torch.randn(rounds, 16, width) / 4)
        self.updates = nn.ModuleList(_two_layers(width, width) for _ in range(rounds))
        self.head = _two_layers(width, 1)

    def forward(self, x: Tensor) -> Tensor:
        offsets = x[:, :, None, :3] - x[:, None, :, :3]
        distances = (offsets.square().sum(3) + 1e-8).sqrt()[:, :, None]
        centres = torch.linspace(0.8, 3.8, 16, device=x.device)[:, None]
        # The clamp keeps denormal numbers, which are very slow, out of the products.
        bumps = (-((distances - centres) / 0.2).square().clamp(max=30)).exp()
        atoms = self.embed(x[..., 3:])
        for weights, update in zip(self.filters, self.updates, strict=True):
            by_distance = (bumps.flatten(1, 2) @ atoms).unflatten(1, (-1, 16))
            atoms = atoms + update((by_distance * weights).sum(2))
        return self.head(atoms).mean(1)


def _two_layers(width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs))
