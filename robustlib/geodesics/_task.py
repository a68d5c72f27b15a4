"""The user's models and demands, as functions of the latents."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import softplus

from robustlib.geodesics._engine.calls import Function, rows_of
from robustlib.geodesics._goal import Goal
from robustlib.geodesics._region import Region
from robustlib.geodesics._typical import Typicality

_SHARPNESS = 10  # the hinge bends within a tenth of a spread
_HAIR = 1e-3  # a margin that keeps an answer valid when rounding changes


@dataclass(frozen=True)
class Task:
    """Every method takes latents ``[n, d]``, and some their targets, ``[n]``."""

    goal: Goal
    generator: Function
    features: Function
    region: Region
    typicality: Typicality | None = None

    def g(self, z: Tensor) -> Tensor:
        """The images. The generator never sees a latent outside the bounds."""
        return rows_of("generator", self.generator, self.region.inside(z))

    def phi(self, z: Tensor) -> Tensor:
        return rows_of("features", self.features, self.g(z))

    def log_probs(self, z: Tensor) -> list[Tensor]:
        """log softmax f(g(z)), as ``[n, classes]`` for each classifier."""
        return self.goal.log_probs(self.g(z))

    def loss(self, z: Tensor, log_probs: list[Tensor], target: Tensor) -> Tensor:
        """The cross-entropy, and a smooth hinge on each score of typicality."""
        cross_entropy = self.goal.loss(log_probs, target).to(z.dtype)
        if self.typicality is None:
            return cross_entropy
        excess = self.typicality.excess(self.region.inside(z), log_probs[0], target)
        return cross_entropy + softplus(-excess, beta=_SHARPNESS).sum(1)

    def met(self, z: Tensor, log_probs: list[Tensor], target: Tensor) -> Tensor:
        """Whether each latent is valid."""
        persuades = self.goal.met(log_probs, target)
        if self.typicality is None:
            return persuades
        excess = self.typicality.excess(self.region.inside(z), log_probs[0], target)
        return persuades & (excess > _HAIR).all(1)
