"""How the layers above send and receive: as children of a compound request.

Take the lock with `acquire`, make the request with `new_compound`, and call `start_compound`. Its
driver then posts a round of children on each ADVANCE, and is called again when all are complete.
Children borrow their spans, unless they have the flag HELD.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span
from numba_ep.engine.delivery import start_receive
from numba_ep.engine.outbox import send_at_once, start_send
from numba_ep.engine.progress import advance
from numba_ep.engine.requests import attach, new_child, new_request
from numba_ep.errors import Site
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import store_relaxed
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.requests import (
    ACTIVE,
    COMPOUND,
    RAISED,
    RECEIVE,
    SEND,
    START,
    SYNCHRONOUS,
    UNFINISHED,
    Request,
)


@native(inline=True)
def address_send(send: Request, peer: int, context: int, match: int, span: Span) -> None:
    """Say what a send carries, and to which rank of the team. `match` has the sender's rank."""
    attach(send, span)
    send.peer = peer
    send.context = context
    send.match = match


@native(inline=True)
def address_receive(receive: Request, context: int, match: int, mask: int, span: Span) -> None:
    """Say what a receive takes, and where to."""
    attach(receive, span)
    receive.peer = 0
    receive.context = context
    receive.match = match | ~mask
    receive.mask = mask


@native
def send_child(
    parent: Request, peer: int, context: int, match: int, span: Span, flags: int
) -> None:
    """Start a send that `parent` waits for."""
    if flags & SYNCHRONOUS or not send_at_once(parent.endpoint, peer, context, match, span):
        child = new_child(parent, SEND, flags)
        address_send(child, peer, context, match, span)
        start_send(child)


@native
def receive_child(
    parent: Request, context: int, match: int, mask: int, span: Span, flags: int
) -> None:
    """Start a receive that `parent` waits for. The mask is -1 if it has no wildcard."""
    child = new_child(parent, RECEIVE, flags)
    address_receive(child, context, match, mask, span)
    start_receive(child)


@native
def new_compound(endpoint: Endpoint, site: Site, flags: int, driver: int, payload: int) -> Request:
    """Return a compound request that has not started."""
    request = new_request(endpoint, site, COMPOUND, flags)
    request.driver = driver
    request.payload = payload
    return request


@native
def start_compound(request: Request) -> None:
    """Start a compound request, or start it again."""
    store_relaxed(request.state, ACTIVE)
    request.problem = 0
    request.flags = (request.flags & ~RAISED) | UNFINISHED
    call_native(request.driver, request, START)
    advance(request)
