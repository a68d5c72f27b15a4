import math

import pytest
import torch

from robustlib import lab

ARMS = {"a": {"guess": [0, 1, 2]}, "b": {"guess": [5]}}


@pytest.fixture
def logged(tmp_path):
    """A run that logs its calls to a file, which the cache's key does not see."""
    log, stop = tmp_path / "log", tmp_path / "stop"
    log.touch()

    def run(arm, seed, split, guess, target=1):
        if stop.exists() and len(log.read_text().splitlines()) == 5:
            raise KeyboardInterrupt
        log.write_text(log.read_text() + f"{arm} {seed} {split} {guess}\n")
        best = target if split == "validation" else 2
        return {"error": abs(guess - best), "luck": torch.rand(()), "curve": [seed, 0]}

    return run, lambda: log.read_text().splitlines(), stop


def test_the_search_sees_validation_only_and_test_is_read_once(logged):
    run, calls, _ = logged
    results = lab.compare(run, ARMS, minimize="error", seeds=2)
    assert results.chosen["", "a"] == {"guess": 1}
    assert calls() == [
        *(f"a 0 validation {guess}" for guess in range(3)),
        *("a 0 test 1", "a 1 test 1", "b 0 test 5", "b 1 test 5"),
    ]
    assert results.traces["", "b", 1, "curve"].tolist() == [1, 0]


def test_arms_share_their_luck(logged):
    results = lab.compare(logged[0], ARMS, minimize="error")
    assert results.values("luck", "a").equals(results.values("luck", "b"))
    assert results.values("luck", "a").nunique() == 5


def test_an_interrupted_comparison_resumes(logged):
    run, calls, stop = logged
    stop.touch()
    with pytest.raises(KeyboardInterrupt):
        lab.compare(run, ARMS, minimize="error")
    stop.unlink()
    first = lab.compare(run, ARMS, minimize="error")
    again = lab.compare(run, ARMS, minimize="error")
    assert len(calls()) == len(set(calls())) == 13
    assert first.runs.equals(again.runs) and first.seconds == again.seconds


@pytest.mark.parametrize(("name", "value"), [("SCALE", "book"), ("FRESH", "1")])
def test_another_scale_or_a_fresh_start_runs_again(logged, monkeypatch, name, value):
    run, calls, _ = logged
    lab.compare(run, ARMS, minimize="error")
    monkeypatch.setenv(f"ROBUSTLIB_{name}", value)
    lab.compare(run, ARMS, minimize="error")
    assert len(calls()) == 26


def test_a_damaged_cache_is_recomputed(logged, tmp_path):
    first = lab.compare(logged[0], ARMS, minimize="error")
    victim = next((tmp_path / "cache").rglob("*.npz"))
    victim.write_bytes(victim.read_bytes()[:40])
    with pytest.warns(UserWarning, match="damaged"):
        assert lab.compare(logged[0], ARMS, minimize="error").runs.equals(first.runs)


def test_each_case_is_searched_unless_one_is_named(logged):
    cases = {"low": {"target": 0}, "high": {"target": 2}}
    for search_on, expected in [(None, 2), ("low", 0)]:
        results = lab.compare(
            logged[0], ARMS, minimize="error", cases=cases, search_on=search_on
        )
        assert results.chosen["high", "a"] == {"guess": expected}


def test_a_diverged_setting_never_wins():
    def run(arm, seed, split, rate):
        return {"score": math.nan if rate > 1 else rate}

    results = lab.compare(run, {"a": {"rate": [9, 0, 1]}}, maximize="score")
    assert results.chosen["", "a"] == {"rate": 1}
    with pytest.raises(ValueError, match="must be finite"):
        lab.compare(run, {"a": {"rate": [9]}})


def test_bad_input(logged):
    with pytest.raises(ValueError, match="one metric"):
        lab.compare(logged[0], ARMS)
    with pytest.raises(ValueError, match="got 'eror'"):
        lab.compare(logged[0], ARMS, minimize="eror")
    with pytest.raises(TypeError, match="list of one"):
        lab.compare(logged[0], {"a": {"guess": 1}})
    with pytest.raises(TypeError, match="state_dict"):
        lab.cached(lambda: {"model": torch.nn.ReLU()})


def test_a_summary_leaves_blank_an_arm_that_has_none_of_its_metrics():
    def run(arm, seed, split):
        return {"error": seed} | ({"width": 3} if arm == "network" else {})

    results = lab.compare(run, {"constant": {}, "network": {}}, seeds=2)
    table = results.summary({"width": 0})
    assert table["width"].to_dict() == {"constant": "", "network": "3 ± 0"}
