"""Checks the arguments of a collective, with mpi4py's rules, and fills in its `Call`."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLTOALL,
    BCAST,
    EXSCAN,
    GATHER,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLTOALL,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    SCATTER,
    TYPED,
    VECTOR,
    Call,
    Side,
    begin_terms,
    block_offset,
    block_size,
    blocks_in,
    hash_of_counts,
    kind_of,
    reduces,
    sends_blocks,
)
from numba_ep.arguments.user_ops import UNLIKE, set_reduction
from numba_ep.buffers.buffer import (
    ABSENT,
    AT_BOTTOM,
    IN_PLACE,
    IS_NONE,
    SPECIFIED,
    Buffer,
    Words,
    agree,
    check,
    has_items,
    item_count,
    mismatch,
    narrow,
    narrow_blocks,
)
from numba_ep.buffers.spans import Span, set_part
from numba_ep.buffers.typed_blocks import check_typed_blocks, typed_block
from numba_ep.errors import NO_TOPOLOGY, BadValue, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from
from numba_ep.jit.records import NULL, Int64s
from numba_ep.libmpi import PROC_NULL
from numba_ep.state.comms import Comm

ROOT = MPI.ROOT
_BAD_ROOT = problem(MPI.ERR_ROOT, "root {0} is not one of the {1} ranks")
_NOT_INTER = problem(MPI.ERR_COMM, "an intercommunicator has no scans")
_WRONG_LENGTH = problem(MPI.ERR_ARG, "expected {0} counts or displacements, not {1}", BadValue)
_OUTSIDE = problem(
    MPI.ERR_COUNT,
    "block {0}, of count {1} at displacement {2}, does not fit in the buffer's {3} items",
    BadValue,
)
_SUM_OF_COUNTS = problem(
    MPI.ERR_COUNT, "the counts add up to {0}, but there are {1} items", BadValue
)
_OWN_SIZE = problem(MPI.ERR_TRUNCATE, "this rank sends {0} bytes to itself, but receives {1} bytes")
_OWN_TYPE = problem(
    MPI.ERR_TYPE, "the send buffer holds {0:signature}, but the receive buffer {1:signature}"
)


@native(inline=True)
def _adopt(side: Side, buffer: Buffer, size: int, stride: int) -> None:
    set_part(side, buffer, 0, buffer.nbytes)
    side.buffer = buffer
    side.size = size
    side.stride = stride


@native(inline=True)
def _one_block(side: Side, comm: Comm, buffer: Buffer, writing: bool) -> None:
    narrow(comm, buffer, writing)
    _adopt(side, buffer, buffer.nbytes, 0)


@native(inline=True)
def _fill_table(side: Side, comm: Comm, blocks: int, counts: Words, displacements: Words) -> None:
    """With no counts, the items are shared out. One number for the displacements is a stride."""
    buffer = side.buffer
    for given in (counts, displacements):
        if given.length >= 0 and given.length != blocks:
            fail(comm, _WRONG_LENGTH, blocks, given.length)
    each, extra = buffer.count, 0
    if counts.length < 0 and each == ABSENT and blocks:
        each, extra = divmod(item_count(comm, buffer), blocks)
    end = 0
    for i in range(blocks):
        count = counts.items[i] if counts.length >= 0 else each + (i < extra)
        start = end if buffer.displacement == ABSENT else buffer.displacement * i
        start = displacements.items[i] if displacements.length >= 0 else start
        if not has_items(buffer, start, count):
            fail(comm, _OUTSIDE, i, count, start, buffer.nbytes // max(buffer.itemsize, 1))
        end = start + count
        side.table[2 * i] = start * buffer.itemsize if count else 0
        side.table[2 * i + 1] = count * buffer.itemsize


@native
def _unspecify(buffer: Buffer) -> None:
    buffer.count = buffer.displacement = ABSENT
    buffer.counts.length = buffer.displacements.length = -1


@native
def _typed_blocks(
    side: Side, comm: Comm, buffer: Buffer, writing: bool, blocks: int, table: Int64s
) -> None:
    check_typed_blocks(comm, buffer, writing, blocks)
    _adopt(side, buffer, 0, 0)
    side.table = table
    side.parts = Span(items_from(table, 2 * blocks).address)
    needs_parts = comm.is_passthrough | buffer.layout.address | (buffer.flags & AT_BOTTOM)
    for i in range(blocks):
        part = side.parts[i]
        typed_block(comm, buffer, i, part)
        table[2 * i], table[2 * i + 1] = 0, part.nbytes
        needs_parts |= part.layout.address | part.signature
    if not needs_parts:  # it is a `v` form after all, whose schedule can be kept
        for i in range(blocks):
            table[2 * i] = side.parts[i].data - side.data
        side.parts = NULL


@native
def _blocks(
    call: Call, side: Side, comm: Comm, buffer: Buffer, writing: bool, blocks: int, table: Int64s
) -> None:
    if not table:
        unit = max(blocks * buffer.itemsize, 1)
        count = buffer.nbytes // unit
        if buffer.flags or count * unit != buffer.nbytes or not blocks:
            narrow_blocks(comm, buffer, writing, max(blocks, 1))
            count = buffer.count
        _adopt(side, buffer, count * buffer.itemsize, count * buffer.itemsize)
    elif call.number & TYPED:
        _typed_blocks(side, comm, buffer, writing, blocks, table)
    else:
        if buffer.flags & ~SPECIFIED or (buffer.flags and buffer.datatype >= 0):
            check(comm, buffer, writing)
        if not buffer.flags & SPECIFIED:
            _unspecify(buffer)
        _adopt(side, buffer, 0, 0)
        side.table = table
        _fill_table(side, comm, blocks, buffer.counts, buffer.displacements)


@native(inline=True)
def _words_per_block(number: int) -> int:
    return 2 + Span.SIZE // 8 if number & TYPED else 2


@native(inline=True)
def _table_after(call: Call, tables: Int64s, blocks: int) -> Int64s:
    return items_from(tables, _words_per_block(call.number) * blocks if tables else 0)


@native(inline=True)
def _alias(side: Side, whole: Side, index: int) -> None:
    """Make a side the one block of another that is in place already."""
    set_part(side, whole, block_offset(whole, index), block_size(whole, index))
    side.buffer = whole.buffer
    side.size = side.nbytes


@native(inline=True)
def is_in_place(comm: Comm, buffer: Buffer) -> bool:
    """As in mpi4py, a bare None means IN_PLACE."""
    return not comm.is_inter and (buffer.flags & IN_PLACE != 0 or buffer.flags == IS_NONE)


@native(inline=True)
def is_root(call: Call, comm: Comm) -> bool:
    """Tell whether this rank is the root of a rooted collective."""
    return call.root == (ROOT if comm.is_inter else comm.rank)


@native(raises=True)
def _refuse_own_type(call: Call, comm: Comm) -> None:
    sent, received = call.send.signature, call.receive.signature
    fail(comm, mismatch(_OWN_TYPE, sent, received), sent, received)


@native
def _describe_movement(
    call: Call, comm: Comm, sent: Buffer, received: Buffer, tables: Int64s
) -> None:
    kind = call.kind
    send = call.send
    receive = call.receive
    peers = comm.peer_count
    root = kind <= GATHER and is_root(call, comm)
    leaf = call.root >= 0
    if kind == BCAST:
        if root or leaf:
            _one_block(send if root else receive, comm, received, not root)
    elif kind == SCATTER:
        if root:
            _blocks(call, send, comm, sent, False, peers, tables)
        call.in_place = root and is_in_place(comm, received)
        if call.in_place:
            _alias(receive, send, comm.rank)
        elif leaf:
            _one_block(receive, comm, received, True)
    elif kind >= NEIGHBOR_ALLGATHER:
        if not comm.neighbours:
            fail(comm, NO_TOPOLOGY)
        incoming = comm.neighbours.source_count
        _blocks(call, receive, comm, received, True, incoming, tables)
        if kind == NEIGHBOR_ALLTOALL:
            table = _table_after(call, tables, incoming)
            _blocks(call, send, comm, sent, False, comm.neighbours.destination_count, table)
        else:
            _one_block(send, comm, sent, False)
    else:
        if root or kind != GATHER:
            _blocks(call, receive, comm, received, True, peers, tables)
            call.in_place = is_in_place(comm, sent)
        if kind == ALLTOALL and call.in_place:
            _adopt(send, received, receive.size, receive.stride)
            send.table, send.parts = receive.table, receive.parts
        elif kind == ALLTOALL:
            table = _table_after(call, tables, peers)
            _blocks(call, send, comm, sent, False, peers, table)
        elif call.in_place:
            _alias(send, receive, comm.rank)
        elif leaf:
            _one_block(send, comm, sent, False)
    if send.buffer and receive.buffer and not comm.is_inter and kind <= ALLTOALL:
        if block_size(send, comm.rank) and not agree(send.signature, receive.signature):
            _refuse_own_type(call, comm)
        if block_size(send, comm.rank) != block_size(receive, comm.rank):
            fail(comm, _OWN_SIZE, block_size(send, comm.rank), block_size(receive, comm.rank))
    side = send if send.buffer and kind != ALLGATHER else receive
    if not call.is_vector and side.size:
        call.terms.nbytes = side.size
        call.terms.signature = max(send.signature, receive.signature)


@native
def _describe_reduce_scatter(
    call: Call, comm: Comm, sent: Buffer, received: Buffer, counts: Words, table: Int64s
) -> None:
    send = call.send
    whole = received if call.in_place else sent
    if table:
        narrow(comm, whole, call.in_place != 0)
        _unspecify(whole)
        _adopt(send, whole, 0, 0)
        send.table = table
        _fill_table(send, comm, comm.size, counts, whole.displacements)
        total = 0
        for rank in range(comm.size):
            total += block_size(send, rank)
        call.terms.root = hash_of_counts(send, comm.size)
        if total != whole.nbytes:
            itemsize = max(whole.itemsize, 1)
            fail(comm, _SUM_OF_COUNTS, total // itemsize, whole.nbytes // itemsize)
    else:
        _blocks(call, send, comm, whole, call.in_place != 0, comm.size, table)
    size = block_size(send, comm.rank)
    if call.in_place:
        _adopt(call.receive, received, size, 0)
        call.receive.nbytes = size
        return
    _one_block(call.receive, comm, received, True)
    if received.nbytes != size or (size and received.element != sent.element):
        fail(comm, UNLIKE, size, sent.element, received.nbytes, received.element)


@native(inline=True)
def _describe_reduction(
    call: Call, comm: Comm, sent: Buffer, received: Buffer, op: int, counts: Words, tables: Int64s
) -> None:
    send = call.send
    receive = call.receive
    receives = call.kind != REDUCE or is_root(call, comm)
    call.in_place = receives and is_in_place(comm, sent)
    if comm.is_inter and SCAN <= call.kind <= EXSCAN:
        fail(comm, _NOT_INTER)
    if call.kind == REDUCE_SCATTER:
        _describe_reduce_scatter(call, comm, sent, received, counts, tables)
    else:
        if receives:
            _one_block(receive, comm, received, True)
        if call.in_place:
            _adopt(send, received, received.nbytes, 0)
        elif call.root >= 0:
            _one_block(send, comm, sent, False)
    side = send if send.buffer else receive
    if not side.buffer:
        return
    if send.buffer and receive.buffer and receive.nbytes | send.size:
        if not agree(send.signature, receive.signature):
            _refuse_own_type(call, comm)
        if call.kind != REDUCE_SCATTER and (
            send.nbytes != receive.nbytes or send.buffer.element != received.element
        ):
            fail(comm, UNLIKE, send.nbytes, send.buffer.element, receive.nbytes, received.element)
    if not comm.is_passthrough:
        set_reduction(call.reduction, comm, op, side.buffer)
    call.terms.op = call.reduction.code
    call.terms.element = side.buffer.element
    call.terms.signature = side.signature
    call.terms.nbytes = side.nbytes


@native(inline=True)
def begin_call(call: Call, comm: Comm, number: int) -> None:
    """Fill in what a zeroed call has from its communicator, which is all that a barrier has."""
    call.number = number
    call.kind = kind_of(number)
    call.is_vector = number & VECTOR
    begin_terms(call.terms, number)
    call.rank = comm.rank
    call.neighbours = comm.neighbours
    if not comm.is_passthrough:
        call.group = comm.context.group
        call.remote = comm.context.remote


@native(inline=True)
def table_words(comm: Comm, number: int) -> int:
    """Return the words of room that `describe` needs for a call with VECTOR."""
    edges = (
        comm.neighbours.source_count + comm.neighbours.destination_count if comm.neighbours else 0
    )
    return _words_per_block(number) * (
        edges if kind_of(number) >= NEIGHBOR_ALLGATHER else 2 * max(comm.size, comm.peer_count)
    )


@native(inline=True)
def _set_root(call: Call, comm: Comm, root: int) -> None:
    if not 0 <= root < comm.peer_count and not (comm.is_inter and root in (ROOT, PROC_NULL)):
        fail(comm, _BAD_ROOT, root, comm.peer_count)
    call.root = root
    call.terms.root = max(root, 0)  # the root's group of an intercommunicator disagrees on it


@native
def describe_strings(call: Call, comm: Comm, sent: Buffer, root: int, table: Int64s) -> int:
    """As `describe`, for what a call on strings sends. Return the number of those strings."""
    kind = call.kind
    _set_root(call, comm, root)
    if kind >= NEIGHBOR_ALLGATHER and not comm.neighbours:
        fail(comm, NO_TOPOLOGY)
    if not (is_root(call, comm) if kind == BCAST or kind == SCATTER else root >= 0):
        return 0
    count = 1
    if sends_blocks(kind):
        count = blocks_in(call, True) if kind >= NEIGHBOR_ALLGATHER else comm.peer_count
        _blocks(call, call.send, comm, sent, False, count, table)
    else:
        _one_block(call.send, comm, sent, False)
    call.send.signature = 0
    return count


@native(inline=True)
def describe(
    call: Call, comm: Comm, sent: Buffer, received: Buffer, root: int, op: int, counts: Words,
    tables: Int64s,
) -> None:  # fmt: skip
    """Go on from `begin_call`. The root is 0 if there is none; `tables` is NULL without VECTOR."""
    _set_root(call, comm, root)
    if reduces(call.kind):
        _describe_reduction(call, comm, sent, received, op, counts, tables)
    else:
        _describe_movement(call, comm, sent, received, tables)
    if comm.is_inter and root < 0:  # the root's group disagrees on everything
        call.terms.nbytes = call.terms.signature = 0
        call.terms.op = call.terms.element = 0
