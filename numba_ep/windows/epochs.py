"""Active-target epochs: fences, and post, start, complete and wait.

`Post` and `Complete` each raise a count in the memory of an addressable rank, and send an empty
message to a remote one. `Start` never waits: the first access to a target does, for that target's
`Post` alone. So does `Complete`, which keeps either count from running an epoch ahead.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span
from numba_ep.collectives.entry import barrier_within
from numba_ep.engine.waiting import Waiter, pause, poll
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, stack
from numba_ep.jit.records import NULL, Atomic32, Int64s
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
from numba_ep.state.locks import wake
from numba_ep.state.rankmaps import endpoint_at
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


@native(inline=True)
def _posts(win: Window, origin: int, target: int) -> Atomic32:
    row = win.as_target.posts + win.targets[origin].index * win.as_target.row_bytes
    return Atomic32(row + win.targets[target].index * Atomic32.SIZE)


@native(inline=True)
def _wake_rank(win: Window, rank: int) -> None:
    wake(win.team.peers[endpoint_at(win.comm.peers, rank)].inbox)


@native(inline=True)
def _await_post(win: Window, rank: int) -> None:
    posts, waiter = _posts(win, win.rank, rank), stack(Waiter)
    while load_acquire(posts) == win.targets[rank].last_post:  # pairs with the count in `post`
        pause(waiter, win.endpoint, win)
    win.targets[rank].last_post = load_acquire(posts)


@native
def admit(win: Window, rank: int) -> None:
    """Before an access to a target that is not open: wait for its `Post`, or raise."""
    target = win.targets[rank]
    if not target.awaited:
        fail(win, _NO_EPOCH, rank)
    if target.guard:
        _await_post(win, rank)
    else:
        await_signal(win, rank, POST_TAG)
    target.awaited = False
    target.open = True


@native(inline=True)
def _tell_complete(win: Window, rank: int) -> None:
    if win.targets[rank].guard:
        fetch_add(win.targets[rank].guard.completions, 1)
        _wake_rank(win, rank)
    else:
        signal(win, rank, COMPLETE_TAG)


@native(inline=True)
def _is_completed(win: Window) -> bool:
    """Tell whether all origins of the last `Post` have called `Complete`."""
    state = win.as_target
    if load_acquire(win.targets[win.rank].guard.completions) != state.completions:
        return False
    return not state.exposure or load_acquire(state.exposure.state) != ACTIVE


@native
def end_accesses(win: Window) -> None:
    """Complete this rank's accesses, ahead of a barrier. No epoch but a fence's may be open."""
    check_no_epoch(win, False)
    if win.as_target.is_posted:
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
                _tell_complete(win, rank)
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
    state = win.as_target
    if state.is_posted:
        fail(win, _IN_POST)
    count, remote = stack(Int64s), 0
    origins = ranks_in_window(win, group, count)
    state.is_posted = True
    for i in range(count[0]):
        rank = origins[i]
        if win.targets[rank].guard:
            state.completions += 1
            fetch_add(_posts(win, rank, win.rank), 1)
            _wake_rank(win, rank)
        else:
            signal(win, rank, POST_TAG)
            origins[remote] = rank
            remote += 1
    if remote:
        state.exposure = expect(win, origins, remote, COMPLETE_TAG, stack(Span))
    free(origins)


@native(nogil=True)
def end_exposure(word: roles.Window, call: roles.Call, waits: bool) -> bool:
    """`Wait` and `Test`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        return pass_end_exposure(win, call, waits)
    state, waiter = win.as_target, stack(Waiter)
    if not state.is_posted:
        fail(win, _NOT_POSTED)
    if not waits and not _is_completed(win):
        poll(win.endpoint, win)
        if not _is_completed(win):
            return False
    while not _is_completed(win):
        pause(waiter, win.endpoint, win)
    if state.exposure:
        finish(state.exposure, win, 0)
    state.exposure, state.is_posted = NULL, False
    return True
