"""The built site, as Chromium shows it."""

import functools
import os
import shutil
import threading
import zipfile
from contextlib import contextmanager
from urllib.parse import unquote, urljoin, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect, sync_playwright

from booktools import ROOT, CommandError, notebooks, plain_markdown, site

pytestmark = pytest.mark.slow
PAGES = [f"{page}.html" for page, _ in notebooks.pages()]
BAD_MATHS = """() => [
    ...document.querySelectorAll('mjx-merror, mjx-mtext[style*="red"]'),
    ...document.querySelectorAll('.math:not(:has(mjx-container))'),
].map(element => element.textContent || 'unknown macro')"""

# Formulas, tables, pictures and code that overflow a box which cannot scroll.
CUT_OFF = """() => {
    const article = document.querySelector('article.bd-article');
    const things = article.querySelectorAll('mjx-math, table, img, pre, code');
    return [...things].filter(thing => {
        const right = thing.getBoundingClientRect().right;
        for (let box = thing.parentElement; box; box = box.parentElement) {
            const overflow = getComputedStyle(box).overflowX;
            if (['auto', 'scroll'].includes(overflow)) return false;
            const limits = overflow != 'visible' || box == article;
            if (limits && right > box.getBoundingClientRect().right + 2) return true;
            if (box == article) return false;
        }
    }).map(thing => thing.parentElement.textContent.slice(0, 60));
}"""


@pytest.fixture(scope="module")
def html():
    site.build()
    return site.HTML


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("no Chromium on the PATH; install it, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def visit(browser, folder, name, width):
    """Open a page, and collect its outside requests, failures and script errors."""
    problems = []
    with site.server(folder, 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        origin = f"http://127.0.0.1:{server.server_port}/"

        def block(route):
            problems.append(f"outside request: {route.request.url}")
            route.abort()

        page = browser.new_page(viewport={"width": width, "height": 800})
        page.route(lambda url: not url.startswith(origin), block)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("response", lambda r: r.ok or problems.append(f"missing: {r.url}"))
        try:
            page.goto(origin + name)
            page.evaluate("async () => { await window.MathJax?.startup?.promise }")
            yield page, problems
        finally:
            page.close()
            server.shutdown()


@functools.cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def dead_links(folder, name):
    for link in parsed(folder / name).select("a[href]"):
        url = urlsplit(urljoin(name, link["href"]))
        target = folder / unquote(url.path)
        if not url.scheme and not (
            target.exists()
            and (not url.fragment or parsed(target).find(id=unquote(url.fragment)))
        ):
            yield link["href"]


@pytest.mark.parametrize("name", PAGES)
def test_no_dead_link(html, name):
    assert list(dead_links(html, name)) == []


@pytest.mark.parametrize("name", PAGES)
def test_page_on_a_phone(browser, html, name):
    with visit(browser, html, name, 390) as (page, problems):
        assert page.evaluate(BAD_MATHS) == []
        page.wait_for_selector("html[data-mended]", state="attached")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.evaluate(CUT_OFF) == []
        link = page.locator(".bd-sidebar-primary li.current > a").last
        expect(link).not_to_be_in_viewport()
        page.locator("button.primary-toggle:visible").click()
        expect(link).to_be_in_viewport()
        assert problems == []


def test_wide_things_say_so_and_the_contents_close_after_a_choice(browser, html):
    with visit(browser, html, "book/proportions/llp-grid.html", 390) as (page, _):
        box = page.locator(".more").first
        box.evaluate("box => { box.dataset.seen = ''; box.scrollLeft = 9999 }")
        expect(page.locator("[data-seen]")).not_to_contain_class("more")
        page.locator("button.secondary-toggle:visible").click()
        drawer = page.locator("#pst-secondary-sidebar-modal")
        drawer.get_by_text("Verdicts").click()
        expect(drawer).to_be_hidden()


@pytest.mark.parametrize("query", ["Theorem A", "Theorem 4.4"])
def test_the_search_finds_a_statement_and_quotes_prose(browser, html, query):
    with visit(browser, html, f"search.html?q={query}", 1280) as (page, _):
        first = page.locator("ul.search li").first
        assert "matching/drift.html#" in first.locator("a").get_attribute("href")
        expect(first.locator("p.context")).to_contain_text("Theorem 4.4")
        assert "\\(" not in page.locator("ul.search").inner_text()


def test_check_labels_have_no_card_in_the_dark(browser, html):
    with visit(browser, html, "book/matching/drift.html", 1280) as (page, _):
        page.evaluate("document.documentElement.dataset.theme = 'dark'")
        label = page.locator(".text_html:has(.check)").first
        expect(label).to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_names_link_to_the_api_from_cells_and_prose(html):
    recipe = parsed(html / "book/recipes/fine-tune.html")
    ending = "[href$='#robustlib.matching.penalized_forward']"
    assert recipe.select(f".cell a{ending}") and recipe.select(f"p > a{ending}")
    assert recipe.select("p.run-time a[href$='preface.html#install']")


def test_the_api_keeps_underscores_and_hides_torchs_docstrings(html):
    pages = [parsed(html / name).get_text() for name in PAGES if "/api/" in name]
    assert any("classes_" in text for text in pages)
    assert not any("Define the computation performed" in text for text in pages)


def test_every_source_has_a_link(html):
    entries = parsed(html / "book/reference/bibliography.html").select(".citation")
    assert entries and all(entry.select("a.external") for entry in entries)


def test_the_download_is_the_plain_copy_and_names_the_wheel(html):
    copy = notebooks.read(html / "_sources/book/matching/drift.ipynb")
    wheel = parsed(html / "book/preface.html").select_one("a.download[href$='.whl']")
    assert not any(":::" in cell.source for cell in copy.cells)
    assert (notebooks.repository() or wheel.get_text()) in copy.cells[1].source


def test_the_site_offers_a_complete_wheel(html):
    link = parsed(html / "book/preface.html").select_one("a.download[href$='.whl']")
    with zipfile.ZipFile(html / "book" / link["href"]) as wheel:
        names = set(wheel.namelist())
    assert {"robustlib/py.typed", "robustlib/lab/data/manifest.json"} <= names


def test_colabs_copies_number_things_as_the_site_does(html):
    names = plain_markdown.book_names().labels
    labels = {label: name for label, name in names.items() if name[-1].isdigit()}
    compared = 0
    for name in PAGES:
        for number in parsed(html / name).select("span.caption-number, span.eqno"):
            label = number.find_parent(id=True)["id"].removeprefix("equation-")
            if label in labels:
                assert number.get_text().strip(" #()") == labels[label]
                compared += 1
    assert compared == len(labels)


@pytest.fixture
def small_book(tmp_path):
    """Builds the real configuration around one notebook with the given text."""

    def build(text, builder="html"):
        shutil.copy(ROOT / "_config.yml", tmp_path)
        shutil.copytree(ROOT / "book/_static", tmp_path / "book/_static")
        shutil.copy(ROOT / "book/references.bib", tmp_path / "book")
        (tmp_path / "_toc.yml").write_text("format: jb-book\nroot: book/page\n")
        notebook = notebooks.read(notebooks.paths()[0])
        notebook.cells = notebook.cells[:2]
        notebook.cells[1].source = f"# Page\n\n{text}"
        notebooks.nbformat.write(notebook, tmp_path / "book/page.ipynb")
        site.strict_build(tmp_path, builder)
        return tmp_path / "_build" / builder

    return build


def test_planted_faults_are_seen_and_the_button_opens_the_colab_branch(
    browser, small_book, monkeypatch
):
    address = notebooks.repository() or "https://github.com/OWNER/NAME"
    monkeypatch.setenv("ROBUSTLIB_REPOSITORY", address)
    folder = small_book(
        r"$\nosuchmacro$ $\frac{1}$ $x^{2$ "
        '<a href="#gone">link</a> <img src="http://127.0.0.1:9/outside.png">'
    )
    assert list(dead_links(folder, "book/page.html")) == ["#gone"]
    with visit(browser, folder, "book/page.html", 1300) as (page, problems):
        assert len(page.evaluate(BAD_MATHS)) == 3
        assert problems == ["outside request: http://127.0.0.1:9/outside.png"]
        button = page.locator("a[href*='colab.research.google.com']")
        ending = f"/github/{urlsplit(address).path[1:]}/blob/colab/book/page.ipynb"
        assert button.get_attribute("href").endswith(ending)


def test_html_tables_reach_the_latex(small_book):
    table = "<table><thead><tr><th>Claim</th></tr></thead><tbody><tr><td>holds up</td>"
    folder = small_book(f"{table}</tr></tbody></table>", "latex")
    assert "holds up" in (folder / "book.tex").read_text(encoding="utf-8")


def test_a_chapter_states_its_run_time(html):
    line = parsed(html / "book/matching/drift.html").select_one("h1 + p.run-time")
    assert line.get_text().startswith("This notebook runs in about ")


def test_a_chapter_links_to_the_source_that_it_derives(html):
    link = parsed(html / "book/matching/deep.html").select_one("p.run-time a")
    assert link.get_text() == "matching/_penalty.py"
    source = parsed(html / urljoin("book/matching/", link["href"]))
    assert "J δ ≈ (φ(x + σδ) − φ(x)) / σ" in source.get_text()


def test_a_dead_reference_fails_the_build(small_book):
    with pytest.raises(CommandError):
        small_book("{py:func}`robustlib.nowhere`")
