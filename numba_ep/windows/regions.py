"""The memory that is attached to dynamic windows. A region keeps its array alive."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, narrow
from numba_ep.buffers.spans import owner_of
from numba_ep.errors import BadBuffer, Site, call, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import NULL
from numba_ep.jit.system import allocate, free
from numba_ep.jit.views import count_references
from numba_ep.state.locks import lock, unlock
from numba_ep.windows.state import DYNAMIC, Guard, Region, enter_window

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
def is_attached(guard: Guard, start: int, nbytes: int) -> bool:
    """Tell whether these bytes lie within one region."""
    lock(guard.busy)
    region = guard.regions
    while region and not (region.start <= start and nbytes <= region.start + region.nbytes - start):
        region = region.next
    unlock(guard.busy)
    return region.address != 0


@native
def _own_guard(word: int, call: int, memory: Buffer) -> Guard:
    win = enter_window(word, call)
    if win.flavor != DYNAMIC:
        fail(win, _NOT_DYNAMIC)
    check_memory(win, memory)
    return win.targets[win.rank].guard


@native(nogil=True, keeps=True)
def attach(word: int, memory: Buffer) -> None:
    """`Attach`. Only the owner changes the list, so it reads it without the lock."""
    guard = _own_guard(word, _ATTACH, memory)
    other = guard.regions
    while other:
        if max(other.start, memory.data) < min(
            other.start + other.nbytes, memory.data + memory.nbytes
        ):
            fail(enter_window(word, _ATTACH), _OVERLAP, memory.data, memory.nbytes)
        other = other.next
    region = Region(allocate(Region.SIZE))
    region.next = guard.regions
    region.start = memory.data
    region.nbytes = memory.nbytes
    region.owner = owner_of(memory)
    count_references(region.owner, True)
    lock(guard.busy)
    guard.regions = region
    unlock(guard.busy)


@native
def _remove(guard: Guard, before: Region, region: Region) -> None:
    lock(guard.busy)
    if before:
        before.next = region.next
    else:
        guard.regions = region.next
    unlock(guard.busy)
    count_references(region.owner, False)
    free(region)


@native(nogil=True)
def detach(word: int, memory: Buffer) -> None:
    """`Detach`."""
    guard = _own_guard(word, _DETACH, memory)
    before = Region(0)
    region = guard.regions
    while region and region.start != memory.data:
        before = region
        region = region.next
    if not region:
        fail(enter_window(word, _DETACH), _UNKNOWN, memory.data)
    _remove(guard, before, region)


@native
def detach_all(guard: Guard) -> None:
    """Let go of the regions of a window that is freed."""
    while guard.regions:
        _remove(guard, NULL, guard.regions)
