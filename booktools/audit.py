"""The book's own rules, which neither Sphinx nor nbval enforces."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator

from booktools import notebooks
from booktools.notebooks import Notebook
from robustlib.proofs import ledger

_SIZE_LIMIT = 700_000
_MACHINE_PATH = re.compile(r"""(?:^|[\s"'(=])(/(home|Users|root|tmp|work)/|[A-Z]:\\)""")


def faults(notebook: Notebook) -> list[str]:
    """Everything that is wrong with one notebook."""
    statements = [fault for e in ledger.entries(notebook) for fault in e.faults()]
    checks = _exercises, _set_up, _outputs, _hidden_names
    return [*statements, *(fault for check in checks for fault in check(notebook))]


def _hidden_names(notebook: Notebook) -> Iterator[str]:
    """What a reader can see must run without the cells that are folded or removed."""
    undefined = "check", "--isolated", "--select=F821", "--output-format=json", "-"
    report = subprocess.run(
        [sys.executable, "-m", "ruff", *undefined],
        input=notebooks.visible_code(notebook),
        capture_output=True,
        encoding="utf-8",
    )
    for message in sorted({fault["message"] for fault in json.loads(report.stdout)}):
        yield f"its visible code depends on a hidden cell: {message}"


def _exercises(notebook: Notebook) -> Iterator[str]:
    text = "\n".join(
        cell.source if cell.cell_type == "markdown" else "<code cell>"
        for cell in notebook.cells
    )
    exercise = r"\{exercise(?:-start)?\}.*\n(?::label: *(\S+))?((?s:.*?))\n:::"
    for label, statement in re.findall(exercise, text):
        solution = re.search(
            rf"\{{solution-start\}} {re.escape(label)}\n(.*?)\{{solution-end\}}",
            text,
            re.DOTALL,
        )
        if not label or solution is None:
            if "*Hint:*" not in statement:
                yield f"exercise {label} has no solution, and no hint"
        elif "<code cell>" not in solution[1]:
            yield f"the solution of {label} runs no code"
        elif ":class: dropdown" not in solution[1]:
            yield f"the solution of {label} is not folded"


def _set_up(notebook: Notebook) -> Iterator[str]:
    about = notebook.metadata.robustlib
    if about.kind not in ("theory", "experiment"):
        yield f"its kind must be theory or experiment, got {about.kind!r}"
    if notebook.cells[0].source != notebooks.setup_cell(about.extras).source:
        yield "its first cell is not the current set-up cell: run make reproduce"


def _outputs(notebook: Notebook) -> Iterator[str]:
    cells = notebooks.code_cells(notebook)
    if [cell.execution_count for cell in cells] != list(range(1, len(cells) + 1)):
        yield "its outputs are missing or out of order: run make reproduce"
    if notebook.metadata.robustlib.get("code") != notebooks.code_digest(notebook):
        yield "its code changed since its outputs were stored: run make reproduce"
    elif notebook.metadata.robustlib.get("outputs") != notebooks.output_count(notebook):
        yield "some of its outputs were cleared: run make reproduce"
    if not {"seconds", "device"} <= notebook.metadata.robustlib.keys():
        yield "its run time is not recorded: run make reproduce"
    if len(json.dumps(notebook)) > _SIZE_LIMIT:
        yield f"it is larger than {_SIZE_LIMIT // 1000} KB: shrink its figures"
    for number, cell in enumerate(cells, 1):
        for output in cell.outputs:
            data = output.get("data", {})
            text = output.get("text", "") + data.get("text/plain", "")
            if output.output_type == "error" or output.get("name") == "stderr":
                yield f"code cell {number} stores an error or a warning"
            if "Smoke scale" in text:
                yield f"code cell {number} stores output of the smoke scale"
            if _MACHINE_PATH.search(text):
                yield f"code cell {number} stores a path of its author's machine"
            figure = cell.metadata.get("mystnb", {}).get("figure", {})
            if "image/png" in data and not figure.get("caption"):
                yield f"code cell {number} has a figure with no caption"
