"""Takes an access that has passed its checks to its target: by stores, the library or a message.

A reduction by the kernels is not atomic against one by the library. So all origins choose alike,
from the window's hint, the operation, the element and whether the library has the memory.
"""

from __future__ import annotations

from numba_ep.buffers.spans import (
    Span,
    copy_layout,
    copy_span,
    layout_bytes,
    pack,
    set_span,
    unpack,
)
from numba_ep.engine.requests import complete, new_request
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fence, stack
from numba_ep.jit.system import allocate, allocate_owned, free, owned_memory, release_meminfo
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import HELD, SEND
from numba_ep.state.windows import (
    ACCUMULATE,
    GET,
    HAS_PUT,
    HAS_UPDATED,
    PUT,
    SWAP,
    Access,
    Target,
    Window,
)
from numba_ep.supervision.failure import acquire
from numba_ep.windows.locking import tick
from numba_ep.windows.messages import drain, send_operation
from numba_ep.windows.quirks import library_applies
from numba_ep.windows.transport import flush_library, is_flushing, start_in_library
from numba_ep.windows.updates import update_and_unlock, update_span


@native
def complete_request(win: Window) -> int:
    """Return a request that is complete."""
    tick(win)
    acquire(win.endpoint, win)
    request = new_request(win.endpoint, win, SEND, 0)
    complete(request)
    unlock(win.endpoint.lock)
    return request.word


@native
def _update_staged(target: Target, access: Access) -> None:
    """Update through contiguous copies, for buffers that are strided or are one and the same."""
    operand, result = access.operand, access.result
    given = operand.nbytes if operand else 0
    room = allocate(given + access.nbytes)
    if operand:
        pack(room, operand, 0, given)
    old = room + given if result else 0
    update_span(target.guard, access, access.reducer, access.place, room, old)
    if result:
        unpack(result, 0, old, access.nbytes)
    free(room)


@native(inline=True)
def _update(target: Target, access: Access) -> None:
    operand, result, place = access.operand, access.result, access.place
    data, old = operand.data if operand else 0, result.data if result else 0
    if place.layout or (operand and operand.layout) or (result and result.layout) or data == old:
        _update_staged(target, access)
    else:
        lock(target.guard.busy)
        update_and_unlock(target.guard, access, access.reducer, place.data, data, old)


@native(inline=True)
def _by_stores(win: Window, target: Target, access: Access) -> None:
    origin, place = win.as_origin, access.place
    place.data += target.base
    if access.kind == PUT:
        origin.unfenced |= HAS_PUT
        if place.layout:
            copy_span(place, 0, access.operand, 0, access.nbytes)
        else:
            pack(place.data, access.operand, 0, access.nbytes)
    elif access.kind == GET:
        if origin.unfenced & HAS_UPDATED:
            origin.unfenced = 0
            fence()
        if place.layout:
            copy_span(access.result, 0, place, 0, access.nbytes)
        else:
            unpack(access.result, 0, place.data, access.nbytes)
    else:
        origin.unfenced |= HAS_UPDATED
        _update(target, access)


@native
def _by_message(win: Window, access: Access) -> int:
    place, operand = access.place, access.operand
    access.offset = place.data
    access.layout_bytes = layout_bytes(place.layout) if place.layout else 0
    kept = access.call & HELD
    if not place.layout:
        return send_operation(win, access.rank, access, operand, access.result, kept)
    both = stack(Span)
    nbytes = access.layout_bytes + (operand.nbytes if operand else 0)
    owner = allocate_owned(nbytes)
    set_span(both, owned_memory(owner), nbytes)
    both.owner = owner
    copy_layout(both.data, place.layout)
    if operand:
        pack(both.data + access.layout_bytes, operand, 0, operand.nbytes)
    request = send_operation(win, access.rank, access, both, access.result, kept)
    release_meminfo(owner)
    return request


@native
def _by_library(win: Window, access: Access) -> int:
    request = start_in_library(win, access)
    if request or not access.call & HELD:
        return request
    flush_library(win, access.rank)
    return complete_request(win)


@native
def _goes_to_library(win: Window, target: Target, access: Access, is_exposed: bool) -> bool:
    """Choose the way. One origin's accumulates stay in order, so those on the other end first."""
    if access.kind < ACCUMULATE:
        return is_exposed and not target.guard
    if not win.library.accumulates:
        return False
    fits = access.kind != SWAP or access.nbytes <= 8
    if is_exposed and fits and library_applies(access.op, access.element):
        drain(win, target.pending)
        if win.as_origin.unfenced:
            win.as_origin.unfenced = 0
            fence()
        return True
    if target.unflushed or is_flushing(win):
        flush_library(win, access.rank)
    return False


@native(inline=True)
def carry(win: Window, access: Access, is_exposed: bool) -> int:
    """Start an access to memory that the library has or has not. Return its request, or 0."""
    target = win.targets[access.rank]
    if not target.guard or win.library.accumulates:
        if _goes_to_library(win, target, access, is_exposed):
            return _by_library(win, access)
        if not target.guard:
            return _by_message(win, access)
    _by_stores(win, target, access)
    return complete_request(win) if access.call & HELD else 0
