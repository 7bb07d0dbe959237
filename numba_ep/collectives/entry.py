"""Where every collective begins, for the interface and for the runtime's own needs."""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    BARRIER,
    BCAST,
    KIND_SHIFT,
    NEIGHBOR_ALLGATHER,
    REDUCE_SCATTER,
    VECTOR,
    Call,
    Terms,
    begin_terms,
    kind_of,
)
from numba_ep.buffers.buffer import IN_PLACE, IS_NONE, Buffer, Words, narrow, set_buffer, set_bytes
from numba_ep.collectives.board import begin_use, end_use, has_board, meet, next_meeting
from numba_ep.collectives.describe import begin_call, describe, table_words
from numba_ep.collectives.direct import CHUNK_BYTES, run_direct
from numba_ep.collectives.running import run_schedule
from numba_ep.collectives.small import allreduce_plainly, is_small, run_shown
from numba_ep.engine.comms import blank_comm, enter
from numba_ep.errors import CALL_OPTION_BITS
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import NULL, Inline, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.elements import INT64
from numba_ep.passthrough.collectives import pass_collective
from numba_ep.passthrough.functions import declare, declare_forms
from numba_ep.state.comms import Comm
from numba_ep.state.requests import HELD

_ROOM_WORDS = 128
_LIBRARY_CALLS = {
    BARRIER: "Barrier",
    BCAST: "Bcast",
    ALLGATHER: "Allgather",
    ALLREDUCE: "Allreduce",
}
_BARRIER, _BCAST, _ALLGATHER, _ALLREDUCE = (
    declare(name, kind << KIND_SHIFT) for kind, name in _LIBRARY_CALLS.items()
)


def forms(name: str, kind: int, options: int = 0) -> tuple[int, int, int]:
    """Declare the blocking, the nonblocking and the persistent form of a collective."""
    return declare_forms(name, (kind << KIND_SHIFT) | options, large=not options & VECTOR)


class _Room(Record):
    words: Annotated[Int64s, Inline(_ROOM_WORDS)]


@native
def _among_endpoints(call: Call, comm: Comm) -> int:
    if call.number & HELD or call.kind >= NEIGHBOR_ALLGATHER or not has_board(comm):
        return run_schedule(call, comm, True)
    if is_small(call, comm.size):
        run_shown(call, comm)
    elif call.group.process_count == 1 and call.reduction.itemsize <= CHUNK_BYTES:
        run_direct(call, comm)
    else:
        next_meeting(comm)
        meet(comm, call.terms)
        run_schedule(call, comm, False)
    return 0


@native(inline=True)
def _perform(call: Call, comm: Comm, op: int) -> int:
    if comm.is_passthrough:
        return pass_collective(call, comm, op)
    outcome = uninitialised(Outcome)
    begin_use(comm)
    succeeded = attempt(outcome, function_address(_among_endpoints), call, comm)
    end_use(comm)
    if not succeeded:
        rethrow(outcome)
    return outcome.result


@native
def _start(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int, counts: Words,
    tables: Int64s,
) -> int:  # fmt: skip
    call = stack(Call)
    begin_call(call, comm, number)
    describe(call, comm, sent, received, root, op, counts, tables)
    return _perform(call, comm, op)


@native
def _barrier_by_messages(comm: Comm, number: int) -> int:
    call = stack(Call)
    begin_call(call, comm, number)
    return _perform(call, comm, 0)


@native(inline=True)
def _barrier(comm: Comm, number: int) -> int:
    if comm.is_passthrough or number & HELD or not has_board(comm):
        return _barrier_by_messages(comm, number)
    terms = stack(Terms)
    begin_terms(terms, comm, number)
    begin_use(comm)
    next_meeting(comm)
    meet(comm, terms)
    end_use(comm)
    return 0


@native
def _as_part_of_call(
    comm: Comm, inner: int, sent: Buffer, received: Buffer, root: int, op: int
) -> int:
    """Do a collective under the name of the call in progress. Return its request, or 0."""
    options = (1 << CALL_OPTION_BITS) - 1
    number = inner if comm.is_passthrough else (comm.call & ~options) | (inner & options)
    if inner == _BARRIER:
        return _barrier(comm, number)
    return _start(comm, number, sent, received, root, op, NULL, NULL)


@native
def barrier_within(comm: Comm) -> None:
    """A barrier. Like all `_within` functions, it is a part of the call in progress."""
    _as_part_of_call(comm, _BARRIER, NULL, NULL, 0, 0)


@native
def broadcast_within(comm: Comm, data: int, nbytes: int, root: int) -> None:
    """Broadcast bytes."""
    buffer = uninitialised(Buffer)
    set_bytes(buffer, data, nbytes)
    _as_part_of_call(comm, _BCAST, buffer, buffer, root, 0)


@native
def start_broadcast_within(comm: Comm, data: int, nbytes: int, root: int) -> int:
    """Start to broadcast bytes among endpoints, and return the request."""
    buffer = uninitialised(Buffer)
    set_bytes(buffer, data, nbytes)
    return _as_part_of_call(comm, _BCAST | HELD, buffer, buffer, root, 0)


@native
def allgather_within(comm: Comm, mine: int, nbytes: int, all: int) -> None:
    """Gather `nbytes` from each rank that messages go to, on every rank."""
    sent = uninitialised(Buffer)
    received = uninitialised(Buffer)
    set_bytes(sent, mine, nbytes)
    set_bytes(received, all, nbytes * comm.peer_count)
    _as_part_of_call(comm, _ALLGATHER, sent, received, 0, 0)


@native
def allreduce_within(comm: Comm, mine: Int64s, total: Int64s, count: int, op: int) -> None:
    """Reduce words with a predefined operation. The two arrays must be apart."""
    sent = uninitialised(Buffer)
    received = uninitialised(Buffer)
    set_buffer(sent, mine.address, count, 8, INT64)
    set_buffer(received, total.address, count, 8, INT64)
    _as_part_of_call(comm, _ALLREDUCE, sent, received, 0, op)


@native
def _start_vector(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int, counts: Words
) -> int:
    words = table_words(comm, number) + comm.size
    room = uninitialised(_Room).words
    tables = room if words <= _ROOM_WORDS else Int64s(allocate(8 * words))
    in_place = sent.flags & IN_PLACE != 0 or sent.flags == IS_NONE
    if kind_of(number) == REDUCE_SCATTER and counts.length < 0 and not (in_place or comm.is_inter):
        narrow(comm, received, True)  # as in mpi4py, the counts are those of the receive buffers
        tables[0] = received.nbytes // max(received.itemsize, 1)
        counts.items = Int64s(tables.address + 8 * table_words(comm, number))
        counts.length = comm.size
        allgather_within(comm, tables.address, 8, counts.items.address)
    request = _start(comm, number, sent, received, root, op, counts, tables)
    if tables != room:
        free(tables)
    return request


@native(nogil=True)
def barrier(word: int, call: int) -> int:
    """Every form of barrier. Return its request, or 0 if it is blocking."""
    return _barrier(enter(word, call), call)


@native(nogil=True)
def collective(word: int, call: int, sent: Buffer, received: Buffer, root: int, op: int) -> None:
    """Any other blocking collective whose ranks have equal counts."""
    comm = enter(word, call)
    if kind_of(call) != ALLREDUCE or not allreduce_plainly(comm, call, sent, received, op):
        _start(comm, call, sent, received, root, op, NULL, NULL)


@native(nogil=True, keeps=True)
def any_collective(
    word: int, call: int, sent: Buffer, received: Buffer, root: int, op: int, counts: Words
) -> int:
    """Any form of any collective but a barrier. `counts` is for `Reduce_scatter`."""
    comm = enter(word, call)
    if call & VECTOR:
        return _start_vector(comm, call, sent, received, root, op, counts)
    return _start(comm, call, sent, received, root, op, NULL, NULL)


@native
def shadow_of(word: int, call: int) -> int:
    """Return a communicator for messages in the context of the collectives, for `forget_comm`.

    Schedules leave it the tags from 2**30.
    """
    comm = enter(word, call)
    shadow = blank_comm(comm.endpoint, call)
    shadow.team = NULL  # so that freeing the team leaves it alone
    shadow.id = comm.id + 1
    shadow.rank = comm.rank
    shadow.size = comm.size
    shadow.peers = comm.peers
    shadow.peer_count = comm.peer_count
    return shadow.word
