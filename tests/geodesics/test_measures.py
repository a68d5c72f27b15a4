import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from robustlib import geodesics


@given(st.integers(2, 20), st.integers(2, 20), st.integers(0, 99))
def test_the_frechet_distance_has_its_textbook_value(n, m, seed):
    rng = np.random.default_rng(seed)
    a, b = (
        rng.normal(size=(n, 4)),
        1 + rng.normal(size=(m, 4)) @ rng.normal(size=(4, 4)),
    )
    A, B = np.cov(a.T), np.cov(b.T)
    root = np.sqrt(np.linalg.eigvals(A @ B).real.clip(0)).sum()
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(A + B) - 2 * root
    found = geodesics.frechet_feature_distance(torch.tensor(a), torch.tensor(b))
    assert found.item() == pytest.approx(expected, abs=1e-5)


def test_the_layerwise_distance_is_twice_one_less_the_mean_cosine():
    a, b = torch.tensor(np.random.default_rng(0).normal(size=(2, 3, 5, 4, 4)))
    features = geodesics.LayerFeatures(
        nn.Sequential(nn.Identity(), nn.Tanh()), ["0", "1"], weights=[1, 3]
    )
    gaps = [
        2 - 2 * torch.cosine_similarity(f(a), f(b)).mean((1, 2))
        for f in features.network
    ]
    found = geodesics.layerwise_distance(a, b, features=features)
    torch.testing.assert_close(found, gaps[0] + 3 * gaps[1])


def test_distances_in_pixels_and_in_features():
    a, b = torch.zeros(1, 2, 2), torch.tensor([[[1.0, -2.0], [2.0, 0.0]]])
    assert [geodesics.distance(a, b, p=p).item() for p in (1, 2)] == [5, 3]
    assert geodesics.distance(a, b, features=torch.relu, p=1) == 3


def test_margins_are_positive_on_the_targets_side():
    line, labels = torch.arange(6.0)[:, None], torch.tensor([0, 0, 1, 1, 2, 2])
    margins = geodesics.neighbour_margin(
        line[[0, 0]], torch.tensor([0, 2]), examples=line, labels=labels, neighbours=2
    )
    assert margins.tolist() == [2, -4]
    assert geodesics.logit_margin(
        line.T.repeat(2, 1), torch.tensor([5, 1])
    ).tolist() == [1, -4]
    with pytest.raises(ValueError, match="a side with 2"):
        geodesics.neighbour_margin(line, labels, examples=line, labels=labels)
