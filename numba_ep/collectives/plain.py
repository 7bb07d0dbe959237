"""The way into `small` for plain arrays that need no checks but a comparison of their sizes.

It does what `describe` and `pieces` would do for such a call, without filling in a `Call`.
"""

from __future__ import annotations

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLTOALL,
    BCAST,
    EXSCAN,
    GATHER,
    REDUCE,
    SCATTER,
    Terms,
    begin_terms,
    kind_of,
    sends_blocks,
)
from numba_ep.buffers.buffer import IN_PLACE, READ_ONLY, Buffer
from numba_ep.collectives.pieces import SMALL_BYTES
from numba_ep.collectives.small import Piece, move_piece, reduce_piece
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.kernels.operations import Reduction, set_predefined
from numba_ep.kernels.reductions import OPERATION_CODES
from numba_ep.state.comms import Comm


@native(inline=True)
def _is_plain(send: Buffer, receive: Buffer, writes: bool) -> bool:
    """Tell whether two buffers, which may be one, are contiguous arrays of one kind."""
    unusual = (send.flags & ~READ_ONLY) | (receive.flags if writes else 0)
    unusual |= send.layout.address | receive.layout.address
    return not unusual | (send.signature ^ receive.signature) | (send.element ^ receive.element)


@native(inline=True)
def _reduce(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int
) -> bool:  # fmt: skip
    kind = kind_of(number)
    receives = kind != REDUCE or comm.rank == root
    send = received if sent.flags == IN_PLACE and receives else sent
    receive = received if receives else sent
    nbytes = send.nbytes
    if not _is_plain(send, receive, receives) or nbytes != receive.nbytes:
        return False
    if nbytes > SMALL_BYTES or op >= OPERATION_CODES:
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
def _move(comm: Comm, number: int, sent: Buffer, received: Buffer, root: int) -> bool:
    kind = kind_of(number)
    is_root = comm.rank == root
    has_both = kind >= ALLGATHER or (is_root and kind != BCAST)
    send = sent if has_both or kind == GATHER else received
    receive = received if has_both else send
    if not _is_plain(send, receive, has_both or (kind != GATHER and not is_root)):
        return False
    block = receive.nbytes if kind == SCATTER else send.nbytes
    if kind == ALLTOALL:
        if send.nbytes > 2 * SMALL_BYTES:
            return False
        block = send.nbytes // max(comm.size * send.itemsize, 1) * send.itemsize
    if has_both:
        if send.nbytes != (block * comm.size if sends_blocks(kind) else block):
            return False
        if receive.nbytes != (block if kind == SCATTER else block * comm.size):
            return False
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
def run_plainly(
    comm: Comm, number: int, sent: Buffer, received: Buffer, root: int, op: int
) -> bool:
    """On a board, do a call with equal counts if it is small and plain. Return whether it was."""
    kind = kind_of(number)
    if not 0 <= root < comm.size:
        return False
    if REDUCE <= kind <= EXSCAN:
        return _reduce(comm, number, sent, received, root, op)
    if kind <= GATHER or kind == ALLGATHER or kind == ALLTOALL:
        return _move(comm, number, sent, received, root)
    return False
