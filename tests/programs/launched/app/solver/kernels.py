import numpy as np
from mpi4py import MPI
from numba import njit, objmode
from numba.extending import overload

from . import left

RANK = MPI.COMM_WORLD.rank
ROW = np.full(3, RANK % 2)
CALLS = []
# Real processes that share a cache would load each other's ranks.
cached = njit(cache=MPI.Comm.__module__.startswith("numba_ep"))


class Diverged(Exception):
    pass


def hidden():
    pass


@overload(hidden)
def _hidden():
    rank = MPI.COMM_WORLD.rank
    return lambda: rank


@cached
def inner():
    return left.RANK + ROW[0]


@cached
def frozen():
    return 10 * inner()


@cached
def by_overload():
    return hidden()


@njit
def same(x):
    return x + 1


@njit
def diverge():
    raise Diverged


@njit
def note():
    with objmode():
        CALLS.append(1)
