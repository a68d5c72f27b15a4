"""What the thirteen blocks of Part I share: arms, forecast, claims and overview.

Chapter: :doc:`/book/matching/blocks`.
"""

from robustlib.lab.blocks._arms import arm_loss, arms, augmented_loss, drift, fit, seeds
from robustlib.lab.blocks._block import Block
from robustlib.lab.blocks._cifar import cifar_splits, cifar_start, jitter
from robustlib.lab.blocks._drifts import drifts, features_of
from robustlib.lab.blocks._forecast import Forecast, forecast
from robustlib.lab.blocks._recipe import Recipe, lineup, strengths
from robustlib.lab.blocks._replication import Replication
from robustlib.lab.blocks._styles import STYLES, restyle

__all__ = [
    "STYLES",
    "Block",
    "Forecast",
    "Recipe",
    "Replication",
    "arm_loss",
    "arms",
    "augmented_loss",
    "cifar_splits",
    "cifar_start",
    "drift",
    "drifts",
    "features_of",
    "fit",
    "forecast",
    "jitter",
    "lineup",
    "restyle",
    "seeds",
    "strengths",
]
