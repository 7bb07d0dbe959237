"""`Start`, `Cancel` and `Free` of requests, and the flush of buffered sends."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.engine import matching
from numba_ep.engine.comms import enter
from numba_ep.engine.errands import leave
from numba_ep.engine.outbox import recall
from numba_ep.engine.posting import start_compound
from numba_ep.engine.progress import serve
from numba_ep.engine.requests import complete, find_request, push, release
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.errors import Site, fail_call, problem
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import load_acquire, load_relaxed, stack, store_relaxed
from numba_ep.p2p.transfers import start_transfer
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.invocation import Stage, adopt_request, reap_orphan
from numba_ep.state import roles
from numba_ep.state.locks import lock, unlock
from numba_ep.state.pools import CAPACITY, SHORT_MASK, expire, find_short, record_at, revive
from numba_ep.state.requests import (
    ACTIVE,
    CANCEL,
    CANCELLED,
    COMPOUND,
    DETACHED,
    INACTIVE,
    PERSISTENT,
    POLLED,
    RECEIVE,
    REQUESTS,
    SEND,
    START,
    Request,
)
from numba_ep.supervision.failure import acquire

_NULL = problem(MPI.ERR_REQUEST, "the request is null, or has been completed or freed")
_NOT_STARTABLE = problem(MPI.ERR_REQUEST, "the request is active already, or is not persistent")


@native
def live_request(word: int) -> int:
    """Return a request's handle, or 0 if it is stale."""
    return word if find_request(word) else 0


@native
def request_to_int(word: int) -> int:
    """`toint`, of a request or a message."""
    return live_request(word) & SHORT_MASK


@native
def request_from_int(short: int) -> int:
    """`fromint`, of a request or a message."""
    return find_short(REQUESTS, Request.SIZE, short)


@native
def is_persistent(word: int) -> bool:
    """Tell whether a handle is that of a persistent request."""
    return live_request(word) != 0 and find_request(word).flags & PERSISTENT != 0


@native(inline=True)
def _existing(word: int, call: int) -> Request:
    request = find_request(word)
    if not request:
        fail_call(call, -1, _NULL)
    return request


@native(nogil=True)
def start(word: roles.Request, call: roles.Call) -> None:
    """Start a persistent request."""
    request = _existing(word, call)
    if load_acquire(request.state) != INACTIVE:
        fail_call(call, request.rank, _NOT_STARTABLE)
    request.problem = 0
    if request.kind == POLLED:
        call_native(request.driver, request, START)
        store_relaxed(request.state, ACTIVE)
        return
    acquire(request.endpoint, request)
    if request.kind == COMPOUND:
        start_compound(request)
    else:
        request.flags &= ~CANCELLED
        store_relaxed(request.state, ACTIVE)
        start_transfer(request)
    unlock(request.endpoint.lock)


@native(nogil=True)
def start_all(requests: roles.Requests, call: roles.Call) -> None:
    """Start persistent requests, in order."""
    for i in range(requests.length):
        start(requests.items[i], call)


@native(nogil=True)
def cancel(word: roles.Request, call: roles.Call) -> None:
    """Cancel a receive or a synchronous send that nothing has matched. Any other completes."""
    request = _existing(word, call)
    if request.kind == POLLED:
        if load_acquire(request.state) == ACTIVE:
            call_native(request.driver, request, CANCEL)
        return
    endpoint = request.endpoint
    lock(endpoint.lock)
    is_active = load_acquire(request.state) == ACTIVE
    if is_active and request.kind == RECEIVE and request.order:
        matching.remove(endpoint.posted, request)
        request.flags |= CANCELLED
        complete(request)
    elif is_active and request.kind == SEND and not load_relaxed(endpoint.team.failed):
        recall(request)
    unlock(endpoint.lock)
    for _ in range(2):  # for a send to this endpoint itself: the recall, and then its answer
        serve(endpoint)


@native(inline=True)
def _went_with_team(word: int) -> bool:
    if not word:
        return False
    return word <= Request(record_at(REQUESTS, Request.SIZE, word & CAPACITY).address).voided


@native(nogil=True)
def free_request(word: roles.Request, call: roles.Call) -> None:
    """Make a request's handle null. If it is active, it goes on and is released when complete."""
    if _went_with_team(word):  # a finalizer may run long after the team has ended
        return
    request = _existing(word, call)
    endpoint = request.endpoint
    lock(endpoint.lock)
    if load_acquire(request.state) != ACTIVE:
        release(request)
    else:
        expire(request)
        revive(request)
        request.flags |= DETACHED
        if request.kind == POLLED and endpoint == PASSTHROUGH:
            push(PASSTHROUGH.watched, request)
    leave(endpoint)
    if endpoint == PASSTHROUGH:
        reap_orphan()


@native(nogil=True)
def wrap_library_request(call: int, handle: int) -> int:
    """Return a handle for a request that mpi4py has made."""
    site = stack(Site)
    site.call = call
    site.rank = -1
    return adopt_request(site, handle, Stage(0))


@native(nogil=True)
def flush_buffered(word: roles.Comm, call: roles.Call) -> None:
    """Wait until all buffered sends of a communicator's endpoint are delivered."""
    comm = enter(word, call)
    waiter = stack(Waiter)
    while load_acquire(comm.endpoint.buffered):  # pairs with `complete_internal`
        pause(waiter, comm.endpoint, comm)
