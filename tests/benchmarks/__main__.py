"""`make bench`, or `make bench ONLY="scale kills"`. docs/performance.md has the method."""

import importlib
import sys
import tempfile
from pathlib import Path

NAMES = ("scale", "images", "history", "leaks", "ruff_check", "kills")


def main(names):
    if unknown := set(names) - set(NAMES):
        return f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(NAMES)}."
    missed = 0
    print("| what | figure | holds |\n|---|---|---|")
    for name in names or NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            for what, figure, holds in importlib.import_module(f"tests.benchmarks.{name}").run(Path(scratch).resolve()):
                print(f"| {what} | {figure} | {'yes' if holds else 'NO'} |", flush=True)
                missed += not holds
    return min(missed, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
