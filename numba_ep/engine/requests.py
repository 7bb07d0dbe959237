"""The life of a request: made, completed and released, all under its endpoint's lock."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span, hold_layout, let_go, owner_of, set_part
from numba_ep.engine.inbox import copy_header
from numba_ep.errors import Site, problem
from numba_ep.jit.native import Outcome, call_native, native
from numba_ep.jit.primitives import copy_bytes, fetch_add, store_relaxed, store_release
from numba_ep.jit.records import NULL
from numba_ep.jit.system import MemInfo, add_reference, free, try_allocate
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.inboxes import EAGER
from numba_ep.state.pools import CAPACITY, expire, find, give_back, revive, take
from numba_ep.state.requests import (
    ACTIVE,
    BUFFERED,
    DETACHED,
    DISPOSE,
    DONE,
    FILLING,
    HELD,
    RAISED,
    REPORTS,
    REQUESTS,
    UNEXPECTED,
    UNFINISHED,
    Queue,
    Request,
)
from numba_ep.supervision.failure import abandon

#: An endpoint keeps no more free requests than this, so that a burst's memory serves the others.
_MOST_FREE = 1024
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
        endpoint.free_count -= 1
        revive(request)
    else:
        request = take_request(endpoint)
    request.call = site.call
    request.rank = site.rank
    request.handler = site.handler
    request.kind = kind
    request.flags = flags
    store_relaxed(request.state, ACTIVE)
    request.parent = NULL
    request.driver = 0
    request.staging = 0
    request.problem = 0
    return request


@native(inline=True)
def hold_owner(endpoint: Endpoint, owner: int) -> None:
    """Under the lock, take a reference to a meminfo, or to 0, until `drop_later`.

    Requests that are pending together are mostly for parts of one array. They share one reference,
    which saves each of them two atomic operations.
    """
    if owner == endpoint.pinned:
        endpoint.pins += 1
        return
    add_reference(owner)
    if not endpoint.pinned:
        endpoint.pinned, endpoint.pins = owner, 1


@native(inline=True)
def attach(request: Request, span: Span) -> None:
    """Give a request its buffer, and hold that if the request has the flag HELD."""
    set_part(request.span, span, 0, span.nbytes)
    if request.flags & HELD:
        hold_owner(request.endpoint, owner_of(request.span))
        if span.layout:
            request.span.layout = hold_layout(span.layout)


@native(inline=True)
def drop_later(endpoint: Endpoint, owner: int) -> None:
    """Under the lock, give up a reference to a meminfo, or to 0. `leave` frees its memory."""
    if not owner:
        return
    if owner == endpoint.pinned:
        endpoint.pins -= 1
        if endpoint.pins:
            return
        endpoint.pinned = 0
    if fetch_add(MemInfo(owner).references, -1) == 1:
        MemInfo(owner).references.value = endpoint.dropped.address
        endpoint.dropped = MemInfo(owner)


@native(inline=True)
def let_go_later(endpoint: Endpoint, span: Span) -> None:
    """`let_go`, under the lock."""
    drop_later(endpoint, span.owner)
    span.owner = 0
    let_go(span)


@native
def return_free_requests(endpoint: Endpoint, kept: int) -> None:
    """Give an endpoint's free requests back to the pool, but for the `kept` newest."""
    last = NULL
    request = endpoint.free
    for _ in range(kept):
        last = request
        request = request.later
    if last:
        last.later = NULL
    else:
        endpoint.free = NULL
    endpoint.free_count = kept
    while request:
        following = request.later
        request.endpoint = NULL
        give_back(REQUESTS, request)
        request = following


@native(inline=True)
def release(request: Request) -> None:
    """Free a request and all that it holds. Its handle becomes null."""
    endpoint = request.endpoint
    if request.flags & HELD:
        let_go_later(endpoint, request.span)
    if request.staging:
        free(request.staging)
    if request.driver:
        call_native(request.driver, request, DISPOSE)
    expire(request)
    request.later = endpoint.free
    endpoint.free = request
    endpoint.free_count += 1
    if endpoint.free_count > _MOST_FREE:
        return_free_requests(endpoint, _MOST_FREE // 2)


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
def note_exception(request: Request, outcome: Outcome) -> None:
    """End a compound request whose driver has raised. Completing it will raise the same."""
    copy_bytes(request.values.address, outcome.address, Outcome.SIZE)
    request.problem = -1
    request.flags = (request.flags & ~UNFINISHED) | RAISED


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
