import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from torch import nn

from robustlib import lab
from robustlib.lab import data, regression
from robustlib.lab.regression._cno import Activation, resampler

loss_lists = st.lists(st.integers(0, 6) | st.floats(0.01, 50), min_size=1, max_size=12)


@given(loss_lists, st.floats(0.01, 1))
def test_cvar_solves_its_linear_programme(losses, level):
    n, losses = len(losses), torch.tensor(losses, dtype=torch.float64)
    bounds = (0, 1 / (level * n))
    best = optimize.linprog(
        -losses.numpy(), A_eq=np.ones((1, n)), b_eq=[1], bounds=bounds
    )
    assert regression.cvar(losses, level=level) == pytest.approx(-best.fun, abs=1e-6)


@given(loss_lists, st.floats(0.01, 8))
def test_chi_square_meets_its_dual(losses, radius):
    losses = torch.tensor(losses, dtype=torch.float64, requires_grad=True)
    value, flat = regression.chi_square(losses, radius=radius), losses.detach().numpy()

    def dual(t):
        return t + np.sqrt((1 + 2 * radius) * np.mean(np.maximum(flat - t, 0) ** 2))

    best = optimize.minimize_scalar(dual, bounds=(-1e3, 51), options={"xatol": 1e-10})
    assert value.item() == pytest.approx(best.fun, abs=1e-5)
    (weights,) = torch.autograd.grad(value, losses)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert (len(flat) * weights - 1).square().mean() / 2 <= radius + 1e-9


def test_wdrl_has_the_linear_closed_form_and_its_gradient():
    w = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
    x = torch.tensor(np.random.default_rng(0).normal(size=(4, 2)))
    y = x @ w.detach() + torch.tensor([1, -1, 2, 0])
    value, multiplier = regression.wasserstein_risk(lambda x: x @ w, x, y, radius=0.3)
    assert (value.item(), multiplier.item()) == pytest.approx((3.84, 16))
    closed = ((y - x @ w).square().mean().sqrt() + 0.3 * (1 + w @ w).sqrt()) ** 2
    torch.testing.assert_close(*(torch.autograd.grad(v, w) for v in (value, closed)))


def test_wdrl_climbs_to_the_dual_value_of_a_curved_model():
    x = torch.linspace(-2, 2, 5).double()
    y = x.sin() + torch.tensor([0.5, -1, 0.3, 1, -0.2])
    moves = torch.linspace(-2, 2, 8001).double()[:, None]

    def dual(lam):  # the inner maximum by search in x, and in closed form in y
        inner = lam / (lam - 1) * (y - (x + moves).sin()) ** 2 - lam * moves**2
        return lam * 0.2**2 + inner.amax(0).mean().item()

    best = optimize.minimize_scalar(dual, bounds=(1.5, 50))
    found = regression.wasserstein_risk(torch.sin, x, y, radius=0.2, steps=30)
    assert [part.item() for part in found] == pytest.approx(
        [best.fun, best.x], rel=1e-3
    )
    assert (
        regression.wasserstein_risk(torch.sin, x, y, radius=0.2, steps=1)[0] < found[0]
    )


def test_three_steps_of_wdrl_nearly_reach_the_top_on_the_operator():
    with lab.seeded(0):
        model, (x, y) = (
            regression.CNO(8, axes=2, width=4),
            data.fields("navier-stokes").train,
        )
        regression.fit("MSE", model, x, y, lr=1e-2, steps=60, seed=0)
    few, many = (
        regression.wasserstein_risk(model, x, y, radius=0.2, steps=n)[0].item()
        for n in (3, 15)
    )
    assert few == pytest.approx(many, rel=0.01)


def test_calibration_spares_a_lone_outlier_and_keeps_a_hard_region():
    nodes = torch.arange(40)
    ring = torch.cat([torch.stack([nodes, nodes.roll(d)]) for d in (1, 2, 3)], 1)
    losses = torch.zeros(40).double()
    losses[5], losses[15:30] = 2, 2
    plain, calibrated = (
        regression.calibrated_weights(losses, ring, calibration=a, entropy=1, steps=50)
        for a in (0, 2)
    )
    assert plain[5] > 2 and calibrated[5] < 1 < calibrated[15:30].mean()
    assert calibrated.min() >= 0 and calibrated.mean() == pytest.approx(1)


def test_the_flow_climbs_its_free_energy():
    losses = torch.tensor(np.random.default_rng(0).exponential(size=8))
    i, j = edges = torch.combinations(torch.arange(8)).T

    def energy(steps):
        options = {"calibration": 0.7, "entropy": 0.5, "steps": steps}
        q = (
            regression.calibrated_weights(losses, edges, **options) / 8
        ).requires_grad_()
        rough = (q[i] * q[j] * (losses[i] - losses[j]) ** 2).sum() / 7
        value = q @ losses - 0.5 * q @ q.log() - 0.7 * 8 / 2 * rough
        return value.item(), torch.autograd.grad(value, q)[0].std().item()

    values, slopes = zip(*map(energy, [0, 5, 25, 125, 4000]), strict=True)
    assert list(values) == sorted(values) and slopes[-1] < 1e-6


def test_each_noise_has_its_scale_and_hits_the_same_rows():
    clean = torch.linspace(-50, 50, 400 * 1024).view(400, 32, 32)
    kinds = "gaussian", "cauchy", "quantised", "correlated"
    noise = [regression.corrupt(clean, kind, 0.5, seed=1) - clean for kind in kinds]
    rows = noise[0].flatten(1).any(1)
    assert rows.sum() == 120 and all(n.flatten(1).any(1).equal(rows) for n in noise)
    white, heavy, rounded, smooth = (n[rows] for n in noise)
    sizes = [white.std(), heavy.abs().median(), rounded.abs().max(), smooth.std()]
    assert sizes == pytest.approx([0.5, 0.5, 0.25, 0.5], rel=0.05)
    for axis in (1, 2):
        together = (smooth * smooth.roll(4, axis)).mean() / smooth.var()
        assert together == pytest.approx(0.61, abs=0.04)


@pytest.mark.parametrize(("before", "after"), [(8, 16), (16, 8), (32, 8)])
def test_resampling_is_exact_for_slow_waves_and_drops_fast_ones(before, after):
    def wave(k, size):
        return torch.sin(2 * torch.pi * k * torch.arange(size) / size + 1)

    signal = wave(3, before) + (wave(5, before) if before > after else 0)
    torch.testing.assert_close(signal @ resampler(before, after), wave(3, after))


def test_the_activation_aliases_far_less_than_a_plain_one():
    def field(size):
        t = 2 * torch.pi * torch.arange(size) / size
        return (torch.sin(5 * t[:, None] + 1) + torch.cos(3 * t + 2))[None, None]

    down, plain = resampler(512, 16), nn.LeakyReLU(0.2)
    exact = down.T @ plain(field(512)) @ down
    ours = Activation(16, 16)(field(16))[..., 1:-1, 1:-1]
    assert (ours - exact).norm() < (plain(field(16)) - exact).norm() / 3


@pytest.mark.parametrize("axes", [1, 2])
def test_the_operator_commutes_with_shifts(axes):
    with lab.seeded(0):
        model, x = regression.CNO(16, axes=axes, width=2), torch.randn(2, *[16] * axes)
    torch.testing.assert_close(model(x.roll(4, 1)), model(x).roll(4, 1))


def test_the_forecast_follows_the_level_and_scale_of_each_series():
    with lab.seeded(0):
        model, x = regression.TSMixer(3, past=12, future=4), torch.randn(2, 3, 12)
    level = torch.tensor([[5.0], [0.0], [-2.0]])
    torch.testing.assert_close(
        model(3 * x + level), 3 * model(x) + level, atol=1e-3, rtol=0
    )


OPTIONS = {name: {} for name in regression.LOSSES} | {
    "WDRL": {"radius": 0.01},
    "CVaR": {"level": 0.5},
    "chi-square": {"radius": 0.1},
    "GCDRO-style": {"calibration": 1},
}


@pytest.mark.parametrize("method", OPTIONS)
def test_every_method_learns_a_clean_line(method):
    with lab.seeded(0):
        model, x = nn.Linear(3, 3), torch.randn(32, 3)
        settings = {
            "lr": 0.1,
            "steps": 120,
            "batch_size": 2 if "WBM" in method else 8,
        }
        seen = regression.fit(
            method, model, x, x, seed=0, **settings, **OPTIONS[method]
        )
    assert regression.error(model, x, x) < 0.05 and seen.repaired == 0


def test_load_windows_follow_each_other_and_keep_to_their_splits():
    train, validation, _, _ = data.ett(past=8, future=4)
    assert train[1][0].equal(train[0][4, :, -4:])
    assert validation[0][0, :, -4:].equal(train[1][-1])
