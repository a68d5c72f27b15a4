"""How typical a latent is of a class. Chapter: "Counterfactuals".

A latent has two scores for a class: its log-density under a mixture of Gaussians that
is fitted to the class's examples, and the classifier's margin for the class. It is
typical if each is above a quantile of the examples' own. If some coordinates are fixed,
the density is that of the others given those, and the quantiles are over the examples
that are nearest in those: the young are compared with the young.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import to_device, to_host
from robustlib._core.optional import load
from robustlib._core.warning import outside_the_library
from robustlib.geodesics._goal import lead

_COMPONENTS = 3
_EXAMPLES_PER_COORDINATE = 5  # that a component needs, or there are fewer of them
# Added to each variance, as a share of that coordinate's over all classes.
_FLOOR = 0.01
_LEAST_SPREAD = 0.1  # of a score, in case all examples have the same
_PEERS = 50  # examples with which a row is compared, if some coordinates are fixed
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
        start: Tensor,
        target: Tensor,
        quantile: float,
        mutable: Tensor | None,
    ) -> None:
        # In standard units, so that those of the coordinates do not matter.
        self._centre, unit = examples.mean(0), examples.std(0, correction=0)
        self._unit = unit.where(unit > 0, 1)
        everything = np.ones(examples.shape[1], dtype=bool)
        fixed = ~everything if mutable is None else ~to_host(mutable)
        self._fixed = to_device(np.flatnonzero(fixed), start)
        self._starts = self._fixed_part(start)  # [batch, fixed coordinates]

        labels = log_probs.argmax(1)
        margins = lead(log_probs, labels).to(examples.dtype)
        self._examples = {c: examples[labels == c] for c in target.unique().tolist()}
        self._are_typical: dict[int, Tensor] = {}
        self._laws, self._levels = {}, {}
        for c, own in self._examples.items():
            fitted = _fit(to_host(self._standardised(own)).astype(float), c)
            joint = _Mixture.of(fitted, everything, own)
            self._laws[c] = joint, _Mixture.of(fitted, fixed, own)
            scores = torch.stack([self._log_density(own, c), margins[labels == c]], 1)
            spreads = scores.std(0) + _LEAST_SPREAD
            if fixed.any():  # each row is compared with its own peers
                own_fixed = self._fixed_part(own)
                levels = [
                    _level(scores[_peers(own_fixed, row)], quantile, spreads)
                    for row in self._starts
                ]
            else:
                levels = [_level(scores, quantile, spreads)]
                self._are_typical[c] = (scores > levels[0]).all(1)
                _warn_if_none(self._are_typical[c], c, quantile)
            self._levels[c] = torch.stack(levels), spreads

    def _standardised(self, z: Tensor) -> Tensor:
        return (z - self._centre) / self._unit

    def excess(self, z: Tensor, log_probs: Tensor, target: Tensor) -> Tensor:
        """``[n, 2]``: each score less its level, in units of the examples' spread."""
        # A latent's fixed coordinates are its start's, and so say whose levels apply.
        gaps = self._fixed_part(z.detach())[:, None] - self._starts
        rows = gaps.abs().sum(2).argmin(1)  # all zero if nothing is fixed
        margin, excess = lead(log_probs, target).to(z.dtype), z.new_zeros(len(z), 2)
        for c, (levels, spreads) in self._levels.items():
            scores = torch.stack([self._log_density(z, c), margin], 1)
            excess = excess.where(
                target[:, None] != c, (scores - levels[rows]) / spreads
            )
        return excess

    def nearest_first(self, start: Tensor, c: int) -> Tensor:
        """The examples of a class, from the most promising anchor for one start."""
        own = self._examples[c]
        if len(self._fixed):
            # Those that share what cannot change show what is possible.
            gaps = (self._fixed_part(own) - self._fixed_part(start)).norm(dim=1)
        else:
            gaps = (self._standardised(own) - self._standardised(start)).norm(dim=1)
            gaps = gaps.where(self._are_typical[c], gaps + gaps.max())
        return own[gaps.argsort(stable=True)]

    def _fixed_part(self, z: Tensor) -> Tensor:
        return self._standardised(z)[:, self._fixed]

    def _log_density(self, z: Tensor, c: int) -> Tensor:
        """log p(mutable coordinates | fixed ones, class c), up to a constant."""
        joint, fixed = self._laws[c]
        standard = self._standardised(z)
        return joint.log_density(standard) - fixed.log_density(standard)


def _peers(examples: Tensor, row: Tensor) -> Tensor:
    """Which examples are nearest in the fixed coordinates given, ties included."""
    gaps = (examples - row).norm(dim=1)
    return gaps <= gaps.kthvalue(min(_PEERS, len(gaps))).values


def _level(scores: Tensor, quantile: float, spreads: Tensor) -> Tensor:
    """A quantile, but below the top, where a saturated classifier ties examples."""
    return scores.quantile(quantile, dim=0).minimum(scores.amax(0) - 0.02 * spreads)


def _warn_if_none(are_typical: Tensor, label: int, quantile: float) -> None:
    if not are_typical.any():
        warnings.warn(
            f"At typicality={quantile} no example of class {label} passes in both "
            "density and margin, so the search may find nothing valid. Lower it.",
            stacklevel=outside_the_library(),
        )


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
