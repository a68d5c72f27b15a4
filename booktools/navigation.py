"""Helps a reader find things: the API, statements by their names, and sources."""

import ast
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

from docutils import nodes
from pybtex.plugin import register_plugin
from pybtex.style.formatting.plain import Style
from pybtex.style.template import href, sentence
from sphinx.application import Sphinx
from sphinx.util.nodes import make_refnode

from booktools import notebooks, plain_markdown

_METHODS = "matching", "transport", "proportions", "geodesics"
_STATEMENT = re.compile(r"\{prf:\w+\} *(.*)\n:label: *(\S+)")
# A name in Pygments's HTML, with the attribute that follows it, if one does.
_NAME = re.compile(
    r'(?<!\.</span>)<span class="n">(\w+)</span>'
    r'(?:<span class="o">\.</span><span class="n">(\w+)</span>)?'
    r'(?!<span class="o">=)'
)


def _documented(app: Sphinx) -> dict[str, Any]:
    return app.env.domaindata["py"]["objects"]


def _link_names_in_prose(app: Sphinx, tree: nodes.document, page: str) -> None:
    """`wbm_loss` and the methods' other names become links, without any markup."""
    if app.builder.format != "html":
        return
    documented = _documented(app)
    for literal in list(tree.findall(nodes.literal)):
        if not isinstance(literal.parent, nodes.paragraph):
            continue  # a link already, or a title
        for method in _METHODS:
            entry = documented.get(f"robustlib.{method}.{literal.astext()}")
            if entry and entry.docname != page:
                link = make_refnode(
                    app.builder, page, entry.docname, entry.node_id, literal.deepcopy()
                )
                literal.replace_self(link)


def _imported(path: Path) -> dict[str, str]:
    """The library's names that a notebook imports, each with its full name."""
    code = notebooks.all_code(notebooks.read(path))
    return {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("robustlib")
        for alias in node.names
    }


def _link_names_in_cells(
    app: Sphinx, page: str, template: str, context: dict[str, Any], tree: Any
) -> None:
    path = Path(app.srcdir, f"{page}.ipynb")
    if not path.exists():
        return
    imported, documented = _imported(path), _documented(app)

    def linked(found: re.Match[str]) -> str:
        name, attribute = imported.get(found[1]), found[2]
        entry = documented.get(f"{name}.{attribute}" if attribute else str(name))
        if entry is None or entry.objtype == "module" or "proofs" in entry.docname:
            return found[0]
        address = f"{app.builder.get_relative_uri(page, entry.docname)}#{entry.node_id}"
        return f'<a class="api" href="{address}">{found[0]}</a>'

    context["body"] = _NAME.sub(linked, context["body"])


def _index_statements(app: Sphinx, error: Exception | None) -> None:
    """Let the search find "Theorem A" and "Proposition 32.6", as index entries."""
    path = Path(app.outdir, "searchindex.js")
    if error or not path.exists():
        return
    text = path.read_text(encoding="utf-8")
    index = json.loads(text.removeprefix("Search.setIndex(").removesuffix(")"))
    numbers = plain_markdown.book_names().labels
    for notebook in notebooks.paths():
        if (page := notebooks.page_of(notebook)) not in index["docnames"]:
            continue
        prose = "\n".join(cell.source for cell in notebooks.read(notebook).cells)
        for title, label in _STATEMENT.findall(prose):
            names = {numbers[label], *title.replace("\\", "").split(": ")} - {""}
            for name in sorted(names):
                place = [index["docnames"].index(page), label, True]  # a main entry
                index["indexentries"].setdefault(name.lower(), []).append(place)
    path.write_text(f"Search.setIndex({json.dumps(index)})", encoding="utf-8")


class _Linked(Style):  # type: ignore[misc]
    """Each entry ends in a link: to arXiv, or to a search for its title."""

    def format_web_refs(self, entry: Any) -> Any:
        if number := re.search(r"arXiv:([\d.]+)", " ".join(entry.fields.values())):
            return sentence[href(f"https://arxiv.org/abs/{number[1]}")["Read it"]]
        title = quote_plus(re.sub(r"[{}$\\]", "", entry.fields["title"]))
        search = f"https://scholar.google.com/scholar?q=%22{title}%22"
        return sentence[href(search)["Find it"]]


def setup(app: Sphinx) -> dict[str, bool]:
    register_plugin("pybtex.style.formatting", "linked", _Linked, force=True)
    app.connect("doctree-resolved", _link_names_in_prose)
    app.connect("html-page-context", _link_names_in_cells)
    app.connect("build-finished", _index_statements)
    return {"parallel_read_safe": True}
