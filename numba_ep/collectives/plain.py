"""The short way for blocking calls on plain arrays, whose sizes are all that needs a check.

It does what `describe` and then `pieces` or the pass-through would do, without filling in a `Call`,
which would double the time of a small call. Each kind has a copy of the code, without the others'
branches, that is compiled when it is first used.
"""

from __future__ import annotations

from typing import Any

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BCAST,
    EXSCAN,
    GATHER,
    REDUCE,
    SCAN,
    SCATTER,
    Terms,
    begin_terms,
    reduces,
    sends_blocks,
)
from numba_ep.buffers.buffer import IN_PLACE, READ_ONLY, Buffer
from numba_ep.collectives.board import Meeting, begin_meeting, post
from numba_ep.collectives.pieces import SMALL_BYTES
from numba_ep.collectives.small import Piece, move_piece, reduce_piece
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import stack
from numba_ep.kernels.operations import Reduction, set_predefined
from numba_ep.kernels.reductions import OPERATION_CODES
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough.plain_collectives import pass_plainly
from numba_ep.state.comms import Comm


@native(inline=True)
def _is_plain(send: Buffer, receive: Buffer, writes: bool) -> bool:
    """Tell whether two buffers, which may be one, are contiguous arrays of one kind."""
    unusual = (send.flags & ~READ_ONLY) | (receive.flags if writes else 0)
    unusual |= send.layout.address | receive.layout.address
    return not unusual | (send.signature ^ receive.signature) | (send.element ^ receive.element)


@native(inline=True)
def _reduce(
    comm: Comm, number: int, kind: int, sent: Buffer, received: Buffer, root: int, op: int
) -> bool:
    receives = kind != REDUCE or comm.rank == root
    send = received if sent.flags == IN_PLACE and receives else sent
    receive = received if receives else sent
    nbytes = send.nbytes
    if not _is_plain(send, receive, receives) or nbytes != receive.nbytes:
        return False
    if op >= OPERATION_CODES:
        return False
    if comm.is_passthrough:
        operand = HANDLES.in_place if sent.flags == IN_PLACE else sent.data
        result = received.data if receives else 0
        return pass_plainly(comm, number, kind, operand, result, send, nbytes, root, op)
    if nbytes > SMALL_BYTES:
        return False
    reduction = stack(Reduction)
    set_predefined(reduction, comm, op, send.element, send.itemsize)
    terms = stack(Terms)
    begin_terms(terms, number)
    terms.root, terms.op, terms.element = root, op, send.element
    terms.signature, terms.nbytes = send.signature, nbytes
    reduce_piece(comm, terms, kind, reduction, send, 0, received.data, nbytes)
    return True


@native(inline=True)
def _move(comm: Comm, number: int, kind: int, sent: Buffer, received: Buffer, root: int) -> bool:
    is_root = comm.rank == root
    has_both = kind >= ALLGATHER or (is_root and kind != BCAST)
    send = sent if has_both or kind == GATHER else received
    receive = received if has_both else send
    if not _is_plain(send, receive, has_both or (kind != GATHER and not is_root)):
        return False
    block = receive.nbytes if kind == SCATTER else send.nbytes
    if kind == ALLTOALL:
        block = send.nbytes // max(comm.size * send.itemsize, 1) * send.itemsize
    if has_both:
        if send.nbytes != (block * comm.size if sends_blocks(kind) else block):
            return False
        if receive.nbytes != (block if kind == SCATTER else block * comm.size):
            return False
    if comm.is_passthrough and block:
        return pass_plainly(comm, number, kind, send.data, receive.data, send, block, root, 0)
    if block * (max(comm.size - 1, 1) if sends_blocks(kind) else 1) > SMALL_BYTES or not block:
        return False
    terms = stack(Terms)
    begin_terms(terms, number)
    terms.root, terms.signature, terms.nbytes = root, send.signature, block
    piece = stack(Piece)
    piece.block = piece.nbytes = block
    move_piece(comm, terms, kind, send, 0, receive, piece, False)
    return True


@native(inline=True)
def _barrier(comm: Comm, number: int) -> bool:
    if comm.is_passthrough:
        return pass_plainly(comm, number, BARRIER, 0, 0, Buffer(0), 0, 0, 0)
    terms = stack(Terms)
    begin_terms(terms, number)
    meeting = stack(Meeting)
    begin_meeting(meeting, comm, terms, 0, True)
    post(meeting)
    return True


def _way_for(kind: int) -> Any:
    # A bool would be stored as a byte and read back as a word, which stalls the processor.
    def way(comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int) -> int:
        if kind == BARRIER:
            return _barrier(comm, number)
        if not 0 <= root < comm.size:
            return False
        if reduces(kind):
            return _reduce(comm, number, kind, sent, received, root, op)
        return _move(comm, number, kind, sent, received, root)

    way.__name__ = f"way_{kind}"
    return native(alone=True, lazy=True)(way)


_BARRIER, _BCAST, _SCATTER, _GATHER = map(_way_for, (BARRIER, BCAST, SCATTER, GATHER))
_REDUCE, _ALLREDUCE, _SCAN, _EXSCAN = map(_way_for, (REDUCE, ALLREDUCE, SCAN, EXSCAN))
_ALLGATHER, _ALLTOALL = map(_way_for, (ALLGATHER, ALLTOALL))


@native(inline=True)
def plain_way(kind: int) -> int:
    """Return 0, or a native `(comm, number, sent, received, root, op)` for a kind of call.

    Given an intracommunicator that has a board or passes through, it tells if it did the call.
    """
    if kind == ALLREDUCE:
        return function_address(_ALLREDUCE)
    if kind == BARRIER:
        return function_address(_BARRIER)
    if kind == BCAST:
        return function_address(_BCAST)
    if kind == SCATTER:
        return function_address(_SCATTER)
    if kind == GATHER:
        return function_address(_GATHER)
    if kind == REDUCE:
        return function_address(_REDUCE)
    if kind == SCAN:
        return function_address(_SCAN)
    if kind == EXSCAN:
        return function_address(_EXSCAN)
    if kind == ALLGATHER:
        return function_address(_ALLGATHER)
    return function_address(_ALLTOALL) if kind == ALLTOALL else 0
