"""The book obeys its rules, and each rule notices when it is broken."""

import base64
import re

import nbformat
import pytest

from booktools import ROOT, audit, notebooks
from robustlib.lab import scoreboard
from robustlib.proofs import ledger

CHAPTER = ROOT / "book" / "matching" / "drift.ipynb"


@pytest.mark.parametrize("path", notebooks.paths(), ids=lambda path: path.stem)
def test_notebook_is_sound(path):
    assert audit.faults(notebooks.read(path)) == []


def test_every_notebook_is_in_the_contents():
    found = {p for p in (ROOT / "book").rglob("*.ipynb") if p.parent.name[0] != "."}
    assert found == set(notebooks.paths())


def test_each_theory_chapter_of_a_part_names_its_source():
    for path in notebooks.paths("theory"):
        files = notebooks.read(path).metadata.robustlib.get("source", [])
        assert files or path.stem in ("refresher", "open-problems"), path.stem
        assert all((ROOT / "robustlib" / file).is_file() for file in files)


def test_no_statement_escapes_the_ledger():
    for page, _ in notebooks.pages():
        (path,) = ROOT.glob(f"{page}.*")
        text = path.read_text(encoding="utf-8")
        stated = re.findall(r"\{prf:(?:theorem|lemma|proposition|corollary)\}", text)
        listed = ledger.entries(notebooks.read(path)) if path.suffix == ".ipynb" else []
        assert len(stated) == len(listed), page


def test_records_and_experiments_correspond():
    claimed = []
    for path in notebooks.paths("experiment"):
        notebook = notebooks.read(path)
        shown = "".join(
            output.get("data", {}).get("text/plain", "")
            for cell in notebooks.code_cells(notebook)
            for output in cell.outputs
        )
        code = "".join(cell.source for cell in notebooks.code_cells(notebook))
        stated = code.count("lab.Experiment(") + code.count("blocks.Replication(")
        assert len(notebook.metadata.robustlib.records) == stated, path.stem
        for name in notebook.metadata.robustlib.records:
            record = scoreboard.read_record(notebooks.RESULTS / f"{name}.json")
            assert (record["id"], record["scale"]) == (name, "book")
            assert scoreboard.verdict_text(record["claims"]) in shown
            assert all(p["lowest"] > p["above"] for p in record["premises"])
            claimed.append(name)
    assert sorted(claimed) == sorted(p.stem for p in notebooks.RESULTS.glob("*.json"))


def test_the_cover_is_the_opening_chapters_figure():
    stored = (ROOT / "book" / "four-failures.ipynb").read_text(encoding="utf-8")
    assert base64.b64encode(notebooks.COVER.read_bytes()).decode() in stored


def replace(old, new):
    def damage(notebook):
        cell = next(cell for cell in notebook.cells if old in cell.source)
        cell.source = cell.source.replace(old, new, 1)

    return damage


def drop_outputs(text):
    def damage(notebook):
        for cell in notebooks.code_cells(notebook):
            cell.outputs = [kept for kept in cell.outputs if text not in str(kept)]

    return damage


def store(kind, **content):
    output = nbformat.v4.new_output(kind, **content)
    return lambda notebook: notebooks.code_cells(notebook)[1].outputs.append(output)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (replace("{prf:proof}", "{note}"), "lem-drift has no proof"),
        (replace("{prf:proof}\n", "{prf:proof}\n$$x$$\n"), "open with a sentence"),
        (replace(":label: lem-drift\n", ""), "has no :label:"),
        (drop_outputs("✓"), "lem-drift has no check"),
        (drop_outputs("✗"), "lem-drift has no twin"),
        (drop_outputs("image/png"), "outputs were cleared"),
        (replace("{solution-start} ex-floor", "{note}"), "ex-floor has no solution"),
        (replace(":class: dropdown", ""), "not folded"),
        (replace("default_rng(0)", "default_rng(1)"), "code changed"),
        (replace("SCALE =", "SIZE ="), "set-up cell"),
        (lambda nb: nb.cells[2].update(execution_count=None), "outputs are missing"),
        (lambda nb: nb.metadata.robustlib.pop("seconds"), "run time"),
        (store("error", ename="E", evalue="", traceback=[]), "an error"),
        (store("stream", name="stderr", text="careful"), "a warning"),
        (store("stream", text="Smoke scale: ..."), "smoke scale"),
        (store("stream", text="saved to /home/me/x"), "a path"),
        (store("display_data", data={"image/png": "AA=="}), "no caption"),
    ],
)
def test_damage_is_noticed(damage, fault):
    notebook = notebooks.read(CHAPTER)
    damage(notebook)
    assert fault in "\n".join(audit.faults(notebook))
