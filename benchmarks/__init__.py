"""Timings, run by ``make bench``. Each module's ``measure`` yields table rows."""

from pathlib import Path

NAMES = ["matching", "transport", "proportions", "geodesics", "growth"]
RECORDS = Path(__file__).parent / "results"
