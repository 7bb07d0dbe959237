"""Users' operations: their handles, and how Python functions and the MPI library reach them."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.buffers.buffer import DERIVED, SPECIFIED, Buffer, agree, element_size, narrow
from numba_ep.buffers.datatypes import (
    LIBRARY_TYPES,
    datatype_of,
    datatype_with,
    datatype_word,
    highest,
    lowest,
)
from numba_ep.buffers.spans import Layout, Span, pack, unpack
from numba_ep.errors import BadValue, Site, call, fail, fail_call, problem
from numba_ep.jit.bridge import share_object
from numba_ep.jit.callbacks import callback, object_at
from numba_ep.jit.native import Outcome, attempt, call_native, function_address, native, rethrow
from numba_ep.jit.primitives import stack
from numba_ep.jit.system import allocate, allocate_zeroed, free, release_meminfo
from numba_ep.kernels.operations import NULL_OP, Reduction, combine, set_predefined
from numba_ep.kernels.reductions import OPERATION_CODES
from numba_ep.state.pools import CAPACITY, find, find_short, give_back, new_pool, take

_OPS = new_pool("ops")
_CREATE, _FREE, _COMMUTES = call("Op.Create"), call("Op.Free"), call("Is_commutative")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another operation; a process can have {0}")
_PREDEFINED = problem(MPI.ERR_OP, "a predefined operation cannot be freed")
UNLIKE = problem(
    MPI.ERR_ARG,
    "the buffers differ: {0} bytes of {1:element} to send, {2} bytes of {3:element} to receive",
    BadValue,
)
_library_ops: dict[int, MPI.Op] = {}


class UserOp(Site):
    """See `Reduction` for the fields."""

    function: int
    key: int
    commutative: int
    owner: int
    #: The library's operation, once a pass-through communicator has needed one.
    handle: int


@native
def find_op(word: int, call: int) -> UserOp:
    """Return a user's operation."""
    op = UserOp(find(_OPS, UserOp.SIZE, word).address)
    if not op:
        fail_call(call, -1, NULL_OP)
    return op


@native
def live_op(word: int) -> int:
    """Return an operation's word, or 0 if it is stale."""
    return word if word < OPERATION_CODES or find(_OPS, UserOp.SIZE, word) else 0


@native
def op_from_int(short: int) -> int:
    """Return the handle of a user's operation, given its low bits, or 0."""
    return find_short(_OPS, UserOp.SIZE, short)


@native
def new_op(function: int, commutative: bool) -> int:
    """Return the handle of a new operation."""
    op = UserOp(take(_OPS, UserOp.SIZE).address)
    if not op:
        fail_call(_CREATE, -1, _TOO_MANY, CAPACITY)
    op.function = function
    op.commutative = commutative
    op.key = op.owner = op.handle = 0
    return op.word


@callback
def _call_python(function: int, left: int, inout: int, nbytes: int, datatype: int) -> int:
    buffers = (MPI.buffer.fromaddress(address, nbytes) for address in (left, inout))
    object_at(function)(*buffers, datatype_of(datatype))
    return 0


@native
def _apply_python(function: int, left: int, inout: int, nbytes: int, datatype: int) -> None:
    _call_python(function, left, inout, nbytes, datatype)


@native
def new_python_op(function: int, commutative: bool) -> int:
    """As `new_op`, for the `id` of a Python function."""
    op = find_op(new_op(function_address(_apply_python), commutative), _CREATE)
    op.key = function
    op.owner = share_object(function)
    return op.word


@native
def apply_op(word: int, left: int, inout: int, nbytes: int, datatype: int) -> None:
    """Call a user's function."""
    op = find_op(word, _CREATE)
    call_native(op.function, op.key, left, inout, nbytes, datatype)


@callback
def _make_library_op(word: int, commutative: int) -> int:
    def function(left: Any, inout: Any, datatype: MPI.Datatype) -> None:
        apply_op(word, left.address, inout.address, len(inout), datatype_word(datatype))

    _library_ops[word] = MPI.Op.Create(function, bool(commutative))
    return libmpi.handle_of(_library_ops[word])


@callback
def _free_library_op(word: int) -> int:
    if word in _library_ops:
        _library_ops.pop(word).Free()
    return 0


@native
def library_op(word: int, call: int) -> int:
    """Return the library's handle for a user's operation."""
    op = find_op(word, call)
    if not op.handle:
        op.handle = _make_library_op(word, op.commutative)
    return op.handle


@native
def free_op(word: int) -> None:
    """`Op.Free`. Collectives in progress keep the function."""
    if 0 < word < OPERATION_CODES:
        fail_call(_FREE, -1, _PREDEFINED)
    op = find_op(word, _FREE)
    if op.handle:
        _free_library_op(word)
    if op.owner:
        release_meminfo(op.owner)
    give_back(_OPS, op)


@native
def is_commutative(word: int) -> bool:
    """`Op.Is_commutative`."""
    return 0 < word < OPERATION_CODES or find_op(word, _COMMUTES).commutative != 0


@native
def _apply_spread(reduction: Reduction, left: int, inout: int, nbytes: int) -> None:
    """Messages hold packed items, while a user's function reads them as they lie in memory."""
    count = nbytes // reduction.itemsize
    items = stack(Span)
    items.layout = Layout(reduction.layout)
    low = min(reduction.first, 0)
    high = reduction.first + nbytes
    if items.layout:
        low = min(lowest(datatype_with(items.layout), count), 0)
        high = highest(datatype_with(items.layout), count)
    extents = max(count * reduction.extent, 0)
    room = (max(high, extents) - low + 15) & -16
    memory = allocate_zeroed(2 * room)
    for operand in range(2):
        items.data = memory + operand * room - low + reduction.first
        unpack(items, 0, inout if operand else left, nbytes)
    outcome = stack(Outcome)
    succeeded = attempt(
        outcome, reduction.function, reduction.key, memory - low, memory + room - low, extents,
        reduction.datatype,
    )  # fmt: skip
    pack(inout, items, 0, nbytes)
    free(memory)
    if not succeeded:
        rethrow(outcome)


@native
def set_user_reduction(reduction: Reduction, site: Site, word: int, buffer: Buffer) -> None:
    """As `set_reduction`, for a user's operation."""
    op = find_op(word, site.call)
    reduction.function = op.function
    reduction.key = op.key
    reduction.itemsize = max(buffer.itemsize, 1)
    reduction.code = OPERATION_CODES
    reduction.commutative = op.commutative
    reduction.owner = op.owner
    given = buffer.flags & SPECIFIED != 0 and buffer.datatype >= 0
    reduction.datatype = buffer.datatype if given else LIBRARY_TYPES.words[buffer.element]
    reduction.spread = 0
    if buffer.flags & DERIVED:
        reduction.spread = function_address(_apply_spread)
        reduction.layout = buffer.layout.address
        reduction.first = buffer.type.first
        reduction.extent = buffer.type.extent


@native(inline=True)
def set_reduction(reduction: Reduction, site: Site, word: int, buffer: Buffer) -> None:
    """Describe any operation on a buffer's items. Hold no lock."""
    if word < OPERATION_CODES:
        set_predefined(reduction, site, word, buffer.element, element_size(buffer))
    else:
        set_user_reduction(reduction, site, word, buffer)


@native(nogil=True)
def reduce_local(call: int, word: int, left: Buffer, inout: Buffer) -> None:
    """`inout = left op inout`."""
    site = stack(Site)
    site.call = call
    site.rank = -1
    narrow(site, left, False)
    narrow(site, inout, True)
    nbytes = inout.nbytes
    alike = left.element == inout.element and agree(left.signature, inout.signature)
    if left.nbytes != nbytes or not alike:
        fail(site, UNLIKE, left.nbytes, left.element, nbytes, inout.element)
    reduction = stack(Reduction)
    set_reduction(reduction, site, word, inout)
    if not left.layout and not inout.layout:
        combine(reduction, inout.data, left.data, inout.data, nbytes)
        return
    flat = allocate(2 * nbytes)
    pack(flat, inout, 0, nbytes)
    pack(flat + nbytes, left, 0, nbytes)
    combine(reduction, flat, flat + nbytes, flat, nbytes)
    unpack(inout, 0, flat, nbytes)
    free(flat)
