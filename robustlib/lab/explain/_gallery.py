"""One kind of picture, with the generator and classifiers that explain it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robustlib._core.randomness import own_generator
from robustlib._core.validation import require_choice, require_integer
from robustlib.geodesics import LayerFeatures, distance
from robustlib.lab import data
from robustlib.lab._cache import cached
from robustlib.lab._settings import by_scale, device
from robustlib.lab.explain._classifiers import (
    LAYERS,
    build_classifier,
    train_classifier,
)
from robustlib.lab.explain._studio import Queries
from robustlib.lab.explain._vae_gan import Autoencoder, train_vae_gan

_EXAMPLES = 4000
# For each role, its architecture and whether an adversary trains it.
_ROLES = {
    "classifier": ("strided", False),
    "standard": ("convolutional", False),
    "robust": ("convolutional", True),
    "first judge": ("dense", True),
    "second judge": ("pooled", True),
}


class _Recipe(NamedTuple):
    classes: str
    radius: float  # of the attack, in L2
    epochs: int  # of a classifier
    latents: int  # these are the generator's
    local: bool
    steps: int
    noise: float
    sharpness: float


_WEAR = "top,trousers,pullover,dress,coat,sandal,shirt,trainer,bag,boot"
_LOOKS = "frown,smile,frown in glasses,smile in glasses"
_RECIPES = {
    "digits": _Recipe("0,1,2,3,4,5,6,7,8,9", 1.5, 20, 16, False, 5000, 0.3, 4),
    "clothes": _Recipe(_WEAR, 1.0, 8, 24, False, 12_000, 0.15, 8),
    "leaves": _Recipe(
        "healthy,early blight,late blight", 0.5, 25, 6, True, 7000, 0.03, 60
    ),
    "faces": _Recipe(_LOOKS, 1.0, 8, 16, False, 8000, 0.5, 2),
}


class Gallery:
    """A data set and six networks, which are trained once and then read from the cache.

    Chapter: :doc:`/book/geodesics/networks`.

    Args:
        name: ``"digits"`` (MNIST), ``"clothes"`` (Fashion-MNIST), ``"leaves"``
            (PlantVillage potatoes, masked) or ``"faces"`` (drawn).

    Attributes:
        classes: their names.
        train: the images on which every network is trained.
        held_out: the ``"validation"`` and ``"test"`` images, halves of the rest.
        generator: the decoder of a VAE-GAN; its ``encode`` gives an image's latent.
        networks: five classifiers. ``"classifier"`` is the one to explain.
            ``"standard"`` and ``"robust"`` supply metrics. ``"first judge"`` is for
            tuning, and ``"second judge"`` for scoring.
        features: for all but the first, the three hidden layers, weighted so that each
            varies equally over the data, and two real pictures lie about 1 apart.
        examples: the latents of up to 4,000 training images.
        radius: of the L2 attacks with which the last three classifiers are trained.
        seconds: the time that it took to train each network.

    Example:
        >>> from robustlib.lab import explain
        >>> faces = explain.Gallery("faces")
        >>> start, target, anchor = faces.queries("test", 3, seed=0)
        >>> faces.generator(start).shape
        torch.Size([3, 3, 32, 32])
    """

    def __init__(self, name: str) -> None:
        require_choice("name", name, _RECIPES)
        recipe = _RECIPES[name]
        self.classes, self.radius = recipe.classes.split(","), recipe.radius
        self.train, rest = _pictures(name)
        self.held_out = {
            split: data.Images(rest.x[first::2][:1000], rest.y[first::2][:1000])
            for first, split in enumerate(["validation", "test"])
        }
        self.seconds: dict[str, float] = {}
        x, y = self.train

        epochs = by_scale(smoke=1, book=recipe.epochs, full=2 * recipe.epochs)
        training: tuple[Any, ...]
        self.networks: dict[str, nn.Sequential] = {}
        for seed, (role, (architecture, attacked)) in enumerate(_ROLES.items()):
            network = build_classifier(architecture, x.shape[1:], len(self.classes))
            training = architecture, x, y, attacked * self.radius, epochs, seed
            self._load(role, network, train_classifier, *training)
            self.networks[role] = network

        steps = by_scale(smoke=1, book=recipe.steps, full=3 * recipe.steps)
        self.generator = Autoencoder(x.shape[1:], recipe.latents, local=recipe.local)
        training = (
            x,
            recipe.latents,
            recipe.local,
            steps,
            recipe.noise,
            recipe.sharpness,
        )
        self._load("generator", self.generator, train_vae_gan, *training)
        self.generator.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        known = x[:_EXAMPLES].to(device())
        self.examples = self.generator.encode(known)
        self.features = {
            role: _balanced(self.networks[role], known[:1000])
            for role in list(_ROLES)[1:]
        }
        self._real_features = self.features["robust"](known)

    @property
    def preparation(self) -> float:
        """The seconds that it took to train all six networks."""
        return sum(self.seconds.values())

    def queries(self, split: str, count: int, *, seed: int) -> Queries:
        """The next ``count`` held-out images as latents, with targets and anchors.

        Seed 0 takes the first images, seed 1 those after them, and so on round. None is
        left out. A target is another class than the true one, and an anchor one of the
        ``examples`` of that class, both drawn at random.
        """
        require_choice("split", split, self.held_out)
        require_integer("count", count, minimum=1)
        x, y = self.held_out[split]
        rows = (seed * count + torch.arange(count)) % len(x)
        classes = len(self.classes)
        chances = torch.rand(count, 2, generator=own_generator("queries", seed))
        target = (y[rows] + 1 + (chances[:, 0] * (classes - 1)).long()) % classes
        anchors = []
        for wanted, chance in zip(target, chances[:, 1], strict=True):
            own = self.examples[self.train.y[:_EXAMPLES] == wanted]
            anchors.append(own[int(chance * len(own))])
        start = self.generator.encode(x[rows].to(device()))
        return Queries(start, target.to(device()), torch.stack(anchors))

    def nearest(self, queries: Queries) -> Tensor:
        """Each query's nearest real example of its target class, in robust features.

        Returns:
            Row numbers of ``train`` and of ``examples``.
        """
        own = self.features["robust"](self.generator(queries.start))
        labels = self.train.y[:_EXAMPLES].to(own.device)
        gaps = torch.cdist(own, self._real_features)
        return gaps.where(labels == queries.target[:, None], torch.inf).argmin(1).cpu()

    @torch.no_grad()
    def scores(
        self, queries: Queries, images: Tensor, valid: Tensor, split: str
    ) -> dict[str, Tensor]:
        """How some counterfactuals did, before the judge of their split.

        The first judge reads ``"validation"`` results, and the second ``"test"`` ones.

        Returns:
            ``valid`` and ``accepted``, the percentages that reached the goal, and that
            the judge also puts in the target class. The mean distances from the start:
            ``L1`` and ``L2`` in pixels, and ``L_F``, ``L_R`` and ``L_J`` in the
            features of the standard network, the robust one and the judge. The mean
            :meth:`off_data`. The logarithms of those six, as ``log L1`` and so on. And
            ``ratio``, which is ``L_R`` over that of the :meth:`nearest` real examples.
            In every distance a failure counts as its anchor, a real example that one
            could always show instead.
        """
        require_choice("split", split, self.held_out)
        judge = "first judge" if split == "validation" else "second judge"
        agrees = self.networks[judge](images).argmax(1) == queries.target
        before = self.generator(queries.start)
        after = images.where(valid.view(-1, 1, 1, 1), self.generator(queries.anchor))
        means = {
            "L1": distance(before, after, p=1).mean(),
            "L2": distance(before, after).mean(),
            "off data": self.off_data(after).mean(),
        }
        for name, role in {"L_F": "standard", "L_R": "robust", "L_J": judge}.items():
            means[name] = distance(before, after, features=self.features[role]).mean()
        real = self.train.x[self.nearest(queries)].to(before)
        to_real = distance(before, real, features=self.features["robust"]).mean()
        return {
            "valid": 100 * valid.float().mean(),
            "accepted": 100 * (valid & agrees).float().mean(),
            "ratio": means["L_R"] / to_real,
            **means,
            **{f"log {name}": (mean + 1e-12).log() for name, mean in means.items()},
        }

    def off_data(self, images: Tensor) -> Tensor:
        """``[n]``: each image's pixel distance to the nearest validation image."""
        known = self.held_out["validation"].x.flatten(1).to(images)
        return torch.cdist(images.flatten(1), known).amin(1)

    def _load(
        self,
        role: str,
        network: nn.Module,
        train: Callable[..., Mapping[str, Tensor]],
        *training: Any,
    ) -> None:
        with torch.enable_grad():
            weights, self.seconds[role] = cached(train, *training)
        del weights["history"]
        network.load_state_dict(weights)
        network.to(device()).eval().requires_grad_(False)


def _pictures(name: str) -> tuple[data.Images, data.Images]:
    """Those to train on, and the rest."""
    most = by_scale(smoke=64, book=16_000, full=60_000)
    if name == "faces":
        return data.drawn_faces(most // 2, seed=0), data.drawn_faces(most // 8, seed=1)
    if name == "leaves":  # a leaf is as good in a mirror
        x, y = data.potato_leaves("train", masked=True)
        x, y = torch.cat([x, x.flip(2), x.flip(3), x.flip(2, 3)]), y.repeat(4)
        rest = data.potato_leaves("test", masked=True)
    else:
        load = data.mnist if name == "digits" else data.fashion_mnist
        (x, y), rest = load("train"), load("test")
    return data.Images(x[:most], y[:most]), rest


def _balanced(network: nn.Module, images: Tensor) -> LayerFeatures:
    """Each layer supplies a third of the mean squared distance between two images."""
    layers = LayerFeatures(network, LAYERS).by_layer(images)
    spreads = [2 * layer.var(0).sum().item() for layer in layers]
    return LayerFeatures(network, LAYERS, weights=[1 / (3 * s) for s in spreads])
