"""The progress thread: it sweeps the process for as long as anything demands it."""

from __future__ import annotations

import threading
from collections.abc import Hashable

from numba_ep.engine.progress import sweep
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, store_release
from numba_ep.jit.records import Atomic32, singleton
from numba_ep.jit.system import MICROSECOND, MILLISECOND, futex_wait, futex_wake, now
from numba_ep.supervision.census import THREAD_NAME

_STOP = singleton(Atomic32, "stop_sweeping")
_SHORTEST_NAP, _LONGEST_NAP = 20 * MICROSECOND, 2 * MILLISECOND
_guard = threading.Lock()
_demands: set[Hashable] = set()
_threads: list[threading.Thread] = []


@native(nogil=True)
def sweep_until_stopped() -> None:
    """Sweep, with naps that grow while there is nothing to do."""
    busy_at = now()
    while not load_acquire(_STOP):
        if sweep():
            busy_at = now()
        else:
            futex_wait(_STOP, 0, min(max((now() - busy_at) // 8, _SHORTEST_NAP), _LONGEST_NAP))


@native
def set_stopped(stopped: int) -> None:
    """Tell the thread to end, or let it run."""
    store_release(_STOP, stopped)
    futex_wake(_STOP)


def demand(reason: Hashable) -> None:
    """Have the thread run until this reason is withdrawn."""
    with _guard:
        _demands.add(reason)
        if not _threads:
            set_stopped(False)
            _threads.append(
                threading.Thread(target=sweep_until_stopped, name=THREAD_NAME, daemon=True)
            )
            _threads[0].start()


def withdraw(reason: Hashable) -> None:
    """Take a reason back, if it was given. The thread ends with the last one."""
    with _guard:
        _demands.discard(reason)
        if _threads and not _demands:
            set_stopped(True)
            _threads.pop().join()
