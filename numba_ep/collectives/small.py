"""Collectives of one meeting: each rank shows its data on the board, and takes what it needs."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    ALLREDUCE,
    ALLTOALL,
    BCAST,
    EXSCAN,
    GATHER,
    REDUCE,
    SCAN,
    SCATTER,
    Terms,
    is_rooted,
    sends_blocks,
    slot_of,
)
from numba_ep.buffers.spans import Span, copy_span, pack, unpack
from numba_ep.collectives.board import (
    Meeting,
    await_rank,
    begin_meeting,
    fetch,
    first_in_group,
    leader_of,
    post,
    shown_by,
)
from numba_ep.engine.streaming import pack_for_others
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import Record
from numba_ep.kernels.operations import Reduction, combine
from numba_ep.state.comms import Comm


class Piece(Record):
    """The same part of each block of a call."""

    #: The size of a block. The last ones of a buffer may be cut short.
    block: int
    offset: int
    nbytes: int


@native(inline=True)
def _take(receive: Span, at: int, source: int, nbytes: int) -> None:
    unpack(receive, at, source, max(0, min(nbytes, receive.nbytes - at)))


@native(inline=True)
def copy_own(receive: Span, at: int, send: Span, offset: int, nbytes: int) -> None:
    """`copy_span`, with no call where the source is contiguous."""
    if send.layout:
        copy_span(receive, at, send, offset, nbytes)
    else:
        unpack(receive, at, send.data + offset, nbytes)


@native(inline=True)
def move_piece(
    comm: Comm, terms: Terms, kind: int, send: Span, start: int, receive: Span, piece: Piece,
    in_place: bool,
) -> None:  # fmt: skip
    """Do a piece of a collective that only moves data. In `send`, the piece begins at `start`."""
    me = comm.rank
    root = terms.root
    nbytes = piece.nbytes
    in_blocks = sends_blocks(kind)
    meeting = stack(Meeting)
    shown = nbytes * (comm.size - 1) if in_blocks else nbytes
    begin_meeting(meeting, comm, terms, shown, not is_rooted(kind))
    mine = shown_by(meeting, me)
    sends = not is_rooted(kind) or (me == root) != (kind == GATHER)
    if sends and in_blocks:
        for rank in range(comm.size):
            if rank != me:
                block = mine + slot_of(rank, me) * nbytes
                pack_for_others(comm.endpoint, block, send, rank * piece.block + start, nbytes)
    elif sends:
        pack_for_others(comm.endpoint, mine, send, start, nbytes)
    post(meeting)
    if kind == BCAST or kind == SCATTER:
        if me != root:
            slot = slot_of(me, root) if in_blocks else 0
            unpack(receive, piece.offset, fetch(meeting, root) + slot * nbytes, nbytes)
        elif kind == SCATTER and not in_place:
            copy_own(receive, piece.offset, send, me * piece.block + start, nbytes)
    elif kind != GATHER or me == root:
        for rank in range(comm.size):
            at = rank * piece.block + piece.offset
            if rank != me:
                slot = slot_of(me, rank) if in_blocks else 0
                _take(receive, at, fetch(meeting, rank) + slot * nbytes, nbytes)
            elif not in_place:
                offset = start + me * piece.block if kind == ALLTOALL else start
                copy_own(receive, at, send, offset, max(0, min(nbytes, receive.nbytes - at)))


@native(inline=True)
def operands_for(comm: Comm, kind: int, root: int) -> int:
    """Return how many ranks, from the first, have a part in this rank's result."""
    if kind == SCAN or kind == EXSCAN:
        return comm.rank + (kind == SCAN)
    return comm.size if kind != REDUCE or comm.rank == root else 0


@native(inline=True)
def reduce_piece(
    comm: Comm, terms: Terms, kind: int, reduction: Reduction, send: Span, offset: int, out: int,
    nbytes: int,
) -> None:  # fmt: skip
    """Reduce a piece of all ranks' operands to the address `out`, which may be in `send`.

    Every rank that wants the result works it out, in the same order, and so to the same bits.
    """
    me = comm.rank
    own = comm.collectives
    meeting = stack(Meeting)
    begin_meeting(meeting, comm, terms, nbytes, kind == ALLREDUCE)
    mine = shown_by(meeting, me)
    operands = operands_for(comm, kind, terms.root)
    operand = send.data + offset
    if send.layout or own.group_mask or abs(operand - out) < nbytes:
        operand = mine
    last_to_read = terms.root if kind == REDUCE else comm.size - 1
    if operand == mine:
        pack(mine, send, offset, nbytes)
    elif kind == ALLREDUCE or me != last_to_read:
        pack_for_others(comm.endpoint, mine, send, offset, nbytes)
    if own.group_mask and leader_of(comm, me) == me:  # a leader shows its group's total
        own.midway += 1
        for rank in range(me - 1, first_in_group(comm) - 1, -1):
            await_rank(meeting, rank)
            combine(reduction, mine, shown_by(meeting, rank), mine, nbytes)
        own.midway -= 1
    post(meeting)
    value = 0
    rank = 0
    while rank < operands:
        if leader_of(comm, rank) < operands:
            rank = leader_of(comm, rank)
        theirs = operand if rank == me else fetch(meeting, rank)
        if value:
            combine(reduction, out, value, theirs, nbytes)
        value = out if value else theirs
        rank += 1
    if value and value != out:
        copy_bytes(out, value, nbytes)
