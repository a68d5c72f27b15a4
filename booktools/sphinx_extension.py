"""Fills in the generated pages, and mends the theme."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from docutils import nodes
from hatchling.builders.wheel import WheelBuilder
from matplotlib.figure import Figure
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.pycode import ModuleAnalyzer

from benchmarks import page as speed
from booktools import ROOT, colab, notebooks, ordering, report, run_times
from robustlib.lab import scoreboard
from robustlib.proofs import facts, ledger
from robustlib.proofs._rules import Fact


def _title(path: Path) -> str:
    opening = next(c for c in notebooks.read(path).cells if c.cell_type == "markdown")
    return opening.source.partition("\n")[0].removeprefix("# ")


def _ledger(app: Sphinx) -> str:
    by_chapter = {p: ledger.entries(notebooks.read(p)) for p in notebooks.paths()}
    sections = [
        f"## {_title(path)}\n\n{ledger.table(entries)}\n"
        for path, entries in by_chapter.items()
        if entries
    ]
    everything = [entry for entries in by_chapter.values() for entry in entries]
    whole = sum(entry.proved for entry in everything)
    count = (
        f"Of the {len(everything)} statements, **{whole} are proved** in every clause."
    )
    return "\n".join([count, "", *sections])


def _facts(app: Sphinx) -> str:
    lines = ["| Fact | Statement | In code |", "|---|---|---|"]
    for module in pkgutil.iter_modules(facts.__path__):
        found = vars(importlib.import_module(f"{facts.__name__}.{module.name}"))
        for name, fact in found.items():
            if isinstance(fact, Fact) and fact.__module__.endswith(module.name):
                statement = re.sub(r"([|*_<\[\]\\])", r"\\\1", fact.statement)
                lines.append(f"| {fact.name} | {statement} | `{module.name}.{name}` |")
    return "\n".join(lines)


def _summary(app: Sphinx, folder: str) -> str:
    if app.builder.format == "latex" and app.env.docname != "book/report":
        return report.held(folder)  # on paper the plot stands once, in the report
    forest = report.forest(report.headlines(folder))
    return report.summary(folder, _saved(app, f"forest-{folder}", forest))


def _saved(app: Sphinx, name: str, figure: Figure) -> str:
    path = Path(app.srcdir, "_build", "figures", f"{name}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    return f"/_build/figures/{name}.png"


@functools.cache
def _build_wheel(source: Path) -> str:
    folder = source / "_build" / "wheel"
    builder = WheelBuilder(str(ROOT))
    (wheel,) = builder.build(directory=str(folder), versions=["standard"])
    return Path(wheel).name


def _wheel(app: Sphinx) -> str:
    name = _build_wheel(Path(app.srcdir))
    return f"{{download}}`{name} </_build/wheel/{name}>`"


_GENERATED: dict[str, Callable[[Sphinx], str]] = {
    "ledger": _ledger,
    "facts": _facts,
    "scoreboard": lambda app: scoreboard.page(report.records()),
    "run times": lambda app: run_times.table(),
    "wheel": _wheel,
    "speed on a GPU": lambda app: speed.gpu(),
    "speed figure": lambda app: _saved(app, "speed", speed.figure()),
    "blocks figure": lambda app: _saved(
        app, "blocks", ordering.figure(ordering.blocks())
    ),
    "blocks spread": lambda app: ordering.spread(ordering.blocks()),
    "blocks rivals": lambda app: ordering.rivals(ordering.blocks()),
    "blocks forecasts": lambda app: ordering.forecasts(ordering.blocks()),
}
# Markers that name a benchmark, or the folder of a part.
_BY_NAME: dict[str, Callable[[Sphinx, str], str]] = {
    "speed": lambda app, name: speed.table(name),
    "summary": _summary,
    "headlines": lambda app, folder: report.claim_list(folder),
    "tally": lambda app, folder: report.tally([r for _, r in report.records(folder)]),
}


def _fill_in(app: Sphinx, page: str, source: list[str]) -> None:
    for name, generate in _GENERATED.items():
        if (marker := f"<!-- generated: {name} -->") in source[0]:
            source[0] = source[0].replace(marker, generate(app))
    source[0] = re.sub(
        rf"<!-- ({'|'.join(_BY_NAME)}): (\w+) -->",
        lambda marker: _BY_NAME[marker[1]](app, marker[2]),
        source[0],
    )


def _add_byline(app: Sphinx, tree: nodes.document) -> None:
    path = Path(app.env.doc2path(app.env.docname))
    if path.suffix == ".ipynb":
        about = notebooks.read(path).metadata.robustlib
        text = nodes.emphasis(text=run_times.sentence(about))
        for k, file in enumerate(about.get("source", [])):
            text += nodes.Text(", " if k else " Its code in the library: ")
            text += _link_to_source(app, file)
        if path.parent.name == "recipes" and app.builder.format == "html":
            extras = ",".join(about.extras)
            text += nodes.Text(" To run it in your own project, ")
            address = app.builder.get_relative_uri(app.env.docname, "book/preface")
            text += nodes.reference(
                text="install the library", refuri=f"{address}#install"
            )
            text += nodes.Text(f" with its extras [{extras}].")
        line = nodes.paragraph("", "", text, classes=["run-time"])
        next(iter(tree.findall(nodes.section))).insert(1, line)


def _link_to_source(app: Sphinx, file: str) -> nodes.Element:
    """On the site, a link to the page on which viewcode shows that file."""
    if app.builder.format != "html":
        return nodes.literal(text=file)
    page = f"_modules/robustlib/{file.removesuffix('.py')}"
    address = app.builder.get_relative_uri(app.env.docname, page)
    return nodes.reference(text=file, refuri=address, internal=True)


def _show_every_source(app: Sphinx, environment: Any) -> None:
    """viewcode writes a page only for a file that defines a documented name."""
    shown = vars(environment).setdefault("_viewcode_modules", {})
    for path in notebooks.paths("theory"):
        for file in notebooks.read(path).metadata.robustlib.get("source", []):
            module = "robustlib." + file.removesuffix(".py").replace("/", ".")
            if not shown.get(module):
                shown[module] = ModuleAnalyzer.for_module(module).code, {}, {}, module


def _point_buttons_at_colab(app: Sphinx, config: Config) -> None:
    address = notebooks.repository()
    options = config.html_theme_options
    options.update(repository_url=address, repository_branch="colab")
    if not address.startswith("https://github.com/"):  # Colab opens nothing else
        options["launch_buttons"] = {}


def _replace_downloads(app: Sphinx, error: Exception | None) -> None:
    """The download button gives the copy that Colab gets, in place of the source."""
    if error is None and app.builder.format == "html" and Path(app.srcdir) == ROOT:
        source = colab.pinned() if notebooks.repository() else _build_wheel(ROOT)
        colab.write_copies(Path(app.outdir, "_sources"), source)


def _drop_thebe(app: Sphinx, page: str, template: str, context: Any, tree: Any) -> None:
    """Thebe is off, yet its scripts are emitted twice, and the second copy throws."""
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes.get('body')}".lower()
    ]


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("env-updated", _show_every_source)
    app.connect("config-inited", _point_buttons_at_colab)
    app.connect("source-read", _fill_in)
    app.connect("doctree-read", _add_byline)
    app.connect("build-finished", _replace_downloads)
    app.connect("html-page-context", _drop_thebe, priority=900)
    return {"parallel_read_safe": True}
