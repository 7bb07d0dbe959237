"""The memory that is attached to dynamic windows. A region keeps its array alive.

An origin asks a remote target about a region once, and remembers it until the target says that it
has detached one.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, narrow
from numba_ep.buffers.spans import Span, owner_of, set_span
from numba_ep.errors import BadBuffer, Site, call, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, load_acquire, stack, zero_bytes
from numba_ep.jit.records import NULL
from numba_ep.jit.system import allocate, free
from numba_ep.jit.views import count_references
from numba_ep.state import roles
from numba_ep.state.locks import lock, unlock
from numba_ep.state.windows import (
    DYNAMIC,
    FIND_REGION,
    FORGET_REGIONS,
    Guard,
    Operation,
    Region,
    Target,
    Window,
    enter_window,
)
from numba_ep.windows.backing import conceal_region, expose_region
from numba_ep.windows.messages import drain, send_command, send_operation

_ATTACH, _DETACH = call("Win.Attach"), call("Win.Detach")
_STRIDED = problem(MPI.ERR_BUFFER, "a window's memory must be contiguous", BadBuffer)
_NOT_DYNAMIC = problem(MPI.ERR_RMA_FLAVOR, "the window was not made by Create_dynamic")
_OVERLAP = problem(MPI.ERR_RMA_ATTACH, "the {1} bytes at address {0} overlap attached memory")
_UNKNOWN = problem(MPI.ERR_BASE, "no memory is attached at address {0}")


@native
def check_memory(site: Site, memory: Buffer) -> None:
    """Refuse a buffer that cannot be a window's memory."""
    narrow(site, memory, True)
    if memory.layout:
        fail(site, _STRIDED)


@native
def _search(region: Region, start: int, nbytes: int, found: Region) -> bool:
    """Copy the region of a list in which these bytes lie, or else an empty one, to `found`."""
    while region and not (region.start <= start and nbytes <= region.start + region.nbytes - start):
        region = region.next
    if region:
        copy_bytes(found.address, region.address, Region.SIZE)
    else:
        zero_bytes(found.address, Region.SIZE)
    return region.address != 0


@native
def show_region(win: Window, question: Operation, found: Region) -> None:
    """Answer a remote origin's question. Its `op` says whether it will remember the answer."""
    guard = win.targets[win.rank].guard
    lock(guard.listing)
    if _search(guard.regions, question.offset, question.nbytes, found) and question.op:
        win.targets[question.origin].knows_regions = True
    unlock(guard.listing)


@native
def _free_regions(region: Region) -> None:
    while region:
        following = region.next
        count_references(region.owner, False)
        free(region)
        region = following


@native
def _recall(win: Window, target: Target, start: int, nbytes: int, found: Region) -> bool:
    stale = Region(0)
    lock(win.library.lock)
    detaches = load_acquire(target.detaches)  # pairs with the server's count
    if detaches != target.detaches_seen:
        target.detaches_seen = detaches
        stale, target.regions = target.regions, NULL
    is_known = _search(target.regions, start, nbytes, found)
    unlock(win.library.lock)
    _free_regions(stale)
    return is_known


@native
def _inquire(win: Window, rank: int, start: int, nbytes: int, found: Region) -> bool:
    target = win.targets[rank]
    detaches = target.detaches_seen
    question = stack(Operation)
    question.kind = FIND_REGION
    question.op = win.team.progress_thread != 0  # else `Detach` would wait for our next call
    question.offset = start
    question.nbytes = nbytes
    reply = stack(Span)
    set_span(reply, found.address, Region.SIZE)
    send_operation(win, rank, question, NULL, reply, 0)
    drain(win, target.pending)
    if found.nbytes and question.op:
        copy = Region(allocate(Region.SIZE))
        copy_bytes(copy.address, found.address, Region.SIZE)
        copy.owner = 0
        lock(win.library.lock)
        copy.next, target.regions = target.regions, copy
        target.detaches_seen = detaches  # so it is stale if a detach has come in between
        unlock(win.library.lock)
    return found.nbytes != 0


@native
def find_region(win: Window, rank: int, start: int, nbytes: int, found: Region) -> bool:
    """Tell whether these bytes of a rank lie within one region, and copy that to `found`."""
    target = win.targets[rank]
    if not target.guard:
        is_known = _recall(win, target, start, nbytes, found)
        return is_known or _inquire(win, rank, start, nbytes, found)
    lock(target.guard.listing)
    is_attached = _search(target.guard.regions, start, nbytes, found)
    unlock(target.guard.listing)
    return is_attached


@native
def _own_guard(win: Window, memory: Buffer) -> Guard:
    if win.flavor != DYNAMIC:
        fail(win, _NOT_DYNAMIC)
    check_memory(win, memory)
    return win.targets[win.rank].guard


@native(nogil=True, keeps=True)
def attach(word: Annotated[roles.Window, _ATTACH], memory: Buffer) -> None:
    """`Attach`. Only the owner changes the list, so it reads it without the lock."""
    win = enter_window(word, _ATTACH)
    guard = _own_guard(win, memory)
    other = guard.regions
    while other:
        if max(other.start, memory.data) < min(
            other.start + other.nbytes, memory.data + memory.nbytes
        ):
            fail(win, _OVERLAP, memory.data, memory.nbytes)
        other = other.next
    region = Region(allocate(Region.SIZE))
    region.next = guard.regions
    region.start = memory.data
    region.nbytes = memory.nbytes
    region.is_exposed = False
    if win.library.layer_count and memory.nbytes:
        region.is_exposed = expose_region(win.address, memory.data, memory.nbytes)
    region.owner = owner_of(memory)
    count_references(region.owner, True)
    lock(guard.listing)
    guard.regions = region
    unlock(guard.listing)


@native(nogil=True)
def detach(word: Annotated[roles.Window, _DETACH], memory: Buffer) -> None:
    """`Detach`."""
    win = enter_window(word, _DETACH)
    guard = _own_guard(win, memory)
    before = Region(0)
    region = guard.regions
    while region and region.start != memory.data:
        before = region
        region = region.next
    if not region:
        fail(win, _UNKNOWN, memory.data)
    lock(guard.listing)
    if before:
        before.next = region.next
    else:
        guard.regions = region.next
    unlock(guard.listing)
    for rank in range(win.size):
        if win.targets[rank].knows_regions:
            win.targets[rank].knows_regions = False  # before it forgets, and so may ask again
            send_command(win, rank, FORGET_REGIONS)
    drain(win, win.as_origin.pending)
    if region.is_exposed:
        conceal_region(win.address, region.start)
    region.next = NULL
    _free_regions(region)


@native
def drop_regions(win: Window) -> None:
    """Let go of the regions that a window that is freed has, and of those that it remembers."""
    for rank in range(win.size):
        target = win.targets[rank]
        _free_regions(target.guard.regions if rank == win.rank and target.guard else target.regions)
