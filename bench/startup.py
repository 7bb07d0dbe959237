"""One launch of a start-up contestant: runs whole programs, and reports as worker.py does.

    python -m bench.startup PROGRAM ROW...

PROGRAM, a file in programs/, is the one that `first_run` and `later_run` time.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.rows import say, split


def run(program: str, **environment: str) -> tuple[float, str]:
    """The wall time and the output of a program."""
    command = [sys.executable, Path(__file__).with_name("programs") / f"{program}.py"]
    start = time.perf_counter()
    output = subprocess.check_output(command, env=os.environ | environment, text=True)
    return time.perf_counter() - start, output


def measure(program: str, name: str) -> float:
    """The value of one row."""
    if name == "first_run":
        with tempfile.TemporaryDirectory() as empty:
            return run(program, NUMBA_CACHE_DIR=empty)[0]
    # Twice, because the first run may have to fill the cache.
    if name == "later_run":
        return min(run(program)[0] for _ in range(2))
    return [float(run(name)[1]) for _ in range(2)][-1]


if __name__ == "__main__":
    say("ready")
    for row in sys.argv[2:]:
        say("value", row, measure(sys.argv[1], split(row)[0]))
