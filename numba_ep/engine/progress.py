"""Does whatever can be done for an endpoint without waiting, and for all of the process."""

from __future__ import annotations

from numba_ep.engine import network
from numba_ep.engine.delivery import absorb_all, discard_unexpected, hand_over, handle
from numba_ep.engine.errands import Postponed, do_postponed, has_postponed, leave, take_postponed
from numba_ep.engine.inbox import consume, payload_of, peek
from numba_ep.engine.outbox import flush
from numba_ep.engine.requests import complete, note_exception, pop
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import load_relaxed, stack, store_relaxed, store_release
from numba_ep.jit.system import MILLISECOND, now
from numba_ep.state.endpoints import PROCESS, Endpoint, Team
from numba_ep.state.inboxes import INBOX_SLOTS
from numba_ep.state.locks import try_lock, unlock, wake
from numba_ep.state.requests import ADVANCE, FILLING, UNEXPECTED, UNFINISHED, Request

_ENVELOPES_PER_POLL = 16
#: A library may move only one packet each time that it is called.
_POLLS_PER_TRANSFER = 16
_NEGLECTED_AFTER = 5 * MILLISECOND
#: What a sweep finds: something that it could move, and a transfer that the library is at.
PROGRESSED, IN_FLIGHT = 1, 2


@native
def advance(request: Request) -> None:
    """Go on with a request that has no children left, until it has new ones or is complete."""
    outcome = stack(Outcome)
    has_more = request.flags & UNFINISHED != 0  # a local, as reading back a changed flag stalls
    while has_more:
        request.pending = 1  # so that a child that completes at once does not make it ready
        if not attempt(outcome, request.driver, request, ADVANCE):
            if request.endpoint.abandoned:
                rethrow(outcome)  # from `abandon`, which has given up the lock
            note_exception(request, outcome)
            has_more = False
        elif not outcome.result:
            request.flags &= ~UNFINISHED
            has_more = False
        request.pending -= 1
        if request.pending:
            return
    complete(request)


@native
def _poll_network(endpoint: Endpoint) -> bool:
    if endpoint.watched.first and network.test_watched(endpoint):
        return True
    for count in range(_ENVELOPES_PER_POLL):
        envelope = network.receive_envelope(endpoint)
        if not envelope:
            return count != 0
        handle(endpoint, envelope, envelope.body.address)
        if not endpoint.posted.first:  # the caller may be done, and a poll is slow
            break
    return True


@native
def _do_chores(endpoint: Endpoint, poll_network: bool) -> bool:
    progressed = load_relaxed(endpoint.backlog) != 0 and flush(endpoint)
    has_network = endpoint.team.lane_count != 0
    if has_network and poll_network:
        progressed |= _poll_network(endpoint)
    while endpoint.ready.first:
        request = pop(endpoint.ready)
        progressed = True
        if request.kind == UNEXPECTED and not request.flags & FILLING:
            hand_over(request, request.parent)
        else:
            advance(request)
    left = load_relaxed(endpoint.backlog) | endpoint.errands.first.address
    store_relaxed(endpoint.chores, has_network or left != 0)
    return progressed


@native
def progress(endpoint: Endpoint) -> bool:
    """Under the lock, act on what has come and send what can go. Return whether anything did."""
    inbox = endpoint.inbox
    handled = 0
    while handled < INBOX_SLOTS:
        envelope = peek(inbox)
        if not envelope:
            break
        handle(endpoint, envelope, payload_of(inbox, envelope))
        consume(inbox, envelope)
        handled += 1
        if not endpoint.posted.first and not endpoint.unexpected.first:
            break  # what follows may be for a receive that is about to be posted
    if load_relaxed(endpoint.chores):
        endpoint.polls += 1
        handled += _do_chores(endpoint, not handled or not endpoint.polls & 7)
    endpoint.activity += handled
    return handled != 0


@native(inline=True)
def has_work(endpoint: Endpoint) -> bool:
    """Tell, without the lock, whether `progress` may find something to do."""
    return peek(endpoint.inbox).address | load_relaxed(endpoint.chores) != 0


@native(inline=True)
def serve(endpoint: Endpoint) -> bool:
    """Call `progress`, unless another thread is at it. Hold no lock."""
    if not has_work(endpoint) or not try_lock(endpoint.lock):
        return False
    progressed = not load_relaxed(endpoint.team.failed) and progress(endpoint)
    return leave(endpoint) or progressed


@native
def _serve_fully(endpoint: Endpoint, work: Postponed) -> bool:
    closing = endpoint.team.closing
    idle = not has_work(endpoint) and not load_relaxed(endpoint.absorbable) and not closing
    if (idle and not has_postponed(endpoint)) or not try_lock(endpoint.lock):
        return False
    progressed = False
    if not load_relaxed(endpoint.team.failed):
        for tries in range(INBOX_SLOTS):
            if progress(endpoint):
                progressed = True
            elif not endpoint.watched.first or tries >= _POLLS_PER_TRANSFER:
                break
        if absorb_all(endpoint):
            progressed = True
            endpoint.activity += 1
        if closing:
            discard_unexpected(endpoint)
    take_postponed(work, endpoint)
    unlock(endpoint.lock)
    return progressed


@native
def serve_fully(endpoint: Endpoint) -> bool:
    """As `serve`, and absorb messages too, for which somebody may be waiting."""
    work = stack(Postponed)
    progressed = _serve_fully(endpoint, work)
    return do_postponed(work) or progressed


@native(inline=True)
def needs_polling(team: Team) -> bool:
    """Tell whether a team has traffic that wakes nobody, as it comes through the MPI library."""
    return team.lane_count | load_relaxed(team.pokes) != 0


@native(inline=True)
def _footprint(endpoint: Endpoint) -> int:
    return endpoint.polls + endpoint.activity + load_relaxed(endpoint.inbox.head)


@native
def _is_neglected(endpoint: Endpoint, moment: int) -> bool:
    footprint = _footprint(endpoint)
    if footprint != endpoint.footprint:
        endpoint.footprint, endpoint.served_at = footprint, moment
    return moment - endpoint.served_at > _NEGLECTED_AFTER


@native
def _sweep_teams(work: Postponed, only_neglected: int) -> int:
    found = 0
    moment = now() if only_neglected else 0
    team = PROCESS.teams
    while team:
        if load_relaxed(team.pokes) and team.parent:
            network.poke(team.parent)
        for i in range(team.count):
            endpoint = team.endpoints[i]
            if only_neglected and not _is_neglected(endpoint, moment):
                continue
            if _serve_fully(endpoint, work):
                wake(endpoint.inbox)
                found |= PROGRESSED
            if only_neglected:
                endpoint.footprint = _footprint(endpoint)  # this service does not count
                found |= IN_FLIGHT if endpoint.watched.first else 0
        team = team.next
    if not only_neglected:
        store_release(PROCESS.sweeps, load_relaxed(PROCESS.sweeps) + 1)
    return found


@native
def sweep_some(only_neglected: bool) -> int:
    """Serve the endpoints that no thread is serving, or has served lately. Hold no lock."""
    if not try_lock(PROCESS.lock):
        return 0
    outcome = stack(Outcome)
    work = stack(Postponed)
    succeeded = attempt(outcome, function_address(_sweep_teams), work, only_neglected)
    unlock(PROCESS.lock)
    ran_errand = do_postponed(work)
    if not succeeded:
        rethrow(outcome)
    return outcome.result | (PROGRESSED if ran_errand else 0)


@native(nogil=True)
def sweep() -> bool:
    """Serve every endpoint of the process that no thread is serving. Hold no lock."""
    return sweep_some(False) & PROGRESSED != 0
