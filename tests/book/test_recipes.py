"""What a reader copies from a recipe runs when pasted into a fresh Python."""

import os
import subprocess
import sys

import pytest

from booktools import notebooks

RECIPES = [path for path in notebooks.paths() if path.parent.name == "recipes"]


@pytest.mark.slow
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_runs_without_its_set_up_cell(path, tmp_path):
    cells = notebooks.code_cells(notebooks.read(path))[1:]
    # One removed cell swaps a download for a tiny model, and needs to know the scale.
    # The audit shows that no visible cell depends on it.
    pasted = [
        cell.source.replace("SCALE", "'smoke'")
        if "remove-cell" in cell.metadata.get("tags", [])
        else cell.source
        for cell in cells
    ]
    done = subprocess.run(
        [sys.executable, "-"],
        input="\n".join(pasted),
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "agg", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
