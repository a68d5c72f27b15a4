"""A scikit-learn transformer that takes a nuisance out of frozen features."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from robustlib._core.validation import require_number, require_same_order
from robustlib.matching._nuisance import Nuisance


class NuisanceProjector(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    r"""Estimates a nuisance, and applies :math:`(I + \lambda\Sigma)^{-1/2}`.

    It needs scikit-learn. In a pipeline, pass the second sample as
    ``nuisanceprojector__shifted`` or ``nuisanceprojector__target``; earlier steps do
    not transform it, so put this one first. Chapter:
    :doc:`/book/matching/t1-classical`.

    Args:
        rank: how many directions to treat as nuisance.
        strength: :math:`\lambda`; at infinity those directions are projected out.

    Attributes:
        components_: ``[rank, features]``, the directions. There are fewer if the
            shifts span fewer.
        variances_: the nuisance's variance along each.
        estimated_from_: ``"pairs"``, ``"domains"`` or ``"groups"``.

    Example:
        >>> import numpy as np
        >>> from robustlib.matching import NuisanceProjector
        >>> X = np.array([[1.0, 2.0], [3.0, 5.0]])
        >>> NuisanceProjector().fit(X, shifted=X + [4, 0]).transform(X)
        array([[0., 2.],
               [0., 5.]])
    """

    def __init__(self, *, rank: int = 1, strength: float = math.inf) -> None:
        self.rank = rank
        self.strength = strength

    def fit(
        self, X: Any, y: Any = None, *, shifted: Any = None, target: Any = None
    ) -> Self:
        """Estimate the nuisance from ``shifted``, or ``target``, or else from ``y``.

        Args:
            X: ``[n, features]``, clean.
            y: used only without the other two: ``[n]`` labels or group ids. Whatever
                varies among rows with the same one is taken for nuisance.
            shifted: the same rows under the nuisance; see :meth:`Nuisance.from_pairs`.
            target: other rows under it; see :meth:`Nuisance.from_domains`.
        """
        require_number("strength", self.strength, infinity=True)
        if shifted is not None and target is not None:
            raise ValueError(
                "fit takes shifted= or target=, got both. If you have pairs, use those."
            )
        require_same_order("shifted", shifted, X)
        if shifted is None and target is None:
            require_same_order("y", y, X)
            kind, nuisance = "groups", self._within_groups(X, y)
        else:
            clean = _tensor(validate_data(self, X))
            second = target if shifted is None else shifted
            moved = _tensor(validate_data(self, second, reset=False))
            kind = "domains" if shifted is None else "pairs"
            estimate = Nuisance.from_domains if shifted is None else Nuisance.from_pairs
            nuisance = estimate(clean, moved, rank=self.rank)
        self.variances_, self.components_ = (t.numpy() for t in nuisance._span())
        self.estimated_from_ = kind
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """``[n, features]``, with the nuisance shrunk or removed."""
        check_is_fitted(self, "components_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        removed = 1 - (1 + self.strength * self.variances_) ** -0.5
        part = (X @ self.components_.T * removed) @ self.components_
        return X - part.astype(X.dtype)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _within_groups(self, X: Any, y: Any) -> Nuisance:
        if y is None:
            raise ValueError(
                "fit needs something to tell nuisance from signal, got X alone. "
                "Pass shifted=, target= or y."
            )
        X, y = validate_data(self, X, y, dtype=np.float64)
        _, index, sizes = np.unique(y, return_inverse=True, return_counts=True)
        sums = np.zeros((len(sizes), X.shape[1]))
        np.add.at(sums, index, X)
        spread = X - (sums / sizes[:, None])[index]
        spread *= math.sqrt(len(X) / max(1, len(X) - len(sizes)))
        return Nuisance.from_deltas(_tensor(spread), rank=self.rank)


def _tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))
