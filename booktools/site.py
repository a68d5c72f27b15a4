"""Builds and serves the site."""

import functools
import http.server
import shutil
import sys
from pathlib import Path

from booktools import ROOT, CommandError, notebooks
from booktools.environment import run

HTML = ROOT / "_build" / "html"


def build() -> None:
    strict_build(ROOT)
    missing = [p for p, _ in notebooks.pages() if not (HTML / f"{p}.html").exists()]
    if missing:
        raise CommandError(f"the build passed, yet wrote no page for {missing}")


def strict_build(source: Path, builder: str = "html") -> None:
    # From nothing, since a build passes over unchanged pages and so over their errors.
    for folder in (builder, ".doctrees", "jupyter_execute"):
        shutil.rmtree(source / "_build" / folder, ignore_errors=True)
    start = "from jupyter_book.cli.main import main; main()"
    options = "--builder", builder, "-W", "-n", "--keep-going", "-q"
    run(sys.executable, "-c", start, "build", source, *options)


def server(folder: Path, port: int) -> http.server.ThreadingHTTPServer:
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    try:
        return http.server.ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        raise CommandError(
            f"cannot serve on port {port} ({error.strerror}). "
            "Choose another, as in: make serve PORT=8001"
        ) from None


def serve(port: int) -> None:
    with server(HTML, port) as site:
        print(f"The book is at http://127.0.0.1:{port}/ (Ctrl-C stops it)", flush=True)
        site.serve_forever()
