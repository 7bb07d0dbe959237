"""Gets each request's next envelope to its peer, in order, however full the way there is."""

from __future__ import annotations

from numba_ep.buffers.spans import Span, is_scattered, set_span
from numba_ep.engine import network
from numba_ep.engine.inbox import FULL, announce, copy_header, payload_at, put, reserve
from numba_ep.engine.network import NO_TAG
from numba_ep.engine.requests import complete, new_request, push
from numba_ep.engine.streaming import pack_for_others
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    load_acquire,
    load_relaxed,
    stack,
    store_relaxed,
    store_release,
    trailing_zeros,
)
from numba_ep.state.endpoints import ABSORB_BYTES, ROUTES, Endpoint, Peer
from numba_ep.state.inboxes import (
    ACK,
    CTS,
    DIRECT,
    EAGER,
    EAGER_BYTES,
    FRAGMENT,
    LINE,
    PUSHED,
    RECALL,
    RECALLED,
    RTS,
    Envelope,
    Inbox,
)
from numba_ep.state.requests import DETACHED, SEND, SYNCHRONOUS, Request

#: A message is cut into several fragments, so that the two sides copy at the same time.
_SMALLEST_FRAGMENT, _LARGEST_FRAGMENT = 2 << 10, 16 << 10
#: After this much on one route, sends over the network ask first, until one has been answered.
#: That is how a receiver on another machine that has no room holds its senders back.
_UNANSWERED_BYTES = 4 << 20
#: Up to this size, asking first would cost more than the receiver's copy of an unexpected payload.
_PUSHED_BYTES = 256 << 10


@native(inline=True)
def _is_direct(endpoint: Endpoint, peer: Peer, span: Span) -> bool:
    """Tell whether the receiver is to copy from the span itself.

    Scattered data is best packed by the core whose cache it is in.
    """
    return peer.process == endpoint.team.process and not is_scattered(span)


@native(inline=True)
def _is_eager(endpoint: Endpoint, peer: Peer, span: Span) -> bool:
    """Tell whether a payload travels with its envelope.

    One that would go through the inbox anyway need not ask first, if it fits in a fragment.
    """
    if span.nbytes <= EAGER_BYTES:
        return True
    if span.nbytes > _LARGEST_FRAGMENT or not peer.inbox:
        return False
    return not _is_direct(endpoint, peer, span)


@native(inline=True)
def send_at_once(endpoint: Endpoint, peer: int, context: int, match: int, span: Span) -> bool:
    """Complete a small standard send if nothing is in its way. It needs no lock."""
    inbox = endpoint.team.peers[peer].inbox
    if not inbox or not _is_eager(endpoint, endpoint.team.peers[peer], span):
        return False
    # The first load pairs with the store in `flush`, so that we overtake nothing.
    if (load_acquire(endpoint.backlog) >> (peer & (ROUTES - 1))) & 1 or load_relaxed(
        inbox.congested
    ):
        return False
    header = stack(Envelope)
    header.origin = endpoint.id
    header.signature = span.signature
    header.context = context
    header.match = match
    header.nbytes = span.nbytes
    return put(inbox, header, span, 0)


@native
def _send_fragments(request: Request, inbox: Inbox) -> bool:
    header = stack(Envelope)
    header.kind = FRAGMENT
    header.token = request.partner
    size = min(max((request.span.nbytes >> 3) & -LINE, _SMALLEST_FRAGMENT), _LARGEST_FRAGMENT)
    while request.moved < request.span.nbytes:
        header.nbytes = min(request.span.nbytes - request.moved, size)
        position = reserve(inbox, header.nbytes)
        if position == FULL:
            return False
        payload = payload_at(inbox, position, header.nbytes)
        pack_for_others(request.endpoint, payload, request.span, request.moved, header.nbytes)
        announce(inbox, position, header)
        request.moved += header.nbytes
    complete(request)
    return True


@native
def _send_over_network(request: Request, header: Envelope, is_last: bool) -> bool:
    endpoint = request.endpoint
    if not network.has_room(endpoint):
        return False
    tag = header.token if header.kind == PUSHED else NO_TAG
    if header.kind == CTS:
        tag = header.context = network.pulled_tag(endpoint)
        if tag == NO_TAG:
            return False
    network.send_envelope(request, header, request.span, is_last)
    if tag != NO_TAG:
        request.partner = tag
        request.moved = network.leading_bytes(header)
        network.move_payload(request)
    return True


@native
def _take_step(request: Request) -> bool:
    """Send what a request has to send. Return False if it must try again."""
    inbox = request.endpoint.team.peers[request.peer].inbox
    step = request.step
    if step == FRAGMENT:
        return _send_fragments(request, inbox)
    header = request.envelope
    if step == ACK or step == CTS or step == RECALLED:
        header = stack(Envelope)
        header.kind = step
        header.token = request.envelope.token
        header.context = request.address
    is_last = step >= ACK or not header.token
    if not inbox:
        return _send_over_network(request, header, is_last)
    if not put(inbox, header, request.span, 0):
        return False
    if is_last:
        complete(request)
    return True


@native
def emit(request: Request, step: int) -> None:
    """Send a request's next kind of envelope, now or from the backlog."""
    endpoint = request.endpoint
    route = request.peer & (ROUTES - 1)
    request.step = step
    if endpoint.routes[route].first or not _take_step(request):
        push(endpoint.routes[route], request)
        store_relaxed(endpoint.backlog, load_relaxed(endpoint.backlog) | (1 << route))
        store_relaxed(endpoint.chores, 1)


@native
def flush(endpoint: Endpoint) -> bool:
    """Send what the backlog now has room for. Return whether anything went."""
    routes = left = load_relaxed(endpoint.backlog)
    progressed = False
    while routes:
        route = trailing_zeros(routes)
        routes &= routes - 1
        queue = endpoint.routes[route]
        while queue.first:
            request = queue.first
            following = request.later  # a step that succeeds may put the request elsewhere
            moved = request.moved
            if not _take_step(request):
                progressed |= request.moved != moved
                break
            queue.first = following
            progressed = True
        if not queue.first:
            left &= ~(1 << route)
    store_release(endpoint.backlog, left)  # pairs with the load in `send_at_once`
    return progressed


@native
def _may_go_unasked(request: Request, inbox: Inbox) -> bool:
    if inbox:
        return not load_relaxed(inbox.congested)
    unanswered = request.endpoint.unanswered
    route = request.peer & (ROUTES - 1)
    unanswered[route] += Request.SIZE + request.span.nbytes
    return unanswered[route] < _UNANSWERED_BYTES


@native(inline=True)
def note_answer(send: Request) -> None:
    """Note that a send's receiver has answered it, so that later ones may go unasked again."""
    route = send.peer & (ROUTES - 1)
    if send.endpoint.unanswered[route] >= _UNANSWERED_BYTES:
        send.endpoint.unanswered[route] = 0


@native
def start_send(request: Request) -> None:
    """Start a send whose span, peer, context and match word are set."""
    endpoint = request.endpoint
    peer = endpoint.team.peers[request.peer]
    nbytes = request.span.nbytes
    synchronous = request.flags & SYNCHRONOUS != 0
    header = request.envelope
    header.origin = endpoint.id
    header.signature = request.span.signature
    header.context = request.context
    header.match = request.match
    header.nbytes = nbytes
    header.token = request.address
    header.absorbable = False
    request.moved = 0
    tag = NO_TAG if peer.inbox or synchronous else network.pushed_tag(endpoint, peer.index)
    is_eager = _is_eager(endpoint, peer, request.span)
    may_push = tag != NO_TAG and not is_eager and nbytes <= _PUSHED_BYTES
    if is_eager and (synchronous or _may_go_unasked(request, peer.inbox)):
        header.kind = EAGER
        header.token = request.address if synchronous else 0
    elif may_push and _may_go_unasked(request, peer.inbox):
        header.kind = PUSHED
        header.token = tag
    else:
        header.kind = DIRECT if _is_direct(endpoint, peer, request.span) else RTS
        header.absorbable = nbytes <= ABSORB_BYTES and not synchronous
    emit(request, header.kind)


@native
def recall(send: Request) -> None:
    """Have the receiver of an active send end it, though no receive may ever match it."""
    if not send.envelope.token or send.envelope.kind == PUSHED:  # it needs no receive anyway
        return
    notice = new_request(send.endpoint, send, SEND, DETACHED)
    copy_header(notice.envelope, send.envelope)
    notice.envelope.kind = RECALL
    notice.envelope.absorbable = not send.flags & SYNCHRONOUS
    set_span(notice.span, 0, 0)
    notice.peer = send.peer
    notice.context = send.context
    notice.match = send.match
    emit(notice, RECALL)
