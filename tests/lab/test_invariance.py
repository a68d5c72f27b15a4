import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from robustlib import lab
from robustlib.lab import invariance

with lab.seeded(0):
    X, Y = torch.randn(40, 4).double(), torch.randint(2, (40,))
    LINEAR = nn.Linear(4, 2).double()
GAP = (LINEAR.weight[1] - LINEAR.weight[0]).detach()


def test_coral():
    target = X.flip(1).cumsum(1) + 3
    gap = np.cov(target.T) - np.cov(X.T)
    assert invariance.coral_loss(X, target).item() == pytest.approx((gap**2).sum())
    aligned = invariance.coral_align(X, target, ridge=0)
    assert invariance.coral_loss(aligned, target) < 1e-20
    torch.testing.assert_close(aligned.mean(0), target.mean(0))


@pytest.mark.parametrize(("norm", "dual"), [("linf", 1), ("l2", 2)])
def test_pgd_reaches_the_worst_case_of_a_linear_model(norm, dual):
    margins = (2 * Y - 1) * LINEAR(X).diff()[:, 0]
    worst = F.softplus(0.3 * GAP.norm(dual) - margins).mean()
    torch.testing.assert_close(
        invariance.pgd_loss(LINEAR, X, Y, radius=0.3, norm=norm), worst
    )


def test_pgd_respects_the_limits_and_leaves_the_model_alone():
    model, x = nn.Sequential(nn.BatchNorm1d(4), LINEAR).double(), X.clamp(0, 1)
    found = invariance.pgd_attack(model, x, Y, radius=0.3, limits=(0, 1))
    torch.testing.assert_close(
        found, (x - 0.3 * (2 * Y - 1)[:, None] * GAP.sign()).clamp(0, 1)
    )
    assert model.training and model[0].num_batches_tracked == 0
    assert LINEAR.weight.grad is None


def test_vat_finds_the_top_direction_of_the_fisher_information():
    chances = LINEAR(X).softmax(1)
    expected = (chances.prod(1) * GAP.square().sum()).mean() * 0.01**2 / 2
    torch.testing.assert_close(
        invariance.vat_loss(LINEAR, X, radius=0.01), expected, rtol=0.01, atol=0
    )


@pytest.mark.parametrize(
    ("risk", "targets"), [(F.cross_entropy, Y), (F.mse_loss, X[:, :2])]
)
def test_irm_is_the_squared_slope_of_a_dummy_scale(risk, targets):
    one, parts = (
        torch.ones((), requires_grad=True),
        (LINEAR(X).split(25), targets.split(25)),
    )
    slopes = [
        torch.autograd.grad(risk(one * o, t), one)[0]
        for o, t in zip(*parts, strict=True)
    ]
    assert invariance.irm_penalty(*parts).item() == pytest.approx(
        sum(s**2 for s in slopes).item(), rel=1e-5
    )


def test_the_contrastive_loss_from_all_pairs():
    distances, same = torch.pdist(X), torch.pdist(Y[:, None].double()) == 0
    expected = (
        distances[same].square().mean() + (3 - distances[~same]).relu().square().mean()
    )
    torch.testing.assert_close(invariance.contrastive_loss(X, Y, margin=3), expected)


def test_dpo_is_logistic_regression_on_the_implied_rewards():
    policy, reference = X[:, :2], X[:, 2:]
    expected = F.cross_entropy(0.3 * (policy - reference), 0 * Y)
    torch.testing.assert_close(
        invariance.dpo_loss(policy, reference, beta=0.3), expected
    )


def test_vat_for_regression_finds_the_steepest_direction():
    model = nn.Linear(2, 1)
    model.weight.data = torch.tensor([[3.0, 4.0]])
    value = invariance.vat_loss(model, torch.zeros(5, 2), radius=2, regression=True)
    assert value.item() == pytest.approx((2 * 5) ** 2, rel=1e-4)


def test_a_random_start_leaves_a_flat_spot_and_stays_in_the_ball():
    x, y = torch.zeros(50, 2), torch.zeros(50, dtype=torch.long)
    assert invariance.pgd_attack(torch.square, x, y, radius=0.5).equal(x)
    found = invariance.pgd_attack(torch.square, x, y, radius=0.5, random_start=True)
    assert found[:, 1].abs().eq(0.5).all() and found.abs().max() <= 0.5
