"""Notices a launch that would run, but not as its author meant."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import warnings
from pathlib import Path

from mpi4py import MPI

from numba_ep.launch.placement import usable_cores
from numba_ep.launch.settings import refuse

#: For each launcher, the variables with the number of processes in the job and on this machine.
_LAUNCHERS = {
    "Open MPI": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "MPICH or one of its kin": ("PMI_SIZE", "MPI_LOCALNRANKS"),
    "Slurm": ("", "SLURM_STEP_TASKS_PER_NODE"),  # whose tasks need not be one MPI job
}
_PACKAGE = str(Path(__file__).parent.parent)


def _number(variable: str) -> int:
    """Return the number that a variable starts with, or 0."""
    text = os.environ.get(variable, "").partition("(")[0].partition(",")[0]
    return int(text) if text.isdecimal() else 0


def _foreign_launcher() -> str | None:
    if not MPI.Is_initialized() or MPI.Is_finalized() or MPI.COMM_WORLD.size > 1:
        return None
    for launcher, (variable, _) in _LAUNCHERS.items():
        if (size := _number(variable)) > 1:
            return (
                f"the mpiexec of {launcher} started {size} processes, but each is a job of size 1, "
                f"as mpi4py has loaded another MPI library ({MPI.get_vendor()[0]}). Use that "
                "library's mpiexec, or pass parent=MPI.COMM_SELF if they are meant to work apart"
            )
    return None


@functools.cache
def _permitted_cores() -> int:
    """Count the cores that a binding could include. A container or a batch job may limit them."""
    found = []

    def unbind() -> None:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))  # of this thread alone
        found.append(len(os.sched_getaffinity(0)))

    thread = threading.Thread(target=unbind)
    thread.start()
    thread.join()
    return found[0]


def _narrow_binding(count: int | None) -> str | None:
    bound = len(usable_cores())
    if bound == os.cpu_count() or (count is not None and count <= bound):
        return None
    processes = max(1, *(_number(variable) for _, variable in _LAUNCHERS.values()))
    idle = _permitted_cores() - processes * bound
    if idle <= 0:
        return None
    return (
        f"this process{f' has {count} endpoints but' if count else ''} is bound to {bound} of the "
        f"machine's cores, while {idle} more are idle. Start it with `mpiexec --bind-to none`, "
        "with `--map-by slot:PE=<endpoints>` on Open MPI, or with `srun --cpus-per-task`"
    )


def launch_problems(count: int | None = None) -> list[str]:
    """Say what is wrong with how this process was started, for `count` endpoints or for any.

    It is not collective.
    """
    return [problem for problem in (_foreign_launcher(), _narrow_binding(count)) if problem]


def check_launcher() -> None:
    """Refuse a `COMM_WORLD` that lacks the other processes, as the results would be wrong."""
    if problem := _foreign_launcher():
        raise refuse(problem)


def check_binding(count: int | None) -> None:
    """Warn of a binding that only makes the program slow, or that lowers the default count."""
    if count is None and not any(_number(variable) for _, variable in _LAUNCHERS.values()):
        return  # no launcher bound the process, so the user did
    if problem := _narrow_binding(count):
        warn(problem)


def warn(problem: str) -> None:
    """Give a `RuntimeWarning` that points at the user's line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"numba_ep: {problem}", RuntimeWarning, stacklevel=level)
