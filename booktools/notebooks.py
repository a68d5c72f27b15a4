"""The book's pages in reading order, and what each notebook says about itself.

A notebook's ``metadata.robustlib`` holds its ``kind`` (theory or experiment), its
``extras`` and the ``source`` files that it derives, which its author writes; and the
``code`` digest, ``outputs`` count, ``records``, ``device`` and ``seconds`` of its last
run, which ``make reproduce`` writes. The seconds include the time that cached work took
when it was computed.
"""

import hashlib
import json
import os
import re
import string
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nbformat
import yaml

from booktools import ROOT

Notebook = Any  # nbformat's NotebookNode, whose attributes are dynamic
RESULTS = ROOT / "book" / "results"
COVER = ROOT / "book" / "cover.png"
_MODULE_OF = {
    "z3-solver": "z3",
    "scikit-learn": "sklearn",
    "pillow": "PIL",
    "POT": "ot",
}


def pages() -> Iterator[tuple[str, int | None]]:
    """Each page's path without its suffix, and its chapter number if it has one."""
    contents = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
    yield contents["root"], None
    number = 0
    for part in contents["parts"]:
        for chapter in part["chapters"]:
            number += part.get("numbered", False)
            yield chapter["file"], number if part.get("numbered") else None
            yield from ((page["file"], None) for page in chapter.get("sections", []))


def paths(kind: str | None = None) -> list[Path]:
    found = [path for page, _ in pages() if (path := ROOT / f"{page}.ipynb").exists()]
    return [p for p in found if kind in (None, read(p).metadata.robustlib.kind)]


def page_of(path: Path) -> str:
    return path.relative_to(ROOT).with_suffix("").as_posix()


def read(path: Path) -> Notebook:
    return nbformat.read(path, as_version=4)


def code_cells(notebook: Notebook) -> list[Any]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def is_hidden(cell: Any) -> bool:
    """Whether the site folds the cell's code away, or leaves it out."""
    return bool({"hide-input", "remove-cell"} & set(cell.metadata.get("tags", [])))


def all_code(notebook: Notebook) -> str:
    return "\n".join(cell.source for cell in code_cells(notebook))


def visible_code(notebook: Notebook) -> str:
    """The code that the site shows unfolded, with that of the solutions."""
    return "\n".join(c.source for c in code_cells(notebook) if not is_hidden(c))


def code_digest(notebook: Notebook) -> str:
    """A digest of all code but the set-up cell."""
    sources = [cell.source for cell in code_cells(notebook)[1:]]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:16]


def output_count(notebook: Notebook) -> int:
    return sum(len(cell.outputs) for cell in code_cells(notebook)[1:])


def setup_cell(extras: list[str]) -> Any:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = project["project"]["optional-dependencies"]
    names = [
        re.split(r"[<>=\[]", r)[0] for extra in extras for r in requirements[extra]
    ]
    names = [name for name in names if name != "joblib"]  # scikit-learn brings it
    template = Path(__file__).with_name("setup_cell.txt").read_text(encoding="utf-8")
    source = string.Template(template.rstrip()).substitute(
        extras=",".join(extras),
        modules=" ".join(["robustlib", *(_MODULE_OF.get(n, n) for n in names)]),
    )
    # A line that is too long is broken as ruff would break it.
    source = re.sub(r'(?m)^MODULES = (".{77,}")$', r"MODULES = (\n    \1\n)", source)
    cell = nbformat.v4.new_code_cell(source, id="set-up")
    cell.metadata.tags = ["remove-cell", "nbval-ignore-output"]
    return cell


def repository() -> str:
    """The repository's address, or "" while it has none."""
    config = yaml.safe_load((ROOT / "_config.yml").read_text(encoding="utf-8"))
    address = config["repository"]["url"] or os.environ.get("ROBUSTLIB_REPOSITORY", "")
    return address.rstrip("/")
