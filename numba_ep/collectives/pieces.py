"""Blocking collectives with equal counts that go through the board, a piece at each meeting.

Ranks copy one piece in while others copy the last one out, and reduce straight from the board. No
rank touches another's buffers, so this serves several processes, and operations written in Python.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    GATHER,
    REDUCE,
    REDUCE_SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
    reduces,
    sends_blocks,
    slot_of,
)
from numba_ep.buffers.spans import Span, pack, set_span, unpack
from numba_ep.collectives.board import Meeting, begin_meeting, post, shown_by
from numba_ep.collectives.small import Piece, move_piece, operands_for, reduce_piece
from numba_ep.engine.streaming import pack_for_others
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack, uninitialised
from numba_ep.jit.records import OWN_LINE, Inline, Int8s, Record
from numba_ep.kernels.operations import combine
from numba_ep.state.comms import Comm

#: A piece stays in the first-level cache between being written and being shown.
PIECE_BYTES = 16 << 10
#: Up to this size, every rank may as well reduce all operands itself.
SMALL_BYTES = 1024


class _Spare(Record):
    data: Annotated[Int8s, Inline(PIECE_BYTES), OWN_LINE]


@native(inline=True)
def _is_sliced(call: Call, comm: Comm) -> bool:
    """Tell whether a reduction is done as a reduce-scatter and a gather or an allgather."""
    whole = call.kind == ALLREDUCE or call.kind == REDUCE
    return whole and comm.size > 2 and call.terms.nbytes > SMALL_BYTES


@native(inline=True)
def piece_bytes(call: Call, comm: Comm) -> int:
    """Return the most that a piece can have of each block. It is 0 if one item is too much."""
    most = comm.collectives.limit
    if comm.size > 2 and (sends_blocks(call.kind) or _is_sliced(call, comm)):
        most //= comm.size - 1
    most = min(most, PIECE_BYTES)
    if not reduces(call.kind):
        return most
    itemsize = call.reduction.itemsize
    return most - most % itemsize if itemsize & (itemsize - 1) else most & -itemsize


@native
def _move(
    call: Call, comm: Comm, kind: int, send: Span, start: int, piece: Piece, in_place: bool
) -> None:
    move_piece(comm, call.terms, kind, send, start, call.receive, piece, in_place)


@native(inline=True)
def _length(side: Side, rank: int, piece: Piece) -> int:
    """Return the bytes that a rank's block has in a piece."""
    size = min(block_size(side, rank), side.nbytes - block_offset(side, rank))
    return max(0, min(piece.nbytes, size - piece.offset))


@native
def _reduce_own_block(call: Call, comm: Comm, blocks: Side, piece: Piece, out: int) -> int:
    """Reduce a piece of this rank's block of all operands to `out`. Return its bytes."""
    me = comm.rank
    meeting = stack(Meeting)
    begin_meeting(meeting, comm, call.terms, piece.nbytes * (comm.size - 1), True)
    for rank in range(comm.size):
        if rank != me:
            slot = shown_by(meeting, me) + slot_of(rank, me) * piece.nbytes
            start = block_offset(blocks, rank) + piece.offset
            pack_for_others(comm.endpoint, slot, blocks, start, _length(blocks, rank, piece))
    post(meeting)
    nbytes = _length(blocks, me, piece)
    start = block_offset(blocks, me) + piece.offset
    operand = blocks.data + start
    if blocks.layout or abs(operand - out) < nbytes:
        operand = uninitialised(_Spare).address
        pack(operand, blocks, start, nbytes)
    value = 0
    for rank in range(comm.size):
        theirs = operand
        if rank != me:
            theirs = shown_by(meeting, rank) + slot_of(me, rank) * piece.nbytes
        if rank:
            combine(call.reduction, out, value, theirs, nbytes)
        value = out if rank else theirs
    if value != out:
        copy_bytes(out, value, nbytes)
    return nbytes


@native
def _reduce_in_slices(call: Call, comm: Comm, piece: Piece) -> None:
    slices = stack(Side)
    copy_bytes(slices.address, call.send.address, Side.SIZE)
    slices.size = slices.stride = piece.block
    total = stack(Span)
    set_span(total, uninitialised(_Spare).address, piece.nbytes)
    _reduce_own_block(call, comm, slices, piece, total.data)
    _move(call, comm, GATHER if call.kind == REDUCE else ALLGATHER, total, 0, piece, False)


@native
def _reduce(call: Call, comm: Comm, piece: Piece) -> None:
    receive = call.receive
    out = uninitialised(_Spare).address if receive.layout else receive.data + piece.offset
    nbytes = piece.nbytes
    if call.kind == REDUCE_SCATTER:
        nbytes = _reduce_own_block(call, comm, call.send, piece, out)
    else:
        reduce_piece(
            comm, call.terms, call.kind, call.reduction, call.send, piece.offset, out, nbytes
        )
    if receive.layout and operands_for(comm, call.kind, call.root):
        unpack(receive, piece.offset, out, nbytes)


@native(inline=True)
def largest_block(call: Call, comm: Comm) -> int:
    """Return the bytes of the call's largest block, which all ranks know."""
    if call.kind != REDUCE_SCATTER:
        return call.terms.nbytes
    largest = call.send.size
    for rank in range(comm.size if call.send.table else 0):
        largest = max(largest, block_size(call.send, rank))
    return largest


@native(lazy=True)
def run_in_pieces(call: Call, comm: Comm) -> None:
    """Do a call for which `piece_bytes` is not 0."""
    most = piece_bytes(call, comm)
    piece = stack(Piece)
    piece.block = largest_block(call, comm)
    sliced = _is_sliced(call, comm)
    if sliced:
        itemsize = call.reduction.itemsize
        piece.block = ((piece.block // itemsize - 1) // comm.size + 1) * itemsize
    comm.collectives.midway = sliced or piece.block > most
    while True:
        piece.nbytes = min(most, piece.block - piece.offset)
        if sliced:
            _reduce_in_slices(call, comm, piece)
        elif reduces(call.kind):
            _reduce(call, comm, piece)
        else:
            _move(call, comm, call.kind, call.send, piece.offset, piece, call.in_place != 0)
        piece.offset += most
        if piece.offset >= piece.block:
            break
    comm.collectives.midway = 0
