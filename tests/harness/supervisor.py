"""Launches the selected jobs, a layout at a time, and gives every job an outcome of its own.

A launch that fails costs one job: the next one that is asked for starts another launch.
"""

import contextlib
import functools
import json
import os
import pickle
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness.launcher import launch, library, oracle_environment, started
from harness.layouts import LAYOUTS, RANKS


class Job(NamedTuple):
    case: str
    layout: str
    communicator: str
    mode: str

    def reference(self):
        """The job whose results are the right ones."""
        return Job(self.case, "oracle", "world", "python")


@functools.cache
def catalogue():
    """Descriptions of the cases under "cases", and chapters' import errors under "broken"."""
    with tempfile.NamedTemporaryFile() as file:
        launch(["-m", "harness.catalogue"], file.name, env={"HARNESS_LAYOUT": "oracle"})
        return json.load(file)


def all_jobs():
    for name, layout in LAYOUTS.items():
        for communicator in ("world", *layout.derived):
            for case, options in catalogue()["cases"].items():
                if library() not in layout.libraries or library() not in options["libraries"]:
                    continue
                if communicator != "world" and not options["derived"]:
                    continue
                if name == "oracle" and options["oracle"]:
                    yield Job(case, name, communicator, "python")
                elif name.startswith(tuple(options["layouts"])):
                    yield from (Job(case, name, communicator, mode) for mode in options["modes"])


class Supervisor:
    def __init__(self, jobs, timeout, env=None):
        """`env` is for the launches on endpoints."""
        references = [job.reference() for job in jobs if catalogue()["cases"][job.case]["oracle"]]
        self.jobs = list(dict.fromkeys(references + jobs))
        self.timeout, self.env = timeout, env or {}
        self.outcomes = {}

    def outcome(self, job):
        """The job's results as a list by rank, or a string that says what went wrong."""
        while job not in self.outcomes:
            self._launch(
                [j for j in self.jobs if j.layout == job.layout and j not in self.outcomes]
            )
        return self.outcomes[job]

    def _launch(self, jobs):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            listing = [(job.case, job.communicator, job.mode) for job in jobs]
            (folder / "jobs.json").write_text(json.dumps(listing))
            problem = self._run(jobs[0].layout, folder)
            for index, job in enumerate(jobs):
                if not (folder / f"{index}.done").exists():
                    report = _report(problem or "ended early", folder)
                    self.outcomes.update(dict.fromkeys(_victims(jobs, index, folder), report))
                    return
                files = [folder / f"{index}.result.{rank}" for rank in range(RANKS)]
                self.outcomes[job] = [pickle.loads(file.read_bytes()) for file in files]
            if problem:
                self.outcomes[jobs[-1]] = _report(f"after the last case: {problem}", folder)

    def _run(self, name, folder):
        """Runs the workers for as long as they write files. Returns what went wrong, if any."""
        layout = LAYOUTS[name]
        processes = len(layout.counts) if len(layout.counts) > 1 else None
        env = {"HARNESS_LAYOUT": name, **layout.environment()}
        env |= self.env if name != "oracle" else oracle_environment()
        heartbeat = folder / "heartbeat"
        heartbeat.touch()
        with (
            open(folder / "output", "w") as log,
            started(
                ["-m", "harness.worker"], processes, env, cwd=folder, stdout=log, stderr=log
            ) as job,
        ):
            while time.time() - max(p.stat().st_mtime for p in (folder, heartbeat)) < self.timeout:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return f"exit status {job.returncode}" if job.wait(0.5) else None
            for stack in folder.glob("stack.*"):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(stack.suffix[1:]), signal.SIGUSR2)
            time.sleep(1)
            return f"hung for {self.timeout} s"


def _victims(jobs, index, folder):
    """The jobs that a failure at `index` settles: all that would fail in the same way."""
    if not (folder / "ready").exists():
        return jobs
    if not (folder / f"{index}.started").exists() and any(folder.glob(f"{index}.error.*")):
        return [job for job in jobs[index:] if job.communicator == jobs[index].communicator]
    return [jobs[index]]


def _report(problem, folder):
    files = [*sorted(folder.glob("*.error.*")), *folder.glob("stack.*"), folder / "output"]
    texts = [file.read_text(errors="replace")[-8000:] for file in files]
    return "\n".join(filter(None, [problem, *texts]))
