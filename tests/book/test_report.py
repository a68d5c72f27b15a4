"""The replication report shows what the records hold."""

import json

import pytest

from booktools import ROOT, notebooks, report
from robustlib.lab import scoreboard

PARTS = ["matching", "transport", "proportions", "geodesics"]


def stored(folder):
    ids = [record["id"] for _, record in report.records(folder)]
    files = (notebooks.RESULTS / f"{name}.json" for name in ids)
    return [json.loads(file.read_text(encoding="utf-8")) for file in files]


@pytest.mark.parametrize("folder", PARTS)
def test_each_headline_is_drawn_and_listed_with_its_chapter(folder):
    rows, listed = report.headlines(folder), report.claim_list(folder).splitlines()
    lines = [line for axes in report.forest(rows).axes for line in axes.lines]
    intervals = [list(line.get_xdata()) for line in lines if line.get_linewidth() == 2]
    assert intervals == [row["interval"] for row in rows]
    for row, line in zip(rows, listed, strict=True):
        assert f"</{row['chapter']}>`. **{row['verdict'].title()}**" in line


@pytest.mark.parametrize("folder", PARTS)
def test_the_tally_counts_each_claim_once(folder):
    records = stored(folder)
    rows = [line for line in report.tally(records).splitlines()[2:] if "|" in line]
    counted = sum(int(cell) for row in rows for cell in row.split("|")[2:-1])
    assert counted == sum(len(record["claims"]) for record in records)


@pytest.mark.parametrize("folder", PARTS)
def test_a_paper_has_few_headlines_and_none_is_lost_in_pooling(folder):
    alone, pooled = report.headlines(folder), report.pooled(folder)
    assert 5 <= len(alone) + len(pooled) <= 12
    marked = [c for record in stored(folder) for c in record["claims"] if c["headline"]]
    assert len(alone) + sum(map(len, pooled.values())) == len(marked)


def test_a_record_of_format_1_is_counted_apart():
    record = scoreboard.read_record(ROOT / "tests/released/record-4db576a.json")
    (row,) = [line for line in report.tally([record]).splitlines()[2:] if "|" in line]
    name, *counts = row.split("|")[1:-1]
    assert name.strip() == "Of no stated source"
    assert sum(map(int, counts)) == len(record["claims"])
