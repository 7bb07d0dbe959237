"""The one wait loop. Whatever an endpoint waits for, it does so like this:

    waiter = stack(Waiter)
    while not condition:
        pause(waiter, endpoint, site)

It spins, then yields, then sleeps for a growing share of the time that it has waited. Whoever
makes the condition true calls `wake`. An exception from `pause` means that the team has failed.
"""

from __future__ import annotations

from numba_ep.engine import network
from numba_ep.engine.comms import COMMS, find_comm
from numba_ep.engine.copying import has_chunks, help_to_copy
from numba_ep.engine.progress import needs_polling, serve, serve_fully, sweep
from numba_ep.errors import Site
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import (
    exchange,
    fetch_add,
    load_acquire,
    load_relaxed,
    relax,
    stack,
    store_relaxed,
)
from numba_ep.jit.records import Record
from numba_ep.jit.system import (
    MICROSECOND,
    MILLISECOND,
    SECOND,
    drop_gil,
    futex_wait,
    holds_gil,
    now,
    take_gil,
    thread_id,
    yield_core,
)
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import PROCESS, Endpoint
from numba_ep.state.pools import SHORT_MASK, find_short
from numba_ep.state.requests import ACTIVE, Request
from numba_ep.supervision.crews import current_crew, heed_crew, run_signal_handlers
from numba_ep.supervision.diagnosis import REVIEW_SECONDS, check_in, raise_verdict
from numba_ep.supervision.failure import STUCK, check_team, fail_team, raise_failure

#: An endpoint's `spins` where each has a core: a few round trips between distant cores.
SPINS = 1000
SPINS_PER_RELAX = 8
_YIELD_AFTER = 20 * MICROSECOND
_SLEEP_AFTER = 2 * MILLISECOND
#: Where cores are short, siblings get to run soon, so there is less hurry to do their work.
_CROWDED_SWEEP_AFTER = 300 * MICROSECOND
_LONGEST_SLEEP = 50 * MILLISECOND
_LONGEST_POLLING_SLEEP = 2 * MILLISECOND
_REVIEW_EVERY = int(REVIEW_SECONDS * SECOND)
_POLLS_PER_SWEEP = 64
_BURST, _LONGEST_SLIP = 4, 32


class Waiter(Record):
    """The state of one wait. It starts zeroed."""

    spins: int
    #: When it stopped spinning, if it has made no progress since.
    since: int
    #: When it first stopped spinning, which the timeout counts from.
    began: int
    #: For a probe, which has no request to show in a report: its context plus 1, and its match.
    context: int
    match: int
    checked_in_at: int
    #: Set if something outside the endpoint's team can end it, so that it is never a deadlock.
    is_open: int


@native
def _check_signals(moment: int) -> None:
    if thread_id() == PROCESS.main_thread and moment - PROCESS.signals_checked_at > _REVIEW_EVERY:
        PROCESS.signals_checked_at = moment
        run_signal_handlers()


@native
def _context_of(site: Site) -> int:
    """Return the context of a site that is a communicator, or -1."""
    comm = find_comm(find_short(COMMS, Comm.SIZE, site.word & SHORT_MASK))
    return comm.id if comm.address == site.address else -1


@native
def _show_blocked(waiter: Waiter, endpoint: Endpoint, site: Site, moment: int) -> None:
    """Show a long wait to reports, and check in with `diagnosis` now and then."""
    blocked = endpoint.blocked
    blocked.seen_at = moment
    blocked.call = site.call
    blocked.rank = site.rank
    blocked.context = _context_of(site)
    blocked.probes = waiter.context
    blocked.match = waiter.match
    team = endpoint.team
    late = team.timeout != 0 and moment - waiter.began > team.timeout
    due = moment - max(waiter.checked_in_at, waiter.since) > _REVIEW_EVERY
    if team.processes and (late or due):
        waiter.checked_in_at = moment
        since = 0 if waiter.is_open else waiter.since
        check_in(endpoint.address, current_crew().address, since, late)


@native
def _longest_sleep(waiter: Waiter, endpoint: Endpoint, moment: int) -> int:
    """Nothing wakes us for room in an inbox, or for MPI traffic, for which one waiter polls."""
    if load_relaxed(endpoint.backlog):
        return _LONGEST_POLLING_SLEEP
    vacant = moment - load_relaxed(PROCESS.polled_at) > 2 * _LONGEST_POLLING_SLEEP
    if needs_polling(endpoint.team) and (vacant or load_relaxed(PROCESS.poller) == waiter.address):
        store_relaxed(PROCESS.poller, waiter.address)
        store_relaxed(PROCESS.polled_at, moment)
        return _LONGEST_POLLING_SLEEP
    return _LONGEST_SLEEP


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
    helped = (endpoint.spins or waited > _CROWDED_SWEEP_AFTER) and _sweep_if_due(moment)
    _check_signals(moment)
    heed_crew(endpoint.team, site)
    if waited > _SLEEP_AFTER:
        _show_blocked(waiter, endpoint, site, moment)
    if waited < _patience(endpoint, _SLEEP_AFTER, 10) or helped:
        yield_core()
    elif exchange(endpoint.inbox.asleep, 1):  # else the caller looks again, now that it is set
        nap = min(waited // 8, _longest_sleep(waiter, endpoint, moment))
        futex_wait(endpoint.inbox.asleep, 1, nap)


@native
def _without_gil(
    endpoint: Endpoint, function: int, waiter: Waiter, site: Site, moment: int
) -> None:
    """Run the slow part of a wait. Any exception in it ends the team."""
    team = endpoint.team
    outcome = stack(Outcome)
    fetch_add(team.lingering, 1)
    thread = drop_gil() if holds_gil() else 0
    succeeded = attempt(outcome, function, waiter, endpoint, site, moment)
    if not succeeded and team.processes:  # the library's own requests belong to no real team
        fail_team(team, endpoint.id)
    if thread:
        take_gil(thread)
    fetch_add(team.lingering, -1)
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
    if endpoint.spins and moment - waiter.since < _patience(endpoint, _YIELD_AFTER, 50):
        relax()
    else:
        _without_gil(endpoint, function_address(_give_way), waiter, site, moment)


@native(inline=True)
def pause(waiter: Waiter, endpoint: Endpoint, site: Site) -> None:
    """Advance the endpoint's traffic, and let a little time pass. Hold no lock."""
    waiter.spins += 1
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
    _sweep_if_due(moment)
    _check_signals(moment)
    heed_crew(endpoint.team, site)
    yield_core()


@native
def poll(endpoint: Endpoint, site: Site) -> None:
    """What a call does that found nothing and may not wait: a loop around it is a wait."""
    check_team(endpoint.team, site)
    if serve(endpoint):
        return
    if has_chunks(endpoint.job):
        help_to_copy(endpoint.job)
    endpoint.fruitless += 1
    if not endpoint.spins or not endpoint.fruitless % _POLLS_PER_SWEEP:
        _without_gil(endpoint, function_address(_attend), Waiter(0), site, now())
