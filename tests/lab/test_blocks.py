import json

import pytest
import torch
from torch import nn

from robustlib import lab
from robustlib.lab import Premise, blocks
from robustlib.lab.blocks import _styles, overview
from robustlib.matching import Nuisance, wrong_direction_control

NUISANCE = Nuisance.from_factor(torch.tensor([[2.0, 0, 0], [0, 1, 0]]))


def line():
    model = nn.Linear(3, 1, bias=False)
    model.weight.data = torch.tensor([[1.0, 2.0, 3.0]])
    return model


@pytest.mark.parametrize(
    ("arm", "expected"),
    [
        ("plain", 0),
        ("matched", 3 * (4 * 1 + 1 * 4)),
        ("isotropic", 3 * 5 / 3 * 14),
        ("two views", 3 * 8 / 2),  # in least squares, half of the matched penalty
    ],
)
def test_each_arm_adds_its_closed_form_to_a_linear_model(arm, expected):
    x = torch.zeros(100_000, 3)
    loss = blocks.arm_loss(arm, nn.MSELoss(), NUISANCE, 3.0, seed=0)
    with lab.seeded(0):
        assert loss(line(), x, x[:, :1]).item() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("seed", [0, 1])
def test_wrong_directions_are_fixed_by_the_seed(seed):
    x = torch.zeros(100_000, 3)
    loss = blocks.arm_loss("wrong direction", nn.MSELoss(), NUISANCE, 1.0, seed=seed)
    expected = wrong_direction_control(NUISANCE, seed=seed).drift(line().weight).item()
    with lab.seeded(0):
        assert loss(line(), x, x[:, :1]).item() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("arm", ["matched", "two views"])
@pytest.mark.parametrize(
    ("positions", "share"), [("shared", 1), ("independent", 1 / 4)]
)
def test_a_layer_is_shifted_at_its_positions(arm, positions, share):
    model = nn.Sequential(line(), nn.Identity(), nn.Flatten(), nn.AvgPool1d(4))
    noise = {"1": Nuisance.isotropic([1], std=1)}
    loss = blocks.arm_loss(arm, nn.MSELoss(), noise, 1.0, seed=0, positions=positions)
    with lab.seeded(0):
        value = loss(model, torch.zeros(50_000, 4, 3), torch.zeros(50_000, 1)).item()
    assert value == pytest.approx(share / (1 if arm == "matched" else 2), rel=0.03)


def test_drift_is_the_mean_over_layers():
    model = nn.Sequential(line(), nn.Identity())
    layers = {"": NUISANCE, "0": Nuisance.isotropic([1], std=2)}
    value = blocks.drift(model, torch.zeros(20_000, 3), layers)
    assert value == pytest.approx((8 + 4) / 2, rel=0.03)


def test_augmentation_shares_a_batch_among_the_shifts_and_scales_them():
    loss = blocks.augmented_loss(nn.MSELoss(), [lambda x: x + 1, lambda x: x + 3], 4.0)
    zeros = torch.zeros(6, 1)
    assert loss(nn.Identity(), zeros, zeros).item() == (2**2 + 6**2) / 2 / 2


def test_the_forecast_finds_the_rank_and_share_that_were_planted(monkeypatch):
    monkeypatch.setenv("ROBUSTLIB_SCALE", "book")
    noise = torch.randn(2000, 40, generator=torch.Generator().manual_seed(0))
    for std, promising in [(3, False), (6, True)]:
        found = blocks.forecast(
            {"": noise * torch.tensor([std] * 2 + [1] * 38)}, rank=8
        )
        assert found.report.loc["", "passes at"] == 2 and found.promising is promising
        share = 2 * std**2 / (2 * std**2 + 38)
        assert found.report.loc["", "share"] == pytest.approx(share, abs=0.02)


def test_no_template_is_in_two_splits():
    for style in blocks.STYLES:
        seen = [
            {blocks.restyle("Cats purr", style, split, n) for n in range(6)}
            for split in _styles._SHARES
        ]
        assert list(map(len, seen)) == [3, 2, 2] and len(set().union(*seen)) == 7
        assert all("ats purr" in text for texts in seen for text in texts)


def test_jitter_only_moves_and_mirrors():
    x = torch.zeros(200, 1, 32, 32)
    x[..., 16, 8] = 1
    with lab.seeded(0):
        image, _, rows, columns = blocks.jitter(x).nonzero().T
    assert image.tolist() == list(range(200)) and set(rows.tolist()) == {*range(13, 20)}
    assert set(columns.tolist()) == {*range(5, 12), *range(20, 27)}


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_the_overview_reads_what_a_block_records(better, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTLIB_SCALE", "book")
    monkeypatch.setenv("ROBUSTLIB_RESULTS", str(tmp_path))
    errors = {"plain": 40, "matched": 10, "isotropic": 30, "wrong direction": 40}
    errors["two views"] = 5

    def score(error):
        return error if better == "lower" else 100 - error

    block = blocks.Block(
        "toy",
        **dict.fromkeys(["data", "reported", "reduced", "shift", "outcome"], "text"),
        metric="score",
        better=better,
        published=(score(20), score(15)),
        forecast=blocks.forecast({"": torch.ones(40, 5)}, rank=1),
    )
    results = lab.compare(
        lambda arm, seed, split: {"score": score(errors[arm] + seed - 2)},
        {arm: {} for arm in errors},
    )
    fine = Premise("anything", 1, above=0)
    block.require(learnt=fine, hurts=fine, active=fine)
    block.conclude(results)
    text = (tmp_path / "toy.json").read_text()
    assert "Infinity" not in text
    (row,) = rows = overview.rows([("page", json.loads(text)), ("other", {})])
    assert row.gain(row.claim("matched", "plain")["difference"]) == pytest.approx(75)
    assert "| **yes** | **yes** | **yes** | no, worse | **yes** |" in overview.controls(
        rows
    )
    assert "| go (over 100) | go (1.00) | **yes** |" in overview.forecasts(rows)
    assert overview.figure(rows).axes[0].lines[-1].get_xdata() == pytest.approx(25)
