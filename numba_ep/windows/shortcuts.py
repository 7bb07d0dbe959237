"""The commonest accesses at the least cost: a plain array, and an addressable target.

Each function only asks whether all is well. If not, `access` does the call, or says what is wrong.
That saves a third of the time for 8 bytes.
"""

from __future__ import annotations

from numba_ep.buffers.buffer import ABSENT, READ_ONLY, Buffer
from numba_ep.buffers.spans import pack, unpack
from numba_ep.jit.native import native
from numba_ep.jit.primitives import uninitialised
from numba_ep.kernels.reductions import NO_OP, REPLACE, reducer
from numba_ep.state import roles
from numba_ep.state.locks import lock
from numba_ep.state.requests import HELD
from numba_ep.state.windows import ACCUMULATE, HAS_PUT, HAS_UPDATED, Operation, Window, find_window
from numba_ep.windows.access import any_accumulate, any_fetch_and_op, any_get, any_put
from numba_ep.windows.routing import complete_request
from numba_ep.windows.updates import update_and_unlock


@native(inline=True)
def _place(win: Window, origin: Buffer, rank: int, displacement: int) -> int:
    """Return the address that an access may go straight to, or 0."""
    if not win or origin.flags & ~READ_ONLY or origin.layout or not 0 <= rank < win.size:
        return 0
    target = win.targets[rank]
    is_open = win.as_origin.open | target.open
    if not target.guard or not is_open or not 0 <= displacement <= target.last:
        return 0
    offset = displacement * target.unit
    return target.base + offset if 0 < origin.nbytes <= target.size - offset else 0


@native(inline=True)
def _request_of(win: Window, call: int) -> int:
    if not call & HELD:
        return 0
    win.call = call
    return complete_request(win)


@native(inline=True)
def _try_update(win: Window, origin: Buffer, old: int, rank: int, data: int, op: int) -> bool:
    function = reducer(op, origin.element) if op < REPLACE else 0
    if win.library.accumulates or (not function and op != REPLACE and op != NO_OP):
        return False
    operation = uninitialised(Operation)
    operation.kind = ACCUMULATE
    operation.op = op
    operation.element = origin.element
    operation.itemsize = origin.itemsize
    operation.nbytes = origin.nbytes
    win.as_origin.unfenced |= HAS_UPDATED
    guard = win.targets[rank].guard
    lock(guard.busy)
    update_and_unlock(guard, operation, function, data, origin.data, old)
    return True


@native(nogil=True, keeps=True)
def put(
    word: roles.Window,
    call: roles.Call,
    origin: Buffer,
    rank: roles.Dest,
    displacement: int,
    count: int,
    datatype: int,
) -> int:
    """`Put` and `Rput`."""
    win = find_window(word)
    data = _place(win, origin, rank, displacement)
    if not data or count != ABSENT:
        return any_put(word, call, origin, rank, displacement, count, datatype)
    win.as_origin.unfenced |= HAS_PUT
    pack(data, origin, 0, origin.nbytes)
    return _request_of(win, call)


@native(nogil=True, keeps=True)
def get(
    word: roles.Window, call: roles.Call, origin: Buffer, rank: roles.Dest, displacement: int,
    count: int, datatype: int,
) -> int:  # fmt: skip
    """`Get` and `Rget`."""
    win = find_window(word)
    data = _place(win, origin, rank, displacement)
    if not data or count != ABSENT or origin.flags or win.as_origin.unfenced & HAS_UPDATED:
        return any_get(word, call, origin, rank, displacement, count, datatype)
    unpack(origin, 0, data, origin.nbytes)
    return _request_of(win, call)


@native(nogil=True, keeps=True)
def accumulate(
    word: roles.Window, call: roles.Call, origin: Buffer, rank: roles.Dest, displacement: int,
    count: int, datatype: int, op: int,
) -> int:  # fmt: skip
    """`Accumulate` and `Raccumulate`."""
    win = find_window(word)
    data = _place(win, origin, rank, displacement)
    if data and count == ABSENT and _try_update(win, origin, 0, rank, data, op):
        return _request_of(win, call)
    return any_accumulate(word, call, origin, rank, displacement, count, datatype, op)


@native(inline=True)
def _are_single(origin: Buffer, result: Buffer) -> bool:
    """Tell whether two buffers are one item each, alike and apart, and the result is writable."""
    size = origin.itemsize
    differences = (origin.nbytes ^ size) | (result.nbytes ^ size) | (result.itemsize ^ size)
    differences |= (origin.element ^ result.element) | result.flags | result.layout.address
    return not differences and origin.data != result.data


@native(nogil=True, keeps=True)
def fetch_and_op(
    word: roles.Window,
    call: roles.Call,
    origin: Buffer,
    result: Buffer,
    rank: roles.Dest,
    displacement: int,
    op: int,
) -> None:
    """`Fetch_and_op`."""
    win = find_window(word)
    data = _place(win, origin, rank, displacement)
    if not (
        data
        and _are_single(origin, result)
        and _try_update(win, origin, result.data, rank, data, op)
    ):
        any_fetch_and_op(word, call, origin, result, rank, displacement, op)
