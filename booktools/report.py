"""The replication report: for each paper, what held, from the experiments' records."""

import functools
import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import Any

import yaml
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from booktools import ROOT, notebooks
from robustlib.lab import scoreboard
from robustlib.lab.scoreboard import _COLOURS, _effect

Row = dict[str, Any]
_SOURCES = {
    "headline": "The paper's headlines",
    "paper": "Its other claims",
    "extension": "Its claims, in new settings",
    "ours": "The book's own",
    None: "Of no stated source",  # records of format 1
}
# The standard claims of Part I's blocks, and how their texts begin.
_POOLED = {
    "In feature drift, PMH is below isotropic": "PMH is lower than PMH, isotropic",
    "In feature drift, isotropic is below wrong directions": "PMH, isotropic is lower",
    "In the task, PMH beats plain training": "PMH is (higher|lower) than plain",
}
_MARKERS = {"reproduced": "o", "contradicted": "X", "tie": "s", "inconclusive": "D"}


@functools.cache
def papers() -> dict[str, Any]:
    path = ROOT / "book" / "reference" / "papers.yml"
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def records(folder: str = "") -> list[tuple[str, Row]]:
    """Each record with its chapter, in reading order: all, or those of one part."""
    found = []
    for path in notebooks.paths("experiment"):
        if folder in ("", path.parent.name):
            for name in notebooks.read(path).metadata.robustlib.get("records", []):
                record = scoreboard.read_record(notebooks.RESULTS / f"{name}.json")
                found.append((notebooks.page_of(path), record))
    return found


def headlines(folder: str) -> list[Row]:
    """The headline claims that stand alone, with those of one ``unit`` together."""
    rows = [
        claim | {"chapter": chapter, "record": record, "unit": claim["metric"]}
        for chapter, record in records(folder)
        for claim in record["claims"]
        if claim.get("headline") and not _pooled_as(claim, record)
    ]
    units = list(dict.fromkeys(row["unit"] for row in rows))
    return sorted(rows, key=lambda row: units.index(row["unit"]))


def pooled(folder: str) -> dict[str, list[Row]]:
    """The headline claims that a paper makes of block after block, by their name."""
    found: dict[str, list[Row]] = {}
    for _, record in records(folder):
        for claim in record["claims"]:
            if claim.get("headline") and (name := _pooled_as(claim, record)):
                found.setdefault(name, []).append(claim)
    return dict(sorted(found.items()))


def _pooled_as(claim: Row, record: Row) -> str | None:
    if "replication" not in record:
        return None
    return next(
        (n for n, text in _POOLED.items() if re.match(text, claim["text"])), None
    )


def forest(rows: Sequence[Row]) -> Figure:
    """One line for each claim, and one axis for each unit."""
    numbered = list(enumerate(rows, 1))
    panels = [list(g) for _, g in itertools.groupby(numbered, lambda n: n[1]["unit"])]
    height = 0.52 * len(rows) + 0.55 * len(panels)
    figure = Figure(figsize=(5.6, height), layout="constrained")
    grid = figure.subplots(
        len(panels), squeeze=False, height_ratios=[*map(len, panels)]
    )
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        for line, (number, row) in enumerate(panel):
            _draw(axes, line, number, row)
        left, right = axes.get_xlim()
        for line, (_, row) in enumerate(panel):
            _shade_region(axes, line, row, left, right)
        axes.set(xlim=(left, right), ylim=(len(panel) - 0.75, -0.75), yticks=[])
        axes.set_xlabel(f"difference in {panel[0][1]['unit']}")
        axes.spines[["top", "left", "right"]].set_visible(False)
    return figure


def _draw(axes: Axes, line: int, number: int, row: Row) -> None:
    colour = _COLOURS[row["verdict"]]
    axes.plot([0, 0], [line - 0.2, line + 0.2], color="black", linewidth=0.9)
    axes.plot(row["interval"], [line, line], color=colour, linewidth=2)
    axes.plot(row["difference"], line, _MARKERS[row["verdict"]], color=colour)
    if row["reported"] is not None:
        axes.plot(row["reported"], line, "*", color="black", markersize=9)
    across = axes.get_yaxis_transform()  # x in the axes' own units, y in lines
    text = row["text"].removesuffix(f" in {row['unit']}")  # the axis says that
    label = textwrap.shorten(f"{number}. {text}", 66, placeholder=" …")
    axes.text(0, line - 0.28, label, transform=across, fontsize=9)
    look: Row = {"color": colour, "ha": "right", "fontweight": "bold"}
    axes.text(1, line - 0.28, row["verdict"], transform=across, fontsize=9, **look)


def _shade_region(axes: Axes, line: int, row: Row, left: float, right: float) -> None:
    axes.axhline(line, color="0.88", linewidth=0.8, zorder=0)
    floor, ceiling = row["region"]
    ends = left if floor is None else floor, right if ceiling is None else ceiling
    axes.fill_between(ends, line - 0.15, line + 0.15, color="#d5ebe3", zorder=0)


def held(folder: str) -> str:
    """The paper's name and link, and what held of it."""
    paper = papers()[folder]
    name = f"*[{paper['title']}]({paper['link']})* {{cite:p}}`{paper['citation']}`."
    return f"{name} {paper['held']}"


def summary(folder: str, figure: str) -> str:
    """What held, the forest plot at the address ``figure``, and the count of claims."""
    its_records = [record for _, record in records(folder)]
    caption = (
        "The paper's headline claims, each as our estimate with its interval. The "
        "black tick is zero, and a star is the reported effect, where we know it. The "
        "shaded band is the region that was claimed."
    )
    parts = [held(folder)]
    if repeated := pooled(folder):
        parts.append(_verdict_table("Claimed of block after block", repeated))
        parts.append("A block counts only where the paper claims that of it.")
    alt = "A forest plot of the paper's headline claims"
    parts.append(
        f":::{{figure}} {figure}\n:alt: {alt}\n:width: 560px\n\n{caption}\n:::"
    )
    return "\n\n".join([*parts, tally(its_records)])


def claim_list(folder: str) -> str:
    """The forest's rows in words, each with its chapter and what was reduced."""
    lines, said = [], dict[str, int]()
    for number, row in enumerate(headlines(folder), 1):
        record = row["record"]
        first = said.setdefault(record["id"], number)
        reduced = record["reduced"] if first == number else f"as in {first}."
        facts = [_effect(row), f"{row['seeds']} seeds"]
        if row["reported"] is not None:
            facts.append(f"reported {row['reported']:+g}".replace("-", "−"))
        facts += ["*made after the fact*"] if row["after_the_fact"] else []
        lines.append(
            f"{number}. {{doc}}`{row['text']} </{row['chapter']}>`. "
            f"**{row['verdict'].title()}**: {'; '.join(facts)}. Reduced: {reduced}"
        )
    return "\n".join(lines)


def tally(its_records: Sequence[Row]) -> str:
    """A table of verdicts by the claims' source, and a sentence on the searches."""
    claims = [claim for record in its_records for claim in record["claims"]]
    by_source = {
        name: [claim for claim in claims if _source(claim) == source]
        for source, name in _SOURCES.items()
    }
    notes = []
    if late := sum(claim.get("after_the_fact", False) for claim in claims):
        notes.append(f"Claims made after a test result was seen: {late}.")
    settings = [row for record in its_records for row in record["settings"]]
    if searched := [row["on_edge"] for row in settings if row.get("search_seeds")]:
        edges = f"{sum(searched)} of {len(searched)}"
        notes.append(f"Chosen settings on the edge of their grid: {edges}.")
    return f"{_verdict_table('Claims', by_source)}\n\n{' '.join(notes)}"


def _source(claim: Row) -> str | None:
    return "headline" if claim.get("headline") else claim.get("source")


def _verdict_table(heading: str, groups: dict[str, list[Row]]) -> str:
    """For each named group of claims that has any, the count of each verdict."""
    lines = [f"| {heading} | " + " | ".join(map(str.title, _COLOURS)) + " |"]
    lines.append("|---|" + "--:|" * len(_COLOURS))
    for name, claims in groups.items():
        if counts := Counter(claim["verdict"] for claim in claims):
            row = " | ".join(str(counts[verdict]) for verdict in _COLOURS)
            lines.append(f"| {name} | {row} |")
    return "\n".join(lines)
