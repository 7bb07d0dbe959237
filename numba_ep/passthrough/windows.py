"""The calls on a pass-through window, as the library's functions of the same names."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.groups import enter_group
from numba_ep.buffers.buffer import ABSENT, DERIVED, Buffer
from numba_ep.buffers.datatypes import usable_datatype
from numba_ep.errors import check_mpi, fail, problem
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import call_c, stack
from numba_ep.jit.records import NULL, Int32s, Int64s
from numba_ep.kernels.reductions import REPLACE, UNDEFINED
from numba_ep.passthrough.collectives import operation_handle
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.groups import from_library, group_free, library_group
from numba_ep.passthrough.invocation import (
    INT_MAX,
    Invocation,
    add_stage,
    begin,
    count_of,
    datatype_of_buffer,
    end,
    hold_memory,
    type_of,
)
from numba_ep.passthrough.unflushed import EVERY_RANK, NO_RANK, note_unflushed, take_stages
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import HELD
from numba_ep.state.windows import ACCUMULATE, FETCH, GET, Memory, Window, is_target

_get_group, _shared_query = map(libmpi.function, ("Win_get_group", "Win_shared_query"))
_OF_ENDPOINTS = problem(
    MPI.ERR_GROUP, "the window is a pass-through one, but the group has endpoints"
)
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
    if buffer.flags & DERIVED:
        hold_memory(call, buffer)
        return buffer.origin
    copy = add_stage(call, buffer, writing, buffer.nbytes if buffer.layout else 0)
    return copy if buffer.layout else buffer.data


@native
def _end_access(win: Window, call: Invocation, rank: int, code: int) -> int:
    if not code and not call.call & HELD and 0 <= rank < win.size:
        lock(win.library.lock)
        note_unflushed(win, rank, call.stages)
        unlock(win.library.lock)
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
    entry, handle = call.function.entry, win.library.passthrough
    items = count_of(call, origin, origin.nbytes)
    results = count_of(call, result, result.nbytes) if result else 0
    own_type = type_of(origin)
    their_type = own_type if datatype < 0 else usable_datatype(win, datatype).handle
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
            type_of(result), rank, displacement, count, their_type, operation, handle,
            call.handle,
        )  # fmt: skip
    elif kind == ACCUMULATE:
        code = call_c(
            entry, data, items, own_type, rank, displacement, count, their_type, operation,
            handle, call.handle,
        )  # fmt: skip
    else:
        code = call_c(
            entry, data, items, own_type, rank, displacement, count, their_type, handle,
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
    entry, handle = call.function.entry, win.library.passthrough
    operation = _operation(win, op, result)
    data = _lend(call, origin, False)
    old = _lend(call, result, True)
    datatype = type_of(result)
    if compare:
        expected = _lend(call, compare, False)
        code = call_c(entry, data, expected, old, datatype, rank, displacement, handle)
    else:
        code = call_c(entry, data, old, datatype, rank, displacement, operation, handle)
    _end_access(win, call, rank, code)


@native
def pass_call(win: Window, number: int, completed: int, arity: int, a: int, b: int, c: int) -> None:
    """Call the library with `arity` of these and the window, which completes a rank's accesses."""
    call = stack(Invocation)
    begin(call, win, number)
    stages = take_stages(win, completed)  # beforehand, as other threads may add more
    handle = win.library.passthrough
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


@native
def pass_with_group(win: Window, number: int, word: int, assertion: int) -> None:
    """`Post` or `Start`."""
    group = enter_group(word, number)
    if group.team and group.team != PASSTHROUGH.team:
        fail(win, _OF_ENDPOINTS)
    handle = stack(Int64s)
    handle[0] = library_group(win, group)
    outcome = stack(Outcome)
    entry = function_address(pass_call)
    succeeded = attempt(outcome, entry, win, number, NO_RANK, 2, handle[0], assertion, 0)
    if group.ranks.size:
        group_free(handle)
    if not succeeded:
        rethrow(outcome)


@native
def pass_end_exposure(win: Window, number: int, waits: bool) -> bool:
    """`Wait` or `Test`."""
    flag = stack(Int32s)
    flag[0] = True
    pass_call(win, number, NO_RANK, 0 if waits else 2, win.library.passthrough, flag.address, 0)
    return flag[0] != 0


@native
def pass_window_group(win: Window, number: int) -> int:
    """`Get_group`."""
    handle = stack(Int64s)
    check_mpi(win, _get_group(win.library.passthrough, handle))
    group = from_library(handle[0], number)
    group_free(handle)
    return group


@native
def pass_shared_query(win: Window, rank: int) -> Memory:
    """`Shared_query`."""
    size = stack(Int64s)
    unit = stack(Int32s)
    base = stack(Int64s)
    check_mpi(win, _shared_query(win.library.passthrough, rank, size, unit, base))
    answer = win.answer
    answer.size = size[0]
    answer.unit = unit[0]
    answer.base = base[0]
    return answer
