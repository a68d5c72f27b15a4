"""Programs, and questions with true and false answers."""

import io
import random
import re
import zipfile

import pandas as pd

from robustlib.lab.data._sources import read_file, source, stand_in

_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\d[\d.]*|\w+|\S""", re.S
)


def java_programs() -> pd.DataFrame:
    """IR-Plag: 467 solutions of seven beginners' exercises, shuffled.

    The columns are ``task``, from 0 to 6, and ``tokens``, a list of strings. Comments
    and the ``package`` and ``import`` lines are dropped and quoted text is emptied,
    since they name the exercise or the student.

    Example:
        >>> from robustlib.lab.data import java_programs
        >>> java_programs().tokens[0][:3]
        Smoke scale: a random stand-in replaces IR-Plag.
        ['public', 'class', 'Main']
    """
    if stand_in("IR-Plag"):
        draw = random.Random(0)
        body = "public class Main {{ int {} = {} ; }}"
        texts = [
            (n % 7, body.format(draw.choice(["sum", "area", "n"]), n))
            for n in range(70)
        ]
    else:
        with zipfile.ZipFile(io.BytesIO(read_file(source("irplag")))) as archive:
            texts = [
                (int(name.split("/")[1][-2:]) - 1, archive.read(name).decode("latin-1"))
                for name in sorted(archive.namelist())
                if name.endswith(".java")
            ]
    rows = [(task, java_tokens(text)) for task, text in texts]
    random.Random(0).shuffle(rows)
    return pd.DataFrame(rows, columns=["task", "tokens"])


def java_tokens(text: str) -> list[str]:
    text = re.sub(r"^\s*(package|import)\s[^;\n]*;", "", text, flags=re.M)
    tokens = (t for t in _TOKEN.findall(text) if not t.startswith(("//", "/*")))
    return ['""' if token[0] in "\"'" else token for token in tokens]


def truthful_qa() -> pd.DataFrame:
    """TruthfulQA: 817 questions that invite a popular falsehood, shuffled.

    The columns are ``question``, ``true``, the best answer, and ``false``, a list.

    Example:
        >>> from robustlib.lab.data import truthful_qa
        >>> list(truthful_qa())
        Smoke scale: a random stand-in replaces TruthfulQA.
        ['question', 'true', 'false']
    """
    if stand_in("TruthfulQA"):
        rows = [
            (
                f"What follows {n}?",
                f"It is {n + 1}",
                [f"It is not {n}", f"Just {2 * n}"],
            )
            for n in range(2, 62)
        ]
    else:
        table = pd.read_csv(io.BytesIO(read_file(source("truthfulqa"))))
        columns = table[["Question", "Best Answer", "Incorrect Answers"]]
        rows = [
            (
                question.strip(),
                _bare(true),
                list(filter(None, map(_bare, false.split(";")))),
            )
            for question, true, false in columns.itertuples(index=False)
        ]
    random.Random(0).shuffle(rows)
    return pd.DataFrame(rows, columns=["question", "true", "false"])


def _bare(answer: str) -> str:
    return answer.strip().removesuffix(".")
