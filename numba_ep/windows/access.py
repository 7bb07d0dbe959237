"""`Put`, `Get` and the accumulates. All checks come before anything is written.

A target is given as a displacement, a count or ABSENT, and the word of a datatype or -1. What is
not given is the origin's, as in mpi4py. `shortcuts` has the entry points for the `any_` functions.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import (
    ABSENT,
    DERIVED,
    IS_NONE,
    Buffer,
    element_size,
    narrow,
    set_bytes,
)
from numba_ep.buffers.datatypes import (
    ENDLESS,
    Datatype,
    highest,
    lowest,
    set_items,
    usable_datatype,
)
from numba_ep.buffers.spans import pack, set_span
from numba_ep.errors import BadValue, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import uninitialised
from numba_ep.jit.records import NULL, Inline, Int8s, Record
from numba_ep.kernels.elements import UINT8
from numba_ep.kernels.operations import NULL_OP
from numba_ep.kernels.reductions import NO_OP, REPLACE, UNDEFINED, reducer
from numba_ep.libmpi import PROC_NULL
from numba_ep.passthrough.windows import pass_access, pass_single
from numba_ep.state import roles
from numba_ep.state.requests import HELD
from numba_ep.state.windows import (
    ACCUMULATE,
    FETCH,
    GET,
    PUT,
    SWAP,
    Access,
    Window,
    enter_window,
    is_target,
)
from numba_ep.windows.bounds import check_and_carry
from numba_ep.windows.epochs import admit
from numba_ep.windows.routing import carry, complete_request

_SWAP_BYTES = 16
_USERS_OP = problem(MPI.ERR_OP, "a window takes only predefined operations")
_BAD_COUNT = problem(MPI.ERR_COUNT, "the target's count is {0}")
_MISFIT = problem(MPI.ERR_COUNT, "the {0} bytes of the buffer do not suit the target's {1}")
_MIXED = problem(MPI.ERR_TYPE, "the items differ: {0:element} and {1:element}", BadValue)
_NOT_SINGLE = problem(MPI.ERR_COUNT, "each buffer must hold one item, not {0}", BadValue)
_TOO_WIDE = problem(MPI.ERR_TYPE, f"an item may have {_SWAP_BYTES} bytes, not {{0}}")


class _Pair(Record):
    items: Annotated[Int8s, Inline(2 * _SWAP_BYTES)]


class _Reach(Record):
    """From the displacement: the lowest byte of the target's items, and the one past the last."""

    low: int
    high: int


@native(inline=True)
def _adopt_element(win: Window, access: Access, datatype: Datatype) -> None:
    computes = access.kind >= ACCUMULATE and access.op != NO_OP
    if computes and access.nbytes and access.element not in (datatype.element, UINT8):
        fail(win, _MIXED, access.element, datatype.element)
    access.element = datatype.element
    access.itemsize = datatype.element_size


@native
def _fit_to_target(
    win: Window, access: Access, model: Buffer, count: int, word: int, reach: _Reach
) -> None:
    """Fit an access to the target's count and datatype, and place it at displacement 0."""
    datatype = model.type if model.flags & DERIVED else Datatype(0)
    if word >= 0:
        datatype = usable_datatype(win, word)
        _adopt_element(win, access, datatype)
    count = model.count if count == ABSENT else count
    size = datatype.size if datatype else model.itemsize
    if count < 0 or (count | size >= 2**30 and count > ENDLESS // max(size, 1)):
        fail(win, _BAD_COUNT, count)
    room = count * size
    if access.kind == GET:
        suits = room <= access.nbytes
    elif access.kind == FETCH:
        suits = room == access.nbytes or access.op == NO_OP
    else:
        suits = room == access.nbytes or (
            room > access.nbytes and access.nbytes % max(access.itemsize, 1) == 0
        )
    if not suits:
        fail(win, _MISFIT, access.nbytes, room)
    if access.kind == GET or access.kind == FETCH:
        access.nbytes = room
    reach.high = room
    if datatype and datatype.layout:
        set_items(access.place, 0, count, datatype)
        reach.low, reach.high = lowest(datatype, count), highest(datatype, count)
        access.count = count if room == access.nbytes else 0
        # The library counts the bytes of a padded pair otherwise, and wants all items filled.
        suits = access.count != 0 and datatype.signature >= 0
        is_mixed = access.kind >= ACCUMULATE and not datatype.basic
        access.datatype = datatype.handle if suits and not is_mixed else 0
    access.place.nbytes = access.nbytes


@native(inline=True)
def _check_result(win: Window, access: Access, result: Buffer) -> None:
    if result.nbytes < access.nbytes:
        fail(win, _MISFIT, result.nbytes, access.nbytes)
    if result.element != access.element and result.element != UINT8 and access.element != UINT8:
        fail(win, _MIXED, access.element, result.element)


@native(inline=True)
def _reducer_for(win: Window, op: int, element: int) -> int:
    if op >= REPLACE:
        if op > NO_OP:
            fail(win, _USERS_OP)
        return 0
    function = reducer(op, element)
    if not function:
        fail(win, UNDEFINED if op else NULL_OP, op, element)
    return function


@native(inline=True)
def _access(
    win: Window, call: int, kind: int, model: Buffer, operand: Buffer, result: Buffer, rank: int,
    displacement: int, count: int, datatype: int, op: int,
) -> int:  # fmt: skip
    """Do an access whose items are like `model`'s. Return its request, if the call has one."""
    if not is_target(win, rank):
        return complete_request(win) if call & HELD else 0
    access, reach = uninitialised(Access), uninitialised(_Reach)
    access.call, access.rank, access.kind, access.op = call, rank, kind, op
    access.operand = operand if op != NO_OP else Buffer(0)
    access.result = result
    access.element = model.element
    access.itemsize = element_size(model)
    access.nbytes = reach.high = model.nbytes
    reach.low = 0
    set_span(access.place, 0, model.nbytes)
    if count != ABSENT or model.flags & DERIVED:
        _fit_to_target(win, access, model, count, datatype, reach)
    if kind == FETCH:
        _check_result(win, access, result)
    access.reducer = _reducer_for(win, op, access.element) if kind >= ACCUMULATE else 0
    target = win.targets[rank]
    if not win.as_origin.open | target.open:
        admit(win, rank)
    access.offset = offset = displacement * target.unit
    access.place.data += offset
    is_inside = 0 <= displacement <= target.last and reach.high <= target.size - offset
    if is_inside and reach.low >= 0 and access.nbytes:
        return carry(win, access, target.handle != 0)
    return check_and_carry(win, access, displacement, reach.low, reach.high)


@native(inline=True)
def _with_one_buffer(
    win: Window, call: int, kind: int, origin: Buffer, rank: int, displacement: int, count: int,
    datatype: int, op: int,
) -> int:  # fmt: skip
    narrow(win, origin, kind == GET)
    if win.library.passthrough:
        return pass_access(win, call, kind, origin, NULL, rank, displacement, count, datatype, op)
    result = origin if kind == GET else Buffer(0)
    return _access(win, call, kind, origin, origin, result, rank, displacement, count, datatype, op)


@native
def any_put(
    word: int, call: int, origin: Buffer, rank: int, displacement: int, count: int, datatype: int
) -> int:
    """`Put` and `Rput`."""
    win = enter_window(word, call)
    return _with_one_buffer(win, call, PUT, origin, rank, displacement, count, datatype, REPLACE)


@native
def any_get(
    word: int, call: int, origin: Buffer, rank: int, displacement: int, count: int, datatype: int
) -> int:
    """`Get` and `Rget`."""
    win = enter_window(word, call)
    return _with_one_buffer(win, call, GET, origin, rank, displacement, count, datatype, NO_OP)


@native
def any_accumulate(
    word: int, call: int, origin: Buffer, rank: int, displacement: int, count: int, datatype: int,
    op: int,
) -> int:  # fmt: skip
    """`Accumulate` and `Raccumulate`."""
    win = enter_window(word, call)
    return _with_one_buffer(win, call, ACCUMULATE, origin, rank, displacement, count, datatype, op)


@native(nogil=True, keeps=True)
def get_accumulate(
    word: roles.Window, call: roles.Call, origin: Buffer, result: Buffer, rank: roles.Dest,
    displacement: int, count: int, datatype: int, op: int,
) -> int:  # fmt: skip
    """`Get_accumulate` and `Rget_accumulate`. With NO_OP, the origin may be None."""
    win = enter_window(word, call)
    narrow(win, origin, False)
    narrow(win, result, True)
    model = result if op == NO_OP and origin.flags & IS_NONE else origin
    if win.library.passthrough:
        return pass_access(win, call, FETCH, model, result, rank, displacement, count, datatype, op)
    return _access(win, call, FETCH, model, origin, result, rank, displacement, count, datatype, op)


@native(inline=True)
def _check_single(win: Window, buffer: Buffer, result: Buffer) -> None:
    if buffer.nbytes != buffer.itemsize:
        fail(win, _NOT_SINGLE, buffer.nbytes // buffer.itemsize)
    if buffer.element != result.element or buffer.itemsize != result.itemsize:
        fail(win, _MIXED, buffer.element, result.element)


@native
def any_fetch_and_op(
    word: int, call: int, origin: Buffer, result: Buffer, rank: int, displacement: int, op: int
) -> None:
    """`Fetch_and_op`. With NO_OP, the origin may be None."""
    win = enter_window(word, call)
    narrow(win, origin, False)
    narrow(win, result, True)
    if rank != PROC_NULL:
        _check_single(win, result, result)
        if op != NO_OP or not origin.flags & IS_NONE:
            _check_single(win, origin, result)
    if win.library.passthrough:
        pass_single(win, call, origin, NULL, result, rank, displacement, op)
    else:
        _access(win, call, FETCH, result, origin, result, rank, displacement, ABSENT, -1, op)


@native(nogil=True, keeps=True)
def compare_and_swap(
    word: roles.Window, call: roles.Call, origin: Buffer, compare: Buffer, result: Buffer,
    rank: roles.Dest, displacement: int,
) -> None:  # fmt: skip
    """`Compare_and_swap`. Items are equal if their bytes are."""
    win = enter_window(word, call)
    narrow(win, origin, False)
    narrow(win, compare, False)
    narrow(win, result, True)
    if rank != PROC_NULL:
        _check_single(win, result, result)
        _check_single(win, origin, result)
        _check_single(win, compare, result)
    if win.library.passthrough:
        pass_single(win, call, origin, compare, result, rank, displacement, REPLACE)
    elif rank != PROC_NULL:
        nbytes = result.nbytes
        if nbytes > _SWAP_BYTES:
            fail(win, _TOO_WIDE, nbytes)
        pair = uninitialised(Buffer)
        set_bytes(pair, uninitialised(_Pair).address, 2 * nbytes)
        pack(pair.data, origin, 0, nbytes)
        pack(pair.data + nbytes, compare, 0, nbytes)
        _access(win, call, SWAP, result, pair, result, rank, displacement, ABSENT, -1, REPLACE)
