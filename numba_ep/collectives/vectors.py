"""Blocking collectives on a board whose ranks each have counts of their own.

A sender shows how much it has for each rank, and the data too if that is little, so a small call
meets once. The data of a *large* sender is fetched from its buffer, or else travels as messages.
"""

from __future__ import annotations

from numba_ep.arguments.collective import (
    BCAST,
    GATHER,
    OTHER_SIZE,
    SCATTER,
    Call,
    Side,
    Trouble,
    block_offset,
    block_size,
    compare_signatures,
    is_rooted,
    note_trouble,
    sends_blocks,
    slot_of,
    span_of,
)
from numba_ep.buffers.spans import Span, copy_span, pack, set_span
from numba_ep.collectives.board import Meeting, await_flag, begin_meeting, fetch, meet, post
from numba_ep.collectives.direct import call_of, set_aside, show_call
from numba_ep.collectives.disagreement import wake_rank
from numba_ep.collectives.running import run_pairwise, run_schedule
from numba_ep.collectives.schedule import new_schedule, receive, send
from numba_ep.collectives.seats import SEAT_BYTES, is_in_one_process, seat_of
from numba_ep.collectives.small import copy_own
from numba_ep.errors import fail
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import stack, store_release
from numba_ep.jit.records import Atomic, Int64s, Record
from numba_ep.jit.system import free
from numba_ep.state.comms import Comm
from numba_ep.state.locks import unlock
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.supervision.failure import acquire


class Senders(Record):
    """Where to find what the senders of a call show."""

    comm: Comm
    #: The ranks that have something for this one, which may include itself.
    first: int
    end: int
    #: The most data that a sender shows, and the bytes of the table before it.
    most: int
    table: int
    #: The address of rank 0's part of its room, and the distance to the next rank's.
    rooms: int
    pitch: int
    #: Whether any of them is large.
    has_large: int


@native(inline=True)
def _most_shown(comm: Comm, kind: int) -> int:
    """A rank that runs ahead is charged this much each time, as others do not know its size."""
    if is_in_one_process(comm):
        return 1024 if is_rooted(kind) else 2048
    return 4096 if is_rooted(kind) else 32 << 10


@native(inline=True)
def _total_of(senders: Senders, rank: int) -> int:
    return seat_of(senders.comm, rank, senders.comm.collectives.meetings).terms.nbytes


@native(inline=True)
def _table_of(senders: Senders, rank: int, total: int) -> Int64s:
    """Return where a sender shows the end of each block, and after that the blocks."""
    own = senders.comm.collectives
    if senders.table + (total if total <= senders.most else 0) <= SEAT_BYTES:
        return Int64s(seat_of(senders.comm, rank, own.meetings).data.address)
    return Int64s(senders.rooms + rank * senders.pitch)


@native(inline=True)
def find_block(senders: Senders, rank: int, block: Span) -> None:
    """Describe what another rank has for this one. Its address is 0 if that rank is large."""
    comm = senders.comm
    total = _total_of(senders, rank)
    ends = _table_of(senders, rank, total)
    start, end = 0, total
    if senders.table:
        slot = slot_of(comm.rank, rank)
        start, end = ends[slot - 1] if slot else 0, ends[slot]
    data = ends.address + senders.table + start
    set_span(block, data if total <= senders.most else 0, end - start)
    block.signature = seat_of(comm, rank, comm.collectives.meetings).terms.signature


@native(inline=True)
def _total_to_send(side: Side, comm: Comm, in_blocks: bool) -> int:
    if not in_blocks:
        return side.nbytes
    total = 0
    for rank in range(comm.size):
        total += block_size(side, rank) if rank != comm.rank else 0
    return total


@native(inline=True)
def _show(senders: Senders, side: Side, total: int, in_blocks: bool) -> None:
    comm = senders.comm
    ends = _table_of(senders, comm.rank, total)
    data = ends.address + senders.table
    if not in_blocks:
        if total <= senders.most:
            pack(data, side, 0, total)
        return
    end = 0
    for rank in range(comm.size):
        if rank != comm.rank:
            size = block_size(side, rank)
            if total <= senders.most:
                pack(data + end, span_of(side, rank), block_offset(side, rank), size)
            end += size
            ends[slot_of(rank, comm.rank)] = end


@native(inline=True)
def _fits(side: Side, rank: int, block: Span, trouble: Trouble) -> bool:
    size = block_size(side, rank)
    if size and not compare_signatures(trouble, side.signature, block.signature, rank):
        return False
    if size != block.nbytes:
        note_trouble(trouble, OTHER_SIZE, rank, block.nbytes, size)
    return size == block.nbytes


@native(inline=True)
def _copy_block(target: Side, sender: int, source: Side, receiver: int) -> None:
    copy_own(
        span_of(target, sender), block_offset(target, sender), span_of(source, receiver),
        block_offset(source, receiver), block_size(target, sender),
    )  # fmt: skip


@native(inline=True)
def _take_shown(call: Call, senders: Senders, trouble: Trouble) -> None:
    """Copy this rank's own block, and those on the board."""
    me = senders.comm.rank
    side = call.receive
    block = stack(Span)
    for rank in range(senders.first, senders.end):
        if rank != me:
            find_block(senders, rank, block)
            if block.data and _fits(side, rank, block, trouble):
                copy_own(span_of(side, rank), block_offset(side, rank), block, 0, block.nbytes)
        elif side.buffer and not call.in_place:
            _copy_block(side, me, call.send, me)


@native
def _pull(call: Call, senders: Senders, trouble: Trouble) -> None:
    """Copy from the large senders' buffers, and wait until all have done so."""
    comm = senders.comm
    block = stack(Span)
    count = senders.end - senders.first
    acquire(comm.endpoint, comm)  # which keeps a failed sibling's buffers alive
    for step in range(count):
        rank = senders.first + (comm.rank + step) % count
        if rank != comm.rank:
            find_block(senders, rank, block)
            if not block.data and _fits(call.receive, rank, block, trouble):
                _copy_block(call.receive, rank, call_of(comm, rank).send, comm.rank)
    unlock(comm.endpoint.lock)
    meet(comm, call.terms)


@native(inline=True)
def _done_flag(comm: Comm, rank: int) -> Atomic:
    """A large leaf shows no data, so its seat has room for a second flag."""
    return Atomic(seat_of(comm, rank, comm.collectives.meetings).data.address)


@native
def _push_to_root(call: Call, comm: Comm, word: int) -> None:
    """All leaves copy at once, while the root copies its own block. The root reports a misfit."""
    acquire(comm.endpoint, comm)
    target = call_of(comm, call.root).receive
    if _fits(target, comm.rank, call.send, stack(Trouble)):
        copy_span(target, block_offset(target, comm.rank), call.send, 0, call.send.nbytes)
    unlock(comm.endpoint.lock)
    store_release(_done_flag(comm, comm.rank), word)  # pairs with `await_flag`
    wake_rank(comm, call.root)


@native
def _gather_by_messages(call: Call, senders: Senders) -> None:
    comm = senders.comm
    side = call.receive
    schedule = new_schedule()
    if comm.rank != call.root:
        send(schedule, endpoint_at(comm.peers, call.root), call.send, 0, call.send.nbytes)
    for rank in range(senders.first, senders.end):
        if rank != comm.rank and _total_of(senders, rank) > senders.most:
            peer = endpoint_at(comm.peers, rank)
            receive(schedule, peer, side, block_offset(side, rank), block_size(side, rank))
    run_pairwise(schedule, comm)


@native(inline=True)
def _finish_large_gather(call: Call, meeting: Meeting, senders: Senders, trouble: Trouble) -> None:
    """Only the root and the large leaves get here."""
    comm = senders.comm
    if call.make_room or not is_in_one_process(comm):
        _gather_by_messages(call, senders)
    elif comm.rank != call.root:
        fetch(meeting, call.root)
        _push_to_root(call, comm, meeting.word)
    else:
        block = stack(Span)
        for rank in range(comm.size):
            if rank != comm.rank and _total_of(senders, rank) > senders.most:
                find_block(senders, rank, block)
                _fits(call.receive, rank, block, trouble)
                await_flag(meeting, _done_flag(comm, rank), rank)


@native(lazy=True)
def run_vector(call: Call, comm: Comm) -> None:
    """Do a call with counts that is not a reduction."""
    me = comm.rank
    kind = call.kind
    in_blocks = sends_blocks(kind)
    senders = stack(Senders)
    senders.comm = comm
    senders.most = _most_shown(comm, kind)
    senders.table = 8 * (comm.size - 1) if in_blocks else 0
    senders.end = comm.size if kind != GATHER or me == call.root else 0
    if kind == BCAST or kind == SCATTER:
        senders.first, senders.end = call.root, call.root + 1
    sends = not is_rooted(kind) or (me == call.root) != (kind == GATHER)
    total = _total_to_send(call.send, comm, in_blocks) if sends else 0
    senders.has_large = total > senders.most
    aside = 0
    if is_in_one_process(comm):
        aside = set_aside(call, comm) if senders.has_large else 0
        show_call(comm, call)
    meeting = stack(Meeting)
    begin_meeting(meeting, comm, call.terms, senders.table + senders.most, not is_rooted(kind))
    senders.rooms, senders.pitch = meeting.data, meeting.data_pitch
    if sends:
        _done_flag(comm, me).value = 0
        _show(senders, call.send, total, in_blocks)
    call.terms.nbytes, call.terms.signature = total, call.send.signature
    post(meeting)
    call.terms.nbytes = call.terms.signature = 0
    for rank in range(senders.first, senders.end):
        if rank != me:
            fetch(meeting, rank)
            senders.has_large |= _total_of(senders, rank) > senders.most
    comm.collectives.midway = senders.has_large
    if call.make_room:
        call_native(call.make_room, call, senders)
    trouble = stack(Trouble)
    if senders.has_large and kind != GATHER and not is_in_one_process(comm):
        comm.collectives.midway = 0
        run_schedule(call, comm, False)
        return
    _take_shown(call, senders, trouble)
    if senders.has_large and kind == GATHER:
        _finish_large_gather(call, meeting, senders, trouble)
    elif senders.has_large:
        _pull(call, senders, trouble)
        free(aside)
    comm.collectives.midway = 0
    if trouble.problem:
        fail(comm, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)
