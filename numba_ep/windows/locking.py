"""Passive-target epochs: the locks, the flushes and `Sync`."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.engine.progress import serve
from numba_ep.engine.waiting import poll
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fence, fetch_add, light_fence, load_relaxed
from numba_ep.passthrough.unflushed import EVERY_RANK, NO_RANK
from numba_ep.passthrough.windows import pass_synchronisation
from numba_ep.state import roles
from numba_ep.state.windows import HAS_PUT, Window, enter_window, is_target
from numba_ep.windows.arbitration import (
    EXCLUSIVE_LOCK,
    GATE_FOR_ALL,
    GATE_FOR_EXCLUSIVE,
    SHARED_LOCK,
    UNCHECKED,
)
from numba_ep.windows.claiming import give_back, take, take_gate_for
from numba_ep.windows.messages import drain
from numba_ep.windows.transport import flush_library, is_flushing, poke_library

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
    win.as_origin.ticks += 1
    if not win.as_origin.ticks & (_TICKS_PER_POLL - 1):
        poll(win.endpoint, win)


@native(inline=True)
def check_assertion(win: Window, assertion: int, allowed: int) -> None:
    """Refuse an assertion with other bits than these."""
    if assertion & ~allowed:
        fail(win, _BAD_ASSERTION, assertion)


@native(inline=True)
def check_no_epoch(win: Window, but_locks: bool) -> None:
    """Refuse a call in an access epoch, unless that is a fence's."""
    if win.as_origin.lock_all:
        fail(win, _IN_LOCK_ALL)
    if win.as_origin.started:
        fail(win, _IN_START)
    if load_relaxed(win.as_origin.locks) and not but_locks:
        fail(win, _IN_LOCK)


@native(inline=True)
def set_open(win: Window) -> None:
    """Work out whether every target may be accessed. Other epochs suspend that of a fence."""
    origin = win.as_origin
    is_suspended = load_relaxed(origin.locks) | origin.started.address
    origin.open = origin.lock_all or (0 if is_suspended else origin.fenced)


@native(inline=True)
def complete_accesses(win: Window, rank: int) -> None:
    """Wait until the accesses to a rank that the library or messages carry are complete."""
    if win.targets[rank].unflushed or is_flushing(win):
        flush_library(win, rank)
    drain(win, win.targets[rank].pending)


@native(inline=True)
def complete_all_accesses(win: Window) -> None:
    """`complete_accesses` for every rank."""
    if win.library.unflushed_count or is_flushing(win):
        flush_library(win, EVERY_RANK)
    drain(win, win.as_origin.pending)


@native(inline=True)
def _publish_stores(win: Window) -> None:
    """Complete the accesses that were loads and stores.

    Atomic ones need no full fence: an atomic reader takes the guard's lock, and a `Get` after
    them has a fence of its own.
    """
    if win.as_origin.unfenced & HAS_PUT:
        win.as_origin.unfenced = 0
        fence()
    else:
        light_fence()
    tick(win)


@native(inline=True)
def _let_in(win: Window) -> None:
    """Let in the accesses of remote origins, for which the caller may be looking."""
    if win.as_target.mailbox:
        serve(win.endpoint)
        poke_library(win)
    fence()
    tick(win)


@native(nogil=True)
def lock(
    word: roles.Window, call: roles.Call, rank: roles.Dest, lock_type: int, assertion: int
) -> None:
    """`Lock`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, NO_RANK, 3, lock_type, rank, assertion)
        return
    check_assertion(win, assertion, NOCHECK)
    if lock_type != _EXCLUSIVE and lock_type != _SHARED:
        fail(win, _BAD_TYPE, lock_type)
    if not is_target(win, rank):
        return
    check_no_epoch(win, True)
    origin, target = win.as_origin, win.targets[rank]
    if target.lock:
        fail(win, _LOCKED, rank)
    mode = UNCHECKED if assertion else SHARED_LOCK if lock_type == _SHARED else EXCLUSIVE_LOCK
    if mode != UNCHECKED:
        target.ticket = take(win, rank, mode)
    if mode == EXCLUSIVE_LOCK:
        take_gate_for(win, rank)
    target.lock = mode
    target.open = True
    fetch_add(origin.locks, 1)
    set_open(win)


@native(nogil=True)
def unlock(word: roles.Window, call: roles.Call, rank: roles.Dest) -> None:
    """`Unlock`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, rank, 1, rank, 0, 0)
        return
    if not is_target(win, rank):
        return
    origin, target = win.as_origin, win.targets[rank]
    mode, ticket, gate_ticket = target.lock, target.ticket, target.gate_ticket
    if not mode:
        fail(win, _NOT_LOCKED, rank)
    complete_accesses(win, rank)
    target.lock = target.open = 0
    fetch_add(origin.locks, -1)
    set_open(win)
    if mode != UNCHECKED:
        give_back(win, rank, mode, ticket)
    if mode == EXCLUSIVE_LOCK:
        give_back(win, 0, GATE_FOR_EXCLUSIVE, gate_ticket)
    if rank == win.rank:
        _let_in(win)
    else:
        _publish_stores(win)


@native(nogil=True)
def lock_all(word: roles.Window, call: roles.Call, assertion: int) -> None:
    """`Lock_all`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, NO_RANK, 1, assertion, 0, 0)
        return
    check_assertion(win, assertion, NOCHECK)
    check_no_epoch(win, False)
    if not assertion:
        win.as_origin.gate_ticket = take(win, 0, GATE_FOR_ALL)
    win.as_origin.lock_all = UNCHECKED if assertion else GATE_FOR_ALL
    set_open(win)


@native(nogil=True)
def unlock_all(word: roles.Window, call: roles.Call) -> None:
    """`Unlock_all`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    mode = win.as_origin.lock_all
    if not mode:
        fail(win, _NOT_ALL)
    complete_all_accesses(win)
    win.as_origin.lock_all = 0
    set_open(win)
    if mode != UNCHECKED:
        give_back(win, 0, mode, win.as_origin.gate_ticket)
    _let_in(win)


@native(nogil=True)
def flush(word: roles.Window, call: roles.Call, rank: roles.Dest) -> None:
    """`Flush` and `Flush_local`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, rank, 1, rank, 0, 0)
    elif is_target(win, rank):
        if not win.as_origin.lock_all | win.targets[rank].lock:
            fail(win, _NOT_LOCKED, rank)
        complete_accesses(win, rank)
        _publish_stores(win)


@native(nogil=True)
def flush_all(word: roles.Window, call: roles.Call) -> None:
    """`Flush_all` and `Flush_local_all`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, EVERY_RANK, 0, 0, 0, 0)
        return
    if not win.as_origin.lock_all | load_relaxed(win.as_origin.locks):
        fail(win, _NO_LOCKS)
    complete_all_accesses(win)
    _publish_stores(win)


@native(nogil=True)
def sync(word: roles.Window, call: roles.Call) -> None:
    """`Sync`."""
    win = enter_window(word, call)
    if win.library.passthrough:
        pass_synchronisation(win, call, NO_RANK, 0, 0, 0, 0)
    else:
        _let_in(win)
