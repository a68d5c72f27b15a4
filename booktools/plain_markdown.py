"""Turns the book's directives and roles into Markdown that Colab can show."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass

from pybtex.database import parse_file
from pybtex.richtext import Text

from booktools import ROOT, CommandError, notebooks

_FENCE = re.compile(r"^:{3,}\{(?P<name>[\w:-]+)\} *(?P<argument>.*)")
_NUMBERED = re.compile(r"^:{3,}\{(?:prf:)?(\w+)\}.*\n:label: *(\S+)", re.MULTILINE)
_EQUATION = re.compile(r"\$\$ *\(([\w-]+)\)$", re.MULTILINE)
_ROLE = re.compile(r"\{(?P<role>[a-z:]+)\}`(?P<target>[^`]+)`")
# These become headings, since only a heading can fold its section.
_HEADINGS = {"exercise": "###", "solution-start": "####"}


@dataclass(frozen=True)
class Names:
    """What the site calls each label, page and citation."""

    labels: dict[str, str]
    titles: dict[str, str]
    citations: dict[str, tuple[str, str]]


def book_names() -> Names:
    labels, titles = {}, {}
    for page, chapter in notebooks.pages():
        found = []
        if (path := ROOT / f"{page}.ipynb").exists():
            cells = notebooks.read(path).cells
            text = "\n".join(c.source for c in cells if c.cell_type == "markdown")
            figures = (c.metadata.get("mystnb", {}).get("figure") for c in cells)
            found += [("Fig.", figure["name"]) for figure in figures if figure]
        else:
            text = path.with_suffix(".md").read_text(encoding="utf-8")
        titles[page] = re.findall(r"^# (.+)", text, re.MULTILINE)[0]
        found += [(kind.title(), label) for kind, label in _NUMBERED.findall(text)]
        found += [("", label) for label in _EQUATION.findall(text)]
        counts = Counter[str]()
        for kind, label in found:
            counter = kind if kind in ("", "Fig.", "Exercise") else "statement"
            counts[counter] += 1
            number = f"{chapter}.{counts[counter]}" if chapter else ""
            labels[label] = f"{kind} {number}".strip()
    return Names(labels, titles, _citations())


def _citations() -> dict[str, tuple[str, str]]:
    citations = {}
    for key, entry in parse_file(ROOT / "book" / "references.bib").entries.items():
        people = entry.persons.get("author", [])
        names = [" ".join(person.last_names) for person in people]
        authors = f"{names[0]} et al." if len(names) > 2 else " and ".join(names)
        plain = Text.from_latex(authors or entry.fields["title"]).render_as("text")
        citations[key] = plain, entry.fields["year"]
    return citations


def convert(source: str, page: str, names: Names) -> str:
    source = _EQUATION.sub(lambda m: rf"\tag{{{names.labels[m[1]]}}} $$", source)
    source = _ROLE.sub(lambda m: _role(m["role"], m["target"], page, names), source)
    lines, output, depth = source.split("\n"), [], 0
    while lines:
        line = lines.pop(0)
        if opening := _FENCE.match(line):
            options = {}
            while lines and (option := re.match(r":(\w+): *(.*)", lines[0])):
                options[option[1]] = option[2]
                del lines[0]
            depth += 1
            label = names.labels.get(options.get("label", ""), "")
            title = _title(opening["name"], opening["argument"], label, names)
            if opening["name"] in _HEADINGS:
                output += [f"{_HEADINGS[opening['name']]} {title}", ""]
            elif title:
                output += ["> " * depth + f"**{title}**", ">" * depth]
        elif re.fullmatch(r":{3,}", line):
            depth -= 1
            output.append(">" * depth)
        elif not re.fullmatch(r"\([\w-]+\)=", line):
            output.append(("> " * depth + line).rstrip())
    return "\n".join(output).strip()


def _title(directive: str, argument: str, label: str, names: Names) -> str:
    if directive == "solution-end":
        return ""
    if directive == "solution-start":
        return f"Solution to {names.labels[argument]}"
    if directive == "admonition":
        return argument
    title = label or directive.removeprefix("prf:").title()
    return f"{title} ({argument})" if argument else title


def _role(role: str, target: str, page: str, names: Names) -> str:
    if explicit := re.fullmatch(r"(.+?) *<.+>", target, re.DOTALL):
        return explicit[1]
    if role.startswith("py:"):
        return f"`{target.split('.')[-1] if target[0] == '~' else target}`"
    if role in ("cite:t", "cite:p"):
        works = [names.citations[key.strip()] for key in target.split(",")]
        if role == "cite:t":
            return ", ".join(f"{authors} ({year})" for authors, year in works)
        return "(" + "; ".join(f"{authors}, {year}" for authors, year in works) + ")"
    if role == "doc":
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page), target))
        return f"*{names.titles[path.lstrip('/')]}*"
    if role in ("prf:ref", "numref", "ref", "eq"):
        return f"({names.labels[target]})" if role == "eq" else names.labels[target]
    raise CommandError(
        f"{page} uses the role {{{role}}}, which has no plain form. "
        "Add one to booktools/plain_markdown.py."
    )
