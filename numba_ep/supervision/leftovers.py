"""Finds the requests that a program started and never completed, when their team is freed."""

from __future__ import annotations

from collections import Counter

import numpy as np

from numba_ep import errors
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, load_relaxed
from numba_ep.jit.records import Int64s
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import record_at
from numba_ep.state.requests import DETACHED, HELD, INACTIVE, PERSISTENT, REQUESTS, Request

_MOST_KINDS = 5


@native
def list_leftovers(team: Team, pairs: Int64s, room: int) -> int:
    """Note the call and the endpoint of up to `room` such requests. Return how many there are."""
    count = 0
    first, end = team.endpoints.address, team.endpoints[team.count].address
    for index in range(1, load_acquire(REQUESTS.used) + 1):
        request = Request(record_at(REQUESTS, Request.SIZE, index).address)
        endpoint = request.endpoint
        is_own = request.word > 0 and first <= endpoint.address < end
        is_users = request.call & (HELD | PERSISTENT) != 0 and not request.flags & DETACHED
        if is_own and is_users and load_relaxed(request.state) != INACTIVE:
            if count < room:
                pairs[2 * count], pairs[2 * count + 1] = request.call, endpoint.id
            count += 1
    return count


def describe_leftovers(team: Team) -> str | None:
    """Say which requests of a team have been neither waited for, tested to the end, nor freed."""
    count = list_leftovers(team, Int64s(0), 0)
    if not count:
        return None
    pairs = np.zeros((count, 2), np.int64)
    count = min(count, list_leftovers(team, Int64s(pairs.ctypes.data), count))
    kinds = Counter((rank, errors.call_name(call)) for call, rank in pairs[:count].tolist())
    shown = [f"{n} from {call} on rank {rank}" for (rank, call), n in sorted(kinds.items())]
    listing = ", ".join([*shown[:_MOST_KINDS], *["and more"] * (len(shown) > _MOST_KINDS)])
    return (
        f"the team was freed with {count} request{'s' * (count != 1)} that "
        f"{'was' if count == 1 else 'were'} never completed: {listing}. Complete each with Wait, "
        "after Cancel if it is not wanted any more, or give it up with Free"
    )
