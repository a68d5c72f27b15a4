"""Timings, run by ``make benchmark``. Each module's ``measure`` yields table rows."""

from pathlib import Path

NAMES = ["matching", "transport", "proportions", "geodesics"]
RECORDS = Path(__file__).parent / "results"
