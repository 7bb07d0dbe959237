"""The progress thread: it sweeps the process for as long as anything demands it.

An *eager* thread serves every endpoint, and often. A *lazy* one keeps out of the way of threads
that make calls: it looks seldom, and serves only endpoints that nobody has served for a while.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable

from numba_ep.engine.library import is_attended, was_used
from numba_ep.engine.progress import IN_FLIGHT, PROGRESSED, sweep_some
from numba_ep.jit.callers import step_aside
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, store_release
from numba_ep.jit.records import Atomic32, singleton
from numba_ep.jit.system import MICROSECOND, MILLISECOND, futex_wait, futex_wake, now
from numba_ep.supervision.threads import OwnThread
from numba_ep.supervision.waits import PROGRESS_LAPS

THREAD_NAME = "numba_ep progress"
_STOPPED, _LAZY, _EAGER = range(3)
_MODE = singleton(Atomic32, "progress_mode")
_SHORTEST_NAP = 20 * MICROSECOND
_LONGEST_EAGER_NAP, _LONGEST_LAZY_NAP = 2 * MILLISECOND, 10 * MILLISECOND
#: While the library has work that it gives no sign of, this many sweeps go between two naps.
_ATTENTIVE_SWEEPS = 64
#: While endpoints move the library themselves, this thread would only take their cores and the
#: library's lock. So it sweeps seldom, and looks this often whether they still do.
_RELIEVED_NAP = 500 * MICROSECOND
_guard = threading.Lock()
_demands: dict[Hashable, int] = {}
_threads: list[threading.Thread] = []


@native(inline=True)
def _nap(mode: int, found: int, idle: int) -> int:
    if mode == _EAGER:
        return min(idle // 8, _LONGEST_EAGER_NAP)
    return min(idle // 8 if found & IN_FLIGHT else idle, _LONGEST_LAZY_NAP)


@native(nogil=True)
def sweep_until_stopped() -> None:
    """Sweep, with naps that grow while there is nothing to do."""
    step_aside()  # a sweep sees only the teams that have not stopped
    busy_at = swept_at = 0
    while True:
        mode = load_acquire(_MODE)
        if mode == _STOPPED:
            return
        is_relieved = mode == _EAGER and was_used()
        if is_relieved and now() - swept_at < _LONGEST_EAGER_NAP:
            futex_wait(_MODE, mode, _RELIEVED_NAP)
            continue
        laps = fetch_add(PROGRESS_LAPS, 1)
        found = sweep_some(mode == _LAZY)
        moment = swept_at = now()
        is_attentive = is_attended(moment) and not is_relieved
        if found & PROGRESSED or is_attentive:
            busy_at = moment
        if is_relieved:
            futex_wait(_MODE, mode, _RELIEVED_NAP)
        elif not found & PROGRESSED and not (is_attentive and laps % _ATTENTIVE_SWEEPS):
            futex_wait(_MODE, mode, max(_nap(mode, found, moment - busy_at), _SHORTEST_NAP))


@native
def set_mode(mode: int) -> None:
    """Tell the thread how to run, or to end."""
    store_release(_MODE, mode)
    futex_wake(_MODE)


def _run() -> None:
    try:
        sweep_until_stopped()
    finally:
        PROGRESS_LAPS.value = 0


def _adjust() -> None:
    set_mode(max(_demands.values(), default=_STOPPED))
    if _demands and not _threads:
        _threads.append(OwnThread(target=_run, name=THREAD_NAME, daemon=True))
        _threads[0].start()
    elif _threads and not _demands:
        _threads.pop().join()


def demand(reason: Hashable, *, is_lazy: bool = False) -> None:
    """Have the thread run until this reason is withdrawn."""
    with _guard:
        _demands[reason] = _LAZY if is_lazy else _EAGER
        _adjust()


def withdraw(reason: Hashable) -> None:
    """Take a reason back, if it was given. The thread ends with the last one."""
    with _guard:
        if _demands.pop(reason, None):
            _adjust()


def _forget_thread() -> None:
    """A child of `fork` lacks the thread, and starts one only for a demand of its own."""
    global _guard
    _guard, PROGRESS_LAPS.value = threading.Lock(), 0
    _demands.clear()
    _threads.clear()


os.register_at_fork(after_in_child=_forget_thread)
