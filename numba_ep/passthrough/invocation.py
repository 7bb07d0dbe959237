"""One call to the library: its buffers as the library takes them, and its request.

    invocation = stack(Invocation)
    begin(invocation, site, call)
    data = address_of(invocation, buffer, writing)
    return end(invocation, call_c(invocation.function.entry, data, ..., last_argument(...)))

A strided buffer is staged through contiguous memory. A call with the option HELD has a request.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.buffers.buffer import DERIVED, IN_PLACE, SPECIFIED, Buffer
from numba_ep.buffers.datatypes import LIBRARY_TYPES
from numba_ep.buffers.spans import Span, hold, let_go, owner_of, pack, set_part, set_span, unpack
from numba_ep.engine.errands import leave
from numba_ep.engine.requests import (
    hold_owner,
    let_go_later,
    new_request,
    pop,
    push,
    release,
    set_problem,
)
from numba_ep.errors import LIBRARY_ERROR, Site, check_mpi, fail, problem
from numba_ep.jit.callers import step_aside
from numba_ep.jit.native import call_native, function_address, native
from numba_ep.jit.primitives import stack, store_relaxed, zero_bytes
from numba_ep.jit.records import INLINE, Int32s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.libmpi import HANDLES, Status
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.functions import Function, function_of
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import (
    BLOCK,
    CANCEL,
    DISPOSE,
    HELD,
    INACTIVE,
    PERSISTENT,
    POLL,
    POLLED,
    REPORTS,
    START,
    Request,
)

_start, _test, _wait = map(libmpi.function, ("Start", "Test", "Wait"))
_cancel, _request_free = map(libmpi.function, ("Cancel", "Request_free"))
INT_MAX = 2**31 - 1
_TOO_LONG = problem(MPI.ERR_COUNT, "a count of {0} is more than this MPI library takes")


class Stage(Record):
    """A buffer that is held for the library. Its contiguous copy, if it needs one, follows."""

    next: Stage
    span: Annotated[Span, INLINE]
    writing: int


class Invocation(Site):
    """The state of one call. It starts zeroed."""

    function: Function
    stages: Stage
    #: The meminfo of one buffer that needs no stage, which the request is to hold.
    owner: int
    #: Where the library puts its request.
    handle: Annotated[Int64s, INLINE]
    status: Annotated[Status, INLINE]


@native(inline=True)
def begin(invocation: Invocation, site: Site, call: int) -> None:
    """Begin a call on `site`, which other threads may be using too."""
    invocation.call = call
    invocation.rank = site.rank
    invocation.function = function_of(invocation)
    if not call & HELD:
        step_aside()


@native(inline=True)
def datatype_of_buffer(buffer: Buffer) -> int:
    """Return the library's datatype for a buffer's items, or 0 if it has none."""
    if buffer.flags & SPECIFIED and buffer.type:
        return buffer.type.handle
    return LIBRARY_TYPES.of_element[buffer.element]


@native(inline=True)
def type_of(buffer: Buffer) -> int:
    """Return the datatype in which a buffer travels: its own, or else bytes."""
    return datatype_of_buffer(buffer) or HANDLES.byte


@native(inline=True)
def count_of(invocation: Invocation, buffer: Buffer, nbytes: int) -> int:
    """Return how many of `type_of(buffer)` are in `nbytes`."""
    count = nbytes // max(buffer.itemsize, 1) if datatype_of_buffer(buffer) else nbytes
    if count > INT_MAX and not invocation.function.is_large:
        fail(invocation, _TOO_LONG, count)
    return count


@native
def add_stage(invocation: Invocation, span: Span, writing: bool, room: int) -> int:
    """Hold a span until the call is complete. Return `room` bytes that last as long."""
    stage = Stage(allocate(Stage.SIZE + room))
    set_part(stage.span, span, 0, span.nbytes)
    hold(stage.span)
    stage.writing = writing
    stage.next = invocation.stages
    invocation.stages = stage
    if span.layout:  # also for writing, as the library may leave a part as it is
        pack(stage[1].address, span, 0, span.nbytes)
    return stage[1].address


@native
def scratch(invocation: Invocation, nbytes: int) -> int:
    """Return memory that lasts until the call is complete, as arrays of counts must."""
    return add_stage(invocation, stack(Span), False, nbytes)


@native
def hold_memory(invocation: Invocation, buffer: Buffer) -> None:
    """Hold the array of a buffer that the library reads or writes where it lies."""
    memory = stack(Span)
    memory.owner = owner_of(buffer)
    add_stage(invocation, memory, False, 0)


@native(inline=True)
def address_of(invocation: Invocation, buffer: Buffer, writing: bool) -> int:
    """Return the address at which the library finds all of a buffer, or its IN_PLACE."""
    if buffer.flags & IN_PLACE:
        return HANDLES.in_place
    if buffer.layout and not buffer.flags & DERIVED:
        return add_stage(invocation, buffer, writing, buffer.nbytes)
    if invocation.call & HELD and invocation.owner:
        hold_memory(invocation, buffer)
    elif invocation.call & HELD:
        invocation.owner = owner_of(buffer)
    return buffer.origin if buffer.flags & DERIVED else buffer.data


@native(inline=True)
def last_argument(invocation: Invocation, status: int) -> int:
    """Return the address of the request, or for a blocking call that of the status."""
    if invocation.call & HELD:
        return invocation.handle.address
    return status or invocation.status.address


@native
def _copy_stages(stage: Stage, outwards: bool) -> None:
    while stage:
        if stage.span.layout and not outwards:
            pack(stage[1].address, stage.span, 0, stage.span.nbytes)
        elif stage.span.layout and stage.writing:
            unpack(stage.span, 0, stage[1].address, stage.span.nbytes)
        stage = stage.next


@native
def _free_stages(stage: Stage, is_locked: bool) -> None:
    while stage:
        following = stage.next
        if is_locked:
            let_go_later(PASSTHROUGH, stage.span)
        else:
            let_go(stage.span)
        free(stage)
        stage = following


@native
def _drive(request: Request, action: int) -> int:
    handle = stack(Int64s)
    handle[0] = request.mpi
    flag = stack(Int32s)
    stages = Stage(request.payload)
    status = request.envelope.address
    code = 0
    if action == POLL or action == BLOCK:
        flag[0] = True
        if action == BLOCK:
            step_aside()
        code = _wait(handle, status) if action == BLOCK else _test(handle, flag, status)
        request.mpi = handle[0]
        if code:
            set_problem(request, LIBRARY_ERROR, code)
        elif flag[0]:
            _copy_stages(stages, True)
        return code | flag[0] != 0
    if action == START:
        _copy_stages(stages, False)
        code = _start(handle)
    elif action == CANCEL:
        code = _cancel(handle)
    elif action == DISPOSE:
        if request.mpi != HANDLES.request_null:
            _request_free(handle)
        _free_stages(stages, True)
    request.mpi = handle[0]
    check_mpi(request, code)
    return 0


@native
def reap_orphan() -> None:
    """Release one request that was freed while active, if it is complete by now."""
    lock(PASSTHROUGH.lock)
    orphan = pop(PASSTHROUGH.watched) if PASSTHROUGH.watched.first else Request(0)
    unlock(PASSTHROUGH.lock)
    if orphan:
        done = call_native(orphan.driver, orphan, POLL)
        lock(PASSTHROUGH.lock)
        if done:
            release(orphan)
        else:
            push(PASSTHROUGH.watched, orphan)
        leave(PASSTHROUGH)


@native
def adopt_request(site: Site, handle: int, stages: Stage, owner: int = 0) -> int:
    """Return our handle for one of the library's requests, which holds the stages and a meminfo."""
    if PASSTHROUGH.watched.first:
        reap_orphan()
    lock(PASSTHROUGH.lock)
    request = new_request(PASSTHROUGH, site, POLLED, REPORTS | HELD | (site.call & PERSISTENT))
    hold_owner(PASSTHROUGH, owner)
    unlock(PASSTHROUGH.lock)
    set_span(request.span, 0, 0)
    request.span.owner = owner
    request.driver = function_address(_drive)
    request.payload = stages.address
    request.mpi = handle
    zero_bytes(request.envelope.address, Status.SIZE)
    if site.call & PERSISTENT:
        store_relaxed(request.state, INACTIVE)
    return request.word


@native
def end_stages(invocation: Invocation, succeeded: bool) -> None:
    """Finish the buffers of a call that is over."""
    if succeeded:
        _copy_stages(invocation.stages, True)
    _free_stages(invocation.stages, False)


@native(inline=True)
def end(invocation: Invocation, code: int) -> int:
    """Finish a call, given its error code. Return its request, or 0 for a blocking call."""
    if invocation.call & HELD and not code:
        return adopt_request(invocation, invocation.handle[0], invocation.stages, invocation.owner)
    if invocation.stages:
        end_stages(invocation, not code)
    check_mpi(invocation, code)
    return 0
