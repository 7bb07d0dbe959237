"""Active-target epochs: fences, and post, start, complete and wait.

`Post` and `Complete` each send an empty message. `Start` never waits: the first access to a target
does, for that target's `Post` alone.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span
from numba_ep.collectives.entry import barrier_within
from numba_ep.engine.waiting import poll
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, stack
from numba_ep.jit.records import NULL, Int64s
from numba_ep.jit.system import free
from numba_ep.p2p.completion import finish
from numba_ep.passthrough.unflushed import EVERY_RANK
from numba_ep.passthrough.windows import (
    pass_call,
    pass_end_exposure,
    pass_synchronisation,
    pass_with_group,
)
from numba_ep.state import roles
from numba_ep.state.requests import ACTIVE
from numba_ep.state.windows import COMPLETE_TAG, POST_TAG, Window, enter_window
from numba_ep.windows.locking import (
    NOCHECK,
    check_assertion,
    check_no_epoch,
    complete_accesses,
    complete_all_accesses,
    set_open,
)
from numba_ep.windows.members import ranks_in_window
from numba_ep.windows.messages import await_signal, expect, signal

_NOSUCCEED = MPI.MODE_NOSUCCEED
_FOR_FENCE = MPI.MODE_NOSTORE | MPI.MODE_NOPUT | MPI.MODE_NOPRECEDE | _NOSUCCEED
_FOR_POST = NOCHECK | MPI.MODE_NOSTORE | MPI.MODE_NOPUT
_NO_EPOCH = problem(
    MPI.ERR_RMA_SYNC, "no epoch is open for rank {0}; call Fence, Lock, Lock_all or Start first"
)
_NOT_STARTED = problem(MPI.ERR_RMA_SYNC, "this rank has not called Start")
_NOT_POSTED = problem(MPI.ERR_RMA_SYNC, "this rank has not called Post")
_IN_POST = problem(MPI.ERR_RMA_SYNC, "this rank is still in Post; call Wait first")


@native
def admit(win: Window, rank: int) -> None:
    """Before an access to a target that is not open: wait for its `Post`, or raise."""
    target = win.targets[rank]
    if not target.awaited:
        fail(win, _NO_EPOCH, rank)
    await_signal(win, rank, POST_TAG)
    target.awaited = False
    target.open = True


@native
def end_accesses(win: Window) -> None:
    """Complete this rank's accesses, ahead of a barrier. No epoch but a fence's may be open."""
    check_no_epoch(win, False)
    if win.as_target.exposure:
        fail(win, _IN_POST)
    complete_all_accesses(win)
    win.comm.call = win.call


@native(nogil=True)
def fence(word: roles.Window, call: roles.Call, assertion: int) -> None:
    """`Fence`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, EVERY_RANK, 1, assertion, 0, 0)
        return
    check_assertion(win, assertion, _FOR_FENCE)
    end_accesses(win)
    barrier_within(win.comm)
    win.as_origin.fenced = not assertion & _NOSUCCEED
    set_open(win)


@native(nogil=True)
def start(word: roles.Window, call: roles.Call, group: int, assertion: int) -> None:
    """`Start`."""
    win = enter_window(word, call)
    check_assertion(win, assertion, NOCHECK)
    if win.library.passthrough:
        pass_with_group(win, call, group, assertion)
        return
    check_no_epoch(win, False)
    count = stack(Int64s)
    win.as_origin.started = ranks_in_window(win, group, count)
    win.as_origin.started_count = count[0]
    for i in range(win.as_origin.started_count):
        win.targets[win.as_origin.started[i]].awaited = True
    set_open(win)


@native(nogil=True)
def complete_access(word: roles.Window, call: roles.Call) -> None:
    """`Complete`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_call(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    if not win.as_origin.started:
        fail(win, _NOT_STARTED)
    for is_open in (True, False):  # those that were accessed need not wait for a late `Post`
        for i in range(win.as_origin.started_count):
            rank = win.as_origin.started[i]
            target = win.targets[rank]
            if target.open if is_open else target.awaited:
                if not is_open:
                    admit(win, rank)
                complete_accesses(win, rank)
                target.open = False
                signal(win, rank, COMPLETE_TAG)
    free(win.as_origin.started)
    win.as_origin.started = NULL
    set_open(win)


@native(nogil=True)
def post(word: roles.Window, call: roles.Call, group: int, assertion: int) -> None:
    """`Post`."""
    win = enter_window(word, call)
    check_assertion(win, assertion, _FOR_POST)
    if win.library.passthrough:
        pass_with_group(win, call, group, assertion)
        return
    if win.as_target.exposure:
        fail(win, _IN_POST)
    count = stack(Int64s)
    origins = ranks_in_window(win, group, count)
    for i in range(count[0]):
        signal(win, origins[i], POST_TAG)
    win.as_target.exposure = expect(win, origins, count[0], COMPLETE_TAG, stack(Span))
    free(origins)


@native(nogil=True)
def end_exposure(word: roles.Window, call: roles.Call, waits: bool) -> bool:
    """`Wait` and `Test`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        return pass_end_exposure(win, call, waits)
    request = win.as_target.exposure
    if not request:
        fail(win, _NOT_POSTED)
    if not waits and load_acquire(request.state) == ACTIVE:
        poll(win.endpoint, win)
        if load_acquire(request.state) == ACTIVE:
            return False
    finish(request, win, 0)
    win.as_target.exposure = NULL
    return True
