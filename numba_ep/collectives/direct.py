"""Large blocking collectives in one process: between two meetings, ranks use each other's buffers.

The work is shared evenly, and a thread gets the same part every time, so data stays in its cache.
It works under its endpoint's lock, which is what keeps a failed sibling's buffers alive.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLREDUCE,
    ALLTOALL,
    BCAST,
    EXSCAN,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    SCATTER,
    Call,
    block_offset,
    block_size,
    reduces,
    span_of,
)
from numba_ep.buffers.spans import Span, copy_span, pack, set_span, unpack
from numba_ep.collectives.board import meet
from numba_ep.collectives.seats import ring_of
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from, uninitialised
from numba_ep.jit.records import NULL, OWN_LINE, Inline, Int8s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.operations import combine
from numba_ep.state.comms import Comm
from numba_ep.state.locks import unlock
from numba_ep.supervision.failure import acquire

#: Reductions go a chunk at a time, so that partial results stay in the first-level cache.
_CHUNK_BYTES = 8 << 10
#: Slices end on multiples of this many items, so that two threads seldom write one cache line.
_GRAIN = 64


class _Chunk(Record):
    data: Annotated[Int8s, Inline(_CHUNK_BYTES), OWN_LINE]


@native(inline=True)
def show_call(comm: Comm, call: Call) -> None:
    """Before a meeting, tell the other threads where this rank's call is."""
    ring = ring_of(comm, comm.rank)
    if ring.call != call:  # in a loop it is the same, and then they keep the line
        ring.call = call


@native(inline=True)
def call_of(comm: Comm, rank: int) -> Call:
    """Return the call of a rank that has come, and that waits for this one."""
    return ring_of(comm, rank).call


@native(inline=True)
def _cut(nbytes: int, itemsize: int, part: int, parts: int) -> int:
    grain = _GRAIN * itemsize
    return min(nbytes, (nbytes + grain - 1) // grain * part // parts * grain)


@native(inline=True)
def _flat(span: Span, offset: int, nbytes: int, room: int) -> int:
    if not span.layout:
        return span.data + offset
    pack(room, span, offset, nbytes)
    return room


@native
def _reduce_chunk(call: Call, comm: Comm, offset: int, nbytes: int, at: int) -> None:
    """Reduce the operands' bytes at `offset` into the results' at `at`."""
    total = uninitialised(_Chunk).address
    room = uninitialised(_Chunk).address
    result = call_of(comm, call.root).receive if call.kind == REDUCE else call.receive
    value = _flat(call_of(comm, 0).send, offset, nbytes, total)
    for rank in range(1, comm.size):
        operand = _flat(call_of(comm, rank).send, offset, nbytes, room)
        out = result.data + at if rank == comm.size - 1 and not result.layout else total
        combine(call.reduction, out, value, operand, nbytes)
        value = out
    if result.layout or value != result.data + at:
        unpack(result, at, value, nbytes)
    if call.kind == ALLREDUCE:
        for rank in range(comm.size):
            if rank != comm.rank:
                unpack(call_of(comm, rank).receive, at, value, nbytes)


@native
def _scan_chunk(call: Call, comm: Comm, offset: int, nbytes: int) -> None:
    total = uninitialised(_Chunk).address
    spare = uninitialised(_Chunk).address
    room = uninitialised(_Chunk).address
    value = _flat(call_of(comm, 0).send, offset, nbytes, total)
    if call.kind == SCAN:
        unpack(call_of(comm, 0).receive, offset, value, nbytes)
    for rank in range(1, comm.size):
        other = call_of(comm, rank)
        result = other.receive
        out = result.data + offset if call.kind == SCAN and not result.layout else spare
        if call.kind == SCAN or rank < comm.size - 1:
            combine(call.reduction, out, value, _flat(other.send, offset, nbytes, room), nbytes)
        if out == spare:
            unpack(result, offset, out if call.kind == SCAN else value, nbytes)
            total, spare = spare, total
        value = out


@native
def _reduce(call: Call, comm: Comm) -> None:
    itemsize = call.reduction.itemsize
    if call.kind == REDUCE_SCATTER:
        origin = offset = block_offset(call.send, comm.rank)
        end = offset + call.receive.nbytes
    else:
        origin = 0
        offset = _cut(call.send.nbytes, itemsize, comm.rank, comm.size)
        end = _cut(call.send.nbytes, itemsize, comm.rank + 1, comm.size)
    chunk = _CHUNK_BYTES // itemsize * itemsize
    while offset < end:
        nbytes = min(chunk, end - offset)
        if SCAN <= call.kind <= EXSCAN:
            _scan_chunk(call, comm, offset, nbytes)
        else:
            _reduce_chunk(call, comm, offset, nbytes, offset - origin)
        offset += nbytes


@native
def _broadcast(call: Call, comm: Comm) -> None:
    """The root copies its share of every rank's data, and each rank the rest of its own."""
    source = call_of(comm, call.root).send
    share = _cut(source.nbytes, 1, 1, comm.size)
    if comm.rank != call.root:
        copy_span(call.receive, share, source, share, source.nbytes - share)
        return
    for rank in range(comm.size):
        if rank != comm.rank:
            copy_span(call_of(comm, rank).receive, 0, source, 0, share)


@native(inline=True)
def _copy_block(receiver: Call, sender: Call) -> None:
    at = block_offset(receiver.receive, sender.rank)
    offset = block_offset(sender.send, receiver.rank)
    copy_span(receiver.receive, at, sender.send, offset, receiver.terms.nbytes)


@native
def _move(call: Call, comm: Comm) -> None:
    """The receiver copies each block, except in a gather."""
    if call.kind == GATHER or call.kind == SCATTER:
        root = call_of(comm, call.root)
        if call.kind == GATHER and not call.in_place:
            _copy_block(root, call)
        elif not call.in_place:
            _copy_block(call, root)
        return
    for step in range(call.in_place != 0, comm.size):
        _copy_block(call, call_of(comm, (comm.rank + step) % comm.size))


@native
def set_aside(call: Call, comm: Comm) -> int:
    """Have a call send a copy of the blocks that it will overwrite. Return that memory, or 0."""
    side = call.send
    if not call.in_place or (call.kind != ALLTOALL and call.kind != REDUCE_SCATTER):
        return 0
    total = 0
    for rank in range(comm.size):
        total += block_size(side, rank)
    table = Int64s(allocate(16 * comm.size + total))
    data = items_from(table, 2 * comm.size).address
    end = 0
    for rank in range(comm.size):
        table[2 * rank], table[2 * rank + 1] = end, block_size(side, rank)
        pack(data + end, span_of(side, rank), block_offset(side, rank), block_size(side, rank))
        end += block_size(side, rank)
    signature = side.signature
    set_span(side, data, total)
    side.signature, side.table, side.parts = signature, table, NULL
    return table.address


@native(lazy=True)
def run_direct(call: Call, comm: Comm) -> None:
    """Do a call whose counts all ranks know, and whose operation, if any, is compiled."""
    aside = set_aside(call, comm)
    show_call(comm, call)
    meet(comm, call.terms)
    acquire(comm.endpoint, comm)
    if reduces(call.kind):
        _reduce(call, comm)
    elif call.kind == BCAST:
        _broadcast(call, comm)
    else:
        _move(call, comm)
    unlock(comm.endpoint.lock)
    meet(comm, call.terms)
    if aside:
        free(aside)
