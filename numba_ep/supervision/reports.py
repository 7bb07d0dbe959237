"""The text of reports: what each endpoint waits for, and what it has been sent."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from numba_ep import errors
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, load_relaxed
from numba_ep.state.endpoints import Endpoint, Team, endpoints_of
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.pools import record_at
from numba_ep.state.requests import ACTIVE, REQUESTS, SEND, MatchQueue, Request
from numba_ep.supervision.standstill import RUNNING
from numba_ep.supervision.waits import Survey, Wait

_MOST_SHOWN = 5
_LOCK_ATTEMPTS = 100
#: The contexts on which the ranks of a launched program meet at its end.
FINALIZING: set[int] = set()


@native
def try_hold(endpoint: Endpoint) -> bool:
    """Take an endpoint's lock if it is free, so that its queues can be read."""
    return try_lock(endpoint.lock)


@native
def end_hold(endpoint: Endpoint) -> None:
    """Give the lock back."""
    unlock(endpoint.lock)


@native
def next_send(endpoint: Endpoint, after: int) -> int:
    """Under the lock, return the pool's index of the next send that is not complete, or 0."""
    for index in range(after + 1, load_acquire(REQUESTS.used) + 1):
        request = request_at(index)
        is_own = request.endpoint == endpoint and request.word > 0
        if is_own and request.kind == SEND and load_relaxed(request.state) == ACTIVE:
            return index
    return 0


@native
def request_at(index: int) -> Request:
    """Return the request at an index of the pool."""
    return Request(record_at(REQUESTS, Request.SIZE, index).address)


def _sends(endpoint: Endpoint) -> Iterator[Request]:
    index = 0
    while index := next_send(endpoint, index):
        yield Request(int(request_at(index)))


def _members(queue: MatchQueue) -> Iterator[Request]:
    request = queue.first
    while request:
        yield request
        request = request.next


def _communicator(context: int) -> str:
    return f"communicator {context >> 1:#x}" if context >> 1 else "the team's communicator"


def _label(context: int, match: int) -> str:
    tag = match & 0xFFFFFFFF
    label = "for a collective" if context & 1 else "any tag" if tag >> 31 else f"tag {tag}"
    return f"{label}, on {_communicator(context)}"


def _incoming(context: int, match: int) -> str:
    source = match >> 32
    return f"from {'any rank' if source < 0 else f'rank {source}'}, {_label(context, match)}"


def _send(request: Request) -> str:
    peer = f"rank {request.peer}{' of the team' if request.context >> 1 else ''}"
    message = f"{request.span.nbytes} bytes to {peer}, {_label(request.context, request.match)}"
    return f"{errors.call_name(request.call)} sends {message}"


def _receive(request: Request) -> str:
    return f"{errors.call_name(request.call)} receives {_incoming(request.context, request.match)}"


def _unexpected(request: Request) -> str:
    origin = _incoming(request.context, request.match)
    return f"unmatched message of {request.envelope.nbytes} bytes {origin}"


def _listed(requests: Iterator[Request], show: Callable[[Request], str]) -> list[str]:
    lines = [show(request) for request in islice(requests, _MOST_SHOWN)]
    return [*lines, "and more of those"] if next(requests, None) else lines


def _traffic(endpoint: Endpoint) -> list[str]:
    for _ in range(_LOCK_ATTEMPTS):
        if try_hold(endpoint):
            try:
                return [
                    *_listed(_members(endpoint.posted), _receive),
                    *_listed(_sends(endpoint), _send),
                    *_listed(_members(endpoint.unexpected), _unexpected),
                ]
            finally:
                end_hold(endpoint)
        time.sleep(0.001)
    return ["is busy moving messages"]


def _wait(endpoint: Endpoint, wait: Wait) -> list[str]:
    if wait.context in FINALIZING and not wait.probes:
        return ["has finished its program, or called Finalize"]
    state = f"waits in {errors.call_name(wait.call)}"
    if wait.context >= 0:
        state += f" on {_communicator(wait.context)}"
    if wait.rank != endpoint.id:
        state += f", where it is rank {wait.rank}"
    probe = [f"looks for a message {_incoming(wait.context, wait.match)}"] if wait.probes else []
    return [state, *probe]


def _endpoints(team: Team, survey: Survey, otherwise: str) -> Iterator[str]:
    """Describe each endpoint. `otherwise` says what one does that has no wait."""
    run, states = RUNNING.get(team), defaultdict[int, list[str]](list)
    for wait in survey.waits_in(team):
        states[wait.index] += _wait(team.endpoints[wait.index], wait)
    for endpoint in endpoints_of(team):
        has_returned = run and endpoint.index not in run.live
        first, *rest = states[endpoint.index] or ["has returned" if has_returned else otherwise]
        yield "\n    ".join([f"rank {endpoint.id} {first}", *rest, *_traffic(endpoint)])


def _starvation(team: Team, waits: list[Wait]) -> str | None:
    """Say why some of a team's endpoints have no thread, if that is so."""
    free = team.count - len({wait.index for wait in waits})
    loop = next((wait.loop for wait in waits if wait.loop.launcher), None)
    if not free or team in RUNNING:
        return None
    if loop is None:
        return (
            f"no thread runs {free} of the {team.count} endpoints of this process. Either "
            "one thread makes blocking calls for several endpoints, or a prange loop is serial: "
            "it needs parallel=True, and a body with no assert, raise, try, break or return (move "
            "those into a function that it calls). Give each endpoint a thread, as team.run does, "
            "or use nonblocking calls"
        )
    problem = f"the prange loop does not run its {team.count} endpoints side by side, as"
    if loop.iterations < team.count:
        return f"{problem} it has {loop.iterations} iterations. Loop over prange(len(team))"
    if loop.threads < team.count:
        return (
            f"{problem} it has too few threads ({loop.threads}). Raise NUMBA_NUM_THREADS and "
            f"numba.set_num_threads to {team.count}, make fewer endpoints, or use team.run"
        )
    return None


def of_standstill(cause: str, teams: list[Team], survey: Survey) -> str:
    """Describe teams that cannot go on. `cause` comes first, unless there is a plainer one."""
    causes = (_starvation(team, survey.waits_in(team)) for team in teams)
    lines = [next(filter(None, causes), cause)]
    for number, team in enumerate(teams, 1):
        lines += [f"in team {number} of {len(teams)}:"] if len(teams) > 1 else []
        lines += _endpoints(team, survey, "is in no call of this team")
    return "\n  ".join(lines)


def of_late_team(cause: str, team: Team, survey: Survey) -> str:
    """Describe a team that is past a timeout, and so may have endpoints that are at work."""
    return "\n  ".join([cause, *_endpoints(team, survey, "is not blocked")])
