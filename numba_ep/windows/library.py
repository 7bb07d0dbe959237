"""Accesses and synchronisation on a pass-through window, as the library's calls of the same names.

Numba frees an array after its last use, so the window holds the buffers of each access until a
call completes it.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import ABSENT, Buffer
from numba_ep.buffers.datatypes import existing_datatype
from numba_ep.errors import check_mpi, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.jit.records import NULL
from numba_ep.kernels.reductions import REPLACE, UNDEFINED
from numba_ep.passthrough.collectives import operation_handle
from numba_ep.passthrough.invocation import (
    INT_MAX,
    Invocation,
    Stage,
    add_stage,
    begin,
    count_of,
    datatype_of_buffer,
    end,
    type_of,
)
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import HELD
from numba_ep.windows.state import ACCUMULATE, FETCH, GET, Target, Window, is_target

#: Whose accesses a call completes, if not one rank's.
NO_RANK, EVERY_RANK = -(2**62), 2**62
_TOO_WIDE = problem(MPI.ERR_ARG, "{0} does not fit in a C int")


@native(inline=True)
def _check_int(win: Window, value: int) -> None:
    if abs(value) > INT_MAX:
        fail(win, _TOO_WIDE, value)


@native
def _operation(win: Window, op: int, buffer: Buffer) -> int:
    if op < REPLACE and buffer.nbytes and not datatype_of_buffer(buffer):  # it would go as bytes
        fail(win, UNDEFINED, op, buffer.element)
    return operation_handle(op, win.call)


@native
def _lend(call: Invocation, buffer: Buffer, writing: bool) -> int:
    """Hold a buffer for the library, and return the address at which that finds it."""
    copy = add_stage(call, buffer, writing, buffer.nbytes if buffer.layout else 0)
    return copy if buffer.layout else buffer.data


@native
def _joined(first: Stage, second: Stage) -> Stage:
    if not first:
        return second
    last = first
    while last.next:
        last = last.next
    last.next = second
    return first


@native
def _end_access(win: Window, call: Invocation, rank: int, code: int) -> int:
    if not code and not call.call & HELD and 0 <= rank < win.size:
        target = win.targets[rank]
        lock(win.staging)
        win.staged += not target.stages
        target.stages = _joined(call.stages, Stage(target.stages)).address
        unlock(win.staging)
        call.stages = NULL
    return end(call, code)


@native
def pass_access(
    win: Window, number: int, kind: int, origin: Buffer, result: Buffer, rank: int,
    displacement: int, count: int, datatype: int, op: int,
) -> int:  # fmt: skip
    """Any access that takes a target's count. An origin that is the result stands for none."""
    is_target(win, rank)
    call = stack(Invocation)
    begin(call, win, number)
    entry = call.function.entry
    items = count_of(call, origin, origin.nbytes)
    results = count_of(call, result, result.nbytes) if result else 0
    own_type = type_of(origin)
    their_type = own_type if datatype < 0 else existing_datatype(win, datatype).handle
    if count == ABSENT:
        count = items
    elif datatype < 0:
        count = count_of(call, origin, count * origin.itemsize)
    elif not call.function.is_large:
        _check_int(win, count)
    operation = _operation(win, op, origin)
    data = 0 if origin == result else _lend(call, origin, kind == GET)
    if kind == FETCH:
        code = call_c(
            entry, data, items if data else 0, own_type, _lend(call, result, True), results,
            type_of(result), rank, displacement, count, their_type, operation, win.handle,
            call.handle,
        )  # fmt: skip
    elif kind == ACCUMULATE:
        code = call_c(
            entry, data, items, own_type, rank, displacement, count, their_type, operation,
            win.handle, call.handle,
        )  # fmt: skip
    else:
        code = call_c(
            entry, data, items, own_type, rank, displacement, count, their_type, win.handle,
            call.handle,
        )  # fmt: skip
    return _end_access(win, call, rank, code)


@native
def pass_single(
    win: Window, number: int, origin: Buffer, compare: Buffer, result: Buffer, rank: int,
    displacement: int, op: int,
) -> None:  # fmt: skip
    """`Compare_and_swap`; or with no `compare`, `Fetch_and_op`."""
    is_target(win, rank)
    call = stack(Invocation)
    begin(call, win, number)
    entry = call.function.entry
    operation = _operation(win, op, result)
    data = _lend(call, origin, False)
    old = _lend(call, result, True)
    datatype = type_of(result)
    if compare:
        expected = _lend(call, compare, False)
        code = call_c(entry, data, expected, old, datatype, rank, displacement, win.handle)
    else:
        code = call_c(entry, data, old, datatype, rank, displacement, operation, win.handle)
    _end_access(win, call, rank, code)


@native
def _take_stages(win: Window, target: Target, stages: Stage) -> Stage:
    win.staged -= target.stages != 0
    stages = _joined(Stage(target.stages), stages)
    target.stages = 0
    return stages


@native
def take_stages(win: Window, rank: int) -> Stage:
    """Take over the buffers of the accesses to a rank, to EVERY_RANK or to NO_RANK."""
    stages = Stage(0)
    lock(win.staging)
    if 0 <= rank < win.size:
        stages = _take_stages(win, win.targets[rank], stages)
    elif rank == EVERY_RANK and win.staged:
        for each in range(win.size):
            stages = _take_stages(win, win.targets[each], stages)
    unlock(win.staging)
    return stages


@native
def pass_call(win: Window, number: int, completed: int, arity: int, a: int, b: int, c: int) -> None:
    """Call the library with `arity` of these and the window, which completes a rank's accesses."""
    call = stack(Invocation)
    begin(call, win, number)
    stages = take_stages(win, completed)  # beforehand, as other threads may add more
    handle = win.handle
    code = call_c(
        call.function.entry, a if arity > 0 else handle, b if arity > 1 else handle,
        c if arity > 2 else handle, handle,
    )  # fmt: skip
    if code and stages:  # the library may still use them
        call.stages = stages
        _end_access(win, call, completed if completed != EVERY_RANK else 0, 0)
    check_mpi(win, code)
    call.stages = stages
    end(call, 0)


@native
def pass_synchronisation(
    win: Window, number: int, completed: int, arity: int, a: int, b: int, c: int
) -> None:
    """As `pass_call`, where the arguments are C's `int`."""
    _check_int(win, a)
    _check_int(win, b)
    _check_int(win, c)
    pass_call(win, number, completed, arity, a, b, c)
