"""Which rank a Python thread works for. The threads that a rank starts work for it too."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from concurrent.futures import Executor
from typing import Any

from numba_ep.engine.current import current_word, set_current


class Rank:
    """What a rank's threads share, for the life of its team."""

    def __init__(self, comm: int) -> None:
        self.comm = comm
        #: Its `streams.Streams`, or None while it draws from the process's.
        self.streams: Any = None
        #: Its copy of the program, under the launcher.
        self.program: Any = None
        self.has_finalized = False
        #: The threads that it has started, and the pools whose workers some of them are.
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self.pools: weakref.WeakSet[Executor] = weakref.WeakSet()


class _Here(threading.local):
    rank: Rank | None = None


here = _Here()
#: The ranks that have a thread, by the handle of their communicator.
RANKS: dict[int, Rank] = {}
#: Guards each rank's `threads` and `pools`.
guard = threading.RLock()


def current_rank() -> Rank | None:
    """Return this thread's rank. A worker of a rank's parallel loop has only the endpoint."""
    return here.rank or (RANKS.get(current_word()) if RANKS else None)


def become(rank: Rank | None, comm: int) -> None:
    """Make this thread work for a rank, with that current endpoint."""
    here.rank = rank
    set_current(comm)


@functools.cache
def pass_on_to_threads() -> None:
    """From now on, a thread that a rank starts inherits the rank and its endpoint."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_as_rank(thread: Any) -> None:
        rank = here.rank
        if rank and thread.ident is None and not getattr(thread, "is_ours", False):
            _adopt(thread, rank, sys._getframe(1).f_locals.get("self"))
        start(thread)

    threading.Thread.start = start_as_rank  # type: ignore[assignment, method-assign]


def _adopt(thread: Any, rank: Rank, starter: object) -> None:
    run, comm = thread.run, current_word()

    def run_as_rank() -> None:
        del thread.run
        become(rank, comm)
        run()

    thread.run = run_as_rank
    with guard:
        rank.threads.add(thread)
        if isinstance(starter, Executor):
            rank.pools.add(starter)
