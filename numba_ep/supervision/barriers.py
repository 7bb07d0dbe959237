"""Tells a barrier in the MPI library that is on its way from one that some process has not entered.

The library shows no difference, so the processes add up weights. Each process of a communicator
has one, and they cancel only if all are counted equally often. A barrier is sure to end if some
process has left it, which makes the weights of all completed barriers add up to other than 0. It is
also sure to end if all are in it, which makes the weights of those who wait cancel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import numpy.typing as npt

from numba_ep.jit.native import native
from numba_ep.jit.records import Int64s
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import AWAITS_OTHERS

#: The communicators share this many sums, in another way in each round.
SUMS = 512
#: The low bits of a sum count the processes that wait, and the others add up their weights.
_COUNT_BITS = 24
_POINTS = 1 << 31


def name_and_weight(context: int, processes: Sequence[int], index: int) -> tuple[int, int]:
    """Return what identifies a communicator, and the weight of the process at that index."""
    name = hash((context, *processes))
    own, following = (hash((name, i % len(processes))) % _POINTS for i in (index, index + 1))
    return name, own - following


@native(nogil=True)
def list_barriers(endpoint: Endpoint, pairs: Int64s, room: int) -> None:
    """Note the name and the weight of up to `room` barriers that an endpoint waits for."""
    lock(endpoint.lock)
    request, count = endpoint.watched.first, 0
    while request and count < room:
        if request.flags & AWAITS_OTHERS:
            pairs[2 * count], pairs[2 * count + 1] = request.context, request.match
            count += 1
        request = request.later
    unlock(endpoint.lock)


def barriers_of(endpoints: Iterable[Endpoint]) -> set[tuple[int, int]]:
    """Return the name and the weight of each communicator on which these wait for a barrier."""
    found: set[tuple[int, int]] = set()
    for endpoint in endpoints:
        if count := endpoint.watched_barriers:
            pairs = np.zeros((count, 2), np.int64)
            list_barriers(endpoint, Int64s(pairs.ctypes.data), count)
            found.update((name, weight) for name, weight in pairs.tolist() if name)
    return found


def shares(barriers: Iterable[tuple[int, int]], round_number: int) -> npt.NDArray[np.int64]:
    """Return what a process that waits for these adds to the sums."""
    sums = np.zeros(SUMS, np.int64)
    for name, weight in barriers:
        sums[hash((name, round_number)) % SUMS] += (weight << _COUNT_BITS) + 1
    return sums


def any_has_all(sums: npt.NDArray[np.int64]) -> bool:
    """Tell from the sums of all processes whether some barrier has all of its processes in it."""
    return bool(((sums > 0) & (sums < 1 << _COUNT_BITS)).any())
