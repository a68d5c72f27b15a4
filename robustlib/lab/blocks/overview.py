"""All blocks in one figure and two tables, made from their records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from robustlib.lab import plots
from robustlib.lab._claims import Claim
from robustlib.lab.blocks._block import CONTROLS, PAIRS

_PAPERS_EIGENGAP = 1.2
_WORDS = {
    "reproduced": "**yes**",
    "contradicted": "no, worse",
    "inconclusive": "unclear",
}
_COLOURS = {
    "reproduced": plots.BLUE,
    "contradicted": plots.RED,
    "inconclusive": plots.GREY,
}


@dataclass(frozen=True)
class Row:
    """One case of one block."""

    page: str
    case: str
    record: Mapping[str, Any]

    @property
    def about(self) -> Mapping[str, Any]:
        return self.record["block"]

    @property
    def name(self) -> str:
        return f"{self.record['id']}: {self.case or self.about['shift']}"

    @property
    def outcome(self) -> str:
        """As reported. A block's further cases are our own."""
        first = next(iter(self.about["forecasts"]))
        return self.about["outcome"] if self.case == first else "(our addition)"

    def claim(self, arm: str, versus: str) -> Mapping[str, Any] | None:
        """The judged claim that ``arm`` is the better, if the block makes it."""
        better, metric = self.about["better"], self.about["metric"]
        text = Claim(arm, better, versus, metric, case=self.case).text
        return next((c for c in self.record["claims"] if c["text"] == text), None)

    def beats(self, versus: str) -> bool:
        return (self.claim("matched", versus) or {}).get("verdict") == "reproduced"

    def gain(self, difference: float, plain: float | None = None) -> float:
        """A difference in the metric, as a percentage of the plain arm's error."""
        if plain is None:
            wanted = self.case, "plain", self.about["metric"]
            plain = fmean(
                run["value"]
                for run in self.record["runs"]
                if (run["case"], run["arm"], run["metric"]) == wanted
            )
        if self.about["better"] == "higher":
            return 100 * difference / (100 - plain)
        return -100 * difference / plain


def rows(records: Iterable[tuple[str, Mapping[str, Any]]]) -> list[Row]:
    """The blocks among pairs of a chapter's path and a record."""
    return [
        Row(page, case, record)
        for page, record in records
        for case in record.get("block", {}).get("forecasts", ())
    ]


def figure(blocks: Sequence[Row]) -> Figure:
    """The matched arm's gain over each control, with its interval."""
    drawing = Figure(figsize=(8.6, 1.3 + 0.3 * len(blocks)), layout="constrained")
    panels = drawing.subplots(1, len(CONTROLS), sharex=True, sharey=True)
    for panel, control in zip(panels, CONTROLS, strict=True):
        panel.axvline(0, color="black", linewidth=0.8)
        panel.grid(axis="y", color="0.93")
        panel.set(title=f"over\n{control}", ylim=(len(blocks) - 0.5, -0.5))
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(axis="y", length=0)
        for place, row in enumerate(blocks):
            if claim := row.claim("matched", control):
                colour = _COLOURS[claim["verdict"]]
                panel.plot(list(map(row.gain, claim["interval"])), [place] * 2, colour)
                filled = "white" if claim["verdict"] == "inconclusive" else colour
                middle = row.gain(claim["difference"])
                panel.plot(middle, place, "o", color=colour, mfc=filled, ms=5)
    for place, row in enumerate(blocks):
        if row.about["published"]:
            plain, matched = row.about["published"]
            gain = row.gain(matched - plain, plain)
            panels[0].plot(gain, place, "x", color="black", ms=6)
    panels[0].set_yticks(range(len(blocks)), [row.name for row in blocks])
    side = panels[-1].secondary_yaxis("right")
    side.set_yticks(range(len(blocks)), [row.outcome for row in blocks])
    side.tick_params(length=0, pad=8)
    side.spines["right"].set_visible(False)
    panels[-1].text(1.06, 1.015, "as reported", transform=panels[-1].transAxes, size=12)
    drawing.supxlabel("the matched arm's gain (% of the plain arm's error)", size=11)
    return drawing


def controls(blocks: Sequence[Row]) -> str:
    """In MyST, the verdicts on the five standard claims."""
    heads = [f"{arm.title()} beats {versus}" for arm, versus in PAIRS]
    claims = [[row.claim(*pair) for pair in PAIRS] for row in blocks]
    cells = [[_WORDS[c["verdict"]] if c else "–" for c in row] for row in claims]
    counts = [
        f"{column.count(_WORDS['reproduced'])} of {len(column) - column.count('–')}"
        for column in zip(*cells, strict=True)
    ]
    return _table(blocks, heads, cells, ["Yes in", *counts])


def forecasts(blocks: Sequence[Row]) -> str:
    """In MyST, what the eigengap and our forecast said, and what happened."""
    directed = [row for row in blocks if row.claim("matched", "wrong direction")]
    cells, hits = [], [0, 0]
    for row in directed:
        found = row.about["forecasts"][row.case]
        won = row.beats("plain") and row.beats("wrong direction")
        said = found["eigengap"] > _PAPERS_EIGENGAP, found["promising"]
        hits = [count + (go == won) for count, go in zip(hits, said, strict=True)]
        gap = f"{found['eigengap']:.2f}" if found["eigengap"] < 100 else "over 100"
        first, second = ("go" if go else "stop" for go in said)
        outcome = "**yes**" if won else "no"
        cells.append([f"{first} ({gap})", f"{second} ({found['share']:.2f})", outcome])
    heads = ["Eigengap rule", "Our forecast (share)", "Matched beat both"]
    last = ["Right in", *(f"{count} of {len(directed)}" for count in hits), ""]
    return _table(directed, heads, cells, last)


def _table(
    blocks: Sequence[Row], heads: list[str], cells: list[list[str]], last: list[str]
) -> str:
    lines = [["Block", *heads], ["---"] * (len(heads) + 1)]
    lines += [
        [f"{{doc}}`{row.name} </{row.page}>`", *row_cells]
        for row, row_cells in zip(blocks, cells, strict=True)
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in [*lines, last])
