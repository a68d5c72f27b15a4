"""Counts, from labels or from published proportions."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlib._core.devices import to_host
from robustlib._core.memory import require_memory
from robustlib._core.validation import is_labelled, require_all, require_integer
from robustlib.proportions._engine.batches import require_bags, require_indices
from robustlib.proportions._engine.columns import require_classes_only
from robustlib.proportions._engine.states import Integers

Floats = NDArray[np.float64]


def count_labels(labels: Tensor, *, classes: int, bags: Tensor | None = None) -> Tensor:
    """How many members of each class each bag has, as ``[bags, classes]``.

    Chapter: :doc:`/book/proportions/bags`.

    Args:
        labels: ``[bags, members]``, or ``[rows]`` with ``bags``.
        classes: the number of classes.
        bags: ``[rows]``, the number of each row's bag, counted from 0. A number that
            no row has gets counts of zero.

    Example:
        >>> import torch
        >>> from robustlib.proportions import count_labels
        >>> count_labels(torch.tensor([[0, 2, 2], [1, 1, 0]]), classes=3)
        tensor([[1, 0, 2],
                [1, 2, 0]])
    """
    require_indices("labels", labels)
    require_integer("classes", classes, minimum=1)
    if bags is not None:
        require_bags(bags, labels.numel())
        require_all("bags", bags, bags >= 0, "be non-negative", "Use group_bags().")
    fits = labels.ndim == (2 if bags is None else 1)
    if not fits or labels.numel() == 0:
        raise ValueError(
            "labels must be a non-empty [bags, members], or [rows] with one of bags= "
            f"for each, got shape {list(labels.shape)}. Reshape it, or pass bags=."
        )
    labels = labels.long()
    known = (labels >= 0) & (labels < classes)
    require_all("labels", labels, known, f"lie in 0..{classes - 1}", "Raise classes.")
    if bags is None:
        bags = torch.arange(len(labels), device=labels.device)[:, None]
    rows = int(bags.max()) + 1
    work = f"The counts of bags 0 to {rows - 1:,}"
    remedy = "If those are ids, number them with group_bags()."
    require_memory(work, 8 * rows * classes, labels.device, remedy)
    cells = (bags.to(labels) * classes + labels).flatten()
    return cells.bincount(minlength=rows * classes).view(-1, classes)


def counts_from_proportions(
    proportions: Any, sizes: Any, *, decimals: int | None = None, exact: bool = True
) -> Tensor:
    """Recover whole counts from rounded proportions or percentages.

    Each class gets the whole part of its quota, and the members left over go to the
    largest remainders. The counts returned always round back to the figures given;
    if no counts do, the figures cannot belong to the bag, and that is an error. In a
    bag large enough for several to fit, these are the nearest.
    Chapter: :doc:`/book/proportions/bags`.

    Args:
        proportions: ``[bags, classes]`` or ``[classes]``; a tensor, array, list or
            DataFrame. All rows sum to about 1, or all to about 100.
        sizes: the number of members, one for all bags or ``[bags]``. A Series is
            lined up with a DataFrame's index.
        decimals: how many decimals the figures were rounded to. By default as many as
            the table shows, and no fewer than a whole percentage has.
        exact: ``False`` rescales each row to its size and returns the nearest counts,
            whether or not they round back: for rough figures, or a sample of a bag.

    Returns:
        An integer tensor of the same shape, whose rows sum to ``sizes``.

    Example:
        >>> from robustlib.proportions import counts_from_proportions
        >>> counts_from_proportions([[0.33, 0.33, 0.33], [0.14, 0.29, 0.57]], [6, 7])
        tensor([[2, 2, 2],
                [1, 2, 4]])
        >>> counts_from_proportions([12.5, 87.5], 8)
        tensor([1, 7])
    """
    given = numeric_table("proportions", proportions)
    table = np.atleast_2d(given)
    names = list(range(len(table)))
    if is_labelled(proportions) and given.ndim == 2:
        names = proportions.index.tolist()
        if is_labelled(sizes) and not sizes.index.equals(proportions.index):
            sizes = look_up("sizes", sizes, proportions.index)
    sizes = _read_sizes(sizes, len(table))
    require_classes_only("proportions", proportions, table, sizes, names)
    counts = (
        apportion(table, sizes, decimals, names)
        if exact
        else nearest_counts(table, sizes)
    )
    device = proportions.device if isinstance(proportions, Tensor) else "cpu"
    return torch.as_tensor(counts.reshape(given.shape), device=device)


def look_up(name: str, table: Any, ids: Any) -> Any:
    """The rows of a DataFrame or Series for these bags."""
    if table.index.has_duplicates:
        raise ValueError(
            f"{name} must have one row for each bag, got several for "
            f"{table.index[table.index.duplicated()].tolist()[0]!r}. Keep one."
        )
    places = table.index.get_indexer(ids)
    if (places < 0).any():
        raise ValueError(
            f"{name} must have every bag id in its index, got none for "
            f"{ids[places < 0][:3].tolist()}; the index starts "
            f"{table.index[:3].tolist()}. Use set_index() on the column of ids."
        )
    return table.iloc[places]


def numeric_table(name: str, values: Any) -> Floats:
    try:
        table = to_host(values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a table of numbers, and reading it failed: {error}. Strip "
            "any % signs, fill empty cells, and move a column of names to the index."
        ) from None
    if table.ndim not in (1, 2) or table.size == 0:
        raise ValueError(
            f"{name} must be a non-empty [bags, classes], got shape "
            f"{list(table.shape)}. Give each bag a row and each class a column."
        )
    if len(bad := np.argwhere(~(np.isfinite(table) & (table >= 0)))):
        raise ValueError(
            f"{name} must be finite and non-negative, got {table[*bad[0]]} at index "
            f"{bad[0].tolist()}. Write 0 for a class that a bag lacks."
        )
    return table


def apportion(
    table: Floats, sizes: Integers, decimals: int | None, names: Any
) -> Integers:
    """:func:`counts_from_proportions` on checked arrays; errors use ``names``."""
    whole = 100 if np.median(table.sum(1)) > 10 else 1
    if decimals is None:
        decimals = _decimals_shown(table, fewest=2 if whole == 1 else 0)
    # The second term allows for figures that were stored in float32.
    slack = 0.5 / 10 ** require_integer("decimals", decimals, minimum=0) + 2e-7 * whole
    members = sizes[:, None]
    low = np.ceil(members * (table - slack) / whole).clip(0)
    high = np.floor(members * (table + slack) / whole)
    fits = (low <= high).all(1) & (low.sum(1) <= sizes) & (sizes <= high.sum(1))
    if not fits.all():
        bag = fits.argmin()
        raise ValueError(
            f"Proportions must sum to {whole} and be whole counts over the bag's size, "
            f"rounded to {decimals} decimals, got {table[bag].round(7).tolist()} (sum "
            f"{table[bag].sum():g}) for bag {names[bag]!r} of {sizes[bag]} members. "
            "Check that size and that no class is missing, or pass exact=False to take "
            "the nearest counts."
        )
    return _largest_remainder(
        _quotas(table / whole * members, low, high, sizes), high, sizes
    )


def nearest_counts(table: Floats, sizes: Integers) -> Integers:
    if not table.any(1).all():
        raise ValueError(
            f"Each bag's figures must have a positive sum, got zeros in row "
            f"{table.any(1).argmin()}. Leave that bag out."
        )
    quotas = table / table.sum(1, keepdims=True) * sizes[:, None]
    return _largest_remainder(quotas, np.ceil(quotas), sizes)


def _largest_remainder(quotas: Floats, high: Floats, sizes: Integers) -> Integers:
    counts = np.floor(quotas).astype(np.int64)
    remainders = np.where(counts < high, quotas - counts, -1)
    turn = np.argsort(-remainders, axis=1, kind="stable").argsort(1)
    return counts + (turn < (sizes - counts.sum(1))[:, None])


def _quotas(shares: Floats, low: Floats, high: Floats, sizes: Integers) -> Floats:
    """Rescale each row to sum to its size, within the limits that rounding leaves."""
    shares = shares + 1e-9  # so that a figure of zero can grow if nothing else can
    level = np.zeros((len(shares), 1))
    for step in 32 / 2 ** np.arange(56):
        over = (shares * np.exp(level)).clip(low, high).sum(1) > sizes
        level += np.where(over, -step, step)[:, None]
    return (shares * np.exp(level)).clip(low, high)


def _decimals_shown(table: Floats, fewest: int) -> int:
    for decimals in range(fewest, 7):
        if np.allclose(table, table.round(decimals), rtol=2e-7, atol=0):
            return decimals
    return 6


def _read_sizes(sizes: Any, bags: int) -> Integers:
    values = to_host(sizes)
    if (
        values.dtype.kind not in "iuf"
        or values.shape not in ((), (bags,))
        or not (np.isfinite(values) & (values >= 1) & (values == values.round())).all()
    ):
        raise ValueError(
            f"sizes must be one positive whole number, or {bags} of them, got "
            f"{sizes!r}. Pass the number of members in each bag."
        )
    return np.broadcast_to(values.astype(np.int64), bags)
