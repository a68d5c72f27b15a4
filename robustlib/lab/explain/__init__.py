"""Generators, robust networks, and the rivals of geodesic counterfactuals.

Networks are trained on first use, and then read from the cache.
Chapter: :doc:`/book/geodesics/networks`.
"""

from robustlib.lab.explain._classifiers import (
    LAYERS,
    build_classifier,
    robust_accuracy,
    train_classifier,
)
from robustlib.lab.explain._descents import revise, rsgd, vsgd
from robustlib.lab.explain._gallery import Gallery
from robustlib.lab.explain._generators import VAE, StyleGenerator
from robustlib.lab.explain._methods import (
    METHODS,
    distance_needed,
    find,
    premises,
    scores,
)
from robustlib.lab.explain._studio import Queries, Studio
from robustlib.lab.explain._vae_gan import Autoencoder

__all__ = [
    "LAYERS",
    "METHODS",
    "VAE",
    "Autoencoder",
    "Gallery",
    "Queries",
    "Studio",
    "StyleGenerator",
    "build_classifier",
    "distance_needed",
    "find",
    "premises",
    "revise",
    "robust_accuracy",
    "rsgd",
    "scores",
    "train_classifier",
    "vsgd",
]
