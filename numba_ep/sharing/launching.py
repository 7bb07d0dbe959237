"""The launch of a loop that only computes, and what that needs to know of the process."""

from __future__ import annotations

import os

from numba_ep.jit.callbacks import callback, take_stashed
from numba_ep.jit.catching import keep_exception
from numba_ep.jit.native import Outcome, native, rethrow
from numba_ep.jit.patches.loop_launch import Loop, take_loops
from numba_ep.jit.patches.threads import THREADS
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import Record, singleton
from numba_ep.jit.system import drop_gil, holds_gil, take_gil, thread_id
from numba_ep.sharing.blocks import Job, close_job, is_in_block, open_job
from numba_ep.sharing.offers import PIECES, run_alone, run_shared
from numba_ep.sharing.workers import place_workers
from numba_ep.state.endpoints import PROCESS
from numba_ep.supervision.crews import current_crew


class _Cores(Record):
    #: The process's share of its machine's cores, and the endpoints of its largest team.
    share: int
    endpoints: int


_CORES = singleton(_Cores, "cores")
_CORES.share = len(os.sched_getaffinity(0))
THREADS.current_key = PROCESS.current_key
#: The number of local endpoints of each live team, by its handle.
_counts: dict[int, int] = {}


def _recount() -> None:
    counts = list(_counts.values())
    THREADS.several, _CORES.endpoints = sum(counts) > 1, max(counts, default=0)


def note_team(word: int, count: int, cores: frozenset[int], share: int) -> None:
    """Note a new team, the cores that this process may use, and how many it has to itself."""
    take_loops()
    _counts[word], _CORES.share = count, share
    place_workers(cores)
    _recount()


def forget_team(word: int) -> None:
    """Note that a team has been freed."""
    del _counts[word]
    _recount()


@callback
def _drop_stashed() -> int:
    take_stashed()
    return 0


@native
def _first_exception(job: Job, first: Outcome) -> None:
    """Keep that of the lowest block, which does not depend on timing, and free the others."""
    for index in range(job.count):
        outcome = job.blocks[index].outcome
        if outcome.status and first.status:
            keep_exception(outcome)
            _drop_stashed()
        elif outcome.status:
            copy_bytes(first.address, outcome.address, Outcome.SIZE)


@native
def run_computing(loop: Loop) -> bool:
    """Run a loop that an endpoint launches, and raise its exception. Or leave it to Numba."""
    crew = current_crew()
    if not crew and not is_in_block() and thread_id() == PROCESS.main_thread:
        return False  # it has only taken `team[i]`, and its siblings have no threads to help with
    job, outcome = stack(Job), stack(Outcome)
    open_job(job, loop, PIECES)
    thread = drop_gil() if holds_gil() else 0
    if job.busy_count < 2 or (loop.draws and not job.streams):
        run_alone(job)
    else:
        run_shared(job, _CORES.share, _CORES.endpoints, crew)
    if thread:
        take_gil(thread)
    _first_exception(job, outcome)
    close_job(job)
    if outcome.status:
        rethrow(outcome)
    return True
