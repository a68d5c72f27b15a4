"""The published recipe and our variant: what each penalises, and how hard."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor

from robustlib._core.layers import Layer
from robustlib.lab._search import Grid
from robustlib.lab._settings import device, scale
from robustlib.matching import (
    Nuisance,
    isotropic_control,
    penalty_weight,
    wrong_direction_control,
)

# Each in the paper's order: the estimate, then its two controls.
PUBLISHED = ("PMH", "PMH, isotropic", "PMH, wrong direction")
OURS = ("matched", "isotropic", "wrong direction")
_PAPERS_WEIGHT, _PAPERS_CAP = 0.3, 0.3


@dataclass
class Recipe:
    r"""How one penalised arm turns a nuisance into a term of its loss.

    An arm whose name starts with ``"PMH"`` follows the paper. It penalises features
    of unit length, with a weight that rises over the first third of training, and is
    lowered whenever the term would pass 30% of the task loss. Any other arm is our
    variant, which penalises the outputs at the constant weight :math:`\lambda`.
    Chapter: :doc:`/book/matching/blocks`.

    Attributes:
        arm: the arm's name.
        strength: :math:`\lambda`.
        features: the layers that PMH penalises, each with the output ``[batch, k]``.
        steps: the length of training.

    Example:
        >>> import torch
        >>> from robustlib.lab.blocks import Recipe
        >>> recipe = Recipe("PMH", 1.0, features=["pool"], steps=3)
        >>> recipe.total(torch.tensor(2.0), torch.tensor(5.0))  # capped at 0.3 · 2
        tensor(2.6000)
    """

    arm: str
    strength: float
    _: KW_ONLY
    features: Sequence[Layer]
    steps: int
    _updates: int = field(default=0, init=False, repr=False)

    @property
    def options(self) -> dict[str, Any]:
        """For :func:`~robustlib.matching.penalized_forward`: what is compared."""
        # Checking values would make the host wait, and the loop checks the loss anyway.
        shared = {"method": "finite", "validate": False}
        if self._published:
            return shared | {"layers": self.features, "normalize": True}
        return shared

    def directions(self, nuisance: Nuisance, seed: int) -> Nuisance:
        """The estimate itself, or the control of it that the arm's name asks for."""
        kind, nuisance = self.arm.removeprefix("PMH, "), nuisance.to(device())
        if kind == "isotropic":
            return isotropic_control(nuisance)
        if kind == "wrong direction":
            return wrong_direction_control(nuisance, seed=seed)
        return nuisance

    def total(self, task_loss: Tensor, penalty: Tensor) -> Tensor:
        """The task loss plus the weighted penalty. Each call counts as one step."""
        if not self._published:
            return task_loss + self.strength * penalty
        weight = penalty_weight(
            penalty,
            task_loss,
            strength=self.strength,
            cap=_PAPERS_CAP,
            warmup=self.steps // 3,
            update=self._updates,
        )
        self._updates += 1
        return task_loss + weight * penalty

    @property
    def _published(self) -> bool:
        return self.arm.startswith("PMH")


def strengths(middle: float) -> dict[str, Grid | list[float]]:
    """A search for a strength: off, and a quarter, once and four times ``middle``.

    It grows while its best is at an end. The ``smoke`` scale tries ``middle`` alone.

    Example:
        >>> from robustlib.lab.blocks import strengths
        >>> strengths(2.0)
        {'strength': [2.0]}
    """
    if scale() == "smoke":
        return {"strength": [middle]}
    return {"strength": Grid([middle / 4, float(middle), middle * 4.0], off=0.0)}


def lineup(*, matched: float, isotropic: float | None = None) -> dict[str, Any]:
    """Plain training, PMH and our variant, with controls, for ``lab.compare``.

    PMH searches upwards from the paper's weight, and its controls take the weight
    that it chose. Our isotropic arm has a search of its own, which our wrong
    directions share.

    Args:
        matched: the middle of the :func:`strengths` of our variant.
        isotropic: that of its controls; ``None`` if the nuisance has no directions,
            and so no controls.

    Example:
        >>> from robustlib.lab.blocks import lineup
        >>> list(lineup(matched=0.1))
        ['plain', 'PMH', 'matched']
    """
    weights = Grid([_PAPERS_WEIGHT, 3.0, 30.0], lowest=_PAPERS_WEIGHT)
    published = {"strength": [_PAPERS_WEIGHT] if scale() == "smoke" else weights}
    if isotropic is None:
        return {"plain": {}, "PMH": published, "matched": strengths(matched)}
    return {
        "plain": {},
        "PMH": published,
        "PMH, isotropic": "PMH",
        "PMH, wrong direction": "PMH",
        "matched": strengths(matched),
        "isotropic": strengths(isotropic),
        "wrong direction": "isotropic",
    }
