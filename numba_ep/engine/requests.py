"""The life of a request: made, completed and released, all under its endpoint's lock."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span, hold, let_go, set_part
from numba_ep.engine.inbox import copy_header
from numba_ep.errors import Site, problem
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import fetch_add, store_relaxed, store_release
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free, try_allocate
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.inboxes import EAGER
from numba_ep.state.pools import CAPACITY, expire, find, revive, take
from numba_ep.state.requests import (
    ACTIVE,
    BUFFERED,
    DETACHED,
    DISPOSE,
    DONE,
    FILLING,
    HELD,
    REPORTS,
    REQUESTS,
    UNEXPECTED,
    Queue,
    Request,
)
from numba_ep.supervision.failure import abandon

_NO_MEMORY = problem(MPI.ERR_NO_MEM, "could not allocate {0} bytes")
_TOO_MANY = problem(
    MPI.ERR_NO_MEM,
    "no room for another request; a process can have {0} requests and unmatched messages",
)


@native
def obtain(endpoint: Endpoint, nbytes: int) -> int:
    """Allocate memory under an endpoint's lock, where to run out ends the team."""
    address = try_allocate(nbytes + 1)
    if not address:
        abandon(endpoint, _NO_MEMORY, nbytes)
    return address


@native(inline=True)
def find_request(word: int) -> Request:
    """Return the request of a handle, or NULL."""
    return Request(find(REQUESTS, Request.SIZE, word).address)


@native
def take_request(endpoint: Endpoint) -> Request:
    """Return a request from the pool, for an endpoint that has none to spare."""
    request = Request(take(REQUESTS, Request.SIZE).address)
    if not request:
        abandon(endpoint, _TOO_MANY, CAPACITY)
    request.endpoint = endpoint
    return request


@native(inline=True)
def new_request(endpoint: Endpoint, site: Site, kind: int, flags: int) -> Request:
    """Return an active request, whose errors name the call and the rank of `site`."""
    request = endpoint.free
    if request:
        endpoint.free = request.later
        revive(request)
    else:
        request = take_request(endpoint)
    request.call = site.call
    request.rank = site.rank
    request.kind = kind
    request.flags = flags
    store_relaxed(request.state, ACTIVE)
    request.parent = NULL
    request.driver = 0
    request.staging = 0
    request.problem = 0
    return request


@native(inline=True)
def attach(request: Request, span: Span) -> None:
    """Give a request its buffer, and hold that if the request has the flag HELD."""
    set_part(request.span, span, 0, span.nbytes)
    if request.flags & HELD:
        hold(request.span)


@native(inline=True)
def release(request: Request) -> None:
    """Free a request and all that it holds. Its handle becomes null."""
    if request.flags & HELD:
        let_go(request.span)
    if request.staging:
        free(request.staging)
    if request.driver:
        call_native(request.driver, request, DISPOSE)
    expire(request)
    request.later = request.endpoint.free
    request.endpoint.free = request


@native(inline=True)
def push(queue: Queue, request: Request) -> None:
    """Add a request at the end."""
    request.later = NULL
    if queue.first:
        queue.last.later = request
    else:
        queue.first = request
    queue.last = request


@native(inline=True)
def pop(queue: Queue) -> Request:
    """Take the first request out of a queue that has one."""
    request = queue.first
    queue.first = request.later
    return request


@native
def set_problem(
    request: Request, problem: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0
) -> None:
    """Note the error that completing a request will raise. The first one stays."""
    if not request.problem:
        request.problem = problem
        request.values[0] = a
        request.values[1] = b
        request.values[2] = c
        request.values[3] = d


@native
def make_ready(request: Request) -> None:
    """Have `progress` go on with a request."""
    push(request.endpoint.ready, request)
    store_relaxed(request.endpoint.chores, 1)


@native
def complete_internal(request: Request) -> None:
    """Complete a request that no user waits for."""
    parent = request.parent
    if request.kind == UNEXPECTED:
        request.flags &= ~FILLING
        request.envelope.kind = EAGER
        request.envelope.token = 0
        if parent:
            make_ready(request)
        return
    if parent:
        values = request.values
        if request.problem:
            set_problem(parent, request.problem, values[0], values[1], values[2], values[3])
        if request.flags & REPORTS:
            copy_header(parent.envelope, request.envelope)
        parent.pending -= 1
        if not parent.pending:
            make_ready(parent)
    elif request.flags & BUFFERED:
        fetch_add(request.endpoint.buffered, -1)
    release(request)


@native(inline=True)
def complete(request: Request) -> None:
    """Note that a request has done its work."""
    if request.flags & DETACHED:
        complete_internal(request)
    else:
        store_release(request.state, DONE)  # pairs with the loads of those that wait for it


@native(inline=True)
def new_child(parent: Request, kind: int, flags: int) -> Request:
    """Return a request that `parent` waits for, and that is released on completion."""
    child = new_request(parent.endpoint, parent, kind, flags | DETACHED)
    child.parent = parent
    parent.pending += 1
    return child
