import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d

from robustlib import lab
from robustlib.lab import data, explain
from robustlib.lab.data._leaves import _cut_out
from robustlib.lab.explain._generators import _Modulated

SAME, START, ONE = nn.Identity(), torch.zeros(1, 2), torch.tensor([1])


def diagonal(x):
    return torch.stack([0 * x[:, 0], 4 * (x.sum(1) - 2)], 1)


def stiff(x):
    return x * torch.tensor([1.0, 3.0])


@pytest.mark.parametrize(
    ("walk", "features", "options", "end"),
    [
        (explain.vsgd, (), {}, [1, 1]),
        (explain.rsgd, (stiff,), {"damping": 0}, [1.8, 0.2]),
    ],
)
def test_each_walk_ends_at_the_nearest_flip_of_its_metric(walk, features, options, end):
    z, valid = walk(diagonal, SAME, *features, START, ONE, **options)
    assert valid and z[0].tolist() == pytest.approx(end, abs=0.03)


def test_revise_spares_the_coordinate_that_is_not_worth_its_price():
    def uneven(x):
        return torch.stack([0 * x[:, 0], x @ torch.tensor([4.0, 1.0]) - 8], 1)

    z, valid = explain.revise(uneven, SAME, START, ONE, strength=1.5, step=0.02)
    assert valid and z[0].tolist() == pytest.approx([2, 0], abs=0.03)


def test_a_walk_reports_each_row_and_leaves_a_valid_start_alone():
    start = torch.tensor([[3.0, 3.0], [0.0, 0.0], [-50.0, 0.0]])
    z, valid = explain.vsgd(diagonal, SAME, start, ONE.repeat(3), confidence=0.9)
    assert valid.tolist() == [True, True, False] and z[0].equal(start[0])
    assert diagonal(z).softmax(1)[1, 1] == pytest.approx(0.9, abs=2e-3)


def test_modulation_is_a_convolution_with_each_images_own_unit_filters():
    with lab.seeded(0):
        layer, x, w = _Modulated(3, 5), torch.randn(2, 3, 6, 6), torch.randn(2, 64)
    filters = layer.weight * (1 + layer.style(w))[1, :, None, None]
    filters = filters / filters.flatten(1).norm(dim=1)[:, None, None, None]
    torch.testing.assert_close(layer(x, w)[1], conv2d(x[1], filters, padding=1))


def test_the_attack_finds_a_linear_models_exact_robust_accuracy():
    with lab.seeded(0):
        model, x = nn.Linear(5, 2, bias=False), 0.3 + 0.4 * torch.rand(200, 5)
        model.weight.data -= model.weight.data.mean(1, keepdim=True)
    normal, y = model.weight[1] - model.weight[0], model(x).argmax(1)
    safe = (x @ normal).abs() / normal.norm() > 0.1
    assert 20 < safe.sum() < 180
    assert explain.robust_accuracy(model, x, y, radius=0.1) == safe.sum() / 2


def test_networks_come_back_from_the_cache_and_queries_follow_the_seed():
    first, second = (explain.Studio("leaves").prepare("VAE") for _ in range(2))
    assert first.seconds == second.seconds
    a, b, c = (
        s.queries("VAE", "test", 4, seed=n)
        for s, n in [(first, 0), (second, 0), (first, 1)]
    )
    assert a.start.equal(b.start) and not a.start.equal(c.start)


def test_a_failure_is_left_out_or_counts_as_its_anchor():
    studio = explain.Studio("digits")
    asked, valid = studio.queries("VAE", "test", 2, seed=0), torch.tensor([True, False])
    left_out, counted = (
        explain.scores(studio, "VAE", asked, asked.start, valid, fallback=f)
        for f in (False, True)
    )
    images = studio.generator("VAE")(torch.stack([asked.start[1], asked.anchor[1]]))
    assert left_out["valid"] == 50 and left_out["L2"] == 0
    assert counted["L2"] == pytest.approx(
        images[0].dist(images[1]).item() / 2, rel=1e-3
    )


@pytest.mark.parametrize("name", ["leaves", "faces"])
def test_a_gallerys_layers_count_equally_and_its_seeds_take_turns(name):
    gallery = explain.Gallery(name)
    layers = gallery.features["robust"].by_layer(gallery.train.x)
    assert [2 * maps.var(0).sum().item() for maps in layers] == pytest.approx(
        [1 / 3] * 3, rel=1e-3
    )
    x, y = gallery.held_out["test"]
    start, target, anchor = gallery.queries("test", 2, seed=1)
    torch.testing.assert_close(start, gallery.generator.encode(x[2:4]))
    assert (target != y[2:4]).all()
    rows = (anchor[:, None] == gallery.examples).all(2).byte().argmax(1)
    assert gallery.train.y[rows].equal(target)


def test_a_gallery_counts_a_failure_as_its_anchor_and_the_nearest_example_as_one():
    gallery = explain.Gallery("faces")
    queries = gallery.queries("test", 3, seed=0)
    real, always = gallery.train.x[gallery.nearest(queries)], torch.ones(3).bool()
    assert gallery.scores(queries, real, always, "test")["ratio"] == pytest.approx(1)
    before, anchors = map(gallery.generator, (queries.start, queries.anchor))
    failed = gallery.scores(queries, before, ~always, "test")
    assert failed["valid"] == failed["accepted"] == 0
    assert failed["L2"] == pytest.approx(
        (anchors - before).flatten(1).norm(dim=1).mean()
    )


def test_a_faces_class_changes_only_its_mouth_or_its_eyes():
    frown, smile, glasses = (
        data.drawn_faces(20, seed=0, classes=torch.full([20], c)).x for c in range(3)
    )
    mouth, eyes = (
        (other != frown).any((0, 1, 3)).nonzero() for other in (smile, glasses)
    )
    assert mouth.min() >= 18 and eyes.min() >= 8 and eyes.max() <= 20


def test_a_leaf_is_cut_out_and_stood_upright():
    v, u = torch.meshgrid(
        torch.arange(128.0) - 70, torch.arange(128.0) - 60, indexing="ij"
    )
    lying = torch.hypot(u / 40, v / 16) < 1
    green, pink = torch.tensor([[60.0, 120, 40], [190, 150, 140]])[..., None, None]
    cut = _cut_out(green.where(lying, pink))
    leaf = cut[1] > 60
    assert cut[0].max() < 61  # no paper is left
    assert leaf.any(1).sum() == pytest.approx(128 / 1.1, abs=3)
    assert leaf.any(0).sum() == pytest.approx(0.4 * 128 / 1.1, abs=3)
