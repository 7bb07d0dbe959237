"""The end of a team: once it has failed, no thread starts to touch another endpoint's buffers.

Buffers are touched only under some endpoint's lock, taken before the failure was seen. So a call
may return, and its buffers be freed, once it has seen the failure and then every lock free.
An errand touches them with no lock, but is counted under one.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.errors import FORMATS, EndpointFailed, Site, call, fail, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import compare_exchange, load_relaxed, stack
from numba_ep.jit.system import get_thread_value
from numba_ep.state.endpoints import PROCESS, Endpoint, Team
from numba_ep.state.locks import await_zero, lock, unlock, wake

#: What can end a team, apart from the rank of an endpoint.
ELSEWHERE, CALLER, CHUNK, STUCK, FREED = range(-6, -1)
_REASONS = {
    ELSEWHERE: "it failed in another process",
    CALLER: "the code around its endpoints raised an exception",
    CHUNK: "a prange loop that uses it raised an exception",
    STUCK: "it was stuck",
    FREED: "it has been freed",
}
FORMATS["culprit"] = lambda rank: _REASONS.get(rank, f"the endpoint of rank {rank} failed")
ENDED = problem(
    MPI.ERR_OTHER, "the team has ended, as {0:culprit}; make a new team", EndpointFailed
)
_SHARED_USE = problem(
    MPI.ERR_OTHER,
    "another thread is in a collective on this communicator; "
    "an endpoint is used by one thread at a time, so give each thread its own",
)
_PROGRESS = call("moving messages")


@native(nogil=True)
def fail_team(team: Team, rank: int) -> None:
    """End a team because of that rank, and wait until its buffers are left alone. Hold no lock."""
    compare_exchange(team.failed, 0, rank + 1)
    for i in range(team.count):
        endpoint = team.endpoints[i]
        wake(endpoint.inbox)
        lock(endpoint.lock)  # whoever takes it after us sees `failed`
        unlock(endpoint.lock)
    if not get_thread_value(PROCESS.errand_key):  # else it would wait for itself
        await_zero(team.errands)


@native(raises=True)
def raise_failure(team: Team, site: Site) -> None:
    """Raise `EndpointFailed`. Hold no lock."""
    fail_team(team, 0)
    fail(site, ENDED, load_relaxed(team.failed) - 1)


@native(inline=True)
def check_team(team: Team, site: Site) -> None:
    """Raise `EndpointFailed` if the team has failed. Hold no lock."""
    if load_relaxed(team.failed):
        raise_failure(team, site)


@native
def raise_shared_use(endpoint: Endpoint, site: Site) -> None:
    """End the team of an endpoint that two threads use at once, and say so. Hold no lock."""
    check_team(endpoint.team, site)
    fail_team(endpoint.team, endpoint.id)
    fail(site, _SHARED_USE)


@native(inline=True)
def acquire(endpoint: Endpoint, site: Site) -> None:
    """Take an endpoint's lock in order to move data, or raise `EndpointFailed`."""
    lock(endpoint.lock)
    if load_relaxed(endpoint.team.failed):
        unlock(endpoint.lock)
        raise_failure(endpoint.team, site)


@native
def abandon_call(endpoint: Endpoint, site: Site, problem: int, a: int, b: int, c: int) -> None:
    """From under the lock, give it up, end the team and raise a problem."""
    call, rank = site.call, site.rank
    endpoint.abandoned = True
    compare_exchange(endpoint.team.failed, 0, endpoint.id + 1)
    unlock(endpoint.lock)
    fail_team(endpoint.team, endpoint.id)
    fail_call(call, rank, problem, a, b, c)


@native(raises=True)
def abandon(endpoint: Endpoint, problem: int, value: int) -> None:
    """As `abandon_call`, where no call is to blame."""
    site = stack(Site)
    site.call, site.rank = _PROGRESS, endpoint.id
    abandon_call(endpoint, site, problem, value, 0, 0)
