"""Launches the contestants in turn, round by round, and collects what they report.

Whatever a contestant does (fail, hang, lack a row), the others and its other rows still run.
"""

import contextlib
import queue
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.contestants import ROOT, Contestant
from bench.rows import ALONE

SHOWN_LINES = 40  # of a failed launch's output


@dataclass
class Result:
    """One contestant's row: a value for each round, or why there is none."""

    values: list[float] = field(default_factory=list)
    checksum: float | None = None
    problem: str | None = None  # "lacks", "failed" or "timeout"

    @property
    def best(self) -> float | None:
        """The least value, unless some round went wrong."""
        return None if self.problem else min(self.values, default=None)


Results = dict[str, dict[str, Result]]  # by contestant's key, then by row


def _lines(command: list[str], environment: dict[str, str], timeout: float) -> Iterator[str]:
    """A command's output. After `timeout` seconds without a report it is ended: TimeoutError."""
    process = psutil.Popen(
        command,
        env=environment,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read() -> None:
        for line in process.stdout:
            lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    deadline = time.monotonic() + timeout
    try:
        while (line := lines.get(timeout=max(deadline - time.monotonic(), 0))) is not None:
            if line.startswith("bench "):
                deadline = time.monotonic() + timeout
            yield line
        process.wait(timeout)
    except (queue.Empty, psutil.TimeoutExpired):
        raise TimeoutError(f"no report for {timeout:g} s") from None
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@dataclass
class Race:
    """The settings of a run, and its results so far."""

    prefixes: dict[str, Path]
    sample_seconds: float
    timeout: float
    results: Results = field(default_factory=lambda: defaultdict(lambda: defaultdict(Result)))

    def run(self, plan: dict[Contestant, list[str]], rounds: int) -> None:
        """Time every contestant's rows. A row that went wrong is not tried again."""
        for index in range(rounds):
            for contestant, rows in plan.items():
                results = self.results[contestant.key]
                batches = [[row for row in rows if row not in ALONE and not results[row].problem]]
                batches += [[row] for row in rows if row in ALONE and index == 0]
                for batch in batches:
                    while batch:
                        start, count = time.monotonic(), len(batch)
                        batch = self._launch(contestant, batch)
                        done = f"{count - len(batch)} rows, {time.monotonic() - start:.1f} s"
                        print(f"round {index + 1}: {contestant.key}: {done}", file=sys.stderr)

    def _launch(self, contestant: Contestant, rows: list[str]) -> list[str]:
        """Launch once, and return the rows that a failure in an earlier one kept from running."""
        results, prefix = self.results[contestant.key], self.prefixes[contestant.library]
        pending, output, ready, problem = list(rows), [], False, "failed"
        try:
            command = contestant.command(prefix, self.sample_seconds) + rows
            for line in _lines(command, contestant.environment(prefix), self.timeout):
                match line.split():
                    case ["bench", "ready"]:
                        ready = True
                    case ["bench", "checksum", row, value]:
                        results[row].checksum = float(value)
                    case ["bench", "value", row, value] if row in pending:
                        results[row].values.append(float(value))
                        pending.remove(row)
                    case ["bench", "lacks", row] if row in pending:
                        results[row].problem = "lacks"
                        pending.remove(row)
                    case [_, *_]:
                        output.append(line)
        except (OSError, subprocess.CalledProcessError) as error:
            problem = "timeout" if isinstance(error, TimeoutError) else "failed"
            output.append(f"{error}\n")
        blamed = pending[:1] if ready else pending
        for row in blamed:
            results[row].problem = problem
        if blamed or problem == "timeout":
            where = "start-up" if not ready else blamed[0] if blamed else "exit"
            shown = "".join(f"    {line}" for line in output[-SHOWN_LINES:])
            print(f"{contestant.key}: {problem} in {where}\n{shown}", file=sys.stderr)
        return pending[len(blamed) :]
