"""Work that may run Python, and so is put off until the thread holds no lock.

Python code can call any endpoint, through a finalizer if not by design, and would then spin for
ever on a lock that its own thread holds. Two kinds of work are put off: freeing an array (see
`requests.drop_later`), and an *errand*, which is a step that a request's driver asks for.
"""

from __future__ import annotations

from numba_ep.engine.requests import make_ready, note_exception, pop, push
from numba_ep.jit.native import Outcome, attempt, native
from numba_ep.jit.primitives import fetch_add, load_relaxed, stack, store_relaxed
from numba_ep.jit.records import NULL, Record
from numba_ep.jit.system import MemInfo, get_thread_value, release_meminfo, set_thread_value
from numba_ep.state.endpoints import PROCESS, Endpoint
from numba_ep.state.locks import lock, unlock, wake
from numba_ep.state.requests import UNLOCKED, Request


class Postponed(Record):
    """What a thread has taken on, to do once it holds no lock. It starts zeroed."""

    dropped: MemInfo
    #: One at most, as the Python code in one errand might wait for another.
    errand: Request


@native
def run_unlocked(request: Request) -> None:
    """In a driver's ADVANCE, have the driver called with UNLOCKED. That counts as a child."""
    request.pending += 1
    push(request.endpoint.errands, request)
    store_relaxed(request.endpoint.chores, 1)


@native(inline=True)
def has_postponed(endpoint: Endpoint) -> bool:
    """Tell whether work has been put off. Without the lock, that is only a hint."""
    return (endpoint.dropped.address | endpoint.errands.first.address) != 0


@native(inline=True)
def _count_own_errands(change: int) -> None:
    set_thread_value(PROCESS.errand_key, get_thread_value(PROCESS.errand_key) + change)


@native
def take_postponed(work: Postponed, endpoint: Endpoint) -> None:
    """Under the lock, take on what an endpoint has put off. `do_postponed` must follow."""
    while endpoint.dropped:
        owner = endpoint.dropped
        endpoint.dropped = MemInfo(owner.references.value)
        owner.references.value = work.dropped.address
        work.dropped = owner
    if endpoint.errands.first and not work.errand and not load_relaxed(endpoint.team.failed):
        work.errand = pop(endpoint.errands)
        fetch_add(endpoint.team.errands, 1)
        _count_own_errands(1)


@native
def _run_errand(request: Request) -> None:
    endpoint = request.endpoint
    outcome = stack(Outcome)
    succeeded = attempt(outcome, request.driver, request, UNLOCKED)
    lock(endpoint.lock)
    if not succeeded:
        note_exception(request, outcome)
    request.pending -= 1
    if not request.pending:
        make_ready(request)
    endpoint.activity += 1
    unlock(endpoint.lock)
    wake(endpoint.inbox)
    _count_own_errands(-1)
    fetch_add(endpoint.team.errands, -1)  # last, as `fail_team` then lets the team be freed


@native
def do_postponed(work: Postponed) -> bool:
    """Do the work that was taken on. Return whether there was an errand. Hold no lock."""
    errand = work.errand
    work.errand = NULL
    if errand:
        _run_errand(errand)
    while work.dropped:
        owner = work.dropped
        work.dropped = MemInfo(owner.references.value)
        owner.references.value = 1
        release_meminfo(owner)
    return errand.address != 0


@native
def leave_with_work(endpoint: Endpoint) -> bool:
    """The rare part of `leave`."""
    work = stack(Postponed)
    take_postponed(work, endpoint)
    unlock(endpoint.lock)
    return do_postponed(work)


@native(inline=True)
def leave(endpoint: Endpoint) -> bool:
    """Give up the only lock that this thread holds, and do what was put off under it.

    Return whether that included an errand.
    """
    if has_postponed(endpoint):
        return leave_with_work(endpoint)
    unlock(endpoint.lock)
    return False
