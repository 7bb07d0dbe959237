"""Tells a deadlock from a slow sibling, and says who waits for what. It runs in Python.

A set of waits is stuck for good if no other thread can act on the team, and if each of them, over
two reviews in a row, kept finding that it cannot go on while no message moved.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mpi4py import MPI

from numba_ep import errors
from numba_ep.engine.state import Endpoint, MatchQueue, Request, Team
from numba_ep.jit.callbacks import callback

#: For each team that is in `run`, by address: the indices of the endpoints that have not returned.
RUNNING: dict[int, set[int]] = {}
_MOST_SHOWN = 5
_REVIEWS_NEEDED = 3


class _Sight(NamedTuple):
    waits: dict[int, int]
    activity: int
    checks: dict[int, int]
    streak: int


_sights: dict[int, _Sight] = {}


def _requests(queue: MatchQueue) -> Iterator[Request]:
    request = queue.first
    for _ in range(_MOST_SHOWN):
        if request:
            yield request
            request = request.next


def _message(context: int, match: int) -> str:
    source, tag = match >> 32, match & 0xFFFFFFFF
    sender = "any rank" if source < 0 else f"rank {source}"
    label = "a collective" if context & 1 else "any tag" if tag >> 31 else f"tag {tag}"
    return f"from {sender}, {label}, communicator {context >> 1:#x}"


def _describe(endpoint: Endpoint) -> str:
    blocked = endpoint.blocked
    lines = [f"endpoint {endpoint.id} waits in {errors.call_name(blocked.call)}"]
    if blocked.context >= 0:
        lines.append(f"looks for a message {_message(blocked.context, blocked.match)}")
    for verb, queue in (("receives", endpoint.posted), ("has not received", endpoint.arrived)):
        lines += [f"{verb} a message {_message(r.context, r.match)}" for r in _requests(queue)]
    return "\n    ".join(lines)


def _is_stuck(team: Team, live: set[int]) -> bool:
    endpoints = [team.endpoints[index] for index in range(team.count)]
    waits = {index: endpoints[index].blocked.since for index in live}
    checks = {index: endpoints[index].blocked.checks for index in live}
    activity = sum(endpoint.activity for endpoint in endpoints)
    last = _sights.get(team.address)
    if last is None or (last.waits, last.activity) != (waits, activity):
        last = _sights[team.address] = _Sight(waits, activity, checks, 0)
    elif all(checks[index] >= last.checks[index] + 2 for index in live):
        last = _sights[team.address] = _Sight(waits, activity, checks, last.streak + 1)
    return last.streak >= _REVIEWS_NEEDED


@callback
def review(address: int, late: int) -> int:
    """Raise `DeadlockError` if a blocked endpoint is past the timeout, or its team is stuck."""
    endpoint = Endpoint(address)
    team = endpoint.team
    live = set(RUNNING.get(team.address, range(team.count)))
    if not late and not _is_stuck(team, live):
        return 0
    cause = f"blocked for over {team.timeout / 1e9:g} s" if late else "every endpoint is blocked"
    where = f"{errors.call_name(endpoint.blocked.call)} on rank {endpoint.blocked.rank}"
    waits = [_describe(team.endpoints[index]) for index in sorted(live)]
    raise errors.DeadlockError(MPI.ERR_OTHER, "\n  ".join([f"{where}: {cause}", *waits]))


def forget(team: Team) -> None:
    """Drop what is known of a team that is freed."""
    _sights.pop(team.address, None)
