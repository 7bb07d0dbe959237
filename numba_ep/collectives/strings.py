"""Collectives on strings of bytes whose sizes the receivers do not know, such as pickles."""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLTOALL,
    BCAST,
    GATHER,
    NEIGHBOR_ALLGATHER,
    SCATTER,
    VECTOR,
    Call,
    block_size,
)
from numba_ep.buffers.buffer import Buffer, set_buffer, set_bytes
from numba_ep.buffers.spans import Span, pack, set_span
from numba_ep.collectives.describe import (
    begin_call,
    describe_strings,
    is_root,
    table_words,
)
from numba_ep.collectives.entry import forms, perform, start_collective
from numba_ep.collectives.routes import has_board
from numba_ep.collectives.vectors import Senders, find_block
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import items_from, stack, uninitialised, zero_bytes
from numba_ep.jit.records import NULL, Inline, Int64s, Record, singleton
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.elements import INT64
from numba_ep.state.comms import Comm

#: A string from this size on starts on a cache line, as arrays may be made on its memory.
_ALIGNED_FROM = 64 << 10


class _LibraryCalls(Record):
    """By kind: the two calls that do it on a pass-through communicator."""

    sizes: Annotated[Int64s, Inline(16)]
    data: Annotated[Int64s, Inline(16)]


_LIBRARY_CALLS = singleton(_LibraryCalls, "strings_library_calls")
for _kind, _name in {
    BCAST: "Bcast", GATHER: "Gather", SCATTER: "Scatter", ALLGATHER: "Allgather",
    ALLTOALL: "Alltoall",
}.items():  # fmt: skip
    _LIBRARY_CALLS.sizes[_kind] = _LIBRARY_CALLS.data[_kind] = forms(_name, _kind)[0]
    if _kind != BCAST:
        _LIBRARY_CALLS.data[_kind] = forms(f"{_name}v", _kind, VECTOR)[0]


class Strings(Record):
    """One block of memory, for `free`. String i has `table[2i + 1]` bytes at `data + table[2i]`."""

    count: int
    data: int
    table: Int64s


class _Exchange(Call):
    #: How many strings this rank gets, and their sizes.
    count: int
    sizes: Int64s
    strings: Strings


@native(inline=True)
def _start_of(end: int, size: int) -> int:
    return (end + 63) & -64 if size >= _ALIGNED_FROM else end


@native
def _allocate_strings(call: _Exchange) -> None:
    """Make room for strings of the sizes that are known by now, and have the call receive there."""
    end = 0
    for i in range(call.count):
        end = _start_of(end, call.sizes[i]) + call.sizes[i]
    strings = call.strings = Strings(allocate(Strings.SIZE + 16 * call.count + 63 + end))
    strings.count = call.count
    strings.table = Int64s(strings[1].address)
    strings.data = (items_from(strings.table, 2 * call.count).address + 63) & -64
    end = 0
    for i in range(call.count):
        strings.table[2 * i] = _start_of(end, call.sizes[i])
        strings.table[2 * i + 1] = call.sizes[i]
        end = strings.table[2 * i] + call.sizes[i]
    side = call.receive
    set_span(side, strings.data, end)
    if call.kind == BCAST or call.kind == SCATTER:
        side.size = end
    else:
        side.table = strings.table


@native
def _size_from_board(call: _Exchange, senders: Senders) -> None:
    block = stack(Span)
    for rank in range(senders.first, senders.end):
        block.nbytes = block_size(call.send, rank)
        if rank != call.rank:
            find_block(senders, rank, block)
        call.sizes[rank - senders.first] = block.nbytes
    _allocate_strings(call)


@native
def _size_by_collective(call: _Exchange, comm: Comm, outgoing: int) -> None:
    mine = items_from(call.sizes, call.count)
    zero_bytes(call.sizes.address, 8 * call.count)  # PROC_NULL, as a neighbour, sends nothing
    for i in range(outgoing):
        mine[i] = block_size(call.send, i)
    sent = uninitialised(Buffer)
    received = uninitialised(Buffer)
    set_buffer(sent, mine.address, outgoing, 8, INT64)
    set_buffer(received, call.sizes.address, call.count, 8, INT64)
    if call.kind == BCAST and outgoing:
        call.sizes[0] = mine[0]
        received = sent
    number = _LIBRARY_CALLS.sizes[call.kind] if comm.is_passthrough else call.number & ~VECTOR
    start_collective(comm, number, sent, received, call.root, 0, NULL, NULL)
    _allocate_strings(call)


@native
def _exchange(call: _Exchange, comm: Comm, sent: Buffer, root: int, table: Int64s) -> None:
    kind = call.kind
    outgoing = describe_strings(call, comm, sent, root, table)
    if kind >= NEIGHBOR_ALLGATHER:
        call.count = comm.neighbours.source_count
    elif kind == BCAST or kind == SCATTER:
        call.count = root >= 0
    else:
        call.count = comm.peer_count if kind != GATHER or is_root(call, comm) else 0
    if call.count and not (kind == BCAST and outgoing):
        call.receive.buffer = sent  # which only says that this rank has such a side
    if comm.is_passthrough:  # the sizes and then the bytes, which is what mpi4py does too
        _size_by_collective(call, comm, outgoing)
        call.number = _LIBRARY_CALLS.data[kind]
        if call.receive.buffer:
            call.receive.buffer = uninitialised(Buffer)
            set_bytes(call.receive.buffer, call.receive.data, call.receive.nbytes)
    elif kind < NEIGHBOR_ALLGATHER and has_board(comm):
        call.make_room = function_address(_size_from_board)
    else:
        _size_by_collective(call, comm, outgoing)
    perform(call, comm, 0)
    if kind == BCAST and outgoing and call.count:
        pack(call.strings.data, call.send, 0, call.send.nbytes)


@native
def exchange_strings(comm: Comm, number: int, sent: Buffer, root: int) -> Strings:
    """Do a blocking call with VECTOR, and return what this rank gets.

    `sent` is one string, or has counts if the call `sends_blocks`. On a board, it is one meeting.
    """
    call = stack(_Exchange)
    begin_call(call, comm, number)
    words = table_words(comm, number) + 2
    table = Int64s(allocate(16 * words))
    call.sizes = items_from(table, words)
    outcome = uninitialised(Outcome)
    succeeded = attempt(outcome, function_address(_exchange), call, comm, sent, root, table)
    free(table)
    if not succeeded:
        free(call.strings)
        rethrow(outcome)
    return call.strings
