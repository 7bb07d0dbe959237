"""Notes each rank's outcomes for `outside_suites.py`. It is also a plugin for pytest."""

import hashlib
import json
import os
import resource

from mpi4py import MPI


def record(name, outcome):
    with open(os.environ["OUTCOMES"], "a") as log:
        log.write(json.dumps([MPI.COMM_WORLD.rank, name, outcome]) + "\n")


def record_array(name, array):
    record(name, f"computed {hashlib.sha256(array.tobytes()).hexdigest()[:16]}")


def report(times, steps):
    """Print figures, from the seconds of rank 0's stretches of so many steps. It is collective."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    memory = sum(dict(MPI.COMM_WORLD.allgather((os.getpid(), peak))).values())
    if MPI.COMM_WORLD.rank == 0:
        step = min(times) / steps
        print(json.dumps({"step": step, "stepping": step * steps * len(times), "MiB": memory}))


def pytest_addoption(parser):
    parser.addoption("--cov", help="py-pde's tests ask for this option of pytest-cov's")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        record(report.nodeid, report.outcome)
