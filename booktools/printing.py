"""A Sphinx extension that adapts the pages to paper."""

from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx_exercise.nodes import solution_node
from sphinx_proof.nodes import proof_node

from booktools import notebooks
from booktools.paper_tables import from_html, lay_out

# Pages for searching, not for reading. The preface says that they are left out.
_SITE_ONLY = tuple(
    f"book/reference/{page}" for page in ("scoreboard", "ledger", "run-times", "api/")
)
# On paper a proof's cell shows what it proved. Its code retraces the written proof.
_WITHOUT_CODE = {"tag_hide-input", "tag_proof"}


class ForPaper(SphinxPostTransform):
    default_priority = 400
    formats = ("latex",)

    def run(self, **_: Any) -> None:
        self.config.numfig_secnum_depth = 2  # LaTeX's writer counts parts as a level
        self._drop_site_only_pages()
        self._number_chapters()
        self._drop_folded_code()
        self._link_exercises()
        self._unbox()
        for raw in self._all(nodes.raw):
            if raw.get("format") == "html":  # which LaTeX would drop
                raw.replace_self(from_html(raw.astext()))
        for table in self._all(nodes.table):
            lay_out(table)

    def _all(self, kind: type) -> list[Any]:
        return list(self.document.findall(kind))

    def _drop_site_only_pages(self) -> None:
        for page in self._all(addnodes.start_of_file):
            if page["docname"].startswith(_SITE_ONLY):
                page.parent.remove(page)
        for link in self._all(nodes.reference):
            if link.get("refuri", "").lstrip("%").startswith(_SITE_ONLY):
                link.parent.replace(link, link.children)

    def _number_chapters(self) -> None:
        """Each gets the number that it has on the site, or none."""
        numbers = dict(notebooks.pages())
        for page in self._all(addnodes.start_of_file):
            chapter = numbers.get(page["docname"])
            command = rf"\setcounter{{secnumdepth}}{{{1 if chapter else -1}}}"
            command += rf"\setcounter{{chapter}}{{{chapter - 1}}}" if chapter else ""
            if page["docname"].endswith("bibliography"):  # it prints its own heading
                command += r"\let\realchapter\chapter"
                command += r"\renewcommand{\chapter}[1]{\let\chapter\realchapter}"
            page.insert(0, _latex(rf"\clearpage{command}"))

    def _drop_folded_code(self) -> None:
        for part in self._all(nodes.container):
            folded = _WITHOUT_CODE.intersection(part.parent.get("classes", ()))
            if folded and "cell_input" in part["classes"]:
                part.parent.remove(part)

    def _unbox(self) -> None:
        for proof in self._all(proof_node):  # its box would have an empty title
            proof.replace_self(
                [*_contents(proof), _latex(r"\unskip\hfill$\square$\par")]
            )
        for solution in self._all(solution_node):  # code in a box overruns the page
            heading = _latex(r"\par\needspace{4\baselineskip}\noindent\emph{Solution.}")
            solution.replace_self([heading, *_contents(solution), _latex(r"\medskip")])

    def _link_exercises(self) -> None:
        """sphinx-exercise leaves some references with no target in LaTeX."""
        for link in self._all(addnodes.number_reference):
            page, _, label = link.get("refuri", "").lstrip("%").partition("#")
            numbers = self.env.toc_fignumbers.get(page, {}).get("exercise", {})
            if label in numbers:
                text = "Exercise " + ".".join(map(str, numbers[label]))
                link.replace_self(_latex(rf"\hyperref[exercise:{label}]{{{text}}}"))


def _contents(box: Any) -> list[Any]:
    inner = [child for child in box if not isinstance(child, nodes.title)]
    return [part for child in inner for part in child if part.tagname != "title"]


def _latex(command: str) -> nodes.raw:
    return nodes.raw("", command, format="latex")


def _number_within_chapters(app: Sphinx, *_: object) -> None:
    """As on the site. Jupyter Book would number statements within sections."""
    app.config.numfig_secnum_depth = 1


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("env-before-read-docs", _number_within_chapters)
    app.add_post_transform(ForPaper)
    return {"parallel_read_safe": True}
