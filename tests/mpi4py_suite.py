"""Runs mpi4py's own test suite, unedited, under the launcher, and counts what passes.

mpi4py_scope.py lists what is left out, and why. programs/mpi4py_rank.py is what each rank runs.
"""

import argparse
import collections
import importlib.metadata
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import harness
from mpi4py_scope import is_known_to_differ

#: After so long, a blocked call fails its test.
BLOCKED_SECONDS = 60
RANK = Path(__file__).parent / "programs" / "mpi4py_rank.py"


def fetch(folder):
    """Unpack the source distribution of the installed mpi4py, and return its top."""
    version = importlib.metadata.version("mpi4py")
    options = "--quiet", "--no-deps", "--no-binary", "mpi4py", "--dest", folder
    harness.launch(["-m", "pip", "download", *options, f"mpi4py=={version}"])
    with tarfile.open(folder / f"mpi4py-{version}.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"mpi4py-{version}"


def read_log(path):
    """Return each test's outcome and detail. A later line replaces an earlier one."""
    return {name: tuple(rest) for name, *rest in map(json.loads, path.read_text().splitlines())}


def run(options, source, log):
    """Launch until every test has an outcome, as a failure ends a launch."""
    launcher = "-m", "numba_ep", "run", "-n", options.endpoints
    env = {"NUMBA_EP_TIMEOUT": BLOCKED_SECONDS, **(harness.network() if options.tcp else {})}
    while True:
        before = len(read_log(log))
        job = harness.launch(
            [*launcher, RANK, source / "test", log, options.every, *options.k],
            processes=options.processes, env=env, timeout=1800, check=False,
        )  # fmt: skip
        outcomes = read_log(log)
        if job.returncode == 0:
            return outcomes
        if len(outcomes) == before or [*outcomes.values()][-1][0] != "failed":
            sys.exit(f"The launch failed outside any test.\n{job.stderr}")
        with log.open("a") as file:
            print(json.dumps([[*outcomes][-1], "failed", job.stderr[-3000:]]), file=file)


def report(outcomes):
    """Print the failures and the counts, and return whether all failures were expected."""
    for name, (outcome, detail) in outcomes.items():
        if outcome == "failed":
            print(f"FAILED {name}\n{detail}")
    for (outcome, reason), count in sorted(collections.Counter(outcomes.values()).items()):
        if outcome in ("excluded", "skipped"):
            print(f"{count:4} {outcome}: {reason}")
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    passed, in_scope = counts["passed"], counts["passed"] + counts["failed"]
    print(f"{passed} passed / {in_scope} in scope")
    failed = (name for name, (outcome, _) in outcomes.items() if outcome == "failed")
    return passed > 0 and all(map(is_known_to_differ, failed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", type=Path, nargs="?", help="mpi4py's unpacked sources; by default from PyPI")
    add("--processes", type=int, help="by default one, without mpiexec")
    add("--endpoints", type=int, default=2, help="in each process")
    add("--tcp", action="store_true", help="treat each process as a machine of its own")
    add("--every", type=int, default=1, metavar="N", help="only one test in so many")
    add("-k", nargs="+", default=[], help="only tests with one of these in their names")
    add("--log", type=Path, help="keep the outcomes here, and resume from them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        log = (options.log or Path(scratch, "outcomes")).absolute()
        log.touch()
        source = (options.source or fetch(Path(scratch))).absolute()
        sys.exit(not report(run(options, source, log)))


if __name__ == "__main__":
    main()
