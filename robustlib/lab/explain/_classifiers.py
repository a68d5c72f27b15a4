"""Small classifiers, trained plainly or against an adversary."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustlib._core.attack import worst_shift
from robustlib._core.validation import require_choice
from robustlib.lab._settings import device
from robustlib.lab._training import train

LAYERS = ("early", "middle", "late")


def build_classifier(
    architecture: str, shape: tuple[int, ...], classes: int
) -> nn.Sequential:
    """An untrained network: the three hidden ``LAYERS``, and then ``logits``.

    Args:
        architecture: ``"strided"``, ``"dense"``, ``"pooled"``, or ``"convolutional"``,
            all of whose hidden layers are maps.
        shape: an image's ``(channels, size, size)``, with a size that 4 divides.
        classes: the number of outputs.

    Example:
        >>> from robustlib.lab.explain import build_classifier
        >>> len(build_classifier("strided", (1, 28, 28), 10))
        4
    """
    known = "strided", "dense", "pooled", "convolutional"
    require_choice("architecture", architecture, known)
    channels, size = shape[:2]
    early: list[nn.Module]
    middle: list[nn.Module]
    late: list[nn.Module]
    if architecture == "strided":
        early = [nn.Conv2d(channels, 8, 4, 2, 1), nn.SiLU()]
        middle = [nn.Conv2d(8, 16, 4, 2, 1), nn.SiLU()]
        late = [nn.Flatten(), nn.Linear(size**2, 64), nn.SiLU()]
    elif architecture == "dense":
        early = [nn.Flatten(), nn.Linear(channels * size**2, 192), nn.ReLU()]
        middle = [nn.Linear(192, 96), nn.ReLU()]
        late = [nn.Linear(96, 64), nn.ReLU()]
    elif architecture == "convolutional":
        early = [nn.Conv2d(channels, 8, 4, 2, 1), nn.SiLU()]
        middle = [nn.Conv2d(8, 16, 4, 2, 1), nn.SiLU()]
        late = [nn.Conv2d(16, 32, 3, 2, 1), nn.SiLU()]
    else:  # wide patches, then pooling
        early = [nn.Conv2d(channels, 16, 6, 2, 2), nn.ReLU(), nn.AvgPool2d(2)]
        middle = [nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
        late = [
            nn.Flatten(),
            nn.Linear(32 * ((size // 4 - 1) // 2) ** 2, 64),
            nn.ReLU(),
        ]
    last: list[nn.Module] = []
    if architecture == "convolutional":
        last = [nn.Flatten(), nn.Linear(32 * ((size + 4) // 8) ** 2, 64), nn.SiLU()]
    blocks: dict[str, Sequence[nn.Module]] = {
        "early": early,
        "middle": middle,
        "late": late,
        "logits": [*last, nn.Linear(64, classes)],
    }
    layers = OrderedDict(
        (name, nn.Sequential(*block)) for name, block in blocks.items()
    )
    return nn.Sequential(layers).to(device())  # type: ignore[arg-type]


def train_classifier(
    architecture: str, x: Tensor, y: Tensor, radius: float, epochs: int, seed: int
) -> Mapping[str, Tensor]:
    """The weights of a trained :func:`build_classifier`, and its loss ``"history"``.

    With a positive ``radius`` it learns from three-step L2 attacks, which grow to that
    size over the first third of the epochs. Adam's peak rate is 0.005, on batches
    of 64.

    Example:
        >>> import torch
        >>> from robustlib.lab.explain import train_classifier
        >>> x, y = torch.rand(4, 1, 8, 8), torch.arange(4)
        >>> state = train_classifier("dense", x, y, radius=0.5, epochs=2, seed=0)
        >>> state["history"].shape
        torch.Size([2])
    """
    torch.manual_seed(seed)
    model, seen = build_classifier(architecture, x.shape[1:], int(y.max()) + 1), 0

    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        nonlocal seen
        seen += len(images)
        if radius:
            images = _attacked(
                model, images, labels, radius * min(1, 3 * seen / (epochs * len(x))), 3
            )
        return cross_entropy(model(images), labels)

    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3, fused=True)
    history = train(
        model, loss, (x, y), optimizer, epochs=epochs, batch_size=64, seed=seed
    )
    return {**model.state_dict(), "history": history}


def robust_accuracy(
    model: nn.Module, x: Tensor, y: Tensor, *, radius: float, steps: int = 20
) -> float:
    """The percentage still right after projected gradient ascent in an L2 ball.

    A stronger attack may find less, so this is an upper bound.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from robustlib.lab.explain import robust_accuracy
        >>> first = nn.Linear(2, 2, bias=False).requires_grad_(False)
        >>> _ = first.weight.copy_(torch.eye(2))
        >>> x, y = torch.tensor([[0.9, 0.1], [0.6, 0.4]]), torch.tensor([0, 0])
        >>> robust_accuracy(first, x, y, radius=0.3)
        50.0
    """
    where, right = next(model.parameters()).device, 0
    for images, labels in zip(
        x.to(where).split(256), y.to(where).split(256), strict=True
    ):
        worst = _attacked(model, images, labels, radius, steps)
        right += int((model(worst).argmax(1) == labels).sum())
    return 100 * right / len(x)


def _attacked(
    model: nn.Module, x: Tensor, y: Tensor, radius: float, steps: int
) -> Tensor:
    def loss(images: Tensor) -> Tensor:
        # Unlike in pgd_attack, a clipped pixel has no slope. Most pixels here are at a
        # limit, and pushing them further would use up the ball's radius.
        return cross_entropy(model(images.clamp(0, 1)), y, reduction="sum")

    return (x + worst_shift(loss, x, radius, steps, "l2")).clamp(0, 1)
