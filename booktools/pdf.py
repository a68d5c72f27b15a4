"""``make pdf``: the whole book as one file, through XeLaTeX."""

import os
import re
import shutil
import subprocess

from booktools import ROOT, CommandError, site

PDF = ROOT / "_build" / "robust-learning-by-matching.pdf"
_LATEX = ROOT / "_build" / "latex"
_PACKAGES = (
    "latexmk texlive-xetex texlive-fonts-recommended tex-gyre fonts-texgyre "
    "fonts-texgyre-math fonts-dejavu-core fonts-dejavu-extra"
)


def build() -> None:
    if missing := [name for name in ("latexmk", "xelatex") if not shutil.which(name)]:
        raise CommandError(
            f"the PDF needs TeX, and {' and '.join(missing)} could not be found. "
            f"On Debian or Ubuntu, run: sudo apt-get install {_PACKAGES}"
        )
    site.strict_build(ROOT, builder="latex")
    # The document class loads this package, which Debian keeps in a 500 MB bundle.
    (_LATEX / "bbm.sty").touch()
    options = ["-norc", "-xelatex", "-interaction=nonstopmode", "-halt-on-error"]
    done = subprocess.run(
        ["latexmk", *options, "book.tex"],
        cwd=_LATEX,
        env=os.environ | {"max_print_line": "1000"},  # one log line for each message
        capture_output=True,
        check=False,
    )
    log = _LATEX / "book.log"
    found = faults(log.read_text(encoding="utf-8", errors="replace"))
    if done.returncode or found:
        raise CommandError("\n".join([f"TeX failed; see {log}", *found[:10]]))
    shutil.copy(_LATEX / "book.pdf", PDF)
    print(f"The book is in {PDF}")


def faults(log: str) -> list[str]:
    """TeX's errors, and two things that it only warns of: lost glyphs, dead links."""
    pattern = r"^(?:! .*|Missing character: .*|.*Warning: .* undefined.*)$"
    lines = dict.fromkeys(re.findall(pattern, log, re.MULTILINE))
    return [line for line in lines if "Font Warning" not in line]
