"""`Put`, `Get` and the accumulates. All checks come before anything is written.

A target is given as a displacement, a count or ABSENT, and the word of a datatype or -1.
An access to a near target is complete when the call returns. `shortcuts` has the entry points for
the `any_` functions.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import ABSENT, IS_NONE, Buffer, narrow, set_bytes
from numba_ep.buffers.datatypes import usable_datatype
from numba_ep.buffers.spans import Span, pack, set_span, unpack
from numba_ep.engine.requests import complete, new_request
from numba_ep.errors import BadValue, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fence, stack, uninitialised
from numba_ep.jit.records import NULL, Inline, Int8s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.elements import UINT8
from numba_ep.kernels.operations import NULL_OP
from numba_ep.kernels.reductions import NO_OP, REPLACE, UNDEFINED, reducer
from numba_ep.libmpi import PROC_NULL
from numba_ep.state.locks import unlock
from numba_ep.state.requests import HELD, SEND
from numba_ep.supervision.failure import acquire
from numba_ep.windows.epochs import admit
from numba_ep.windows.library import pass_access, pass_single
from numba_ep.windows.locking import tick
from numba_ep.windows.orders import drain, send_order
from numba_ep.windows.regions import is_attached
from numba_ep.windows.state import (
    ACCUMULATE,
    DYNAMIC,
    FETCH,
    GET,
    HAS_PUT,
    HAS_UPDATED,
    IS_ATTACHED,
    PUT,
    SWAP,
    Order,
    Target,
    Window,
    enter_window,
    is_target,
)
from numba_ep.windows.updates import update

_SWAP_BYTES = 16
_MOST_BYTES = 2**62
_USERS_OP = problem(MPI.ERR_OP, "a window takes only predefined operations")
_BAD_COUNT = problem(MPI.ERR_COUNT, "the target's count is {0}")
_HAS_GAPS = problem(MPI.ERR_TYPE, "the target's datatype has gaps")
_MISFIT = problem(MPI.ERR_COUNT, "the {0} bytes of the buffer do not suit the target's {1}")
_MIXED = problem(MPI.ERR_TYPE, "the items differ: {0:element} and {1:element}", BadValue)
_NOT_SINGLE = problem(MPI.ERR_COUNT, "each buffer must hold one item, not {0}", BadValue)
_TOO_WIDE = problem(MPI.ERR_TYPE, f"an item may have {_SWAP_BYTES} bytes, not {{0}}")
_NEGATIVE = problem(MPI.ERR_DISP, "the displacement {0} is negative")
_OUTSIDE = problem(
    MPI.ERR_RMA_RANGE, "{0} bytes at displacement {1} do not fit in the {2} bytes of rank {3}"
)
_NOT_ATTACHED = problem(MPI.ERR_RMA_RANGE, "rank {2} has not attached {0} bytes at address {1}")


class _Pair(Record):
    items: Annotated[Int8s, Inline(2 * _SWAP_BYTES)]


@native
def _apply_count(win: Window, order: Order, count: int, datatype: int) -> int:
    """Fit an order to the count and the datatype that were given. Return the target's bytes."""
    if datatype >= 0:
        target = usable_datatype(win, datatype)
        if target.layout:
            fail(win, _HAS_GAPS)
        element = target.element
        computes = order.kind >= ACCUMULATE and order.op != NO_OP
        if computes and order.element != element and order.element != UINT8:
            fail(win, _MIXED, order.element, element)
        order.element = element
        order.itemsize = target.size
    if not 0 <= count <= _MOST_BYTES // max(order.itemsize, 1):
        fail(win, _BAD_COUNT, count)
    reach = count * order.itemsize
    if order.kind == GET:
        suits = reach <= order.nbytes
    elif order.kind == FETCH:
        suits = reach == order.nbytes or order.op == NO_OP
    else:
        suits = order.nbytes <= reach and order.nbytes % max(order.itemsize, 1) == 0
    if not suits:
        fail(win, _MISFIT, order.nbytes, reach)
    if order.kind == GET or order.kind == FETCH:
        order.nbytes = reach
    return reach


@native(inline=True)
def _check_result(win: Window, order: Order, result: Buffer) -> None:
    if result.nbytes < order.nbytes:
        fail(win, _MISFIT, result.nbytes, order.nbytes)
    if result.element != order.element and result.element != UINT8 and order.element != UINT8:
        fail(win, _MIXED, order.element, result.element)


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


@native
def _has_attached(win: Window, rank: int, start: int, nbytes: int) -> bool:
    target = win.targets[rank]
    if target.guard:
        return is_attached(target.guard, start, nbytes)
    question = stack(Order)
    question.kind = IS_ATTACHED
    question.offset = start
    question.nbytes = nbytes
    answer = stack(Int64s)
    reply = stack(Span)
    set_span(reply, answer.address, 8)
    send_order(win, rank, question, stack(Span), reply, 0)
    drain(win, target.pending)
    return answer[0] != 0


@native
def _check_beyond(win: Window, rank: int, displacement: int, reach: int) -> None:
    """Refuse an access outside a target's memory, unless it is empty or to attached memory."""
    if displacement < 0:
        fail(win, _NEGATIVE, displacement)
    if reach and win.flavor != DYNAMIC:
        fail(win, _OUTSIDE, reach, displacement, win.targets[rank].size, rank)
    if reach and not _has_attached(win, rank, displacement, reach):
        fail(win, _NOT_ATTACHED, reach, displacement, rank)


@native
def _complete_request(win: Window) -> int:
    tick(win)
    acquire(win.endpoint, win)
    request = new_request(win.endpoint, win, SEND, 0)
    complete(request)
    unlock(win.endpoint.lock)
    return request.word


@native
def _update_staged(
    target: Target, order: Order, function: int, operand: Span, result: Span
) -> None:
    """Update through contiguous copies, for buffers that are strided or are one and the same."""
    room = allocate(operand.nbytes + order.nbytes)
    pack(room, operand, 0, operand.nbytes)
    old = room + operand.nbytes if result else 0
    update(target.guard, order, function, target.base + order.offset, room, old)
    if result:
        unpack(result, 0, old, order.nbytes)
    free(room)


@native
def _send(win: Window, call: int, rank: int, order: Order, origin: Span, result: Span) -> int:
    nothing = stack(Span)
    operand = nothing if order.kind == GET or order.op == NO_OP else origin
    reply = origin if order.kind == GET else result if result else nothing
    return send_order(win, rank, order, operand, reply, call & HELD)


@native(inline=True)
def _access(
    win: Window, call: int, kind: int, model: Buffer, origin: Buffer, result: Buffer, rank: int,
    displacement: int, count: int, datatype: int, op: int,
) -> int:  # fmt: skip
    """Do an access whose items are like `model`'s. Return its request, if the call has one."""
    if not is_target(win, rank):
        return _complete_request(win) if call & HELD else 0
    order = uninitialised(Order)
    order.kind = kind
    order.op = op
    order.element = model.element
    order.itemsize = model.itemsize
    order.nbytes = model.nbytes
    reach = model.nbytes if count == ABSENT else _apply_count(win, order, count, datatype)
    if kind == FETCH:
        _check_result(win, order, result)
    function = _reducer_for(win, op, order.element) if kind >= ACCUMULATE else 0
    target = win.targets[rank]
    if not win.open | target.open:
        admit(win, rank)
    order.offset = displacement * target.unit
    if not 0 <= displacement <= target.last or reach > target.size - order.offset:
        _check_beyond(win, rank, displacement, reach)
    data = target.base + order.offset
    if kind >= ACCUMULATE:
        win.unfenced |= HAS_UPDATED
    if not order.nbytes:
        pass
    elif not target.guard:
        return _send(win, call, rank, order, origin, result)
    elif kind == PUT:
        win.unfenced |= HAS_PUT
        pack(data, origin, 0, order.nbytes)
    elif kind == GET:
        if win.unfenced & HAS_UPDATED:
            win.unfenced = 0
            fence()
        unpack(origin, 0, data, order.nbytes)
    elif origin.layout or (kind != ACCUMULATE and (result.layout or result.data == origin.data)):
        _update_staged(target, order, function, origin, result)
    else:
        old = 0 if kind == ACCUMULATE else result.data
        update(target.guard, order, function, data, origin.data, old)
    return _complete_request(win) if call & HELD else 0


@native(inline=True)
def _with_one_buffer(
    win: Window, call: int, kind: int, origin: Buffer, rank: int, displacement: int, count: int,
    datatype: int, op: int,
) -> int:  # fmt: skip
    narrow(win, origin, kind == GET)
    if win.handle:
        return pass_access(win, call, kind, origin, NULL, rank, displacement, count, datatype, op)
    return _access(win, call, kind, origin, origin, NULL, rank, displacement, count, datatype, op)


@native
def any_put(
    word: int, call: int, origin: Buffer, rank: int, displacement: int, count: int, datatype: int
) -> int:
    """`Put` and `Rput`."""
    win = enter_window(word, call)
    return _with_one_buffer(win, call, PUT, origin, rank, displacement, count, datatype, REPLACE)


@native(nogil=True, keeps=True)
def get(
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
    word: int, call: int, origin: Buffer, result: Buffer, rank: int, displacement: int, count: int,
    datatype: int, op: int,
) -> int:  # fmt: skip
    """`Get_accumulate` and `Rget_accumulate`. With NO_OP, the origin may be None."""
    win = enter_window(word, call)
    narrow(win, origin, False)
    narrow(win, result, True)
    model = result if op == NO_OP and origin.flags & IS_NONE else origin
    if win.handle:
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
    if win.handle:
        pass_single(win, call, origin, NULL, result, rank, displacement, op)
    else:
        _access(win, call, FETCH, result, origin, result, rank, displacement, ABSENT, -1, op)


@native(nogil=True, keeps=True)
def compare_and_swap(
    word: int, call: int, origin: Buffer, compare: Buffer, result: Buffer, rank: int,
    displacement: int,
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
    if win.handle:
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
