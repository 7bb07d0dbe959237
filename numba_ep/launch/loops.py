"""The user's `prange` loops: a chunk's exception ends the loop's teams, and follows the loop."""

from __future__ import annotations

from numba_ep.engine.teams import find_team
from numba_ep.jit.callbacks import callback, take_stashed
from numba_ep.jit.hooks import keep_exception, keep_thread_state
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import (
    compare_exchange,
    fetch_add,
    load_relaxed,
    stack,
    store_relaxed,
    zero_bytes,
)
from numba_ep.jit.system import thread_id
from numba_ep.launch.ending import end_job, original
from numba_ep.launch.running import note_rank
from numba_ep.supervision.crews import (
    MOST_TEAMS,
    Crew,
    Shift,
    current_crew,
    current_shift,
    heed_interrupts,
    set_shift,
)
from numba_ep.supervision.failure import CHUNK, fail_team

#: The exceptions of each loop that is failing, by the address of its crew.
_failures: dict[int, list[BaseException]] = {}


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
    ends_job = False
    for index in range(MOST_TEAMS):
        team = find_team(crew.teams[index])
        if team:
            fail_team(team, load_relaxed(crew.failed) - 1)
            ends_job |= team.processes > 1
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
def begin_loop(crew: Crew, chunks: int, threads: int, first: int, last: int) -> None:
    """Set up a loop's crew, on the thread that launches it."""
    zero_bytes(crew.address, Crew.SIZE)
    crew.outer = current_crew()
    crew.launcher = thread_id()
    crew.chunks = chunks
    crew.threads = threads
    crew.iterations = last - first + 1
    store_relaxed(crew.interrupts, heed_interrupts())


@native
def enter_chunk(shift: Shift, crew: Crew) -> None:
    """Begin a chunk, on the thread that runs it."""
    keep_thread_state()
    shift.crew = crew
    shift.outer = current_shift()
    shift.taken = 0
    set_shift(shift)
    fetch_add(crew.started, 1)


@native
def leave_chunk(shift: Shift) -> None:
    """End a chunk, whose outcome is in its shift."""
    if shift.status:
        keep_exception(shift)
        attempt(stack(Outcome), function_address(_fail_chunk), shift)
    set_shift(shift.outer)
    fetch_add(shift.crew.finished, 1)


@native
def end_loop(crew: Crew) -> None:
    """Raise the first exception of a loop that has ended, if it had one."""
    if load_relaxed(crew.failed):
        outcome = stack(Outcome)
        attempt(outcome, function_address(_conclude), crew)
        _discard(crew.address)  # Ctrl-C may have struck first
        rethrow(outcome)
