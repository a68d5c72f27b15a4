"""Predicted moments by the split identity, which never subtracts a probability.

With L_j the linear form of member j and E_d the elementary symmetric polynomial,
E_s(L_1..L_m) = sum_j X_j Y_j, where X_j = L_j E_{a-1}(L_1..L_{j-1}) and
Y_j = E_b(L_{j+1}..L_m) for a + b = s. Polynomials are held as [states, bags, members].
"""

import numpy as np
from torch import Tensor

from robustlib._core.devices import to_device
from robustlib.proportions import _states
from robustlib.proportions._join import Join, TimesForm
from robustlib.proportions._states import Integers, state_count
from robustlib.proportions._triples import Triples

_LONGEST_TRIANGLE = 256
_MANY_CLASSES = 24


def all_orders(probs: Tensor, sizes: Integers, order: int) -> list[Tensor]:
    """The entries of orders 1 to ``order``; real rows of ``probs`` must sum to one."""
    entries = [top_order(probs, sizes, order)]
    for degree in range(order, 1, -1):
        lower = _states.marginaliser(probs.shape[2], degree, probs.device)
        entries.append(lower(entries[-1]))
    return entries[::-1]


def top_order(probs: Tensor, sizes: Integers, order: int) -> Tensor:
    """Entries ``[states, bags]``, from ``[bags, members, classes]`` padded with 0."""
    classes = probs.shape[2]
    if order == 1:
        return probs.sum(1).T / to_device(sizes.astype(float), probs)
    if _by_triples(classes, order):
        share = (sizes * (sizes - 1.0) * (sizes - 2.0)) ** (-1 / 3)
        return Triples.apply(probs * to_device(share, probs)[:, None, None])
    # Each factor takes its share of 1 / C(m, s), which alone could overflow float32.
    steps = np.arange(order)
    share = np.exp(np.log((steps + 1) / (sizes[:, None] - steps)).mean(1))
    forms = (probs * to_device(share, probs)[:, None, None]).permute(2, 0, 1)
    masses = _elementary(forms, order)
    states = _states.degree_table(classes, order, probs.device, probs.dtype)
    return masses / states.orderings


def bytes_needed(bags: int, members: int, classes: int, order: int, width: int) -> int:
    """A generous estimate of the peak, for numbers of ``width`` bytes."""
    left, right = order - order // 2, order // 2
    states = state_count(classes + 1, order)
    pairs = state_count(classes, left) * state_count(classes, right)
    links = classes * state_count(classes + 1, order - 1)
    factors = classes * state_count(classes + 1, left - 1)
    if _by_triples(classes, order):
        factors = classes * (classes // 3 + 3)
    tables = 16 * pairs + 64 * links + 32 * order * states
    return tables + width * bags * (12 * states + 6 * members * factors)


def _by_triples(classes: int, order: int) -> bool:
    return order == 3 and classes >= _MANY_CLASSES


def _elementary(forms: Tensor, order: int) -> Tensor:
    """The coefficients of E_s, as ``[states, bags]``."""
    classes, left, right = len(forms), order - order // 2, order // 2
    # The i-th of s chosen members has only m - s + 1 places. Counted from the first of
    # those, a place can be no earlier than that of the factor before.
    windows = forms.unfold(2, forms.shape[2] - order + 1, 1)
    factors = windows.movedim(2, 0).contiguous().unbind()
    x, y = factors[0], factors[-1]
    for degree in range(2, left + 1):
        x = TimesForm.apply(_running_sum(x, later=False), factors[degree - 1], degree)
    for degree in range(2, right + 1):
        y = TimesForm.apply(_running_sum(y, later=True), factors[-degree], degree)
    y = _running_sum(y, later=True)
    table = _states.join_table(classes, left, right, forms.device)
    return Join.apply(x, y, table, state_count(classes, order))


def _running_sum(values: Tensor, *, later: bool) -> Tensor:
    """For each place, the sum up to it, or from it on."""
    members = values.shape[-1]
    if members <= _LONGEST_TRIANGLE:
        ones = values.new_ones(members, members)
        return values @ (ones.tril() if later else ones.triu())
    return values.flip(-1).cumsum(-1).flip(-1) if later else values.cumsum(-1)
