"""The threads of one `run` or of one parallel loop. When one of them fails, the others' waits end.

That holds whatever team they wait in, and whether or not the culprit had an endpoint.
"""

from __future__ import annotations

import signal
from typing import Annotated

from numba_ep.errors import Site, fail
from numba_ep.jit.callbacks import callback
from numba_ep.jit.callers import this_caller
from numba_ep.jit.native import Outcome, c_entry, native
from numba_ep.jit.primitives import (
    c_function,
    call_c,
    compare_exchange,
    fetch_add,
    items_from,
    load_relaxed,
    stack,
    store_release,
)
from numba_ep.jit.records import NULL, Atomic, Inline, Int64s, Record, singleton
from numba_ep.jit.system import get_thread_value, set_thread_value, thread_id
from numba_ep.state.endpoints import PROCESS, Team
from numba_ep.supervision.failure import ENDED, fail_team

#: How many of a crew's teams fail with it at once. Any others fail when one of its threads waits.
MOST_TEAMS = 8
_SIGINT, _SIG_IGN = int(signal.SIGINT), int(signal.SIG_IGN)
_sigaction = c_function("sigaction")


class Crew(Record):
    """What the threads share. A `run` uses only `failed`."""

    #: As `Team.failed`.
    failed: Atomic
    #: The crew of the thread that launched the loop, and that thread.
    outer: Crew
    launcher: int
    threads: int
    iterations: int
    chunks: int
    started: Atomic
    finished: Atomic
    #: The count of Ctrl-Cs that has been dealt with.
    interrupts: Atomic
    #: The handles of the teams that it uses, then zeros.
    teams: Annotated[Int64s, Inline(MOST_TEAMS)]


class Shift(Outcome):
    """One thread's part in a crew: an endpoint's function, or a chunk of a loop."""

    crew: Crew
    outer: Shift
    #: 1 more than the rank of the endpoint that it took last, or 0.
    taken: int


class _Interrupts(Record):
    count: Atomic
    #: The count when the main thread last ran Python's handlers before a loop.
    heeded: int
    #: Python's own handler.
    handler: int


class _SignalAction(Record):
    handler: int
    others: Annotated[Int64s, Inline(18)]


_INTERRUPTS = singleton(_Interrupts, "interrupts")
_INTERRUPTS.heeded = -1  # a Ctrl-C before the first loop has not been counted


@native(inline=True)
def current_shift() -> Shift:
    """Return this thread's shift, or NULL."""
    return Shift(get_thread_value(PROCESS.shift_key))


@native
def current_crew() -> Crew:
    """Return this thread's crew, or NULL."""
    shift = current_shift()
    if not shift:
        return NULL
    return shift.crew


@native
def set_shift(shift: Shift) -> None:
    """Say which shift this thread works, if any."""
    set_thread_value(PROCESS.shift_key, shift)
    caller, is_chunk = this_caller(), shift.address != 0 and shift.crew.chunks != 0
    caller.has_served |= is_chunk
    store_release(caller.on_duty, is_chunk)  # pairs with the load in `sight_callers`


@native
def enlist(crew: Crew, team: int) -> None:
    """Note that a crew uses the team of this handle."""
    for index in range(MOST_TEAMS):
        slot = Atomic(items_from(crew.teams, index).address)
        if not load_relaxed(slot):
            compare_exchange(slot, 0, team)
        if load_relaxed(slot) == team:
            return


@native
def _on_interrupt(number: int, information: int, context: int) -> None:
    call_c(_INTERRUPTS.handler, number, information, context)
    fetch_add(_INTERRUPTS.count, 1)


@native
def count_interrupts() -> None:
    """Wrap Python's handler of Ctrl-C, which tells only the main thread."""
    action = stack(_SignalAction)
    _sigaction(_SIGINT, 0, action)
    if not _INTERRUPTS.handler and action.handler > _SIG_IGN:
        _INTERRUPTS.handler = action.handler
    if _INTERRUPTS.handler and action.handler == _INTERRUPTS.handler:
        action.handler = c_entry(_on_interrupt)
        _sigaction(_SIGINT, action, 0)


@callback
def run_signal_handlers() -> int:
    """On the main thread, act on signals. The interpreter does that on the way here."""
    return 0


@native
def heed_interrupts() -> int:
    """Before a loop, act on any Ctrl-C that its waits would not see. Return the count."""
    count, is_main = load_relaxed(_INTERRUPTS.count), thread_id() == PROCESS.main_thread
    if is_main:
        count_interrupts()  # each time, as a notebook sets the handler anew for each cell
    if is_main and count != _INTERRUPTS.heeded:
        _INTERRUPTS.heeded = count
        run_signal_handlers()
    return count


@callback
def _interrupt() -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        raise KeyboardInterrupt
    return 0


@native
def heed_crew(team: Team, site: Site) -> None:
    """From a wait, end its team if the crew has failed, and act on Ctrl-C for the main thread.

    The main thread cannot do that while it waits inside Numba for a loop to end.
    """
    crew = current_crew()
    while crew:
        failed = load_relaxed(crew.failed)
        if failed and not team.processes:  # the library's own requests belong to no real team
            fail(site, ENDED, failed - 1)
        if failed:
            fail_team(team, failed - 1)
        seen, count = load_relaxed(crew.interrupts), load_relaxed(_INTERRUPTS.count)
        is_news = crew.launcher == PROCESS.main_thread and seen != count
        if is_news and compare_exchange(crew.interrupts, seen, count):
            _interrupt()
        crew = crew.outer
