"""The text of a `DeadlockError`: what each endpoint waits for, and what it has been sent."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from itertools import islice

from numba_ep import errors
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, load_relaxed
from numba_ep.jit.system import MILLISECOND, now
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.pools import record_at
from numba_ep.state.requests import ACTIVE, REQUESTS, SEND, MatchQueue, Request

_MOST_SHOWN = 5
#: A wait shows itself several times in this span.
_FRESH = 500 * MILLISECOND
_LOCK_ATTEMPTS = 100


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


def is_waiting(endpoint: Endpoint) -> bool:
    """Tell whether an endpoint has been in a long wait just now."""
    return now() - endpoint.blocked.seen_at < _FRESH


def describe(endpoint: Endpoint, state: str | None) -> str:
    """Describe an endpoint. `state` says what it does, or is None if it waits."""
    blocked, lines = endpoint.blocked, []
    if state is None:
        state = f"waits in {errors.call_name(blocked.call)}"
        if blocked.context >= 0:
            state += f" on {_communicator(blocked.context)}"
        if blocked.rank != endpoint.id:
            state += f", where it is rank {blocked.rank}"
        if blocked.probes:
            lines.append(f"looks for a message {_incoming(blocked.context, blocked.match)}")
    return "\n    ".join([f"rank {endpoint.id} {state}", *lines, *_traffic(endpoint)])
