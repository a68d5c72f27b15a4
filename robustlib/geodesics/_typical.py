"""How typical a latent is of a class. Chapter: "Counterfactuals".

A latent has two scores for a class: its log-density under a mixture of Gaussians that
is fitted to the class's examples, and the classifier's margin for the class. It is
typical if each is above a quantile of the examples' own. If some coordinates are fixed,
the density is that of the others given those: the young are compared with the young.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import to_device, to_host
from robustlib._core.optional import load
from robustlib.geodesics._goal import lead

_COMPONENTS = 3
_EXAMPLES_PER_COORDINATE = 5  # that a component needs, or there are fewer of them
_FLOOR = (
    0.01  # added to each variance, as a share of that coordinate's over all classes
)
_FEWEST = 10  # examples of a class


class _Mixture(NamedTuple):
    """Each component is ``exp(constant - ‖(z - mean) whitening‖² / 2)``."""

    constants: Tensor  # [components]
    means: Tensor  # [components, d]
    whitening: Tensor  # [components, d, d]

    @classmethod
    def of(cls, fitted: Any, kept: NDArray[Any], like: Tensor) -> "_Mixture":
        """The marginal law of some coordinates, from scikit-learn's mixture."""
        roots = np.linalg.cholesky(fitted.covariances_[:, kept][:, :, kept])
        log_volumes = np.log(roots.diagonal(axis1=1, axis2=2)).sum(1)
        constants = np.log(fitted.weights_) - log_volumes
        constants -= kept.sum() * math.log(2 * math.pi) / 2
        whitening = np.zeros((len(roots), len(kept), kept.sum()))
        whitening[:, kept] = np.linalg.inv(roots).transpose(0, 2, 1)
        return cls(*(to_device(a, like) for a in (constants, fitted.means_, whitening)))

    def log_density(self, z: Tensor) -> Tensor:
        white = (z - self.means[:, None]) @ self.whitening  # [components, n, d]
        return (self.constants - white.square().sum(2).T / 2).logsumexp(1)


class Typicality:
    """The two scores of some classes, and the levels that they must reach."""

    def __init__(
        self,
        examples: Tensor,
        log_probs: Tensor,
        classes: list[int],
        quantile: float,
        mutable: Tensor | None,
    ) -> None:
        # In standard units, so that those of the coordinates do not matter.
        self._centre, unit = examples.mean(0), examples.std(0, correction=0)
        self._unit = unit.where(unit > 0, 1)
        everything = np.ones(examples.shape[1], dtype=bool)
        fixed = ~everything if mutable is None else ~to_host(mutable)
        labels = log_probs.argmax(1)
        margins = lead(log_probs, labels).to(examples.dtype)
        self.examples = {c: examples[labels == c] for c in classes}
        self.are_typical: dict[int, Tensor] = {}
        self._laws, self._levels = {}, {}
        for c, own in self.examples.items():
            fitted = _fit(to_host(self.standardised(own)).astype(float), c)
            joint = _Mixture.of(fitted, everything, own)
            self._laws[c] = joint, _Mixture.of(fitted, fixed, own)
            scores = torch.stack([self._log_density(own, c), margins[labels == c]], 1)
            levels = scores.quantile(quantile, dim=0)
            self._levels[c] = levels, scores.std(0) + 0.1
            self.are_typical[c] = (scores > levels).all(1)

    def standardised(self, z: Tensor) -> Tensor:
        return (z - self._centre) / self._unit

    def excess(self, z: Tensor, log_probs: Tensor, target: Tensor) -> Tensor:
        """``[n, 2]``: each score less its level, in units of the examples' spread."""
        margin, excess = lead(log_probs, target).to(z.dtype), z.new_zeros(len(z), 2)
        for c, (levels, spreads) in self._levels.items():
            scores = torch.stack([self._log_density(z, c), margin], 1)
            excess = excess.where(target[:, None] != c, (scores - levels) / spreads)
        return excess

    def _log_density(self, z: Tensor, c: int) -> Tensor:
        """log p(mutable coordinates | fixed ones, class c), up to a constant."""
        joint, fixed = self._laws[c]
        standard = self.standardised(z)
        return joint.log_density(standard) - fixed.log_density(standard)


def _fit(points: NDArray[Any], label: int) -> Any:
    distinct = len(np.unique(points, axis=0))
    if distinct < _FEWEST:
        raise ValueError(
            f"examples must hold at least {_FEWEST} different latents that the "
            f"classifier puts in each target class, got {distinct} in class {label}. "
            "Pass more of them, as latents of this generator."
        )
    affordable = distinct // (_EXAMPLES_PER_COORDINATE * points.shape[1])
    mixture = load("sklearn.mixture", "GaussianMixture", needs="scikit-learn")
    components = min(_COMPONENTS, max(1, affordable))
    return mixture(components, reg_covar=_FLOOR, tol=0.01, random_state=0).fit(points)
