"""Brings a team's endpoints into the process's sweep, and takes them out again."""

from __future__ import annotations

import os

from mpi4py import MPI

from numba_ep.engine.comms import COMMS
from numba_ep.engine.errands import leave
from numba_ep.engine.requests import release, return_free_requests
from numba_ep.errors import call, fail_call, problem
from numba_ep.jit.callers import first_caller, may_touch, step_aside, this_caller
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, load_relaxed, stack, store_relaxed
from numba_ep.jit.records import NULL, Atomic32
from numba_ep.jit.system import MILLISECOND, fence_all_threads, free, futex_wait, now
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import PROCESS, Endpoint, Team
from numba_ep.state.inboxes import Inbox
from numba_ep.state.locks import lock, unlock
from numba_ep.state.pools import (
    CAPACITY,
    clear,
    expire,
    find,
    give_back,
    new_pool,
    record_at,
    retire,
    revive,
    take,
)
from numba_ep.state.requests import REQUESTS, Request
from numba_ep.supervision.failure import FREED, fail_team

TEAMS = new_pool("teams")
CREATE = call("create_endpoints")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another team; a process can have {0}")


@native(inline=True)
def find_team(word: int) -> Team:
    """Return the team of a handle, or NULL."""
    return Team(find(TEAMS, Team.SIZE, word).address)


@native
def new_team() -> Team:
    """Return a team with a handle and nothing else."""
    team = Team(take(TEAMS, Team.SIZE).address)
    if not team:
        fail_call(CREATE, -1, _TOO_MANY, CAPACITY)
    clear(team, Team.SIZE)
    return team


@native(nogil=True)
def open_team(team: Team, first: int, inboxes: Inbox, spins: int) -> None:
    """Set up a team's zeroed endpoints, whose ranks start at `first`, and have them swept."""
    for index in range(team.count):
        endpoint = team.endpoints[index]
        endpoint.team = team
        endpoint.inbox = inboxes[index]
        endpoint.id = first + index
        endpoint.index = index
        endpoint.spins = spins
        store_relaxed(endpoint.chores, team.lane_count)
    lock(PROCESS.lock)
    team.next = PROCESS.teams
    PROCESS.teams = team
    unlock(PROCESS.lock)


@native(nogil=True)
def stop_team(team: Team) -> None:
    """Take a team out of the sweep, and end the waits in it."""
    lock(PROCESS.lock)
    if PROCESS.teams == team:
        PROCESS.teams = team.next
    before = PROCESS.teams
    while before:
        if before.next == team:
            before.next = team.next
        before = before.next
    unlock(PROCESS.lock)
    fail_team(team, FREED)
    expire(team)


@native(nogil=True)
def expire_handles(team: Team) -> int:
    """Make the handles of a stopped team's requests and communicators null. Count the latter."""
    first, end = team.endpoints.address, team.endpoints[team.count].address
    for index in range(1, load_acquire(REQUESTS.used) + 1):
        request = Request(record_at(REQUESTS, Request.SIZE, index).address)
        endpoint = request.endpoint
        if first <= endpoint.address < end and request.word > 0:
            lock(endpoint.lock)
            if request.endpoint == endpoint and request.word > 0:
                request.voided = request.word
                expire(request)
                revive(request)  # it lives on, under a handle that nobody has
            unlock(endpoint.lock)
    count = 0
    for index in range(1, load_acquire(COMMS.used) + 1):
        comm = Comm(record_at(COMMS, Comm.SIZE, index).address)
        if comm.team == team:
            count += retire(comm)
    return count


@native(nogil=True)
def await_calls(team: Team) -> None:
    """Wait for the end of each other thread's present call, unless that cannot touch a team.

    A later call sees all that this thread has stored, and so which handles are null.
    """
    step_aside()  # as another thread may be freeing another team
    fence_all_threads()  # pairs with `begin_call`
    own, caller = this_caller(), first_caller()
    while caller:
        seen, start = load_relaxed(caller.state), now()
        while caller != own and may_touch(caller, seen, team.word):
            futex_wait(stack(Atomic32), 0, min((now() - start) // 8, MILLISECOND))
        caller = caller.next


@native
def _free_requests(first: Endpoint, end: Endpoint) -> None:
    for index in range(1, load_acquire(REQUESTS.used) + 1):
        request = Request(record_at(REQUESTS, Request.SIZE, index).address)
        if first.address <= request.endpoint.address < end.address and request.word > 0:
            free(request.entries)
            request.entries = NULL
            release(request)


@native(nogil=True)
def close_team(team: Team) -> None:
    """Free the requests and the handle of a team that has stopped."""
    _free_requests(team.endpoints, team.endpoints[team.count])
    for index in range(team.count):
        endpoint = team.endpoints[index]
        free(endpoint.posted.buckets)
        free(endpoint.unexpected.buckets)
        return_free_requests(endpoint, 0)
        lock(endpoint.lock)
        leave(endpoint)
    give_back(TEAMS, team)


@native
def unfinished_transfers(team: Team) -> int:
    """Return a number that is 0 if no endpoint has anything to send or to complete."""
    count = 0
    for index in range(team.count):
        endpoint = team.endpoints[index]
        count += endpoint.watched_count + endpoint.unexpected.length
        count += load_relaxed(endpoint.backlog) != 0
    return count


def _leave_other_processes() -> None:
    """A child of `fork` maps its parent's inboxes, and must not take the messages in them."""
    PROCESS.lock.value = 0  # which another thread may have held for a sweep
    team, PROCESS.teams = PROCESS.teams, NULL
    while team:
        following = team.next
        if team.processes == 1:
            team.next, PROCESS.teams = PROCESS.teams, team
        team = following


os.register_at_fork(after_in_child=_leave_other_processes)
