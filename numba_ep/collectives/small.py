"""Small blocking collectives: each rank shows its data in its seat, and takes what it needs."""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLTOALL,
    BCAST,
    EXSCAN,
    SCAN,
    SCATTER,
    Call,
    Terms,
    begin_terms,
    block_offset,
    reduces,
)
from numba_ep.buffers.buffer import IN_PLACE, READ_ONLY, Buffer
from numba_ep.buffers.spans import pack, unpack
from numba_ep.collectives.board import (
    SHOWN_BYTES,
    begin_use,
    end_use,
    has_board,
    meet,
    next_meeting,
    shown_by,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import Inline, Int64s, Record
from numba_ep.kernels.operations import Reduction, combine, set_predefined
from numba_ep.kernels.reductions import OPERATION_CODES
from numba_ep.state.comms import Comm

#: Each rank reduces all operands itself, while that is no more than this many bytes.
_MOST_REDUCED = 16 << 10


class _Room(Record):
    words: Annotated[Int64s, Inline(SHOWN_BYTES // 8)]


@native(inline=True)
def _reduces_quickly(nbytes: int, size: int) -> bool:
    return nbytes <= SHOWN_BYTES and nbytes * size <= _MOST_REDUCED


@native(inline=True)
def is_small(call: Call, size: int) -> bool:
    """Tell whether a call's data fits in the seats. All ranks give the same answer."""
    nbytes = call.terms.nbytes
    if reduces(call.kind):
        return _reduces_quickly(nbytes, size)
    blocks = size if call.kind == SCATTER or call.kind == ALLTOALL else 1
    return nbytes * blocks <= SHOWN_BYTES and not call.is_vector


@native(inline=True)
def _fold(
    reduction: Reduction, comm: Comm, ranks: int, shown: int, offset: int, out: int, nbytes: int
) -> int:
    """Reduce a part of what the first ranks show. Return its address: `out`, unless it is one."""
    value = shown_by(comm, 0, shown) + offset
    for rank in range(1, ranks):
        combine(reduction, out, value, shown_by(comm, rank, shown) + offset, nbytes)
        value = out
    return value


@native(inline=True)
def allreduce_plainly(comm: Comm, number: int, sent: Buffer, received: Buffer, op: int) -> bool:
    """Do the commonest collective without a `Call`, if it is small and has nothing to check."""
    nbytes = received.nbytes
    operand = received if sent.flags == IN_PLACE else sent
    unusual = (operand.flags & ~READ_ONLY) | received.flags | received.layout.address
    unusual |= (operand.nbytes ^ nbytes) | (operand.signature ^ received.signature)
    unusual |= (operand.element ^ received.element) | comm.is_passthrough
    if (
        unusual
        or op >= OPERATION_CODES
        or comm.size == 1
        or not _reduces_quickly(nbytes, comm.size)
    ):
        return False
    if not has_board(comm):
        return False
    reduction = stack(Reduction)
    set_predefined(reduction, comm, op, received.element, received.itemsize)
    terms = stack(Terms)
    begin_terms(terms, comm, number)
    terms.op, terms.element = op, received.element
    terms.signature, terms.nbytes = received.signature, nbytes
    begin_use(comm)
    next_meeting(comm)
    pack(shown_by(comm, comm.rank, nbytes), operand, 0, nbytes)
    meet(comm, terms)
    _fold(reduction, comm, comm.size, nbytes, 0, received.data, nbytes)
    end_use(comm)
    return True


@native(inline=True)
def _reduce_shown(call: Call, comm: Comm) -> None:
    ranks = comm.size
    if SCAN <= call.kind <= EXSCAN:
        ranks = comm.rank + (call.kind == SCAN)
    if not ranks:
        return
    receive = call.receive
    offset = block_offset(call.send, comm.rank)
    room = uninitialised(_Room).address
    out = room if receive.layout else receive.data
    value = _fold(call.reduction, comm, ranks, call.send.nbytes, offset, out, receive.nbytes)
    if value != receive.data:
        unpack(receive, 0, value, receive.nbytes)


@native(inline=True)
def run_shown(call: Call, comm: Comm) -> None:
    """Do a call that `is_small`."""
    next_meeting(comm)
    send = call.send
    receive = call.receive
    if send.nbytes:
        pack(shown_by(comm, comm.rank, send.nbytes), send, 0, send.nbytes)
    meet(comm, call.terms)
    if not receive.nbytes:
        return
    if reduces(call.kind):
        _reduce_shown(call, comm)
        return
    size = receive.size
    in_blocks = call.kind == SCATTER or call.kind == ALLTOALL
    offset = comm.rank * size if in_blocks else 0
    shown = comm.size * size if in_blocks else size
    if call.kind != BCAST and call.kind != SCATTER:
        for rank in range(comm.size):
            unpack(receive, rank * size, shown_by(comm, rank, shown) + offset, size)
    elif not call.in_place:
        unpack(receive, 0, shown_by(comm, call.root, shown) + offset, size)
