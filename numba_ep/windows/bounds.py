"""Accesses that are not plainly within a target's memory: to dynamic windows, or mistakes."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.datatypes import ENDLESS
from numba_ep.buffers.spans import Span, address_at, run_at, set_part, set_span
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack, uninitialised
from numba_ep.state.requests import HELD
from numba_ep.state.windows import ACCUMULATE, DYNAMIC, Access, Region, Window
from numba_ep.windows.locking import complete_accesses
from numba_ep.windows.regions import find_region
from numba_ep.windows.routing import carry, complete_request

_NEGATIVE = problem(MPI.ERR_DISP, "the displacement {0} is negative")
_OUTSIDE = problem(
    MPI.ERR_RMA_RANGE, "{0} bytes at displacement {1} do not fit in the {2} bytes of rank {3}"
)
_REACHES_OUTSIDE = problem(
    MPI.ERR_RMA_RANGE,
    "the target's datatype reaches from byte {0} to byte {1}, outside the {2} bytes of rank {3}",
)
_NOT_ATTACHED = problem(MPI.ERR_RMA_RANGE, "rank {2} has not attached {0} bytes at address {1}")


@native
def _carry(win: Window, access: Access, is_exposed: bool) -> int:
    if access.nbytes:
        return carry(win, access, is_exposed)
    return complete_request(win) if access.call & HELD else 0


@native
def _carry_run(win: Window, access: Access, done: int, size: int, is_exposed: bool) -> None:
    part = uninitialised(Access)
    copy_bytes(part.address, access.address, Access.SIZE)
    part.call &= ~HELD
    part.nbytes = size
    set_span(part.place, address_at(access.place, done), size)
    if access.operand:
        part.operand = uninitialised(Span)
        set_part(part.operand, access.operand, done, size)
    if access.result:
        part.result = uninitialised(Span)
        set_part(part.result, access.result, done, size)
    _carry(win, part, is_exposed)


@native
def _across_regions(win: Window, access: Access) -> int:
    """A datatype may have each of its runs in another region."""
    rank, place = access.rank, access.place
    region = stack(Region)
    for is_checked in (False, True):
        done = 0
        while done < access.nbytes:
            start, size = address_at(place, done), run_at(place, done)
            if not find_region(win, rank, start, size, region):
                fail(win, _NOT_ATTACHED, size, start, rank)
            if is_checked:
                _carry_run(win, access, done, size, region.is_exposed != 0)
            done += size
        if access.kind >= ACCUMULATE and not win.library.accumulates:  # it is atomic as a whole
            return _carry(win, access, False)
    if not access.call & HELD:
        return 0
    complete_accesses(win, rank)
    return complete_request(win)


@native
def check_and_carry(win: Window, access: Access, displacement: int, low: int, high: int) -> int:
    """As `carry`, or raise. The access reaches from `low` to `high` bytes past its displacement."""
    rank = access.rank
    target = win.targets[rank]
    if displacement < 0:
        fail(win, _NEGATIVE, displacement)
    if low == high:
        return _carry(win, access, False)
    offset = access.offset if displacement <= ENDLESS // target.unit else ENDLESS
    if win.flavor == DYNAMIC:
        region = stack(Region)
        if find_region(win, rank, offset + low, high - low, region):
            return _carry(win, access, region.is_exposed != 0)
        if not (access.place.layout and access.count) or max(offset, high, -low) >= ENDLESS:
            fail(win, _NOT_ATTACHED, high - low, displacement + low, rank)
        return _across_regions(win, access)
    if offset + low < 0 or offset + high > target.size:
        if low or access.place.layout:
            fail(win, _REACHES_OUTSIDE, offset + low, offset + high, target.size, rank)
        fail(win, _OUTSIDE, high, displacement, target.size, rank)
    return _carry(win, access, target.handle != 0)
