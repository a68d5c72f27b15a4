"""Networks that read pictures."""

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from robustlib._core.progress import progress
from robustlib.lab._settings import device
from robustlib.lab.data import cifar
from robustlib.lab.models import mixed_precision
from robustlib.lab.networks import ChannelShift, Pool
from robustlib.lab.pretrained._hub import load

_DINO, _RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dino_features(images: Tensor, *, side: int) -> Tensor:
    """Frozen features of DINOv2-small, which was trained without labels.

    Args:
        images: ``[n, 3, height, width]`` in [0, 1].
        side: the images are resized to this; a multiple of the patch size, 14.

    Returns:
        ``[n, 384]`` on the CPU: the class token of the last layer.

    Example:
        >>> import torch
        >>> from robustlib.lab.pretrained import dino_features
        >>> dino_features(torch.rand(2, 3, 32, 32), side=28).shape
        Smoke scale: a random stand-in replaces facebook/dinov2-small.
        torch.Size([2, 384])
    """
    tiny = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6}
    network = load(_DINO, "Dinov2Model", mlp_ratio=1, layerscale_value=10.0, **tiny)
    network.to(device())
    features = []
    with torch.no_grad(), progress("features", len(images)) as bar:
        for batch in images.split(64):
            pixels = _standardised(batch).to(device())
            pixels = torch.nn.functional.interpolate(pixels, side, mode="bicubic")
            features.append(network(pixels).pooler_output.cpu().clone())
            bar.update(len(batch))
    return torch.cat(features)


def cifar_features(*, classes: int, side: int) -> dict[str, Tensor]:
    """:func:`dino_features` of CIFAR, standardised; made for :func:`lab.cached
    <robustlib.lab.cached>`.

    Returns:
        ``"train"`` and ``"test"``, in the order of :func:`~robustlib.lab.data.cifar`.

    Example:
        >>> from robustlib.lab.pretrained import cifar_features
        >>> features = cifar_features(classes=10, side=14)  # doctest: +ELLIPSIS
        Smoke scale: ...
    """
    train, test = (cifar(split, classes=classes).x for split in ("train", "test"))
    features = dino_features(torch.cat([train, test]), side=side)
    known = features[: len(train)]
    features = (features - known.mean(0)) / known.std(0)
    return {"train": features[: len(train)], "test": features[len(train) :]}


def resnet() -> nn.Sequential:
    """ResNet-50 without its classifier, from pictures in [0, 1] to ``[n, 2048]``.

    Its parts are ``stem``, ``stage1`` to ``stage4`` and ``pool``, and each stage ends
    in a :class:`~robustlib.lab.networks.ChannelShift`. BatchNorm is folded into the
    convolutions, so that training leaves its statistics alone.

    Example:
        >>> import torch
        >>> from robustlib.lab.pretrained import resnet
        >>> len(resnet()(torch.rand(2, 3, 32, 32)))
        Smoke scale: a random stand-in replaces microsoft/resnet-50.
        2
    """
    tiny = {"embedding_size": 8, "hidden_sizes": [16, 16, 32, 128], "depths": [1] * 4}
    loaded = load(_RESNET, "ResNetModel", **tiny)
    for unit in list(loaded.modules()):
        if hasattr(unit, "normalization"):
            unit.convolution = fuse_conv_bn_eval(unit.convolution, unit.normalization)
            unit.normalization = nn.Identity()
    network = _ResNet()
    network.stem = loaded.embedder
    for number, stage in enumerate(loaded.encoder.stages, 1):
        network.add_module(f"stage{number}", nn.Sequential(stage, ChannelShift()))
    network.pool = Pool()
    return network.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


class _ResNet(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        with mixed_precision(input.device):
            return super().forward(_standardised(input))


def _standardised(images: Tensor) -> Tensor:
    mean, std = images.new_tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None]
    return (images - mean) / std
