"""The last stage of a wait: it shows itself to the reviewer, and sleeps.

Two jobs fall to one sleeper each, so that the others can sleep long and need no GIL. The *poller*
wakes often, for traffic that comes through the MPI library and so wakes nobody. The *reviewer*
looks for a deadlock.
"""

from __future__ import annotations

import os

from numba_ep.engine.comms import COMMS, find_comm
from numba_ep.engine.library import may_poke
from numba_ep.engine.progress import needs_polling
from numba_ep.errors import Site
from numba_ep.jit.callers import Caller
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import (
    compare_exchange,
    exchange,
    fetch_add,
    load_relaxed,
    stack,
    store_relaxed,
)
from numba_ep.jit.records import Atomic, Record, singleton
from numba_ep.jit.system import MILLISECOND, SECOND, futex_wait, now
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import PROCESS, Endpoint, Team
from numba_ep.state.pools import SHORT_MASK, find_short
from numba_ep.supervision.diagnosis import give_up, review
from numba_ep.supervision.waits import own_wait, show

REVIEW_EVERY = 100 * MILLISECOND
_LONGEST_NAP, _LONGEST_POLLING_NAP = 50 * MILLISECOND, 2 * MILLISECOND
#: Naps are stretched by one more factor for so many sleepers, which bounds their work in all.
_SLEEPERS_PER_STRETCH = 32
_LONGEST_STRETCHED_NAP = SECOND
_FOR_EVER = 2**62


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
    #: Set if something outside the endpoint's team can end it, so that it is never a deadlock.
    is_open: int
    #: When it last finished a piece of a sibling's loop.
    helped_at: int


class _Job(Record):
    """A job that one sleeper has, until it fails to renew its claim, as its wait has ended."""

    holder: Atomic
    until: Atomic


_POLLER, _REVIEWER = singleton(_Job, "poller"), singleton(_Job, "reviewer")
_REVIEWED_AT, _SLEEPERS = singleton(Atomic, "reviewed_at"), singleton(Atomic, "sleepers")


def _forget_sleepers() -> None:
    _REVIEWER.until.value = _SLEEPERS.value = 0


os.register_at_fork(after_in_child=_forget_sleepers)


@native
def _claim(job: _Job, caller: Caller, moment: int, term: int) -> bool:
    until = load_relaxed(job.until)
    if load_relaxed(job.holder) != caller.address and moment < until:
        return False
    if not compare_exchange(job.until, until, moment + term):
        return False
    store_relaxed(job.holder, caller.address)
    return True


@native
def _context_of(site: Site) -> int:
    """Return the context of a site that is a communicator, or -1."""
    comm = find_comm(find_short(COMMS, Comm.SIZE, site.word & SHORT_MASK))
    return comm.id if comm.address == site.address else -1


@native
def _call_review(team: Team) -> None:
    review(team.address)


@native
def _review_if_due(caller: Caller, team: Team, moment: int) -> None:
    if not _claim(_REVIEWER, caller, moment, 2 * REVIEW_EVERY):
        return
    if moment - load_relaxed(_REVIEWED_AT) > REVIEW_EVERY:
        store_relaxed(_REVIEWER.until, _FOR_EVER)  # however long it takes to get the GIL
        outcome = stack(Outcome)
        succeeded = attempt(outcome, function_address(_call_review), team)
        store_relaxed(_REVIEWED_AT, now())
        store_relaxed(_REVIEWER.until, now() + 2 * REVIEW_EVERY)
        if not succeeded:
            rethrow(outcome)


@native
def submit(caller: Caller, waiter: Waiter, endpoint: Endpoint, site: Site, moment: int) -> None:
    """Show a long wait, heed its timeout, and review all of them if that falls to this one."""
    team, wait = endpoint.team, own_wait(caller)
    wait.team, wait.index = team, endpoint.index
    wait.since = 0 if waiter.is_open else waiter.since
    wait.call, wait.rank, wait.context = site.call, site.rank, _context_of(site)
    wait.probes, wait.match = waiter.context, waiter.match
    show(caller, wait)
    if team.timeout and moment - waiter.began > team.timeout:
        give_up(team.address)
    elif team.processes and moment - waiter.since > REVIEW_EVERY:
        _review_if_due(caller, team, moment)


@native
def _nap(caller: Caller, endpoint: Endpoint, waited: int, moment: int) -> int:
    team, share = endpoint.team, waited // 8
    # Nothing wakes a sender for room in an inbox, nor a wait for a request of the library's.
    if load_relaxed(endpoint.backlog) or not team.processes:
        return min(share, _LONGEST_POLLING_NAP)
    polls = needs_polling(team) or may_poke(team)
    if polls and _claim(_POLLER, caller, moment, 2 * _LONGEST_POLLING_NAP):
        return min(share, _LONGEST_POLLING_NAP)
    nap = min(share, _LONGEST_NAP)
    if caller.thread == PROCESS.main_thread or load_relaxed(_REVIEWER.holder) == caller.address:
        return nap
    stretch = 1 + load_relaxed(_SLEEPERS) // _SLEEPERS_PER_STRETCH
    return min(nap * stretch, _LONGEST_STRETCHED_NAP)


@native
def sleep(caller: Caller, endpoint: Endpoint, waited: int, moment: int) -> None:
    """Sleep until woken, or for a share of the time waited. It takes two calls to fall asleep."""
    if exchange(endpoint.inbox.asleep, 1):  # else the wait looks again, now that it is set
        nap = _nap(caller, endpoint, waited, moment)
        fetch_add(_SLEEPERS, 1)
        futex_wait(endpoint.inbox.asleep, 1, nap)
        fetch_add(_SLEEPERS, -1)
