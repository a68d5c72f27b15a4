import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.autograd.functional import jacobian

from robustlib import lab
from robustlib.geodesics import LayerFeatures, Pullback


def problem(latent, width, seed=0):
    with lab.seeded(seed):
        network = nn.Sequential(
            nn.Linear(latent, width), nn.Tanh(), nn.Linear(width, 3)
        )
        return network.double(), *torch.randn(2, 4, latent).double()


def gram(function, z):
    slopes = torch.stack(
        [jacobian(lambda row: function(row[None])[0], row) for row in z]
    )
    return slopes.mT @ slopes


@given(st.integers(1, 5), st.integers(1, 7), st.integers(0, 99))
def test_layers_add_their_jacobians_with_the_weights(latent, width, seed):
    network, z, v = problem(latent, width, seed)
    metric = Pullback(LayerFeatures(network, ["1", ""], weights=[1, 5]), z)
    expected = gram(network[:2], z) / width + 5 * gram(network, z) / 3
    torch.testing.assert_close(metric.dense(), expected)
    torch.testing.assert_close(metric.times(v), (expected @ v[..., None])[..., 0])


def test_solving_with_and_without_damping():
    network, z, b = problem(4, 9)
    metric, G = Pullback(network[:2], z), gram(network[:2], z)
    torch.testing.assert_close(metric.solve(b), torch.linalg.solve(G, b))
    shift = 0.1 * torch.einsum("ni,nij,nj->n", b, G, b) / b.square().sum(1)
    damped = torch.linalg.solve(G + shift[:, None, None] * torch.eye(4), b)
    torch.testing.assert_close(metric.solve(b, damping=0.1), damped)
    assert not metric.solve(0 * b).any()


def test_a_singular_metric_does_not_blow_up():
    metric = Pullback(nn.functional.normalize, torch.tensor([[1.0, 2.0, 3.0]]))
    assert metric.solve(torch.eye(1, 3)).norm() < 1e4  # rounding alone would give 1e14


def test_a_latent_too_large_for_a_matrix_still_has_products():
    z = torch.ones(1, 10**6)
    metric = Pullback(lambda z: 3 * z, z)
    torch.testing.assert_close(metric.solve(metric.times(z), iterations=2), z)
    with pytest.raises(ValueError, match="times"):
        metric.dense()


def test_an_activation_in_place_does_not_spoil_the_layer_before():
    network = nn.Sequential(nn.Tanhshrink(), nn.ReLU(inplace=True))
    assert LayerFeatures(network, ["0"])(-torch.ones(1, 1)) < 0
    assert not network[0]._forward_hooks


def test_every_tensor_is_made_on_the_device(as_if_on_a_gpu):
    network, z, b = (part.float() for part in problem(2, 3))
    metric = as_if_on_a_gpu(lambda: Pullback(LayerFeatures(network, ["1"]), z))
    assert (
        as_if_on_a_gpu(metric.dense).is_cpu
        and as_if_on_a_gpu(lambda: metric.solve(b)).is_cpu
    )


def test_bad_layers():
    shared = nn.Tanh()
    with pytest.raises(ValueError, match="one of"):
        LayerFeatures(shared, ["conv"])
    with pytest.raises(ValueError, match="one weight for each"):
        LayerFeatures(shared, [""], weights=[1, 2])
    with pytest.raises(ValueError, match="2 runs"):
        LayerFeatures(nn.Sequential(shared, shared), ["0"])(torch.ones(1, 1))
