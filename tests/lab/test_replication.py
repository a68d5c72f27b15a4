"""The published recipe, its drifts and its claims."""

import json
import math

import pytest
import torch
from torch import nn

from robustlib import lab
from robustlib.lab import Premise, blocks, networks, pretrained, scoreboard
from robustlib.matching import Nuisance

ABOUT = dict.fromkeys(["data", "reported", "reduced", "shift"], "text")


def slope(recipe, task, penalty):
    penalty = torch.tensor(penalty, requires_grad=True)
    return torch.autograd.grad(recipe.total(torch.tensor(task), penalty), penalty)[0]


def test_pmh_warms_up_over_a_third_and_keeps_its_gradient_under_the_cap():
    recipe = blocks.Recipe("PMH, isotropic", 2.0, features=["0"], steps=12)
    slopes = [slope(recipe, 10.0, 1.0).item() for _ in range(5)]
    assert slopes == pytest.approx([0.5, 1, 1.5, 2, 2])
    assert slope(recipe, 10.0, 6.0) == pytest.approx(0.3 * 10 / 6)


def test_our_variant_has_no_cap_and_reads_the_outputs():
    recipe = blocks.Recipe("isotropic", 2.0, features=["0"], steps=12)
    assert slope(recipe, 1.0, 100.0) == 2 and "layers" not in recipe.options


@pytest.mark.parametrize("family", ["", "PMH, "])
def test_an_arms_name_chooses_its_directions(family):
    nuisance = Nuisance.from_factor(torch.tensor([[2.0, 0, 0, 0]]))

    def matrix(kind):
        recipe = blocks.Recipe(family + kind, 1.0, features=["0"], steps=1)
        return recipe.directions(nuisance, 0).dense().cpu()

    torch.testing.assert_close(matrix("isotropic"), torch.eye(4))
    wrong = matrix("wrong direction")
    assert torch.linalg.eigvalsh(wrong)[-1] == pytest.approx(4) and wrong[0, 0] < 3.9
    assert matrix("pixel-isotropic").equal(nuisance.dense())


def test_an_offset_fools_the_feature_drift_and_not_the_drift_over_spread():
    x = torch.randn(4000, 50, generator=torch.Generator().manual_seed(0))
    shifted = x + 0.1 * torch.randn(x.shape, generator=torch.Generator().manual_seed(1))
    model, found = nn.Sequential(nn.Linear(50, 50)), []
    for offset in (0.0, 10.0):
        model[0].weight.data, model[0].bias.data = (
            torch.eye(50),
            torch.full([50], offset),
        )
        drifts = blocks.drifts(model, x, shifted, ["0"])
        found.append([math.exp(value) for value in drifts.values()])
    assert found[0] == pytest.approx([0.01, 0.01, 0.01], rel=0.05)
    assert found[1] == pytest.approx([0.0001, 0.01, 0.01], rel=0.05)


def test_unpaired_drift_compares_the_means_of_the_classes_that_both_have():
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    model[0].weight.data.fill_(1)
    clean, shifted = torch.tensor([[1.0], [3], [5]]), torch.tensor([[9.0], [4], [77]])
    classes = torch.tensor([0, 0, 1]), torch.tensor([1, 0, 2])
    found = blocks.drifts(model, clean, shifted, ["0"], classes=classes)
    assert math.exp(found["log output drift"]) == pytest.approx((2**2 + 4**2) / 2 / 4)


def test_pooled_shows_the_mean_and_passes_the_maps_on():
    model = nn.Sequential(nn.Linear(2, 2), networks.Pooled(1))
    x = torch.arange(12.0).view(2, 3, 2)
    (means,) = blocks.features_of(model, x, ["1.mean"])
    torch.testing.assert_close(means, model[0](x).mean(1))
    assert model(x).equal(model[0](x))


def test_a_control_takes_its_leaders_choice_and_is_never_searched():
    def run(arm, seed, split, strength):
        assert (arm, split) != ("control", "validation")
        return {"error": abs(strength - (2 if arm == "method" else 3))}

    arms = {"control": "method", "method": {"strength": [1, 2, 3]}}
    results = lab.compare(run, arms, minimize="error", seeds=2)
    assert results.chosen == {("", arm): {"strength": 2} for arm in arms}
    with pytest.raises(ValueError, match="'control' follows"):
        lab.compare(run, {"control": "absent", "method": {}})


def test_a_reported_gain_sets_a_claims_sign_and_narrows_its_tie():
    block = blocks.Replication(
        "toy",
        **ABOUT,
        metric="log error",
        better="lower",
        rival="two views",
        forecast=blocks.forecast({"": torch.ones(40, 5)}, rank=1),
        gains={"PMH, isotropic": 0.02},
        claimed=["drift"],
        seed_limit=5,
    )
    against_plain, against_isotropic, in_drift, *_ = block.claims
    assert (against_plain.expect, against_plain.tie_margin) == ("lower", 0.05)
    assert (against_isotropic.expect, against_isotropic.tie_margin) == ("higher", 0.01)
    assert against_plain.source == "extension" and in_drift.headline


def test_a_replication_is_searched_tabled_and_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTLIB_SCALE", "book")
    monkeypatch.setenv("ROBUSTLIB_RESULTS", str(tmp_path))
    options = {"metric": "error", "better": "lower", "rival": "plain", "forecast": None}
    block = blocks.Replication("toy", **ABOUT, **options, seed_limit=5)

    def run(arm, seed, split, strength=0.0):
        names = "log feature drift", "log feature drift over spread", "log output drift"
        drift = math.log((1 + seed % 7) / (1 + strength))
        return dict.fromkeys(names, drift) | {"error": abs(strength - 3) + seed % 7}

    results = lab.compare(run, blocks.lineup(matched=1), minimize="error", settle=block)
    table = block.table(results, {"error": 0})
    assert table["strength"].tolist() == ["", "3", "4"]
    assert table["feature drift"].tolist() == ["1.00", "0.25", "0.20"]
    assert block.active(results).values == pytest.approx(0.75)
    fine = Premise("anything", 1, above=0)
    block.require(learnt=fine, hurts=fine, active=fine)
    block.conclude(results)
    record = scoreboard.read_record(tmp_path / "toy.json")
    assert record["replication"]["rival"] == "plain" and json.dumps(record)
    verdicts = [claim["verdict"] for claim in record["claims"]]
    assert verdicts == ["reproduced", "contradicted", "reproduced"]


def test_answer_states_score_an_answer_as_the_whole_model_does():
    turns = [("Why?", "Because it is so."), ("Who is there?", "Nobody.")]
    found = pretrained.answer_states(turns)
    top, seen = pretrained.ChatTop().eval(), []
    with top.meaning.register_forward_hook(lambda _, __, mean: seen.append(mean)):
        top(pretrained.chat_states(turns))
    real = found["words"] >= 0
    means = found["states"].sum(1) / real.sum(1, keepdim=True)
    torch.testing.assert_close(means, seen[0], atol=0.05, rtol=0.05)
    ids = pretrained.chat_states(turns)[..., -1].long()
    words = found["vectors"][found["words"][real]]
    torch.testing.assert_close(words, top.words.weight[ids[ids > 0]])
