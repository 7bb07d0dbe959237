"""The one wait loop. Whatever an endpoint waits for, it does so like this:

    waiter = stack(Waiter)
    while not condition:
        pause(waiter, endpoint, site)

It spins, then yields, then sleeps for a growing share of the time that it has waited. Whoever
makes the condition true calls `wake`. After the spinning, it runs pieces of any parallel loop that
a sibling offers. An exception from `pause` means that the team has failed.
"""

from __future__ import annotations

from numba_ep.engine import network
from numba_ep.engine.copying import has_chunks, help_to_copy
from numba_ep.engine.helping import has_offers, haste, help_siblings
from numba_ep.engine.library import is_attended, poke_if_due
from numba_ep.engine.progress import serve, serve_fully, sweep
from numba_ep.engine.sleeping import REVIEW_EVERY, Waiter, sleep, submit
from numba_ep.errors import Site
from numba_ep.jit.callers import confine, resume, this_caller
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import load_acquire, load_relaxed, relax, stack, store_relaxed
from numba_ep.jit.system import (
    MICROSECOND,
    MILLISECOND,
    drop_gil,
    holds_gil,
    now,
    take_gil,
    thread_id,
    yield_core,
)
from numba_ep.state.endpoints import PROCESS, Endpoint
from numba_ep.state.requests import ACTIVE, Request
from numba_ep.supervision.crews import heed_crew, run_signal_handlers
from numba_ep.supervision.diagnosis import raise_verdict
from numba_ep.supervision.failure import STUCK, check_team, fail_team, raise_failure

__all__ = ["SPINS", "SPINS_PER_RELAX", "Waiter", "linger", "pause", "poll", "wait_for"]
#: An endpoint's `spins` where each has a core: a few round trips between distant cores.
SPINS = 1000
SPINS_PER_RELAX = 8
_YIELD_AFTER = 20 * MICROSECOND
_SLEEP_AFTER = 2 * MILLISECOND
#: Where cores are short, siblings get to run soon, so there is less hurry to do their work.
_CROWDED_SWEEP_AFTER = 300 * MICROSECOND
#: A shorter wait does not hold up the program's mpi4py traffic noticeably.
_POKE_AFTER = 200 * MICROSECOND
_POLLS_PER_SWEEP = 64
_BURST, _LONGEST_SLIP = 4, 32


@native
def _check_signals(moment: int) -> None:
    if thread_id() == PROCESS.main_thread and moment - PROCESS.signals_checked_at > REVIEW_EVERY:
        PROCESS.signals_checked_at = moment
        run_signal_handlers()


@native
def _sweep_if_due(moment: int) -> bool:
    if moment - load_relaxed(PROCESS.swept_at) < _YIELD_AFTER:
        return False
    progressed = sweep()
    store_relaxed(PROCESS.swept_at, now())
    return progressed


@native(inline=True)
def _patience(endpoint: Endpoint, nanoseconds: int, factor: int) -> int:
    """A transfer in the MPI library moves only while we poll, and shows no sign of it."""
    return nanoseconds * factor if endpoint.watched.first else nanoseconds


@native
def _give_way(waiter: Waiter, endpoint: Endpoint, site: Site, moment: int) -> None:
    waited = moment - waiter.since
    has_worked = help_siblings(endpoint, moment - waiter.began, moment)
    if has_worked:
        waiter.helped_at = moment = now()
    elif endpoint.spins and waited < _YIELD_AFTER:  # it came only for the offer
        return
    helped = (endpoint.spins or waited > _CROWDED_SWEEP_AFTER) and _sweep_if_due(moment)
    if moment - waiter.began > _POKE_AFTER:
        poke_if_due(endpoint.team, moment)
    _check_signals(moment)
    heed_crew(endpoint.team, site)
    if waited > _SLEEP_AFTER:
        submit(this_caller(), waiter, endpoint, site, moment)
    if has_worked:
        return
    idle = min(waited, moment - waiter.helped_at)  # the next loop may come soon
    if idle < _patience(endpoint, _SLEEP_AFTER, 10) or helped or is_attended(moment):
        yield_core()
    else:
        sleep(this_caller(), endpoint, waited, moment)


@native
def _without_gil(
    endpoint: Endpoint, function: int, waiter: Waiter, site: Site, moment: int
) -> None:
    """Run the slow part of a wait. Any exception in it ends the team."""
    team, caller = endpoint.team, this_caller()
    outcome = stack(Outcome)
    state = confine(caller, team.word)
    thread = drop_gil() if holds_gil() else 0
    succeeded = attempt(outcome, function, waiter, endpoint, site, moment)
    if not succeeded and team.processes:  # the library's own requests belong to no real team
        fail_team(team, endpoint.id)
    if thread:
        take_gil(thread)
    resume(caller, state)  # as the call may go on to another team's request
    if not succeeded:
        rethrow(outcome)


@native
def linger(waiter: Waiter, endpoint: Endpoint, site: Site) -> None:
    """The part of `pause` that follows the spinning."""
    team = endpoint.team
    if load_relaxed(team.failed):
        if load_relaxed(team.failed) - 1 == STUCK and waiter.began:
            fail_team(team, STUCK)
            raise_verdict(team.address, site.call, site.rank)
        raise_failure(team, site)
    if load_relaxed(endpoint.absorbable) and serve_fully(endpoint):
        return
    if load_relaxed(team.pokes) and team.parent:
        network.poke(team.parent)
    moment = now()
    if not waiter.since:
        waiter.since = moment
        waiter.began = waiter.began or moment
    is_early = endpoint.spins and moment - waiter.since < _patience(endpoint, _YIELD_AFTER, 50)
    if is_early and not has_offers():
        relax()
    else:
        _without_gil(endpoint, function_address(_give_way), waiter, site, moment)


@native(inline=True)
def pause(waiter: Waiter, endpoint: Endpoint, site: Site) -> None:
    """Advance the endpoint's traffic, and let a little time pass. Hold no lock."""
    waiter.spins += haste()
    if has_chunks(endpoint.job):
        help_to_copy(endpoint.job)
        waiter.spins = waiter.since = 0
    elif serve(endpoint):
        waiter.since = 0
    elif waiter.spins > endpoint.spins:
        linger(waiter, endpoint, site)
    elif endpoint.posted.length > _BURST:
        # To look at the next envelope takes its line from the sender. So let a burst build up.
        for _ in range(min(endpoint.posted.length >> 1, _LONGEST_SLIP)):
            relax()
            waiter.spins += SPINS_PER_RELAX


@native
def wait_for(request: Request, site: Site) -> None:
    """Wait until a request of the engine's is complete."""
    waiter = stack(Waiter)
    endpoint = request.endpoint
    while load_acquire(request.state) == ACTIVE:  # pairs with the store in `complete`
        pause(waiter, endpoint, site)


@native
def _attend(waiter: Waiter, endpoint: Endpoint, site: Site, moment: int) -> None:
    # A yield outlasts a round trip, so two loops that always yielded would keep each other waiting.
    yields = not endpoint.spins or moment - load_relaxed(PROCESS.swept_at) >= _YIELD_AFTER
    _sweep_if_due(moment)
    poke_if_due(endpoint.team, moment)
    _check_signals(moment)
    heed_crew(endpoint.team, site)
    if yields:
        yield_core()


@native
def found_nothing(endpoint: Endpoint, site: Site) -> None:
    """The rest of `poll`, for a call that has moved the endpoint's messages itself."""
    if has_chunks(endpoint.job):
        help_to_copy(endpoint.job)
    endpoint.fruitless += 1
    if not endpoint.spins or not endpoint.fruitless % _POLLS_PER_SWEEP:
        _without_gil(endpoint, function_address(_attend), Waiter(0), site, now())


@native
def poll(endpoint: Endpoint, site: Site) -> None:
    """What a call does that found nothing and may not wait: a loop around it is a wait."""
    check_team(endpoint.team, site)
    if not serve(endpoint):
        found_nothing(endpoint, site)
