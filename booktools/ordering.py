"""Part I's blocks on one page: did the arms come in the paper's order?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from booktools import report
from robustlib.lab import paired_interval, plots
from robustlib.lab.blocks._drifts import FEATURE_DRIFT, OUTPUT_DRIFT, OVER_SPREAD
from robustlib.lab.blocks._recipe import OURS, PUBLISHED

_PAPERS_EIGENGAP = 1.2
_FULL_ORDER, _FIRST_PLACE = "#bfe3d4", "#e6f0f7"
_KINDS = "the estimate", "isotropic", "wrong directions"
_WORDS = {
    "reproduced": "**yes**",
    "contradicted": "no, worse",
    "tie": "tie",
    "inconclusive": "open",
}


@dataclass(frozen=True)
class Block:
    """One block's record. A ``metric`` of ``None`` means its task's score."""

    page: str
    record: report.Row

    @property
    def about(self) -> report.Row:
        return self.record["replication"]

    @property
    def name(self) -> str:
        return f"{self.record['id'].partition('-')[0].upper()} {self.about['shift']}"

    @property
    def directed(self) -> bool:
        return self.about["forecast"] is not None

    def losses(self, arm: str, metric: str | None) -> NDArray[Any]:
        """For each seed, a number of which less is better."""
        if self._declined(arm):  # it is plain training, which may have more seeds
            arm = "plain"
        wanted = arm, metric or self.about["metric"]
        runs = self.record["runs"]
        values = np.array(
            [r["value"] for r in runs if (r["arm"], r["metric"]) == wanted]
        )
        is_accuracy = metric is None and self.about["better"] == "higher"
        return 100 - values if is_accuracy else values

    def beats(self, arm: str, versus: str, metric: str | None = None) -> bool:
        """Whether it is better, by the same kind of interval as a claim has."""
        level = self.record["claims"][0]["level"]
        _, (_, high) = paired_interval(*self._paired(arm, versus, metric), level=level)
        return high < 0

    def over_plain(self, arm: str, metric: str | None) -> float:
        """The arm's drift or error, as a multiple of plain training's."""
        own, plain = self._paired(arm, "plain", metric)
        if (metric or self.about["metric"]).startswith("log "):
            return math.exp(own.mean() - plain.mean())
        return float(own.mean() / plain.mean())

    def steps(self, arms: Sequence[str], metric: str | None) -> tuple[bool, bool]:
        """Whether the estimate beats both controls, and whether all are in order."""
        estimate, isotropic, wrong = arms
        leads = all(self.beats(estimate, arm, metric) for arm in (isotropic, wrong))
        return leads, leads and self.beats(isotropic, wrong, metric)

    def _declined(self, arm: str) -> bool:
        chosen = {row["arm"]: row["chosen"] for row in self.record["settings"]}
        return chosen[arm].get("strength") == 0

    def _paired(self, arm: str, versus: str, metric: str | None) -> list[NDArray[Any]]:
        both = self.losses(arm, metric), self.losses(versus, metric)
        return [values[: min(map(len, both))] for values in both]


def blocks() -> list[Block]:
    found = report.records("matching")
    return [Block(page, record) for page, record in found if "replication" in record]


def figure(rows: Sequence[Block]) -> Figure:
    """Each arm's drift and error over plain training's, as published and ours."""
    drawing = Figure(figsize=(7.2, 2.4 + 0.46 * len(rows)), layout="constrained")
    grid = drawing.subplots(2, 2, sharey=True, sharex="col")
    panels = {
        "PMH: feature drift": (PUBLISHED, FEATURE_DRIFT),
        "PMH: the task's error": (PUBLISHED, None),
        "ours: output drift": (OURS, OUTPUT_DRIFT),
        "ours: the task's error": (OURS, None),
    }
    for axes, (title, (arms, metric)) in zip(grid.flat, panels.items(), strict=True):
        _draw(axes, rows, arms, metric)
        steps = [row.steps(arms, metric) for row in rows if row.directed]
        leads, ordered = map(sum, zip(*steps, strict=True))
        counts = f"leads in {leads} of {len(steps)}, full order in {ordered}"
        axes.set_title(f"{title}\n{counts}", size=10)
    grid[1, 0].set(xscale="log", xlabel="multiple of plain training's")
    grid[1, 0].xaxis.set_major_formatter("{x:g}")
    grid[1, 1].set_xlabel("multiple of plain training's")
    keys: list[Any] = list(grid[0, 0].lines[1 : 1 + len(_KINDS)])
    keys += [Patch(color=_FIRST_PLACE), Patch(color=_FULL_ORDER)]
    labels = [*_KINDS, "the estimate leads", "the full order holds"]
    drawing.legend(keys, labels, loc="outside lower center", ncols=3, frameon=False)
    return drawing


def _draw(
    axes: Axes, rows: Sequence[Block], arms: Sequence[str], metric: str | None
) -> None:
    axes.axvline(1, color="black", linewidth=0.8)
    for place, row in enumerate(rows):
        for k, arm in enumerate(arms if row.directed else arms[:1]):
            look = plots.style(OURS[k], marker=True)
            look |= {"ls": "", "markersize": 5}
            axes.plot(row.over_plain(arm, metric), place + 0.15 * (k - 1), **look)
        leads, ordered = row.steps(arms, metric) if row.directed else (False, False)
        if leads:
            shade = _FULL_ORDER if ordered else _FIRST_PLACE
            axes.axhspan(place - 0.45, place + 0.45, color=shade, linewidth=0, zorder=0)
    axes.set_yticks(range(len(rows)), [row.name for row in rows], size=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def spread(rows: Sequence[Block]) -> str:
    """A sentence on whether PMH's lead survives a measure that no offset can fool."""
    steps = [row.steps(PUBLISHED, OVER_SPREAD) for row in rows if row.directed]
    leads, ordered = map(sum, zip(*steps, strict=True))
    return (
        f"Measured over the features' spread, PMH leads in {leads} of the "
        f"{len(steps)}, and the full order holds in {ordered}."
    )


def rivals(rows: Sequence[Block]) -> str:
    """In MyST, the verdicts on the task: PMH, our variant and the cheap rival."""

    def verdict(row: Block, arm: str, versus: str) -> str:
        about = row.about
        text = f"{arm} is {about['better']} than {versus} in {about['metric']}"
        (claim,) = (claim for claim in row.record["claims"] if claim["text"] == text)
        return _WORDS[claim["verdict"]]

    pairs = [("PMH", "plain"), ("matched", "PMH")]
    cells = [
        [verdict(row, *pair) for pair in [*pairs, ("matched", row.about["rival"])]]
        + [row.about["rival"]]
        for row in rows
    ]
    columns = list(zip(*cells, strict=True))[:-1]
    wins = [
        f"{column.count(_WORDS['reproduced'])} of {len(rows)}" for column in columns
    ]
    heads = ["PMH beats plain", "Ours beats PMH", "Ours beats the rival", "The rival"]
    return _table(rows, heads, cells, ["Yes in", *wins, ""])


def forecasts(rows: Sequence[Block]) -> str:
    """In MyST, what the eigengap and our forecast said, and what happened."""
    directed = [row for row in rows if row.directed]
    cells, said, happened = [], [], []
    for row in directed:
        found = row.about["forecast"]
        said.append([found["eigengap"] > _PAPERS_EIGENGAP, found["promising"]])
        happened.append(
            [
                row.beats(estimate, "plain") and row.beats(estimate, wrong)
                for estimate, _, wrong in (PUBLISHED, OURS)
            ]
        )
        gap = f"{found['eigengap']:.2f}" if found["eigengap"] < 100 else "over 100"
        first, second = ("go" if go else "stop" for go in said[-1])
        outcomes = ["**yes**" if won else "no" for won in happened[-1]]
        cells.append(
            [f"{first} ({gap})", f"{second} ({found['share']:.2f})", *outcomes]
        )
    # [rule, variant]: in how many blocks that rule foretold that variant's outcome.
    hits = (np.array(said)[:, :, None] == np.array(happened)[:, None]).sum(0)
    scores = [f"{pmh} and {ours} of {len(directed)}" for pmh, ours in hits]
    heads = ["Eigengap rule", "Our forecast (share)", "PMH won", "Ours won"]
    return _table(directed, heads, cells, ["Right, for PMH and ours", *scores, "", ""])


def _table(
    rows: Sequence[Block], heads: list[str], cells: list[list[str]], last: list[str]
) -> str:
    lines = [["Block", *heads], ["---"] * (len(heads) + 1)]
    lines += [
        [f"{{doc}}`{row.name} </{row.page}>`", *row_cells]
        for row, row_cells in zip(rows, cells, strict=True)
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in [*lines, last])
