"""One launch of a Python contestant: times rows by the method of peer.c, and with its output.

    python -m bench.worker INTERFACE ENDPOINTS SAMPLE_SECONDS NAME/SIZE...

The interfaces are in `main`. BENCH_LIBRARY names the library.
"""

import math
import statistics
import sys
from collections.abc import Callable

import numba
import numpy as np
import psutil
from mpi4py import MPI as mpi4py

from bench import applications, workloads
from bench.library import MPI
from bench.rows import say, split

SAMPLES = 5
MAX_GROWTH = 16
CHECKED_STEPS = 10

Reduce = Callable[[float, mpi4py.Op], float]


def measure(sample: Callable[[int], float], sample_seconds: float) -> float:
    """Seconds per operation: the median of samples that are long enough.

    `sample(n)` is the slowest rank's time for n operations, so all ranks take the same path.
    """
    sample(1)
    n, samples = 1, []
    while len(samples) < SAMPLES:
        seconds = sample(n)
        if seconds >= sample_seconds / 2:
            samples.append(seconds / n)
        else:
            n = math.ceil(n * sample_seconds / max(seconds, sample_seconds / MAX_GROWTH))
            samples = []
    return statistics.median(samples)


def time_row(
    row: str, kernel: Callable, rank: int, ranks: int, reduce: Reduce, sample_seconds: float
) -> float:
    """Time `kernel(*arrays, n)` as one of the ranks, and report an application's checksum."""
    arrays = workloads.arguments(row, rank, ranks)
    if workloads.is_application(row):
        kernel(*arrays, CHECKED_STEPS)
        if rank == 0:
            say("checksum", row, arrays[-1][0])
    return measure(lambda n: reduce(kernel(*arrays, n), mpi4py.MAX), sample_seconds)


def as_rank(comm, find: Callable, reduce: Reduce, rows: list[str], sample_seconds: float) -> None:
    """Go through the rows as one rank: a process or an endpoint."""
    for row in rows:
        if workloads.lacks(row):
            report: tuple = ("lacks", row)
        else:
            timed = "allreduce/8" if row == "memory/0" else row
            function = find(split(timed)[0])
            kernel = lambda *args, function=function: function(comm, *args)  # noqa: E731
            value = time_row(timed, kernel, comm.rank, comm.size, reduce, sample_seconds)
            if row == "memory/0":
                first = getattr(comm, "local_rank", 0) == 0
                value = reduce(psutil.Process().memory_full_info().pss * first, mpi4py.SUM)
            report = ("value", row, value)
        if comm.rank == 0:
            say(*report)


def as_endpoint(comm, find: Callable, rows: list[str], sample_seconds: float) -> None:
    """Go through the rows on one thread of `run`."""

    def reduce(value: float, op: mpi4py.Op) -> float:
        result = np.empty(1)
        comm.Allreduce(np.full(1, float(value)), result, op)
        return result[0]

    as_rank(comm, find, reduce, rows, sample_seconds)


def team_sample(team, row: str) -> Callable[[int], float]:
    """`sample(n)` for a row whose endpoints run in a parallel loop."""
    kernel, seconds = workloads.in_prange(split(row)[0]), np.zeros(len(team))
    a, b = zip(*team.run(lambda comm: workloads.arguments(row, comm.rank, comm.size)), strict=True)

    def sample(n: int) -> float:
        kernel(team, a, b, n, seconds)
        return mpi4py.COMM_WORLD.allreduce(seconds.max(), mpi4py.MAX)

    return sample


def main(interface: str, endpoints: int, sample_seconds: float, rows: list[str]) -> None:
    """Time the rows through one interface."""
    world = mpi4py.COMM_WORLD
    if world.rank == 0:
        say("ready")
    match interface:
        case "run" | "python":
            find = workloads.compiled if interface == "run" else workloads.plain
            MPI.run(as_endpoint, find, rows, sample_seconds, endpoints=endpoints)
        case "prange":
            numba.set_num_threads(endpoints)
            with MPI.create_endpoints(endpoints) as team:
                for row in rows:
                    value = measure(team_sample(team, row), sample_seconds)
                    if world.rank == 0:
                        say("value", row, value)
        case "pass-through":
            as_rank(MPI.Comm(world), workloads.compiled, world.allreduce, rows, sample_seconds)
        case "numba-mpi":
            as_rank(MPI.COMM_WORLD, workloads.compiled, world.allreduce, rows, sample_seconds)
        case "mpi4py":
            as_rank(world, workloads.plain, world.allreduce, rows, sample_seconds)
        case "fork-join":
            numba.set_num_threads(applications.THREADS)
            for row in rows:
                kernel = workloads.compiled(f"{split(row)[0]}_fork_join")
                say("value", row, time_row(row, kernel, 0, 1, world.allreduce, sample_seconds))
        case _:
            raise ValueError(f"no interface is named {interface!r}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4:])
