"""The overview of Part I's blocks says what their records say."""

import math

import pytest

from booktools import ordering
from robustlib.lab.blocks._recipe import OURS, PUBLISHED


def block(better, metric, off=(), **by_arm):
    arms = dict(zip(["plain", *OURS], by_arm.values(), strict=True))
    runs = [
        {"arm": arm, "metric": metric, "value": value}
        for arm, values in arms.items()
        for value in values
    ]
    about = {"metric": metric, "better": better}
    settings = [
        {"arm": arm, "chosen": {"strength": 0 if arm in off else 1}} for arm in arms
    ]
    record = {"replication": about, "runs": runs, "settings": settings}
    return ordering.Block("page", record | {"claims": [{"level": 0.95}]})


def test_an_accuracy_counts_by_what_it_lacks_of_100_on_shared_seeds():
    scores = {"plain": [60, 60, 60], "ours": [90, 90, 90, 0], "iso": [70, 71, 72]}
    row = block("higher", "accuracy", **scores, wrong=[60, 61, 62.1])
    assert row.over_plain("matched", None) == pytest.approx(0.25)
    assert row.steps(OURS, None) == (True, True)


def test_a_logarithm_gives_a_geometric_ratio_and_noise_is_no_order():
    scores = {"plain": [0, 0, 0], "ours": [-3, -2, -2.5], "iso": [-0.1, 0.1, -0.1]}
    row = block("lower", "log error", **scores, wrong=[0, 0, 0])
    assert row.over_plain("matched", None) == pytest.approx(math.exp(-2.5))
    assert row.steps(OURS, None) == (True, False)


def test_a_control_that_was_switched_off_has_all_the_seeds_of_plain_training():
    scores = {"plain": [5] * 8, "ours": [5, 3] * 4, "iso": [5, 5], "wrong": [5, 5]}
    assert block("lower", "error", **scores).steps(OURS, None) == (False, False)
    declined = block("lower", "error", off=OURS[1:], **scores)
    assert declined.steps(OURS, None) == (True, False)


def test_the_figure_and_the_registered_claims_agree():
    rows = [row for row in ordering.blocks() if row.directed]
    assert rows
    for row in rows:
        in_drift = [
            c for c in row.record["claims"] if c["metric"] == "log feature drift"
        ]
        steps = zip(PUBLISHED, PUBLISHED[1:], in_drift, strict=False)
        for arm, versus, claim in steps:
            won = row.beats(arm, versus, claim["metric"])
            assert won == (claim["verdict"] == "reproduced"), row.name
