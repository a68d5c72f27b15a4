import numpy as np
import pytest
import torch
from scipy import optimize

from robustlib.lab import data, equations

TURN = 2 * torch.pi


def plane(size):
    line = TURN * torch.arange(size).double() / size
    return torch.meshgrid(line, line, indexing="ij")


def test_taylor_green_vortices_decay_at_their_exact_rate():
    x, y = plane(32)
    start = 10 * (x.sin() * y.sin())[None]
    end = equations.navier_stokes(start, time=1, viscosity=0.01)
    torch.testing.assert_close(end, start * np.exp(-0.02 * TURN**2))


def test_advection_has_the_slope_worked_out_by_hand():
    # Taylor and Green's vortices are steady, and so blind to this term.
    x, y = plane(32)
    start = (x.sin() + (2 * y).sin())[None]
    slope = (equations.navier_stokes(start, time=1e-6, viscosity=0) - start) / 1e-6
    torch.testing.assert_close(
        slope[0], 1.5 * x.cos() * (2 * y).cos(), atol=1e-5, rtol=0
    )


def test_a_finer_grid_changes_little_and_enstrophy_is_kept_without_viscosity():
    def solve(size, viscosity):
        x, y = plane(size)
        start = (x.sin() + (2 * y).sin() + (x + 3 * y).cos())[None]
        return equations.navier_stokes(start, time=1, viscosity=viscosity)

    coarse, fine = solve(48, 1e-3), solve(96, 1e-3)[:, ::2, ::2]
    torch.testing.assert_close(coarse, fine, atol=1e-3, rtol=0)
    assert solve(48, 0).square().mean() == pytest.approx(1.5, rel=1e-4)


def test_a_plane_wave_splits_in_two_as_dalembert_says():
    def shape(s):
        return torch.exp(torch.sin(s) / 2)

    x, y = plane(64)
    travelled = 0.3 * TURN * 5**0.5
    halves = shape(x + 2 * y - travelled) + shape(x + 2 * y + travelled)
    end = equations.wave(shape(x + 2 * y)[None], time=0.3)
    torch.testing.assert_close(end[0], halves / 2)


@pytest.mark.parametrize("time", [0.1, 0.6])  # the shock forms at 1 / (2π)
def test_burgers_follows_the_characteristics_of_a_sine(time):
    x = torch.arange(1024).double() / 1024
    end = equations.burgers(torch.sin(TURN * x)[None], time=time)[0]
    for place in range(20, 510, 40):  # by symmetry the shock stays at one half
        foot = optimize.brentq(
            lambda s, to: s + time * np.sin(TURN * s) - to, 0, 0.499, (place / 1024,)
        )
        assert end[place] == pytest.approx(np.sin(TURN * foot), abs=4e-3)
        assert end[-place] == pytest.approx(-end[place])


def test_a_shock_moves_at_the_mean_speed_and_a_fan_opens_behind_it():
    x = (torch.arange(400).double() + 0.5) / 400
    end = equations.burgers((x < 0.5).double()[None], time=0.2)[0]
    torch.testing.assert_close(end, (x / 0.2).clamp(max=1) * (x < 0.6))


@pytest.mark.parametrize("name", ["navier-stokes", "wave", "smooth", "shocks"])
def test_fields_are_scaled_and_come_back_from_the_cache(name):
    first, second = data.fields(name), data.fields(name)
    assert [part.square().mean() for part in first.train] == pytest.approx([1, 1])
    assert first.seconds == second.seconds and first.test[1].equal(second.test[1])
