"""The HTML of tables, checks and verdicts, as nodes that LaTeX can print."""

from bs4 import BeautifulSoup, Tag
from docutils import nodes

_LINE, _PADDING = 112, 4  # in characters of a table's type
_KEPT_WHOLE = 14  # rows; a longer table may run over to the next page


def from_html(html: str) -> list[nodes.Element]:
    found = BeautifulSoup(html, "html.parser").select("table, div.check, p")
    return [_table(tag) if tag.name == "table" else _line(tag) for tag in found]


def lay_out(table: nodes.table) -> None:
    """Each column holds its longest word, and the room left is shared by need."""
    rows = [[_printed(entry) for entry in row] for row in table.findall(nodes.row)]
    heads = sum(len(head) for head in table.findall(nodes.thead))
    least, wanted = [], []
    for texts in zip(*rows, strict=True):
        word = max((len(word) for text in texts for word in text.split()), default=0)
        entry = max(*map(len, texts[heads:]), *(len(t) // 2 for t in texts[:heads]), 0)
        least.append(word + _PADDING)
        wanted.append(max(min(entry, _LINE) - word, 1))
    room = max(_LINE - sum(least), 0) / sum(wanted)
    for spec, floor, more in zip(
        table.findall(nodes.colspec), least, wanted, strict=True
    ):
        spec["colwidth"] = round(floor + room * more)
    table["classes"] = ["colwidths-given"] + ["longtable"] * (len(rows) > _KEPT_WHOLE)


def _printed(node: nodes.Node) -> str:
    """Text that is about as wide as the node will be on the page."""
    if isinstance(node, nodes.math):
        return node.astext()[::3].replace(" ", "x")
    if isinstance(node, nodes.literal):
        return node.astext() + "x" * (len(node.astext()) // 4)
    return "".join(map(_printed, node.children)) if node.children else node.astext()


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
    group = nodes.tgroup("", *(nodes.colspec() for _ in body[0]), cols=len(body[0]))
    for section, rows in ((nodes.thead(), head), (nodes.tbody(), body)):
        for row in rows:
            section += nodes.row("", *map(_entry, row))
        group += section
    return nodes.table("", group)


def _entry(text: str) -> nodes.entry:
    return nodes.entry("", nodes.paragraph(text=text)) if text else nodes.entry()


def _rows(rows: list[Tag]) -> list[list[str]]:
    """The text of every cell, with empty ones where a neighbour spans them."""
    grid: dict[tuple[int, int], str] = {}
    for top, row in enumerate(rows):
        left = 0
        for cell in row.select("th, td"):
            while (top, left) in grid:
                left += 1
            for down in range(int(str(cell.get("rowspan", "1")))):
                for across in range(int(str(cell.get("colspan", "1")))):
                    grid[top + down, left + across] = ""
            grid[top, left] = cell.get_text().strip()
    width = 1 + max(left for _, left in grid)
    return [[grid.get((r, c), "") for c in range(width)] for r in range(len(rows))]
