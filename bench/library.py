"""The library that this process times, under the name `MPI`, and the clock that kernels share.

BENCH_LIBRARY chooses it before any kernel is imported, so that one set of kernels serves all.
"""

import importlib
import os
import time

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

MODULES = {"numba_ep": "numba_ep", "mpi4py": "mpi4py.MPI", "numba-mpi": "bench.numba_mpi_spelling"}
LIBRARY = os.environ.get("BENCH_LIBRARY", "numba_ep")
MPI = importlib.import_module(MODULES[LIBRARY])

_clock_gettime = types.ExternalFunction("clock_gettime", types.intc(types.intc, types.voidptr))


def now() -> float:
    """Seconds on the C peer's clock, in Python and in compiled code."""
    return time.monotonic()


@overload(now)
def _compiled_now():
    def read():
        timespec = np.empty(2, np.int64)
        _clock_gettime(time.CLOCK_MONOTONIC, timespec.ctypes)
        return timespec[0] + 1e-9 * timespec[1]

    return read


@register_jitable
def begin(comm) -> float:
    """Line the ranks up and read the clock. The first barrier wakes those that fell asleep."""
    comm.Barrier()
    comm.Barrier()
    return now()
