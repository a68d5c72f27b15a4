"""One data set with all the networks that its experiments need."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from robustlib._core.randomness import own_generator
from robustlib._core.validation import require_choice
from robustlib.geodesics import LayerFeatures, invert
from robustlib.lab import data
from robustlib.lab._cache import cached
from robustlib.lab._settings import by_scale, device, scale
from robustlib.lab.explain import _classifiers, _generators

# For each role, its architecture and whether an adversary trains it.
_ROLES = {
    "standard": ("strided", False),
    "robust": ("strided", True),
    "judge": ("dense", True),
    "second judge": ("pooled", True),
}


class _Recipe(NamedTuple):
    radius: float  # of the attack, in L2
    noise: float  # the VAE's
    latents: int  # the VAE's
    epochs: int


_RECIPES = {
    "digits": _Recipe(1.5, 0.25, 16, 20),
    "clothes": _Recipe(1.0, 0.15, 16, 8),
    "leaves": _Recipe(0.5, 0.04, 96, 20),
}


class Queries(NamedTuple):
    """Latents to explain, the classes to reach, and a real example of each as a latent.

    Attributes:
        start: ``[n, latents]``.
        target: ``[n]``.
        anchor: ``[n, latents]``.
    """

    start: Tensor
    target: Tensor
    anchor: Tensor


class Studio:
    """A data set, and its networks as they are asked for, frozen and on the device.

    Args:
        name: ``"digits"`` (MNIST), ``"clothes"`` (Fashion-MNIST; 16,000 training images
            at the ``book`` scale) or ``"leaves"`` (PlantVillage potatoes).

    Attributes:
        train: the images on which every network is trained.
        held_out: the ``"validation"`` and ``"test"`` images, halves of the rest.
        radius: of the L2 attacks with which the robust networks are trained.
        histories: the training loss of each network loaded so far.
        seconds: the time that it took to train each.

    Example:
        >>> from robustlib.lab.explain import Studio
        >>> studio = Studio("digits")
        Smoke scale: a random stand-in replaces MNIST.
        Smoke scale: a random stand-in replaces MNIST.
        >>> studio.classifier("robust")(studio.train.x[:2]).shape
        torch.Size([2, 10])
    """

    def __init__(self, name: str) -> None:
        require_choice("name", name, _RECIPES)
        load = {
            "digits": data.mnist,
            "clothes": data.fashion_mnist,
            "leaves": data.potato_leaves,
        }[name]
        (x, y), rest = load("train"), load("test")
        if name == "leaves":  # a leaf has no right way up
            turns = [view.rot90(k, (2, 3)) for view in (x, x.mT) for k in range(4)]
            x, y = torch.cat(turns), y.repeat(8)
        most = by_scale(smoke=64, book=16_000, full=60_000)
        self.train, self._recipe = data.Images(x[:most], y[:most]), _RECIPES[name]
        self.held_out = {
            split: data.Images(rest.x[first::2][:1000], rest.y[first::2][:1000])
            for first, split in enumerate(["validation", "test"])
        }
        self.radius = self._recipe.radius
        self._epochs = by_scale(
            smoke=1, book=self._recipe.epochs, full=4 * self._recipe.epochs
        )
        self.histories: dict[str, Tensor] = {}
        self.seconds: dict[str, float] = {}
        self._networks: dict[str, Any] = {}

    def prepare(self, *names: str) -> "Studio":
        """Load these generators and classifiers, and the first three classifiers, now.

        Do so before a comparison, or its first run will be timed with their training.
        """
        for name in (*list(_ROLES)[:3], *names):
            (self.classifier if name in _ROLES else self.generator)(name)
        return self

    @property
    def preparation(self) -> float:
        """The seconds that it took to train all the networks loaded so far."""
        return sum(self.seconds.values())

    def classifier(self, role: str) -> nn.Sequential:
        """One of four classifiers.

        ``"standard"`` is the one to explain. ``"robust"`` has its architecture and is
        trained adversarially. So are ``"judge"``, which has no convolutions, and
        ``"second judge"``, which has other ones.
        """
        require_choice("role", role, _ROLES)
        if role in self._networks:
            return self._networks[role]
        (architecture, robust), (x, y) = _ROLES[role], self.train
        recipe = (
            architecture,
            x,
            y,
            robust * self.radius,
            self._epochs,
            list(_ROLES).index(role),
        )
        model = _classifiers.build_classifier(
            architecture, x.shape[1:], int(y.max()) + 1
        )
        return self._trained(role, model, _classifiers.train_classifier, *recipe)

    def features(
        self, role: str, weights: tuple[float, ...] | None = None
    ) -> LayerFeatures:
        """The three hidden layers of a classifier."""
        return LayerFeatures(
            self.classifier(role), _classifiers.LAYERS, weights=weights
        )

    def generator(self, kind: str) -> nn.Module:
        """The ``"VAE"`` or the ``"GAN"``."""
        require_choice("kind", kind, ("VAE", "GAN"))
        if kind in self._networks:
            return self._networks[kind]
        x = self.train.x
        if kind == "VAE":
            recipe = x, self._recipe.latents, 3 * self._epochs, self._recipe.noise
            return self._trained(
                kind,
                _generators.VAE(x.shape[1:], recipe[1]),
                _generators.train_vae,
                *recipe,
            )
        steps = by_scale(smoke=2, book=15_000, full=60_000)
        return self._trained(
            kind,
            _generators.StyleGenerator(x.shape[1:]),
            _generators.train_gan,
            x,
            steps,
        )

    def queries(
        self,
        kind: str,
        split: str,
        count: int,
        *,
        seed: int,
        classes: tuple[int, int] | None = None,
    ) -> Queries:
        """Held-out images as latents, each with another class drawn at random.

        The anchor is a training image of that class, from the first quarter. We keep
        the pairs in which the standard classifier gets the redrawn image right, and is
        90% sure of the redrawn anchor. ``classes`` fixes the two classes.
        """
        draws, (x, y) = own_generator("queries", seed), self.held_out[split]
        pool = self.train.y[: len(self.train.y) // 4]
        rows, found = torch.randperm(len(x), generator=draws), []
        rows = rows if classes is None else rows[y[rows] == classes[0]]
        for some in rows.split(2 * count):
            allowed = (
                pool != y[some, None]
                if classes is None
                else (pool == classes[1]).expand(len(some), -1)
            )
            partners = torch.multinomial(allowed.float(), 1, generator=draws)[:, 0]
            z = self.latents(kind, torch.cat([x[some], self.train.x[partners]]))
            labels = torch.cat([y[some], pool[partners]]).to(device())
            probs = self.classifier("standard")(self.generator(kind)(z)).softmax(1)
            own = probs.gather(1, labels[:, None]).view(2, -1)
            fit = (own[0] > 0.5) & (own[1] > 0.9) | (scale() == "smoke")
            found.append(
                [z[: len(some)][fit], labels[len(some) :][fit], z[len(some) :][fit]]
            )
            queries = Queries(
                *(torch.cat(parts)[:count] for parts in zip(*found, strict=True))
            )
            if len(queries.start) == count:
                return queries
        raise ValueError(
            f"count must not exceed the usable {split} images, got {count}. "
            "Ask for fewer."
        )

    def latents(self, kind: str, images: Tensor) -> Tensor:
        """By inversion, from the VAE's encoder or the nearest of 512 GAN samples."""
        generator, images = self.generator(kind), images.to(device())
        if isinstance(generator, _generators.VAE):
            first = generator.encode(images)
        else:
            pool = torch.randn(
                512, _generators.LATENT, generator=own_generator("pool", 0)
            ).to(images)
            first = pool[
                torch.cdist(images.flatten(1), generator(pool).flatten(1)).argmin(1)
            ]
        prior = self._recipe.noise**2 * first.shape[1] / images[0].numel()
        prior *= kind == "VAE"
        return invert(generator, images, first, prior=prior, iterations=15).latent

    def off_data(self, images: Tensor) -> Tensor:
        """``[n]``: each image's pixel distance to the nearest training image.

        The first quarter is left out, since the anchors come from it.
        """
        known = self.train.x[len(self.train.x) // 4 :].flatten(1).to(images)
        return torch.cdist(images.flatten(1), known).amin(1)

    def _trained(self, name: str, model: nn.Module, train: Any, *recipe: Any) -> Any:
        with torch.enable_grad():
            weights, self.seconds[name] = cached(train, *recipe)
        self.histories[name] = weights.pop("history")
        model.load_state_dict(weights)
        self._networks[name] = model.to(device()).eval().requires_grad_(False)
        return model
