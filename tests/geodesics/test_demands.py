"""Typical ends, fixed coordinates, bounds, and the plot."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import logsumexp
from torch import nn

from robustlib.geodesics import counterfactual
from robustlib.geodesics._typical import _fit, _Mixture

SAME = nn.Identity()


def sum_beyond(edge, weights=(1.0, 1.0)):
    def logits(x):
        return torch.stack([0 * x[:, 0], 4 * (x @ x.new_tensor(weights) - edge)], 1)

    return logits


def cloud(centre, root, count=3000):
    noise = np.random.default_rng(0).normal(size=(count, len(centre)))
    return torch.tensor(np.array(centre) + noise @ np.array(root).T)


def ask(classifier, start, generator=SAME, **options):
    start = torch.tensor([start], dtype=torch.float64)
    return counterfactual(
        classifier, generator, SAME, start, 1, iterations=40, **options
    )


def test_a_mixtures_marginal_density_agrees_with_scipy():
    points = cloud([1, 2, 3], [[1, 0, 0], [1, 1, 0], [0, 2, 1]], 300).sinh().numpy()
    fitted, kept = _fit(points, 0), np.array([True, False, True])
    ours = _Mixture.of(fitted, kept, torch.tensor(points))
    parts = [
        math.log(w)
        + stats.multivariate_normal(m[kept], c[kept][:, kept]).logpdf(points[:, kept])
        for w, m, c in zip(
            fitted.weights_, fitted.means_, fitted.covariances_, strict=True
        )
    ]
    assert ours.log_density(torch.tensor(points)).numpy() == pytest.approx(
        logsumexp(parts, 0)
    )


@pytest.mark.parametrize("typicality", [0.2, 0.5])
def test_the_end_is_the_nearest_point_of_the_dense_region(typicality):
    # A round Gaussian's top share 1 - t is a disc of radius sqrt(-2 log t). The start's
    # margin is already the examples' median.
    real = cloud([6, 0], np.eye(2))
    found = ask(
        sum_beyond(-20, (1, 0)), [6.0, 9.0], examples=real, typicality=typicality
    )
    radius = math.sqrt(-2 * math.log(typicality))
    assert found.valid and found.latent[0].tolist() == pytest.approx(
        [6, radius], abs=0.2
    )


def test_the_end_is_as_unmistakable_as_the_examples():
    found = ask(sum_beyond(1, (1, 0)), [0.0, 0.0], examples=cloud([6, 0], np.eye(2)))
    assert found.latent[0, 0].item() == pytest.approx(6, abs=0.1)  # their median margin


def test_typicality_is_judged_given_the_fixed_coordinates():
    # Given x = 2, y is normal round 2 with a spread of a half. No point there has the
    # median of the joint density.
    real = cloud([0, 0], [[1, 0], [1, 0.5]])
    found = ask(sum_beyond(-20), [2.0, -3.0], examples=real, mutable=[False, True])
    assert found.valid and found.latent[0, 0] == 2
    assert found.latent[0, 1].item() == pytest.approx(2 - 0.5 * 0.674, abs=0.25)


def test_a_minority_is_compared_with_its_own_members():
    # Its values are lower and more spread, so it would fail the majority's levels.
    most, few = (
        cloud([0, 5], np.diag([0, 0.4]), 800),
        cloud([1, 2], np.diag([0, 1.5]), 200),
    )
    start = torch.tensor([[0.0, -9], [1, -9]]).double()
    options = {"examples": torch.cat([most, few]), "mutable": [False, True]}
    found = counterfactual(sum_beyond(-5, (0, 1)), SAME, SAME, start, 1, **options)
    assert found.valid.all()
    assert found.latent[:, 1].tolist() == pytest.approx([5, 2], abs=0.25)  # the medians


def test_a_saturated_classifier_does_not_rule_out_every_end():
    def chances(x):
        return torch.stack([0 * x[:, 0], 900 * (x[:, 0] - 1)], 1).softmax(1)

    found = ask(chances, [0.0, 0.0], examples=cloud([6, 0], np.eye(2)))
    edge = 6 - math.sqrt(2 * math.log(2))  # of the denser half
    assert found.valid and found.latent[0, 0].item() == pytest.approx(edge, abs=0.2)


def test_a_typicality_that_no_example_has_draws_a_warning():
    with pytest.warns(UserWarning, match="no example of class 1 passes"):
        ask(
            sum_beyond(1),
            [0.0, 0.0],
            examples=cloud([6, 0], np.eye(2)),
            typicality=0.95,
        )


def test_the_units_of_the_latents_do_not_change_what_is_typical():
    real, unit = cloud([6, 0], np.eye(2)), torch.tensor([2.0, 0.5]).double()
    plain = ask(sum_beyond(1), [0.0, -3.0], examples=real)
    scaled = ask(sum_beyond(1), [0.0, -1.5], lambda z: z / unit, examples=real * unit)
    torch.testing.assert_close(scaled.image, plain.image, atol=0.1, rtol=0)


@pytest.mark.parametrize("anchor", [None, torch.tensor([[5.0, 5.0]]).double()])
@pytest.mark.parametrize("mask", [list, np.array, torch.tensor, pd.Series])
def test_a_fixed_coordinate_never_moves(anchor, mask):
    found = ask(sum_beyond(2), [0.3, 0.0], mutable=mask([False, True]), anchor=anchor)
    assert (found.path(torch.linspace(0, 1, 50))[..., 0] == 0.3).all()
    assert found.valid and found.latent[0, 1].item() == pytest.approx(1.7, abs=0.01)


def test_the_generator_sees_nothing_outside_the_bounds_and_the_end_is_the_best_inside():
    def strict(z):
        assert (z[:, 0] <= 0.5).all() and (z >= 0).all()
        return z

    found = ask(sum_beyond(3), [0.0, 0.0], strict, bounds=(0, [0.5, math.inf]))
    strict(found.path.waypoints[0])
    assert found.valid  # the nearest valid point of the box is (0.5, 2.5)
    assert found.latent.norm().item() == pytest.approx(math.hypot(0.5, 2.5), rel=0.02)


def test_a_goal_beyond_the_bounds_is_reported_as_a_failure():
    found = ask(sum_beyond(3), [0.0, 0.0], bounds=(None, 1))
    assert not found.valid and found.latent.max() <= 1


def test_rows_do_not_depend_on_each_other():
    real = cloud([0, 0], 3 * np.eye(2), 400)
    start, target = torch.tensor([[-4.0, 0], [5, 1]]).double(), torch.tensor([1, 0])
    task = sum_beyond(0), SAME, SAME
    both = counterfactual(*task, start, target, examples=real)
    alone = counterfactual(*task, start[1:], target[1:], examples=real)
    assert both.valid.all()
    torch.testing.assert_close(both.latent[1:], alone.latent, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": cloud([-9, -9], np.eye(2))}, "got 0 in class 1"),
        ({"examples": cloud([9, 9], np.zeros((2, 2)))}, "got 1 in class 1"),
        ({"examples": cloud([9, 9, 9], np.eye(3))}, "with 2 coordinates"),
        ({"examples": cloud([9, math.nan], np.eye(2))}, "finite"),
        ({"typicality": 1, "examples": cloud([9, 9], np.eye(2))}, "below 1"),
        ({"typicality": 0.9}, "needs examples"),
        ({"mutable": [0, 1]}, "not positions"),
        ({"mutable": [True]}, "each of 2"),
        ({"mutable": [False, False]}, "False for all"),
        ({"bounds": 0}, "a pair"),
        ({"bounds": (1, 2)}, "start must lie within bounds"),
        ({"bounds": (1, -1)}, "at most"),
        ({"bounds": (math.nan, 1)}, "at most"),
        ({"bounds": ([0, None], 1)}, "math.inf"),
    ],
)
def test_bad_demands_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ask(sum_beyond(2), [0.0, 0.0], **options)


@pytest.fixture
def found():
    start = torch.tensor([[0.0, 0, 0, 0], [0.1, 0, 0, 0]])
    classifier = sum_beyond(0.5, (1, 0, 0, -2))
    yield counterfactual(classifier, SAME, SAME, start, 1)
    plt.close("all")


def test_a_tables_plot_ranks_the_changes_and_keeps_names_as_text(found):
    figure = found.plot([1], names=["$a$", "b", "c", r"$\nosuch$"], labels=["x", "y"])
    figure.canvas.draw()
    (panel,) = figure.axes
    change = found.image[1] - found.frames[1, 0]
    assert [bar.get_width() for bar in panel.patches[:2]] == change[[3, 0]].tolist()
    assert [t.get_text() for t in panel.get_yticklabels()][:2] == [r"$\nosuch$", "$a$"]
    assert panel.get_ylabel() == "y"


def test_a_pictures_plot_runs_from_start_to_end_and_marks_failures(found):
    found.valid[1] = False
    panels = np.reshape(found.plot(shape=(2, 2)).axes, (2, -1))
    start, end, difference = (panels[0, k].images[0].get_array() for k in (0, -2, -1))
    span = 1 - found.frames.min().item()  # pictures are scaled to fit 0 to 1
    change = (found.image[0] - found.frames[0, 0]).view(2, 2).numpy() / span
    assert np.allclose(end - start, change, atol=1e-6) and np.allclose(
        difference, change
    )
    assert [p.get_ylabel() for p in panels[:, 0]] == ["row 0", "row 1\n(not valid)"]


@pytest.mark.parametrize(
    "options",
    [
        {"rows": 0},
        {"rows": [2]},
        {"shape": (3, 3)},
        {"shape": (4, 1, 1)},
        {"names": "abcd"},
    ],
)
def test_bad_plots_are_refused(found, options):
    with pytest.raises(ValueError, match="must"):
        found.plot(**options)
