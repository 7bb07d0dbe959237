"""Where the lowercase collectives begin, from Python and compiled: they exchange pickles."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep import errors
from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLTOALL,
    BCAST,
    GATHER,
    KIND_SHIFT,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLTOALL,
    SCATTER,
    VECTOR,
    kind_of,
)
from numba_ep.buffers.buffer import Buffer
from numba_ep.collectives.strings import Strings, exchange_strings
from numba_ep.engine.comms import enter
from numba_ep.errors import NO_TOPOLOGY, BadValue, fail, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.state import roles

_ROOT = MPI.ROOT
_COUNT = problem(MPI.ERR_ARG, "expected {0} items, not {1}", BadValue)


def pickles_call(name: str, kind: int) -> int:
    """Declare a call that does this kind of collective on pickles."""
    return errors.call(name, (kind << KIND_SHIFT) | VECTOR)


BCAST_CALL, SCATTER_CALL = pickles_call("bcast", BCAST), pickles_call("scatter", SCATTER)
GATHER_CALL, ALLGATHER_CALL = pickles_call("gather", GATHER), pickles_call("allgather", ALLGATHER)
ALLTOALL_CALL = pickles_call("alltoall", ALLTOALL)
NEIGHBOR_ALLGATHER_CALL = pickles_call("neighbor_allgather", NEIGHBOR_ALLGATHER)
NEIGHBOR_ALLTOALL_CALL = pickles_call("neighbor_alltoall", NEIGHBOR_ALLTOALL)


@native
def outgoing(word: int, call: int, root: int) -> int:
    """Return how many objects this rank gives to a call."""
    comm = enter(word, call)
    kind = kind_of(call)
    if kind == BCAST or kind == SCATTER:
        if root != (_ROOT if comm.is_inter else comm.rank):
            return 0
    elif root < 0:
        return 0
    if kind == NEIGHBOR_ALLTOALL:
        if not comm.neighbours:
            fail(comm, NO_TOPOLOGY)
        return comm.neighbours.destination_count
    return comm.peer_count if kind == SCATTER or kind == ALLTOALL else 1


@native
def check_count(call: int, expected: int, given: int) -> None:
    """Refuse a sequence that does not have one item for each rank."""
    if given != expected:
        fail_call(call, -1, _COUNT, expected, given)


@native(nogil=True)
def exchange_pickles(word: roles.Comm, call: roles.Call, sent: Buffer, root: roles.Root) -> Strings:
    """Send one pickle, or several with their sizes as counts, and return those that come."""
    return exchange_strings(enter(word, call), call, sent, root)
