"""Adapts pages to paper. LaTeX would drop the HTML of tables, checks and verdicts."""

from typing import Any

from bs4 import BeautifulSoup, Tag
from docutils import nodes
from sphinx.transforms.post_transforms import SphinxPostTransform

_ROOMY = 95  # characters that fit across the page, in a table's small type


class ForPaper(SphinxPostTransform):
    default_priority = 400
    formats = ("latex",)

    def run(self, **_: Any) -> None:
        for cell in list(self.document.findall(nodes.container)):
            if "tag_hide-input" in cell["classes"]:  # it only draws, or lays out
                for part in list(cell.findall(nodes.container)):
                    if "cell_input" in part["classes"]:
                        part.parent.remove(part)
        for raw in list(self.document.findall(nodes.raw)):
            if raw.get("format") == "html":
                raw.replace_self(from_html(raw.astext()))


def from_html(html: str) -> list[nodes.Element]:
    found = BeautifulSoup(html, "html.parser").select("table, div.check, p")
    return [_table(tag) if tag.name == "table" else _line(tag) for tag in found]


def _line(tag: Tag) -> nodes.paragraph:
    line = nodes.paragraph()
    for piece in tag.children:
        kind = {"span": nodes.strong, "small": nodes.emphasis}.get(
            getattr(piece, "name", ""), nodes.inline
        )
        line += kind(text=piece.get_text() + ":" * (kind is nodes.strong))
    return line


def _table(tag: Tag) -> nodes.table:
    head, body = (_rows(tag.select(f"{part} tr")) for part in ("thead", "tbody"))
    group = nodes.tgroup(cols=len(body[0]))
    for column in zip(*head, *body, strict=True):
        # A heading may wrap at its spaces; so may an entry, if it is a sentence.
        words = [len(word) for text in column[: len(head)] for word in text.split()]
        entries = [min(len(text), _ROOMY // 2) for text in column[len(head) :]]
        group += nodes.colspec(colwidth=max(*words, *entries, 3) + 3)
    for section, rows in ((nodes.thead(), head), (nodes.tbody(), body)):
        for row in rows:
            cells = (nodes.entry("", nodes.paragraph(text=text)) for text in row)
            section += nodes.row("", *cells)
        group += section
    return nodes.table("", group, classes=["colwidths-given"])


def _rows(rows: list[Tag]) -> list[list[str]]:
    """The text of every cell, with empty ones where a neighbour spans them."""
    grid: dict[tuple[int, int], str] = {}
    for top, row in enumerate(rows):
        left = 0
        for cell in row.select("th, td"):
            while (top, left) in grid:
                left += 1
            for down in range(int(str(cell.get("rowspan", 1)))):
                for across in range(int(str(cell.get("colspan", 1)))):
                    grid[top + down, left + across] = ""
            grid[top, left] = cell.get_text().strip()
    width = 1 + max(left for _, left in grid)
    return [[grid.get((r, c), "") for c in range(width)] for r in range(len(rows))]
