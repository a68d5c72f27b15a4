"""The start that the two CIFAR-10 blocks share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from robustlib.lab._cache import cached
from robustlib.lab._settings import by_scale, device
from robustlib.lab.blocks._arms import fit
from robustlib.lab.data import cifar
from robustlib.lab.networks import ViT

_HELD_OUT = 10  # every tenth training image is for validation


def cifar_splits() -> dict[str, tuple[Tensor, Tensor]]:
    """CIFAR-10 as ``"train"``, ``"validation"`` and ``"test"`` pairs of ``(x, y)``.

    Example:
        >>> from robustlib.lab.blocks import cifar_splits
        >>> splits = cifar_splits()  # doctest: +ELLIPSIS
        Smoke scale: ...
    """
    x, y = cifar("train")
    held = torch.arange(len(x)) % _HELD_OUT == 0
    return {
        "train": (x[~held], y[~held]),
        "validation": (x[held], y[held]),
        "test": cifar("test"),
    }


def cifar_start(x: Tensor, y: Tensor, *, width: int = 96) -> tuple[nn.Module, float]:
    """A :class:`~robustlib.lab.networks.ViT` trained on these, and the seconds it took.

    It is trained once, on :func:`jitter` of the images, and then read from the cache.

    Example:
        >>> import torch
        >>> from robustlib.lab.blocks import cifar_start
        >>> model, seconds = cifar_start(torch.rand(8, 3, 32, 32), torch.arange(8))
    """
    weights, seconds = cached(_pretrain, x, y, width)
    model = ViT(classes=10, width=width)
    model.load_state_dict(weights)
    return model.to(device()).eval(), seconds


def jitter(x: Tensor) -> Tensor:
    """Mirror half of a batch of images, and move each by up to three pixels each way.

    Example:
        >>> import torch
        >>> from robustlib.lab.blocks import jitter
        >>> jitter(torch.ones(2, 3, 32, 32)).shape
        torch.Size([2, 3, 32, 32])
    """
    mirrored = torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5
    wide = pad(torch.where(mirrored, x.flip(3), x), [3] * 4, mode="reflect")
    windows = wide.unfold(2, x.shape[2], 1).unfold(3, x.shape[3], 1)
    top, left = torch.randint(7, (2, len(x)), device=x.device)
    return windows[torch.arange(len(x), device=x.device), :, top, left]


def _pretrain(x: Tensor, y: Tensor, width: int) -> dict[str, Tensor]:
    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(model(jitter(images)), labels)

    epochs = by_scale(smoke=1, book=30, full=60)
    model = ViT(classes=10, width=width)
    fit(model, loss, (x, y), lr=2e-3, epochs=epochs, batch_size=128, seed=0)
    return model.state_dict()
