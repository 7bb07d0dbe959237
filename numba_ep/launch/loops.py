"""The user's parallel loops that may communicate. Each block of iterations gets a thread.

The blocks are the chunks of a crew: an exception in one ends the loop's teams, and so the waits of
the others, and is raised after the loop.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.engine.teams import find_team
from numba_ep.errors import call, fail_call, problem
from numba_ep.jit.callbacks import callback, take_stashed
from numba_ep.jit.callers import begin_call, end_call, this_caller
from numba_ep.jit.catching import keep_exception, keep_thread_state
from numba_ep.jit.loans import Borrower, begin_borrowing, end_borrowing
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.patches.loop_launch import Loop
from numba_ep.jit.primitives import compare_exchange, fetch_add, load_relaxed, stack, store_relaxed
from numba_ep.jit.records import INLINE
from numba_ep.jit.system import drop_gil, holds_gil, take_gil, thread_id
from numba_ep.launch.ending import end_job, original
from numba_ep.launch.running import note_rank
from numba_ep.sharing.blocks import (
    Job,
    Settings,
    close_job,
    enter_block,
    join_job,
    leave_block,
    leave_job,
    open_job,
    row_length,
    run_piece,
)
from numba_ep.sharing.workers import Worker, assign, await_worker, dismiss, hire
from numba_ep.supervision.crews import (
    MOST_TEAMS,
    Crew,
    Shift,
    current_crew,
    current_shift,
    enlist,
    heed_interrupts,
    set_shift,
)
from numba_ep.supervision.failure import CHUNK, fail_team

_PRANGE = call("prange")
_NO_THREADS = problem(
    MPI.ERR_OTHER, "the loop may communicate and so needs {0} threads, which the system refuses"
)
#: The exceptions of each loop that is failing, by the address of its crew.
_failures: dict[int, list[BaseException]] = {}


class _CrewJob(Job):
    crew: Annotated[Crew, INLINE]


@callback
def _collect(crew: int, rank: int, ends_job: int) -> int:
    error = take_stashed()
    if rank >= 0:
        note_rank(error, rank)
    _failures.setdefault(crew, []).append(error)
    if ends_job:
        end_job(error)
    return 0


@callback
def _raise_first(crew: int, ends_job: int) -> int:
    error = original(_failures.pop(crew, [KeyboardInterrupt()]))  # which alone disturbs `_collect`
    if ends_job:
        end_job(error)
    raise error


@callback
def _discard(crew: int) -> int:
    _failures.pop(crew, None)
    return 0


@native
def _fail_teams(crew: Crew) -> bool:
    """End the crew's teams, and return whether any has other processes."""
    ends_job, caller = False, this_caller()
    state = begin_call(caller)  # as a loop is no call, which `Team.Free` would wait for
    for index in range(MOST_TEAMS):
        team = find_team(crew.teams[index])
        if team:
            fail_team(team, load_relaxed(crew.failed) - 1)
            ends_job |= team.processes > 1
    end_call(caller, state)
    return ends_job


@native
def _fail_chunk(shift: Shift) -> None:
    rank = shift.taken - 1 if shift.taken else CHUNK
    compare_exchange(shift.crew.failed, 0, rank + 1)
    _collect(shift.crew.address, rank, _fail_teams(shift.crew))


@native
def _conclude(crew: Crew) -> None:
    _raise_first(crew.address, _fail_teams(crew))


@native
def _run_chunk(job: _CrewJob, index: int) -> None:
    shift, borrower, saved = stack(Shift), stack(Borrower), stack(Settings)
    keep_thread_state()
    join_job(job, saved)
    if job.loop.loan:
        begin_borrowing(borrower, job.loop.loan)
    shift.crew, shift.outer = job.crew, current_shift()
    set_shift(shift)
    fetch_add(job.crew.started, 1)
    enter_block(job, index)
    run_piece(job, job.blocks[index], 0, shift)
    leave_block(job, index)
    if shift.status:
        keep_exception(shift)
        attempt(stack(Outcome), function_address(_fail_chunk), shift)
    set_shift(shift.outer)
    fetch_add(job.crew.finished, 1)
    if job.loop.loan:
        end_borrowing(borrower)
    leave_job(saved)


@native
def _form_crew(job: _CrewJob) -> None:
    crew, loop = job.crew, job.loop
    crew.outer = current_crew()
    crew.launcher = thread_id()
    crew.chunks = job.busy_count
    crew.threads = job.count
    for row in range(loop.sizes[0] if loop.depth else 0):
        crew.iterations += row_length(loop, row)
    for index in range(loop.teams[0] if loop.teams else 0):
        enlist(crew, loop.teams[index + 1])


@native
def _dismiss_all(workers: Worker) -> None:
    while workers:
        following = workers.next
        await_worker(workers)
        dismiss(workers)
        workers = following


@native
def _run_side_by_side(job: _CrewJob) -> bool:
    """Run the first block on this thread and each other on a worker, if there are enough."""
    workers = Worker(0)
    for _ in range(job.busy_count - 1):
        worker = hire()
        if not worker:
            _dismiss_all(workers)
            return False
        worker.next, workers = workers, worker
    own, worker = -1, workers
    for index in range(job.count):
        if job.blocks[index].pieces and own < 0:
            own = index
        elif job.blocks[index].pieces:
            assign(worker, function_address(_run_chunk), job.address, index, False)
            worker = worker.next
    if own >= 0:
        _run_chunk(job, own)
    _dismiss_all(workers)
    return True


@native
def run_communicating(loop: Loop) -> bool:
    """Run a loop, and raise its first exception."""
    job = stack(_CrewJob)
    store_relaxed(job.crew.interrupts, heed_interrupts())
    open_job(job, loop, 1)
    _form_crew(job)
    thread = drop_gil() if holds_gil() else 0
    ran = _run_side_by_side(job)
    if thread:
        take_gil(thread)
    close_job(job)
    if not ran:
        fail_call(_PRANGE, -1, _NO_THREADS, job.busy_count)
    if load_relaxed(job.crew.failed):
        outcome = stack(Outcome)
        attempt(outcome, function_address(_conclude), job.crew)
        _discard(job.crew.address)  # Ctrl-C may have struck first
        rethrow(outcome)
    return True
