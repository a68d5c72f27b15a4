"""The small networks that experiments train."""

import itertools

import torch
from torch import Tensor, nn

from robustlib.lab._settings import device


def mlp(*widths: int) -> nn.Sequential:
    """Linear layers of these widths, with leaky ReLUs between, on the lab's device.

    Example:
        >>> from robustlib.lab.models import mlp
        >>> len(mlp(784, 64, 10))
        4
    """
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.LeakyReLU(0.2)]
    return nn.Sequential(nn.Flatten(), *layers[:-1]).to(device())


def cnn(shape: tuple[int, ...], *widths: int, classes: int) -> nn.Sequential:
    """Convolutions that each halve the image, with BatchNorm, then a linear layer.

    Args:
        shape: one input's ``(channels, height, width)``.
        widths: the channels of each convolution.
        classes: the number of outputs.

    Example:
        >>> import torch
        >>> from robustlib.lab.models import cnn, outputs
        >>> outputs(cnn((1, 28, 28), 8, 16, classes=10), torch.rand(5, 1, 28, 28)).shape
        torch.Size([5, 10])
    """
    channels, height, width = shape
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([channels, *widths]):
        layers += [nn.Conv2d(before, after, 3, 2, 1, bias=False)]
        layers += [nn.BatchNorm2d(after), nn.LeakyReLU(0.2)]
        height, width = (height + 1) // 2, (width + 1) // 2
    head = nn.Linear(widths[-1] * height * width, classes)
    network = nn.Sequential(*layers, nn.Flatten(), head)
    return network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def mixed_precision(where: torch.device, enabled: bool = True) -> torch.autocast:
    """Autocast to bfloat16 if this hardware computes in it, and otherwise nothing.

    Example:
        >>> import torch
        >>> from robustlib.lab.models import mixed_precision
        >>> with mixed_precision(torch.device("cpu"), enabled=False):
        ...     (torch.ones(2, 2) @ torch.ones(2, 2)).dtype
        torch.float32
    """
    if where.type == "cuda":
        native = torch.cuda.get_device_capability(where)[0] >= 8
    else:  # older torch cannot tell
        features: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
        native = where.type == "cpu" and features.get("avx512_bf16", False)
    kind = "cuda" if where.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=enabled and native)


def outputs(model: nn.Module, x: Tensor, *, batch_size: int = 1024) -> Tensor:
    """A model's outputs on the CPU, computed in batches and without gradients.

    Example:
        >>> import torch
        >>> from robustlib.lab.models import mlp, outputs
        >>> outputs(mlp(4, 2), torch.ones(3, 4)).shape
        torch.Size([3, 2])
    """
    where = next(model.parameters()).device
    with torch.no_grad():
        return torch.cat([model(rows.to(where)).cpu() for rows in x.split(batch_size)])


def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> float:
    """The percentage of rows whose largest output is their label.

    Example:
        >>> import torch
        >>> from robustlib.lab.models import accuracy, mlp
        >>> accuracy(mlp(4, 1), torch.ones(3, 4), torch.zeros(3))
        100.0
    """
    return 100 * (outputs(model, x).argmax(1) == y).double().mean().item()
