import importlib.metadata
import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from booktools import ROOT, colab, downloads, notebooks

SOURCE = "https://github.com/OWNER/NAME@abc"


def folded_code(copy):
    """The cells that Colab hides: from a collapsed heading up to the next heading."""
    hidden, inside = [], False
    for cell in copy.cells:
        if cell.cell_type == "markdown" and cell.source.startswith("#"):
            inside = cell.id in copy.metadata.colab.collapsed_sections
            assert not inside or "\n" not in cell.source
        elif cell.cell_type == "code" and inside:
            hidden.append(cell.id)
    return hidden


def code_of_solutions(notebook):
    found, inside = [], False
    for cell in notebook.cells:
        if marks := re.findall(r"\{solution-(start|end)\}", cell.source):
            inside = marks[-1] == "start"
        elif cell.cell_type == "code" and inside:
            found.append(cell.id)
    return found


def test_a_copy_says_what_it_downloads():
    assert downloads.sentence("torch.rand(3)") == "It downloads no data."
    said = downloads.sentence("data.fashion_mnist(split); pretrained.cifar_features()")
    assert "Fashion-MNIST (30 MB)" in said and "DINOv2 (" in said and "CIFAR (" in said


def test_every_download_of_the_manifest_is_accounted_for():
    named = {name for _, _, names in downloads._DATA for name in names.split()}
    assert named == set(downloads._MANIFEST)


@pytest.mark.slow
def test_copies_hold_the_address_the_same_code_and_plain_markdown(tmp_path):
    colab.write_copies(tmp_path, SOURCE)
    for path in notebooks.paths():
        copy = notebooks.read(tmp_path / path.relative_to(ROOT))
        assert f'or "{SOURCE}"' in copy.cells[1].source
        assert "runs in about" in copy.cells[0].source
        original = notebooks.read(path)
        pairs = zip(*map(notebooks.code_cells, (copy, original)), strict=True)
        for cell, source in list(pairs)[1:]:
            folded = {"hide-input", "remove-cell"} & {*source.metadata.get("tags", [])}
            assert cell.source.split("\n", 1 if folded else 0)[-1] == source.source
            assert cell.metadata.get("cellView") == ("form" if folded else None)
        assert folded_code(copy) == code_of_solutions(original)
        if path.parent.name == "recipes":
            assert ("accelerator" in copy.metadata) == (path.stem == "fine-tune")
        text = "\n".join(c.source for c in copy.cells if c.cell_type == "markdown")
        assert re.findall(r":::|\{[a-z:]+\}`|:label:|:class:|\$\$ \(", text) == []
    drift = (tmp_path / "book/matching/drift.ipynb").read_text(encoding="utf-8")
    assert "**Theorem 4.4 (Theorem A" in drift and "(Rajput, 2026)" in drift


def test_push_replaces_the_branch_and_touches_nothing_else(tmp_path):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, text=True)

    git("init", "--bare", "remote")
    git("init", "clone")
    git("-C", "clone", "config", "user.name", "test")
    git("-C", "clone", "config", "user.email", "test@example.invalid")
    (folder := tmp_path / "clone/_build/colab").mkdir(parents=True)
    (tmp_path / "clone/.git/info/exclude").write_text("_build\n")
    for name in ("old", "new"):
        (folder / name).touch()
        colab.push(tmp_path / "clone", folder, str(tmp_path / "remote"))
        (folder / name).unlink()
    assert git("-C", "remote", "ls-tree", "--name-only", "colab") == "new\n"
    assert git("-C", "clone", "status", "--short") == ""


@pytest.fixture
def set_up(monkeypatch, tmp_path):
    """Runs the set-up cell with a module hidden, and returns what it asked of pip."""
    monkeypatch.chdir(tmp_path)

    def run(missing, source):
        find, calls = importlib.util.find_spec, []

        def pip(command, **options):
            calls.append((command[-1], Path(command[-2]).read_text()))
            return subprocess.CompletedProcess(command, 0)

        monkeypatch.setenv("ROBUSTLIB_SOURCE", source)
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda n: n != missing and find(n)
        )
        monkeypatch.setattr(subprocess, "run", pip)
        exec(notebooks.setup_cell(["proofs", "lab"]).source, {})
        return calls

    return run


def test_nothing_is_installed_when_nothing_is_missing(set_up, capsys):
    assert set_up(None, SOURCE) == []
    assert capsys.readouterr().out == "Scale: smoke\n"


@pytest.mark.parametrize("source", [SOURCE, f"git+{SOURCE}"])
def test_a_missing_extra_is_installed_with_torch_and_numpy_held(set_up, source):
    ((requirement, pins),) = set_up("sympy", source)
    assert requirement == f"robustlib[proofs,lab] @ git+{SOURCE}"
    assert pins.split() == [
        f"{n}=={importlib.metadata.version(n)}" for n in ("torch", "numpy")
    ]


def test_a_wheel_beside_the_notebook(set_up, tmp_path):
    (wheel := tmp_path / "robustlib-0.1.0-py3-none-any.whl").touch()
    assert set_up("robustlib", wheel.name)[0][0].endswith(f"@ {wheel.as_uri()}")


@pytest.mark.parametrize("source", ["", "robustlib", "absent.whl"])
def test_without_a_source_it_says_what_to_do(set_up, source):
    with pytest.raises(RuntimeError, match="Download the wheel"):
        set_up("robustlib", source)
