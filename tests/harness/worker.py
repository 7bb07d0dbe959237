"""The program that mpiexec starts: runs the jobs in jobs.json, in one layout and in order.

It reports through files in its working directory. `N.done` exists only once every rank has
written `N.result.RANK`, so the first job without it is the one that failed, hung or crashed.
"""

import faulthandler
import functools
import importlib
import json
import os
import pickle
import signal
import traceback
from pathlib import Path

import numba
import numba.typed
import numpy as np
from filelock import FileLock
from mpi4py.MPI import COMM_WORLD
from numba.core import event

from harness.chapter import MPI, ORACLE
from harness.layouts import COMMUNICATORS, LAYOUTS

LAYOUT = LAYOUTS[os.environ["HARNESS_LAYOUT"]]


class Heartbeat(event.Listener):
    """Tells the supervisor that a silent process is compiling, not hanging."""

    def on_start(self, event):
        Path("heartbeat").touch()

    on_end = on_start


@functools.cache
def compiled(function):
    """`function` under njit. One thread of one process at a time compiles or loads it."""
    dispatcher = numba.njit(cache=True)(function)
    lock = Path(dispatcher.stats.cache_path, f"{function.__module__}.lock")

    def call(*args):
        signature = tuple(map(numba.typeof, args))
        if signature not in dispatcher.overloads:
            with FileLock(lock).acquire(poll_interval=0.005):
                dispatcher.compile(signature)
        return dispatcher(*args)

    call.py_func = function
    return call


def plain(value):
    """Python and compiled code differ in their kinds of sequence and of scalar."""
    if isinstance(value, list | tuple | numba.typed.List):
        return [plain(item) for item in value]
    if isinstance(value, dict | numba.typed.Dict):
        return {key: plain(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.number | np.bool_) else value


def prepare(name, mode):
    """The job as a function of the communicator."""
    chapter, _, attribute = name.partition(".")
    case = getattr(importlib.import_module(f"cases.{chapter}"), attribute)
    function = case.oracle if ORACLE and callable(case.oracle) else case.function
    if mode == "compiled":
        return functools.partial(case.driver, compiled(function))
    wrap = MPI.Comm if LAYOUT.kind == "passthrough" else lambda comm: comm
    return lambda comm: case.driver(function, wrap(comm))


def run_job(world, index, job, communicator, made):
    """One rank's part of a job. An error ends the process, since the others may wait for it."""
    rank = world.rank
    try:
        if (communicator, rank) not in made:
            made[communicator, rank] = COMMUNICATORS[communicator](world)
        comm = made[communicator, rank]
        rank = comm.rank
        Path(f"{index}.started").touch()
        Path(f"{index}.result.{rank}").write_bytes(pickle.dumps(plain(job(comm))))
        world.Barrier()
        Path(f"{index}.done").touch()
    except BaseException:
        Path(f"{index}.error.{rank}").write_text(f"rank {rank}: {traceback.format_exc()}")
        os._exit(1)


def run_jobs(run):
    Path("ready").touch()
    made = {}
    for index, (name, communicator, mode) in enumerate(json.loads(Path("jobs.json").read_text())):
        run(run_job, index, prepare(name, mode), communicator, made)


def main():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR2, open(f"stack.{os.getpid()}", "w"))  # noqa: SIM115
    event.register("numba:run_pass", Heartbeat())
    if LAYOUT.kind in ("oracle", "passthrough"):
        run_jobs(lambda function, *args: function(COMM_WORLD, *args))
    else:
        with MPI.create_endpoints(LAYOUT.counts[COMM_WORLD.rank]) as team:
            run_jobs(team.run)


if __name__ == "__main__":
    main()
