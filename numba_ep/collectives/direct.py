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
    OTHER_SIZE,
    OTHER_TYPE,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    SCATTER,
    Call,
    Side,
    Trouble,
    block_offset,
    block_size,
    note_trouble,
    reduces,
)
from numba_ep.buffers.buffer import agree
from numba_ep.buffers.spans import Span, copy_span, pack, set_span, unpack
from numba_ep.collectives.board import meet, next_meeting, shown_by
from numba_ep.errors import fail
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import NULL, OWN_LINE, Inline, Int8s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.operations import combine
from numba_ep.state.comms import Comm
from numba_ep.state.locks import unlock
from numba_ep.supervision.failure import acquire, fail_team

#: Reductions go a chunk at a time, so that partial results stay in the first-level cache.
CHUNK_BYTES = 8 << 10
#: Slices end on multiples of this many items, so that two threads seldom write one cache line.
_GRAIN = 64


class _Chunk(Record):
    data: Annotated[Int8s, Inline(CHUNK_BYTES), OWN_LINE]


@native(inline=True)
def _call_of(comm: Comm, rank: int) -> Call:
    return Call(Int64s(shown_by(comm, rank, 8))[0])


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
    result = _call_of(comm, call.root).receive if call.kind == REDUCE else call.receive
    value = _flat(_call_of(comm, 0).send, offset, nbytes, total)
    for rank in range(1, comm.size):
        operand = _flat(_call_of(comm, rank).send, offset, nbytes, room)
        out = result.data + at if rank == comm.size - 1 and not result.layout else total
        combine(call.reduction, out, value, operand, nbytes)
        value = out
    if result.layout or value != result.data + at:
        unpack(result, at, value, nbytes)
    if call.kind == ALLREDUCE:
        for rank in range(comm.size):
            if rank != comm.rank:
                unpack(_call_of(comm, rank).receive, at, value, nbytes)


@native
def _scan_chunk(call: Call, comm: Comm, offset: int, nbytes: int) -> None:
    total = uninitialised(_Chunk).address
    spare = uninitialised(_Chunk).address
    room = uninitialised(_Chunk).address
    value = _flat(_call_of(comm, 0).send, offset, nbytes, total)
    if call.kind == SCAN:
        unpack(_call_of(comm, 0).receive, offset, value, nbytes)
    for rank in range(1, comm.size):
        other = _call_of(comm, rank)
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
    chunk = CHUNK_BYTES // itemsize * itemsize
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
    source = _call_of(comm, call.root).send
    share = _cut(source.nbytes, 1, 1, comm.size)
    if comm.rank != call.root:
        copy_span(call.receive, share, source, share, source.nbytes - share)
        return
    for rank in range(comm.size):
        if rank != comm.rank:
            copy_span(_call_of(comm, rank).receive, 0, source, 0, share)


@native(inline=True)
def _blocks_agree(ours: Side, index: int, theirs: Side, rank: int, trouble: Trouble) -> bool:
    """Compare our block for `rank` with its block for us, which is `index`."""
    size = block_size(ours, rank)
    if size and not agree(ours.signature, theirs.signature):
        note_trouble(trouble, OTHER_TYPE, rank, theirs.signature, ours.signature)
    elif size != block_size(theirs, index):
        note_trouble(trouble, OTHER_SIZE, rank, block_size(theirs, index), size)
    else:
        return True
    return False


@native(inline=True)
def _copy_block(target: Side, sender: int, source: Side, receiver: int) -> None:
    at = block_offset(target, sender)
    copy_span(target, at, source, block_offset(source, receiver), block_size(target, sender))


@native
def _move(call: Call, comm: Comm, trouble: Trouble) -> None:
    """Both ends check each block. The receiver copies it, except in a gather."""
    me = comm.rank
    root = call.root
    rooted = call.kind == GATHER or call.kind == SCATTER
    for step in range(comm.size if not rooted or me == root else 1):
        rank = (
            root
            if rooted and me != root
            else me + step - (comm.size if me + step >= comm.size else 0)
        )
        other = _call_of(comm, rank)
        if rank == me:
            if not call.in_place:
                _copy_block(call.receive, me, call.send, me)
            continue
        sends = not rooted or (call.kind == GATHER) == (me != root)
        if sends and _blocks_agree(call.send, me, other.receive, rank, trouble):
            if call.kind == GATHER:
                _copy_block(other.receive, me, call.send, rank)
        if (not rooted or not sends) and _blocks_agree(call.receive, me, other.send, rank, trouble):
            if call.kind != GATHER:
                _copy_block(call.receive, rank, other.send, me)


@native
def _work(call: Call, comm: Comm, trouble: Trouble) -> None:
    if reduces(call.kind):
        _reduce(call, comm)
    elif call.kind == BCAST:
        _broadcast(call, comm)
    else:
        _move(call, comm, trouble)


@native
def run_direct(call: Call, comm: Comm) -> None:
    """Do any call but a neighbourhood one, on a communicator that is within one process."""
    aside = 0
    if call.in_place and (call.kind == ALLTOALL or call.kind == REDUCE_SCATTER):
        signature = call.send.signature
        aside = allocate(call.send.nbytes)
        pack(aside, call.send, 0, call.send.nbytes)
        set_span(call.send, aside, call.send.nbytes)
        call.send.signature = signature
    next_meeting(comm)
    Int64s(shown_by(comm, comm.rank, 8))[0] = call.address
    meet(comm, call.terms)
    trouble = stack(Trouble)
    outcome = stack(Outcome)
    acquire(comm.endpoint, comm)
    succeeded = attempt(outcome, function_address(_work), call, comm, trouble)
    unlock(comm.endpoint.lock)
    if not succeeded:  # a user's operation has raised, and the others' results are incomplete
        fail_team(comm.team, comm.endpoint.id)
        rethrow(outcome)
    next_meeting(comm)
    meet(comm, NULL)
    if aside:
        free(aside)
    if trouble.problem:
        fail(comm, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)
