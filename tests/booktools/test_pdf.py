import pandas as pd
import pytest
from docutils import nodes

from booktools import CommandError, paper_tables, pdf


def cells(table):
    return [[entry.astext() for entry in row] for row in table.findall(nodes.row)]


def test_a_frame_with_spanning_labels_keeps_its_numbers_in_place():
    index = pd.MultiIndex.from_product([["a", "b"], ["x", "y"]])
    frame = pd.DataFrame([[1, 2, 3, 4]] * 4, index=index, columns=index)
    (table,) = paper_tables.from_html(frame.to_html())
    assert cells(table) == [
        ["", "", "a", "", "b", ""],
        ["", "", "x", "y", "x", "y"],
        ["a", "x", "1", "2", "3", "4"],
        ["", "y", "1", "2", "3", "4"],
        ["b", "x", "1", "2", "3", "4"],
        ["", "y", "1", "2", "3", "4"],
    ]


def test_a_column_of_sentences_leaves_room_for_a_long_word():
    frame = pd.DataFrame({"text": ["a few words " * 30], "name": ["n" * 25]})
    (table,) = paper_tables.from_html(frame.to_html(index=False))
    paper_tables.lay_out(table)
    text, name = (spec["colwidth"] for spec in table.findall(nodes.colspec))
    assert 25 < name < text


def test_a_check_keeps_its_label_claim_and_scope():
    html = '<div class="check"><span>numerical</span> it holds <small>(n)</small></div>'
    (line,) = paper_tables.from_html(html)
    assert line.astext() == "numerical: it holds (n)"


def test_the_log_is_read_for_what_tex_lets_pass():
    bad = [
        "! Undefined control sequence.",
        "Missing character: There is no ✓ in font Pagella!",
        "LaTeX Warning: Hyper reference `gone' on page 3 undefined on input line 9.",
    ]
    harmless = ["LaTeX Font Warning: Font shape `TU/x' undefined", "Overfull \\hbox"]
    assert pdf.faults("\n".join([*harmless, *bad, *bad])) == bad


def test_without_tex_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CommandError, match="apt-get install latexmk"):
        pdf.build()
