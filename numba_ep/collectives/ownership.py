"""Keeps a second thread out of a communicator's collectives, as siblings trust what it shows.

An atomic exchange would wait for the flag of the call before to leave this core, which doubles the
time of a small call that runs ahead. So the thread that came last needs none, and a thread that
takes the communicator over has all threads run a fence instead.
"""

from __future__ import annotations

from numba_ep.collectives.disagreement import break_board
from numba_ep.jit.native import Outcome, native, rethrow
from numba_ep.jit.primitives import (
    compiler_fence,
    exchange,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from numba_ep.jit.system import fence_all_threads, thread_id
from numba_ep.state.comms import Comm
from numba_ep.supervision.failure import check_team, raise_shared_use

#: That fence takes microseconds, so a communicator that keeps changing hands is left to no thread.
_MOST_HANDOVERS = 16
_NO_THREAD = -1


@native
def _take_over(comm: Comm) -> None:
    own = comm.collectives
    if load_relaxed(own.thread) != _NO_THREAD:
        own.handovers += 1
        if exchange(own.thread, thread_id() if own.handovers < _MOST_HANDOVERS else _NO_THREAD):
            fence_all_threads()  # pairs with the compiler's fence in `begin_use`
    if exchange(own.in_use, 1):  # acquires what `end_use` released
        raise_shared_use(comm.endpoint, comm)


@native(inline=True)
def begin_use(comm: Comm) -> None:
    """Begin a collective, or end the team if another has not ended."""
    check_team(comm.team, comm)  # a rank that runs ahead has no wait in which to notice
    own = comm.collectives
    thread = thread_id()
    if load_relaxed(own.thread) != thread:
        _take_over(comm)
        return
    was_in_use = load_acquire(own.in_use)
    store_relaxed(own.in_use, 1)
    compiler_fence()
    if was_in_use or load_relaxed(own.thread) != thread:
        raise_shared_use(comm.endpoint, comm)


@native(inline=True)
def end_use(comm: Comm, succeeded: bool, outcome: Outcome) -> int:
    """Let the next collective begin. Return what this one gave, or raise what it raised."""
    if not succeeded and comm.collectives.midway:
        break_board(comm)
    store_release(comm.collectives.in_use, 0)
    if not succeeded:
        rethrow(outcome)
    return outcome.result
