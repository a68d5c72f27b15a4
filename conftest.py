"""Every test, doctests included, runs at the smoke scale with an empty cache."""

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTLIB_SCALE", "smoke")
    monkeypatch.setenv("ROBUSTLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ROBUSTLIB_DEVICE", "cpu")
    for name in ("RESULTS", "FRESH", "SOURCE", "REPOSITORY"):
        monkeypatch.delenv(f"ROBUSTLIB_{name}", raising=False)


def pytest_itemcollected(item):
    """A docstring's example must run when pasted, so it sees none of its module."""
    if isinstance(item, pytest.DoctestItem):
        item.dtest.globs = {"__name__": "__main__"}


def pytest_collectstart(collector):
    """A dependency's new warning is no change in what a notebook prints."""
    if hasattr(collector, "skip_compare"):  # one of nbval's
        collector.skip_compare += ("stderr",)
