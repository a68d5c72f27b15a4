"""``python -m benchmarks [NAME ...]``: measure, print, and rewrite the records."""

import importlib
import json
import platform
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import torch

from benchmarks import NAMES, RECORDS
from robustlib._core.files import write_text
from robustlib._core.progress import progress
from robustlib.lab._settings import describe, device


def processor() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(s for s in lines if s.startswith("model name")).split(": ")[1]
    return platform.processor()


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"error: no benchmark is called {unknown}. Choose from: {NAMES}.")
    for name in names or NAMES:
        rows, module = [], importlib.import_module(f"benchmarks.{name}")
        with progress(name, None, unit=" rows") as bar:
            for row in module.measure():
                rows.append(row)
                bar.update()
        table = pd.DataFrame(rows).round(3)
        print(table.to_string(index=False))
        machine = f"{describe(device())}, {processor()}"
        record = {
            "machine": f"{machine}, torch {torch.__version__}",
            "rows": json.loads(table.to_json(orient="records")),
        }
        if hasattr(module, "summary"):
            record["summary"] = module.summary(table)
            print(record["summary"])
        write_text(RECORDS / f"{name}.json", json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
