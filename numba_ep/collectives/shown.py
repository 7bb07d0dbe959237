"""Small blocking collectives: each rank shows its data in its seat, and takes what it needs."""

from __future__ import annotations

from typing import Annotated

from numba_ep.buffers.spans import pack, unpack
from numba_ep.collectives.board import SHOWN_BYTES, meet, next_seat, seat_of
from numba_ep.collectives.calls import (
    ALLTOALL,
    BCAST,
    EXSCAN,
    SCAN,
    SCATTER,
    Call,
    block_offset,
    reduces,
)
from numba_ep.engine.state import Comm
from numba_ep.jit.native import native
from numba_ep.jit.primitives import uninitialised
from numba_ep.jit.records import Inline, Int64s, Record
from numba_ep.kernels.operations import combine

#: Each rank reduces all operands itself, while that is no more than this many bytes.
_MOST_REDUCED = 16 << 10


class _Room(Record):
    words: Annotated[Int64s, Inline(SHOWN_BYTES // 8)]


@native(inline=True)
def is_small(call: Call, size: int) -> bool:
    """Tell whether a call's data fits in the seats. All ranks give the same answer."""
    nbytes = call.terms.nbytes
    if reduces(call.kind):
        return nbytes <= SHOWN_BYTES and nbytes * size <= _MOST_REDUCED
    blocks = size if call.kind == SCATTER or call.kind == ALLTOALL else 1
    return nbytes * blocks <= SHOWN_BYTES and not call.is_vector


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
    value = seat_of(comm, 0).data.address + offset
    for rank in range(1, ranks):
        operand = seat_of(comm, rank).data.address + offset
        combine(call.reduction, out, value, operand, receive.nbytes)
        value = out
    if value != receive.data:
        unpack(receive, 0, value, receive.nbytes)


@native(inline=True)
def run_shown(call: Call, comm: Comm) -> None:
    """Do a call that `is_small`."""
    seat = next_seat(comm)
    send = call.send
    receive = call.receive
    if send.nbytes:
        pack(seat.data.address, send, 0, send.nbytes)
    meet(comm, seat, call.terms)
    if not receive.nbytes:
        return
    if reduces(call.kind):
        _reduce_shown(call, comm)
        return
    size = receive.size
    offset = comm.rank * size if call.kind == SCATTER or call.kind == ALLTOALL else 0
    if call.kind != BCAST and call.kind != SCATTER:
        for rank in range(comm.size):
            unpack(receive, rank * size, seat_of(comm, rank).data.address + offset, size)
    elif not call.in_place:
        unpack(receive, 0, seat_of(comm, call.root).data.address + offset, size)
