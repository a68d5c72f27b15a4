"""Ways to put the rows of a data set into bags."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import to_host
from robustlib._core.validation import require_integer, require_number
from robustlib.proportions._engine.states import Integers


def random_bags(rows: int, *, size: int, seed: int) -> Tensor:
    """Shuffle the rows and cut them into bags. Those left over are dropped.

    Chapter: :doc:`/book/proportions/bags`.

    Args:
        rows: the number of rows.
        size: the number of members in each bag.
        seed: for the shuffle; the global generators are not touched.

    Returns:
        ``[rows // size, size]``, the row numbers of each bag, so that ``x[members]``
        is a batch of bags.

    Example:
        >>> from robustlib.proportions import random_bags
        >>> random_bags(100, size=16, seed=0).shape
        torch.Size([6, 16])
    """
    require_integer("rows", rows, minimum=1)
    return torch.as_tensor(_shuffled(rows, size, _generator(seed)), device="cpu")


def cluster_bags(
    clusters: Any, *, size: int, seed: int, concentration: float = 1.0
) -> Tensor:
    r"""Bags that each draw on a few clusters of similar rows, whatever their labels.

    A bag's mixture of clusters is Dirichlet, with parameters :math:`a\, n_k / n` for
    a cluster of :math:`n_k` rows. The mixtures are then mended so that every row is
    used once. The other arguments and the result are as for :func:`random_bags`.

    Args:
        clusters: ``[rows]``, each row's cluster, as k-means on the features gives it.
        concentration: :math:`a`. The lower it is, the fewer clusters fill a bag.

    Example:
        >>> import torch
        >>> from robustlib.proportions import cluster_bags
        >>> cluster_bags(torch.arange(100) % 5, size=10, seed=0).shape
        torch.Size([10, 10])
    """
    pools, _ = factorize("clusters", clusters)
    require_number("concentration", concentration, zero=False)
    prior = concentration * np.bincount(pools) / len(pools)
    return _on_device_of(clusters, _draw_from_pools(pools, prior, size, seed))


def alpha_first_bags(
    labels: Any, *, size: int, seed: int, concentration: float = 10.0
) -> Tensor:
    """Bags whose class proportions are drawn first, and then filled by label.

    The proportions are Dirichlet, and are mended so that every row is used once. As
    the labels decide who shares a bag, they are no longer independent given the
    features; :doc:`/book/proportions/identification` shows what that costs. The other
    arguments and the result are as for :func:`random_bags`.

    Args:
        labels: ``[rows]``, each row's class.
        concentration: the Dirichlet parameter of each class.

    Example:
        >>> import torch
        >>> from robustlib.proportions import alpha_first_bags
        >>> alpha_first_bags(torch.arange(100) % 5, size=10, seed=0).shape
        torch.Size([10, 10])
    """
    pools, names = factorize("labels", labels)
    prior = np.full(
        len(names), require_number("concentration", concentration, zero=False)
    )
    return _on_device_of(labels, _draw_from_pools(pools, prior, size, seed))


def group_bags(groups: Any) -> tuple[Tensor, NDArray[Any]]:
    """One bag for each value of a column, such as a district or a patient.

    Args:
        groups: ``[rows]`` of numbers or strings; a tensor, array, list or Series.

    Returns:
        ``[rows]``, the number of each row's bag, to pass as ``bags=``; and the bags'
        names in sorted order (a Categorical's own), which is the order that the counts
        must have.

    Example:
        >>> from robustlib.proportions import group_bags
        >>> bags, names = group_bags(["north", "east", "north"])
        >>> bags, names.tolist()
        (tensor([1, 0, 1]), ['east', 'north'])
    """
    index, names = factorize("groups", groups)
    return _on_device_of(groups, index), names


def factorize(name: str, column: Any) -> tuple[Integers, NDArray[Any]]:
    """Each row's place among the column's sorted values, and those values."""
    # As objects, or NumPy would turn a NaN among strings into the string "nan".
    values = np.array(column, object) if isinstance(column, list) else to_host(column)
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(
            f"{name} must hold one value for each row, got shape {list(values.shape)}. "
            "Pass a single, non-empty column."
        )
    try:
        if len(missing := np.flatnonzero(values != values)):
            raise ValueError(
                f"{name} must have no missing value, got {values[missing[0]]} in row "
                f"{missing[0]}. Drop such rows, or give them a value of their own."
            )
        names, index = np.unique(values, return_inverse=True)
    except TypeError:
        kinds = sorted({type(value).__name__ for value in values})
        raise TypeError(
            f"{name} must hold values of one kind with none missing, got {kinds}. "
            "Fill the gaps, and convert the column to strings."
        ) from None
    if hasattr(getattr(column, "dtype", None), "categories"):  # pandas sorts by these
        order = column.dtype.categories.get_indexer(names).argsort()
        return order.argsort()[index], names[order]
    return index, names


def _draw_from_pools(
    pools: Integers, prior: NDArray[Any], size: int, seed: int
) -> Integers:
    generator = _generator(seed)
    rows = _shuffled(len(pools), size, generator).ravel()
    shares = size * generator.dirichlet(prior, len(rows) // size)
    slots = np.floor(shares).astype(np.int64)
    fractions = shares - slots + 1e-12
    slots += generator.multinomial(
        size - slots.sum(1), fractions / fractions.sum(1, keepdims=True)
    )
    excess = slots.sum(0) - np.bincount(pools[rows], minlength=len(prior))
    numbers = np.arange(len(prior))
    over, under = (np.repeat(numbers, e.clip(0))[::-1] for e in (excess, -excess))
    for source, target in zip(over, under, strict=True):
        bag = generator.choice(np.flatnonzero(slots[:, source]))
        slots[bag, source] -= 1
        slots[bag, target] += 1
    by_pool = rows[pools[rows].argsort(kind="stable")]
    owners = np.repeat(np.tile(np.arange(len(slots)), len(prior)), slots.T.ravel())
    members = by_pool[owners.argsort(kind="stable")].reshape(-1, size)
    return generator.permuted(members, axis=1)


def _shuffled(rows: int, size: int, generator: np.random.Generator) -> Integers:
    if require_integer("size", size, minimum=1) > rows:
        raise ValueError(
            f"size must be at most the number of rows, {rows}, got {size}. Lower it."
        )
    return generator.permutation(rows)[: rows - rows % size].reshape(-1, size)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(require_integer("seed", seed, minimum=0))


def _on_device_of(source: Any, array: Integers) -> Tensor:
    device = source.device if isinstance(source, Tensor) else "cpu"
    return torch.as_tensor(array, device=device)
