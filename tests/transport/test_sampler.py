import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from robustlib.transport import LocalBatches


def points(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0))


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 3))
def test_a_pass_has_every_row_once(rows, size, features):
    sampler = LocalBatches(points(rows, features).round(decimals=1), size)
    batches = list(sampler)
    assert sorted(row for batch in batches for row in batch) == list(range(rows))
    assert len(batches) == len(sampler)
    assert sum(len(batch) != size for batch in batches) == (rows % size > 0)


def test_on_a_line_the_batches_are_runs():
    ranks = points(100).argsort()
    for batch in LocalBatches(ranks.float(), 8):
        assert ranks[batch].max() - ranks[batch].min() == len(batch) - 1


def test_in_the_plane_a_batch_is_a_small_patch():
    x = points(1024, 2)
    spreads = [x[batch].var(0).sum() for batch in LocalBatches(x, 16)]
    assert sum(spreads) / 64 < 2 * x.var(0).sum() / 64  # twice that of square cells


def test_passes_differ_and_the_seed_fixes_them():
    first, second = (LocalBatches(points(64, 2), 8, seed=1) for _ in range(2))
    passes = [list(first), list(first)]
    assert passes == [list(second), list(second)]
    assert {*map(frozenset, passes[0])} != {*map(frozenset, passes[1])}


def test_bad_input():
    with pytest.raises(ValueError, match="finite"):
        LocalBatches(torch.tensor([0, torch.nan]), 2)
    with pytest.raises(ValueError, match="at least 1"):
        LocalBatches(points(4), 0)
