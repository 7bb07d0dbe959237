"""Where every collective begins, for the interface and for the runtime's own needs."""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    BARRIER,
    BCAST,
    KIND_SHIFT,
    REDUCE_SCATTER,
    VECTOR,
    Call,
    kind_of,
    part_of_call,
)
from numba_ep.buffers.buffer import Buffer, Words, narrow, set_buffer, set_bytes
from numba_ep.collectives.describe import begin_call, describe, is_in_place, table_words
from numba_ep.collectives.ownership import begin_use, end_use
from numba_ep.collectives.plain import plain_way
from numba_ep.collectives.routes import route
from numba_ep.engine.comms import blank_comm, enter
from numba_ep.jit.native import Outcome, attempt, call_native, function_address, native
from numba_ep.jit.primitives import items_from, stack, uninitialised
from numba_ep.jit.records import NULL, Inline, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.elements import INT64
from numba_ep.passthrough.collectives import pass_collective
from numba_ep.passthrough.functions import declare, declare_forms
from numba_ep.state import roles
from numba_ep.state.collectives import NO_BOARD
from numba_ep.state.comms import Comm, RankMap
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


@native(inline=True)
def perform(call: Call, comm: Comm, op: int) -> int:
    """Do a call that has been described. Return its request, or 0 if it is blocking."""
    if comm.is_passthrough:
        return pass_collective(call, comm, op)
    outcome = uninitialised(Outcome)
    begin_use(comm)
    return end_use(comm, attempt(outcome, function_address(route), call, comm), outcome)


@native
def start_collective(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int, counts: Words,
    tables: Int64s,
) -> int:  # fmt: skip
    """Describe a call and `perform` it."""
    call = stack(Call)
    begin_call(call, comm, number)
    if call.kind != BARRIER:
        describe(call, comm, sent, received, root, op, counts, tables)
    return perform(call, comm, op)


@native(inline=True)
def _with_equal_counts(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int
) -> int:
    is_passing = comm.is_passthrough and not comm.is_inter
    may_be_plain = (comm.collectives.seats or is_passing) and not number & HELD
    way = plain_way(kind_of(number)) if may_be_plain else 0
    if way and is_passing:
        if call_native(way, comm, number, sent, received, root, op):
            return 0
    elif way:
        outcome = uninitialised(Outcome)
        begin_use(comm)
        if end_use(comm, attempt(outcome, way, comm, number, sent, received, root, op), outcome):
            return 0
    return start_collective(comm, number, sent, received, root, op, NULL, NULL)


@native
def _as_part_of_call(
    comm: Comm, inner: int, sent: Buffer, received: Buffer, root: int, op: int
) -> int:
    """Do a collective under the name of the call in progress. Return its request, or 0."""
    number = inner if comm.is_passthrough else part_of_call(comm, inner)
    return _with_equal_counts(comm, number, sent, received, root, op)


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
    lacks_counts = kind_of(number) == REDUCE_SCATTER and counts.length < 0
    if lacks_counts and not (comm.is_inter or is_in_place(comm, sent)):
        narrow(comm, received, True)  # as in mpi4py, the counts are those of the receive buffers
        tables[0] = received.nbytes // max(received.itemsize, 1)
        counts.items = items_from(tables, table_words(comm, number))
        counts.length = comm.size
        allgather_within(comm, tables.address, 8, counts.items.address)
    request = start_collective(comm, number, sent, received, root, op, counts, tables)
    if tables != room:
        free(tables)
    return request


@native(nogil=True)
def barrier(word: roles.Comm, call: roles.Call) -> int:
    """Every form of barrier. Return its request, or 0 if it is blocking."""
    return _with_equal_counts(enter(word, call), call, NULL, NULL, 0, 0)


@native(nogil=True)
def collective(
    word: roles.Comm, call: roles.Call, sent: Buffer, received: Buffer, root: roles.Root, op: int
) -> None:
    """Any other blocking collective whose ranks have equal counts."""
    _with_equal_counts(enter(word, call), call, sent, received, root, op)


@native(nogil=True, keeps=True)
def any_collective(
    word: roles.Comm,
    call: roles.Call,
    sent: Buffer,
    received: Buffer,
    root: roles.Root,
    op: int,
    counts: Words,
) -> int:
    """Any form of any collective but a barrier. `counts` is for `Reduce_scatter`."""
    comm = enter(word, call)
    if call & VECTOR:
        return _start_vector(comm, call, sent, received, root, op, counts)
    return start_collective(comm, call, sent, received, root, op, NULL, NULL)


@native
def stand_in_for(stand_in: Comm, comm: Comm, ranks: RankMap, rank: int) -> None:
    """Let a zeroed communicator reach some ranks as `comm` would, with no board."""
    stand_in.call = comm.call
    stand_in.endpoint = comm.endpoint
    stand_in.id = comm.id
    stand_in.rank = rank
    stand_in.size = stand_in.peer_count = ranks.size
    stand_in.peers = ranks.rows
    stand_in.collectives.board = NO_BOARD


@native
def shadow_of(word: int, call: int) -> int:
    """Return a communicator for messages in the context of the collectives, for `forget_comm`.

    Schedules leave it the tags from 2**30, but for the last.
    """
    comm = enter(word, call)
    shadow = blank_comm(comm.endpoint, call)
    shadow.team = NULL  # so that freeing the team leaves it alone
    stand_in_for(
        shadow, comm, comm.context.remote if comm.is_inter else comm.context.group, comm.rank
    )
    shadow.id += 1
    return shadow.word
