"""Active-target epochs: fences, and post, start, complete and wait.

`Post` and `Complete` each send an empty message. `Start` never waits: the first access to a target
does, for that target's `Post` alone.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span
from numba_ep.collectives.entry import barrier_within
from numba_ep.engine.posting import new_compound, receive_child
from numba_ep.engine.requests import complete
from numba_ep.engine.waiting import poll
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, stack
from numba_ep.jit.records import NULL, Int32s, Int64s
from numba_ep.jit.system import free
from numba_ep.kernels.tags import encode_match
from numba_ep.p2p.completion import finish
from numba_ep.state.locks import unlock
from numba_ep.state.requests import ACTIVE, Request
from numba_ep.supervision.failure import acquire
from numba_ep.windows.library import EVERY_RANK, NO_RANK, pass_call, pass_synchronisation
from numba_ep.windows.locking import NOCHECK, check_assertion, check_no_epoch, set_open
from numba_ep.windows.members import pass_with_group, ranks_in_window
from numba_ep.windows.orders import drain, notify
from numba_ep.windows.state import COMPLETE_TAG, POST_TAG, Window, enter_window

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
def _expect(win: Window, ranks: Int64s, count: int, tag: int) -> Request:
    """Return a request that is complete once each of these ranks has sent a notice."""
    acquire(win.endpoint, win)
    request = new_compound(win.endpoint, win, 0, 0, 0)
    request.pending = 1
    for i in range(count):
        receive_child(request, win.comm.id, encode_match(ranks[i], tag), -1, stack(Span), 0)
    request.pending -= 1
    if not request.pending:
        complete(request)
    unlock(win.endpoint.lock)
    return request


@native
def _announce(win: Window, rank: int, tag: int) -> None:
    acquire(win.endpoint, win)
    notify(win, rank, tag, stack(Span), 0)
    unlock(win.endpoint.lock)


@native
def admit(win: Window, rank: int) -> None:
    """Before an access to a target that is not open: wait for its `Post`, or raise."""
    target = win.targets[rank]
    if not target.awaited:
        fail(win, _NO_EPOCH, rank)
    ranks = stack(Int64s)
    ranks[0] = rank
    finish(_expect(win, ranks, 1, POST_TAG), win, 0)
    target.awaited = False
    target.open = True


@native
def meet_all(win: Window) -> None:
    """Wait until the accesses of all ranks are complete. No epoch but a fence's may be open."""
    check_no_epoch(win, False)
    if win.exposure:
        fail(win, _IN_POST)
    drain(win, win.pending)
    win.comm.call = win.call
    barrier_within(win.comm)


@native(nogil=True)
def fence(word: int, call: int, assertion: int) -> None:
    """`Fence`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, EVERY_RANK, 1, assertion, 0, 0)
        return
    check_assertion(win, assertion, _FOR_FENCE)
    meet_all(win)
    win.fenced = not assertion & _NOSUCCEED
    set_open(win)


@native(nogil=True)
def start(word: int, call: int, group: int, assertion: int) -> None:
    """`Start`."""
    win = enter_window(word, call)
    check_assertion(win, assertion, NOCHECK)
    if win.handle:
        pass_with_group(win, call, group, assertion)
        return
    check_no_epoch(win, False)
    count = stack(Int64s)
    win.started = ranks_in_window(win, group, count)
    win.started_count = count[0]
    for i in range(win.started_count):
        win.targets[win.started[i]].awaited = True
    set_open(win)


@native(nogil=True)
def complete_access(word: int, call: int) -> None:
    """`Complete`."""
    win = enter_window(word, call)
    if win.handle:
        pass_call(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    if not win.started:
        fail(win, _NOT_STARTED)
    for is_open in (True, False):  # those that were accessed need not wait for a late `Post`
        for i in range(win.started_count):
            rank = win.started[i]
            target = win.targets[rank]
            if target.open if is_open else target.awaited:
                if not is_open:
                    admit(win, rank)
                drain(win, target.pending)
                target.open = False
                _announce(win, rank, COMPLETE_TAG)
    free(win.started)
    win.started = NULL
    set_open(win)


@native(nogil=True)
def post(word: int, call: int, group: int, assertion: int) -> None:
    """`Post`."""
    win = enter_window(word, call)
    check_assertion(win, assertion, _FOR_POST)
    if win.handle:
        pass_with_group(win, call, group, assertion)
        return
    if win.exposure:
        fail(win, _IN_POST)
    count = stack(Int64s)
    origins = ranks_in_window(win, group, count)
    for i in range(count[0]):
        _announce(win, origins[i], POST_TAG)
    win.exposure = _expect(win, origins, count[0], COMPLETE_TAG)
    free(origins)


@native(nogil=True)
def end_exposure(word: int, call: int, waits: bool) -> bool:
    """`Wait` and `Test`."""
    win = enter_window(word, call)
    if win.handle:
        flag = stack(Int32s)
        flag[0] = True
        if waits:
            pass_call(win, call, NO_RANK, 0, 0, 0, 0)
        else:
            pass_call(win, call, NO_RANK, 2, win.handle, flag.address, 0)
        return flag[0] != 0
    request = win.exposure
    if not request:
        fail(win, _NOT_POSTED)
    if not waits and load_acquire(request.state) == ACTIVE:
        poll(win.endpoint, win)
        if load_acquire(request.state) == ACTIVE:
            return False
    finish(request, win, 0)
    win.exposure = NULL
    return True
