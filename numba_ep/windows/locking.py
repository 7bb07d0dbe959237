"""Passive-target epochs: the locks, the flushes and `Sync`."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.engine.progress import serve
from numba_ep.engine.waiting import Waiter, pause, poll
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fence, fetch_add, light_fence, stack
from numba_ep.jit.records import Atomic
from numba_ep.windows.library import EVERY_RANK, NO_RANK, pass_synchronisation
from numba_ep.windows.orders import drain, tell
from numba_ep.windows.state import HAS_PUT, LOCK, UNLOCK, WAKE, Window, enter_window, is_target
from numba_ep.windows.tickets import (
    EXCLUSIVE_LOCK,
    GATE_FOR_ALL,
    GATE_FOR_EXCLUSIVE,
    SHARED_LOCK,
    UNCHECKED,
    is_granted,
    leave,
    take_ticket,
)

NOCHECK = MPI.MODE_NOCHECK
_EXCLUSIVE, _SHARED = MPI.LOCK_EXCLUSIVE, MPI.LOCK_SHARED
_TICKS_PER_POLL = 64
_BAD_ASSERTION = problem(MPI.ERR_ASSERT, "{0} is no assertion that this call takes")
_BAD_TYPE = problem(MPI.ERR_LOCKTYPE, "{0} is neither LOCK_EXCLUSIVE nor LOCK_SHARED")
_LOCKED = problem(MPI.ERR_RMA_SYNC, "this rank has locked rank {0} already")
_NOT_LOCKED = problem(MPI.ERR_RMA_SYNC, "this rank has not locked rank {0}")
_NO_LOCKS = problem(MPI.ERR_RMA_SYNC, "this rank holds no lock")
_NOT_ALL = problem(MPI.ERR_RMA_SYNC, "this rank has not called Lock_all")
_IN_LOCK = problem(MPI.ERR_RMA_SYNC, "this rank still holds a lock; call Unlock first")
_IN_LOCK_ALL = problem(MPI.ERR_RMA_SYNC, "this rank is still in Lock_all; call Unlock_all first")
_IN_START = problem(MPI.ERR_RMA_SYNC, "this rank is still in Start; call Complete first")


@native(inline=True)
def tick(win: Window) -> None:
    """Note a call of which a polling loop may consist. Such a loop is a wait."""
    win.ticks += 1
    if not win.ticks & (_TICKS_PER_POLL - 1):
        poll(win.endpoint, win)


@native
def check_assertion(win: Window, assertion: int, allowed: int) -> None:
    """Refuse an assertion with other bits than these."""
    if assertion & ~allowed:
        fail(win, _BAD_ASSERTION, assertion)


@native
def check_no_epoch(win: Window, but_locks: bool) -> None:
    """Refuse a call in an access epoch, unless that is a fence's."""
    if win.lock_all:
        fail(win, _IN_LOCK_ALL)
    if win.started:
        fail(win, _IN_START)
    if win.locks and not but_locks:
        fail(win, _IN_LOCK)


@native(inline=True)
def set_open(win: Window) -> None:
    """Work out whether every target may be accessed. Other epochs suspend that of a fence."""
    win.open = win.lock_all or (0 if win.locks | win.started.address else win.fenced)


@native
def _take(win: Window, rank: int, mode: int) -> None:
    target = win.targets[rank]
    guard = target.guard
    if not guard:
        tell(win, rank, LOCK, mode)
        drain(win, target.pending)
        return
    ticket = take_ticket(guard, mode)
    if is_granted(guard, mode, ticket):
        return
    waiter = stack(Waiter)
    fetch_add(guard.near_waiters, 1)
    while not is_granted(guard, mode, ticket):
        pause(waiter, win.endpoint, win)
    fetch_add(guard.near_waiters, -1)


@native
def _give_back(win: Window, rank: int, mode: int) -> None:
    guard = win.targets[rank].guard
    if not guard:
        tell(win, rank, UNLOCK, mode)
    elif leave(win, guard, mode):
        tell(win, rank, WAKE, 0)


@native
def _attend(win: Window) -> None:
    """Make stores visible, and let in those of far origins, for which the caller may be looking."""
    fence()
    if win.mailbox:
        serve(win.endpoint)
    tick(win)


@native(nogil=True)
def lock(word: int, call: int, rank: int, lock_type: int, assertion: int) -> None:
    """`Lock`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, NO_RANK, 3, lock_type, rank, assertion)
        return
    check_assertion(win, assertion, NOCHECK)
    if lock_type != _EXCLUSIVE and lock_type != _SHARED:
        fail(win, _BAD_TYPE, lock_type)
    if not is_target(win, rank):
        return
    check_no_epoch(win, True)
    target = win.targets[rank]
    if target.lock:
        fail(win, _LOCKED, rank)
    mode = UNCHECKED if assertion else SHARED_LOCK if lock_type == _SHARED else EXCLUSIVE_LOCK
    if mode == EXCLUSIVE_LOCK:
        if not win.exclusive_locks:
            _take(win, 0, GATE_FOR_EXCLUSIVE)
        win.exclusive_locks += 1
    if mode != UNCHECKED:
        _take(win, rank, mode)
    target.lock = mode
    target.open = True
    win.locks += 1
    set_open(win)


@native(nogil=True)
def unlock(word: int, call: int, rank: int) -> None:
    """`Unlock`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, rank, 1, rank, 0, 0)
        return
    if not is_target(win, rank):
        return
    target = win.targets[rank]
    mode = target.lock
    if not mode:
        fail(win, _NOT_LOCKED, rank)
    drain(win, target.pending)
    target.lock = target.open = 0
    win.locks -= 1
    set_open(win)
    if mode != UNCHECKED:
        _give_back(win, rank, mode)
    if mode == EXCLUSIVE_LOCK:
        win.exclusive_locks -= 1
        if not win.exclusive_locks:
            _give_back(win, 0, GATE_FOR_EXCLUSIVE)
            drain(win, win.targets.pending)
    drain(win, target.pending)
    _attend(win)


@native(nogil=True)
def lock_all(word: int, call: int, assertion: int) -> None:
    """`Lock_all`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, NO_RANK, 1, assertion, 0, 0)
        return
    check_assertion(win, assertion, NOCHECK)
    check_no_epoch(win, False)
    if not assertion:
        _take(win, 0, GATE_FOR_ALL)
    win.lock_all = UNCHECKED if assertion else GATE_FOR_ALL
    set_open(win)


@native(nogil=True)
def unlock_all(word: int, call: int) -> None:
    """`Unlock_all`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    mode = win.lock_all
    if not mode:
        fail(win, _NOT_ALL)
    drain(win, win.pending)
    win.lock_all = 0
    set_open(win)
    if mode != UNCHECKED:
        _give_back(win, 0, mode)
        drain(win, win.pending)
    _attend(win)


@native(inline=True)
def _complete(win: Window, pending: Atomic) -> None:
    """Complete accesses.

    Atomic ones need no full fence: an atomic reader takes the guard's lock, and a `Get` after
    them has a fence of its own.
    """
    drain(win, pending)
    if win.unfenced & HAS_PUT:
        win.unfenced = 0
        fence()
    else:
        light_fence()
    tick(win)


@native(nogil=True)
def flush(word: int, call: int, rank: int) -> None:
    """`Flush` and `Flush_local`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, rank, 1, rank, 0, 0)
    elif is_target(win, rank):
        target = win.targets[rank]
        if not win.lock_all | target.lock:
            fail(win, _NOT_LOCKED, rank)
        _complete(win, target.pending)


@native(nogil=True)
def flush_all(word: int, call: int) -> None:
    """`Flush_all` and `Flush_local_all`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    if not win.lock_all | win.locks:
        fail(win, _NO_LOCKS)
    _complete(win, win.pending)


@native(nogil=True)
def sync(word: int, call: int) -> None:
    """`Sync`."""
    win = enter_window(word, call)
    if win.handle:
        pass_synchronisation(win, call, NO_RANK, 0, 0, 0, 0)
    else:
        _attend(win)
