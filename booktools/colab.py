"""Copies of the notebooks for readers to download, and for Colab to open."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import nbformat

from booktools import (
    ROOT,
    CommandError,
    downloads,
    notebooks,
    plain_markdown,
    run_times,
)
from booktools.notebooks import Notebook

_EMPTY_SOURCE = 'os.environ.get("ROBUSTLIB_SOURCE") or ""'
_BOUNDARY = re.compile(
    r"(?m)(?=^:{3,}\{(?:exercise|solution-start)\})|(?<=^:class: dropdown\n:::\n)"
)


def publish(remote: str | None) -> None:
    address, folder = notebooks.repository(), ROOT / "_build" / "colab"
    if "://" not in address:
        raise CommandError(
            f"the copies need the repository's URL, got {address!r}. "
            "Write it as repository.url in _config.yml."
        )
    shutil.rmtree(folder, ignore_errors=True)
    write_copies(folder, pinned())
    print(f"Wrote the copies to {folder.relative_to(ROOT)}")
    if remote:
        push(ROOT, folder, remote)
        print(f"Replaced the colab branch of {remote}")


def pinned() -> str:
    """The repository at this commit, so that a copy always meets its own library."""
    return f"{notebooks.repository()}@{_git(ROOT, 'rev-parse', 'HEAD')}"


def write_copies(folder: Path, source: str) -> None:
    """``source`` is where they find the library: a git URL, or a wheel's name."""
    names = plain_markdown.book_names()
    for path in notebooks.paths():
        target = folder / path.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(_copy(path, source, names), target)


def _copy(path: Path, source: str, names: plain_markdown.Names) -> Notebook:
    notebook, page = notebooks.read(path), notebooks.page_of(path)
    about, (set_up, *rest) = notebook.metadata.robustlib, notebook.cells
    code = notebooks.all_code(notebook)
    set_up.source = set_up.source.replace(
        _EMPTY_SOURCE, f'{_EMPTY_SOURCE[:-2]}"{source}"'
    )
    cells = [_markdown(_before_you_run(about, code, source), "before"), set_up]
    for cell in rest:
        cells += _split(cell) if cell.cell_type == "markdown" else [cell]
        if figure := cell.metadata.get("mystnb", {}).get("figure"):
            caption = f"**{names.labels[figure['name']]}** {figure['caption']}"
            cells.append(_markdown(caption, f"{cell.id}-caption"))
    for cell in cells:
        if cell.cell_type == "markdown":
            cell.source = plain_markdown.convert(cell.source, page, names)
    notebook.cells = [cell for cell in cells if cell.source]
    _fold(notebook)
    trains = about.get("records") and "on_cpu=True" not in code
    if trains or "pretrained" in about.extras:
        notebook.metadata.accelerator = "GPU"
    return notebook


def _markdown(text: str, name: str) -> Any:
    return nbformat.v4.new_markdown_cell(text, id=name)


def _before_you_run(about: Any, code: str, source: str) -> str:
    parts = [
        "**Before you run it.**",
        run_times.sentence(about),
        downloads.sentence(code),
    ]
    if "://" not in source:
        parts.append(
            f"It needs the file `{source}`, from the book's preface. Put that beside "
            "this notebook; on Colab, drag it into the *Files* panel on the left."
        )
    parts.append(
        "The first cell installs what is missing. Its `SCALE` sets the size of an "
        'experiment: `"book"` gives the outputs that you see, `"smoke"` only tests the '
        'code, in seconds, and `"full"` is larger and wants a GPU.'
    )
    return " ".join(parts)


def _split(cell: Any) -> list[Any]:
    """An exercise or a solution begins a cell, and a solution's title stands alone."""
    pieces = [piece for piece in _BOUNDARY.split(cell.source) if piece.strip()]
    return [_markdown(piece, f"{cell.id}-{k}") for k, piece in enumerate(pieces)]


def _fold(notebook: Notebook) -> None:
    """Fold what the site folds, in the ways of both Colab and JupyterLab."""
    solutions = []
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and cell.source.startswith("#### Solution"):
            cell.metadata.update({"id": cell.id, "jp-MarkdownHeadingCollapsed": True})
            solutions.append(cell.id)
        elif cell.id != "set-up" and notebooks.is_hidden(cell):
            title = "Code for the figure" if "mystnb" in cell.metadata else "Details"
            cell.source = f"# @title {title}\n{cell.source}"
            cell.metadata.update(cellView="form", jupyter={"source_hidden": True})
        cell.metadata.pop("tags", None)
    notebook.metadata.colab = {"collapsed_sections": solutions}


def push(repository: Path, folder: Path, remote: str) -> None:
    """Make ``folder`` the remote's colab branch, leaving the checkout untouched."""
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        _git(repository, f"--work-tree={folder}", "add", "--all", "--force", **index)
        tree = _git(repository, "write-tree", **index)
    commit = _git(repository, "commit-tree", tree, "-m", "Notebooks for Colab")
    _git(repository, "push", "--force", remote, f"{commit}:refs/heads/colab")


def _git(repository: Path, *arguments: str, **variables: str) -> str:
    done = subprocess.run(
        ["git", *arguments],
        cwd=repository,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise CommandError(f"git {' '.join(arguments)} failed:\n{done.stderr}")
    return done.stdout.strip()
