import wave
from typing import NamedTuple

import numpy as np
from mpi4py import MPI
from numba import njit, objmode
from numba.extending import overload

from . import lazy, left

RANK = MPI.COMM_WORLD.rank
ROW = np.full(3, RANK % 2)
CALLS = []
# Real processes that share a cache would load each other's ranks.
cached = njit(cache=MPI.Comm.__module__.startswith("numba_ep"))


class Diverged(Exception):
    pass


class State(NamedTuple):
    value: int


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
def rank_of(module):
    return module.RANK


@cached
def standard_name():
    return wave.RANK


@njit
def passes_module():
    return rank_of(left)


@njit
def computed():
    return lazy.RANK


@njit
def apply(function, state):
    return function(state.value)


@njit
def plus_rank(x):
    return x + RANK


@cached
def echo(state):
    return state


@njit
def diverge():
    raise Diverged


@njit
def note():
    with objmode():
        CALLS.append(1)
