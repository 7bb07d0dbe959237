"""A pass-through collective: its `Call` becomes the arguments of the library's."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.collective import (
    ALLTOALL,
    BARRIER,
    BCAST,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLTOALL,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
    kind_of,
    reduces,
)
from numba_ep.arguments.user_ops import library_op
from numba_ep.buffers.datatypes import existing_datatype
from numba_ep.buffers.typed_blocks import typed_count, typed_displacement
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, items_from, stack
from numba_ep.jit.records import Inline, Int32s, Int64s, Record, singleton
from numba_ep.kernels.operations import NULL_OP
from numba_ep.kernels.reductions import OPERATION_CODES, OPERATIONS, UNDEFINED
from numba_ep.libmpi import HANDLE_BYTES, HANDLES
from numba_ep.passthrough.invocation import (
    INT_MAX,
    Invocation,
    address_of,
    begin,
    count_of,
    datatype_of_buffer,
    end,
    scratch,
    type_of,
)
from numba_ep.state.comms import Comm
from numba_ep.state.requests import PERSISTENT

_TOO_FAR = problem(
    MPI.ERR_COUNT, "block {0}, of count {1} at byte {2}, is more than this MPI library takes"
)
_FOR_BYTES = OPERATIONS.index("BOR")


class _Arguments(Invocation):
    count: int
    words: Annotated[Int64s, Inline(12)]


class _Operations(Record):
    handles: Annotated[Int64s, Inline(OPERATION_CODES)]


_OPERATIONS = singleton(_Operations, "library_operations")
for _code, _name in enumerate(OPERATIONS):
    _OPERATIONS.handles[_code] = libmpi.handle_of(getattr(MPI, _name))


@native(inline=True)
def operation_handle(word: int, call: int) -> int:
    """Return the library's handle for any operation."""
    return _OPERATIONS.handles[word] if word < OPERATION_CODES else library_op(word, call)


@native(inline=True)
def _add(arguments: _Arguments, word: int) -> None:
    arguments.words[arguments.count] = word
    arguments.count += 1


@native(inline=True)
def _set_item(array: int, index: int, value: int, width: int) -> None:
    if width == 8:
        Int64s(array)[index] = value
    else:
        Int32s(array)[index] = value


@native
def _add_counts(arguments: _Arguments, side: Side, blocks: int, offsets: bool) -> None:
    numbers = Int32s(scratch(arguments, 4 * blocks))
    for i in range(blocks if side.buffer else 0):
        nbytes = block_offset(side, i) if offsets else block_size(side, i)
        numbers[i] = count_of(arguments, side.buffer, nbytes)
    _add(arguments, numbers.address)


@native(inline=True)
def _add_address(arguments: _Arguments, side: Side, writing: bool, in_place: bool) -> None:
    if in_place:
        _add(arguments, HANDLES.in_place)
    else:
        _add(arguments, address_of(arguments, side.buffer, writing) if side.buffer else 0)


@native
def _add_typed_blocks(arguments: _Arguments, side: Side, blocks: int) -> None:
    """Add the counts, the displacements and the datatypes of a `w` form."""
    counts = Int32s(scratch(arguments, 24 * blocks))
    starts = items_from(counts, 2 * blocks).address
    datatypes = starts + 8 * blocks
    takes_addresses = kind_of(arguments.call) == NEIGHBOR_ALLTOALL
    for i in range(blocks):
        count = typed_count(side.buffer, i)
        start = typed_displacement(side.buffer, i) if count else 0
        if count > INT_MAX or (abs(start) > INT_MAX and not takes_addresses):
            fail(arguments, _TOO_FAR, i, count, start)
        counts[i] = count
        _set_item(starts, i, start, 8 if takes_addresses else 4)
        word = side.buffer.datatypes.items[i]
        handle = existing_datatype(arguments, word).handle if count else HANDLES.byte
        _set_item(datatypes, i, handle, HANDLE_BYTES)
    _add(arguments, counts.address)
    _add(arguments, starts)
    _add(arguments, datatypes)


@native
def _add_side(
    arguments: _Arguments, side: Side, writing: bool, in_place: bool, blocks: int
) -> None:
    """Add a buffer, its count and its type; with `blocks` of 0 or more, counts and offsets."""
    _add_address(arguments, side, writing, in_place)
    if side.parts:
        _add_typed_blocks(arguments, side, blocks)
        return
    if blocks >= 0:
        _add_counts(arguments, side, blocks, False)
        _add_counts(arguments, side, blocks, True)
    else:
        _add(arguments, count_of(arguments, side.buffer, side.size) if side.buffer else 0)
    _add(arguments, type_of(side.buffer) if side.buffer else HANDLES.byte)


@native(inline=True)
def _add_reduction(arguments: _Arguments, call: Call, comm: Comm, op: int) -> None:
    side = call.send if call.send.buffer else call.receive
    if not op:
        fail(comm, NULL_OP)
    if side.buffer and op < OPERATION_CODES and not datatype_of_buffer(side.buffer):
        fail(comm, UNDEFINED, op, side.buffer.element)
    # Between two groups, a rank may have no operand, or no buffer at all. MPICH 3.4 and 4.0 and
    # Intel MPI still want an address, and an operation that suits the datatype, which is BYTE.
    handle = operation_handle(op if side.buffer else _FOR_BYTES, call.number)
    if call.send.buffer or call.in_place:
        _add_address(arguments, call.send, False, call.in_place != 0)
    else:
        _add(arguments, _OPERATIONS.address)
    _add_address(arguments, call.receive, True, False)
    if call.kind == REDUCE_SCATTER and call.is_vector:
        _add_counts(arguments, side, comm.size, False)
    else:
        _add(arguments, count_of(arguments, side.buffer, side.size) if side.buffer else 0)
    _add(arguments, type_of(side.buffer) if side.buffer else HANDLES.byte)
    _add(arguments, handle)


@native
def _add_movement(arguments: _Arguments, call: Call, comm: Comm) -> None:
    kind = call.kind
    if kind == BCAST:
        sends = call.send.buffer.address != 0
        _add_side(arguments, call.send if sends else call.receive, not sends, False, -1)
        return
    outgoing = incoming = comm.peer_count
    if kind >= NEIGHBOR_ALLGATHER:
        outgoing, incoming = comm.neighbours.destination_count, comm.neighbours.source_count
    if not call.is_vector or kind not in (SCATTER, ALLTOALL, NEIGHBOR_ALLTOALL):
        outgoing = -1
    if not call.is_vector or kind == SCATTER:
        incoming = -1
    _add_side(arguments, call.send, False, call.in_place != 0 and kind != SCATTER, outgoing)
    _add_side(arguments, call.receive, True, call.in_place != 0 and kind == SCATTER, incoming)


@native
def pass_collective(call: Call, comm: Comm, op: int) -> int:
    """Make the library's call. Return its request, or 0 if it is blocking."""
    arguments = stack(_Arguments)
    begin(arguments, comm, call.number)
    if reduces(call.kind):
        _add_reduction(arguments, call, comm, op)
    elif call.kind != BARRIER:
        _add_movement(arguments, call, comm)
    if call.kind <= REDUCE:
        _add(arguments, call.root)
    _add(arguments, comm.handle)
    if call.number & PERSISTENT:
        _add(arguments, HANDLES.info_null)
    _add(arguments, arguments.handle.address)
    w = arguments.words
    code = call_c(
        arguments.function.entry, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10]
    )
    return end(arguments, code)
