"""Lists the cases of every chapter, in a process of its own because chapters start MPI."""

import importlib
import json
import sys
import traceback
from pathlib import Path

from harness.chapter import Case
from harness.launcher import TESTS


def main(target):
    cases, broken = {}, {}
    for path in sorted((TESTS / "cases").glob("[!_]*.py")):
        try:
            chapter = importlib.import_module(f"cases.{path.stem}")
        except Exception:
            broken[path.stem] = traceback.format_exc()
            continue
        for name, value in vars(chapter).items():
            if isinstance(value, Case):
                cases[f"{path.stem}.{name}"] = value.description()
    Path(target).write_text(json.dumps({"cases": cases, "broken": broken}))


if __name__ == "__main__":
    main(sys.argv[1])
