"""The receiving side: matches each envelope, and brings its payload into the receive's buffer.

A message that nothing matches becomes an *arrival*. To *absorb* one is to fetch its payload into
the endpoint's own memory, which completes the send.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import agree
from numba_ep.buffers.spans import set_span, unpack
from numba_ep.engine import matching, network
from numba_ep.engine.copying import copy_from_sibling
from numba_ep.engine.inbox import copy_header
from numba_ep.engine.outbox import emit
from numba_ep.engine.requests import complete, new_request, obtain, release, set_problem
from numba_ep.engine.state import (
    ACK,
    ARRIVAL,
    BODY_BYTES,
    CLEAR,
    DETACHED,
    DIRECT,
    EAGER,
    EXACT,
    FILLING,
    FRAGMENT,
    GROWS,
    OFFER,
    PUSHED,
    RECEIVE,
    UNMATCHED_BYTES,
    Endpoint,
    Envelope,
    Request,
)
from numba_ep.errors import problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, load_relaxed, store_relaxed
from numba_ep.jit.records import NULL, Int64s
from numba_ep.kernels.tags import decode_match

_TRUNCATED = problem(
    MPI.ERR_TRUNCATE, "a message of {0} bytes from rank {2} does not fit in a buffer of {1} bytes"
)
_SHORT = problem(MPI.ERR_COUNT, "rank {2} gives {0} bytes where this rank expects {1}")
_MISMATCH = problem(
    MPI.ERR_TYPE, "rank {2} sent {0:signature}, but the receive buffer holds {1:signature}"
)


@native(inline=True)
def fits(envelope: Envelope, nbytes: int, signature: int) -> bool:
    """Tell whether a message may land in a buffer of this size and signature."""
    return envelope.nbytes <= nbytes and agree(envelope.signature, signature)


@native
def _examine(receive: Request) -> None:
    """Make room for a message, or note what is wrong with it."""
    envelope = receive.envelope
    span = receive.span
    source, _ = decode_match(envelope.match)
    if receive.flags & GROWS:
        cell = Int64s(span.data)
        cell[0] = span.data = obtain(receive.endpoint, envelope.nbytes)
        cell[1] = span.nbytes = envelope.nbytes
    elif envelope.nbytes and not agree(envelope.signature, span.signature):
        set_problem(receive, _MISMATCH, envelope.signature, span.signature, source)
    elif envelope.nbytes > span.nbytes:
        set_problem(receive, _TRUNCATED, envelope.nbytes, span.nbytes, source)
    elif envelope.nbytes < span.nbytes and receive.flags & EXACT:
        set_problem(receive, _SHORT, envelope.nbytes, span.nbytes, source)


@native
def _fetch(request: Request, data: int) -> None:
    """Bring the payload of a request's envelope into its span, and answer the sender."""
    envelope = request.envelope
    wanted = not request.problem and envelope.nbytes != 0
    request.peer = envelope.origin
    request.moved = 0
    if envelope.kind == PUSHED:
        request.partner = envelope.token
        network.move_payload(request)
    elif envelope.kind == OFFER and wanted:
        emit(request, CLEAR)
    else:
        if envelope.kind == DIRECT and wanted:
            send = Request(envelope.token)
            copy_from_sibling(request.endpoint, request.span, send.endpoint, send.span)
        elif wanted:
            unpack(request.span, 0, data, envelope.nbytes)
        if envelope.token:
            emit(request, ACK)
        else:
            complete(request)


@native(inline=True)
def _deliver(receive: Request, envelope: Envelope, data: int) -> None:
    copy_header(receive.envelope, envelope)
    span = receive.span
    if (
        receive.flags & GROWS
        or envelope.nbytes != span.nbytes
        or envelope.signature != span.signature
    ):
        _examine(receive)
    if envelope.kind == EAGER and not envelope.token and not receive.problem:
        unpack(span, 0, data, envelope.nbytes)
        complete(receive)
    else:
        _fetch(receive, data)


@native
def _account(endpoint: Endpoint, nbytes: int) -> None:
    endpoint.unmatched_bytes += nbytes
    congested = endpoint.unmatched_bytes >= UNMATCHED_BYTES
    if congested != load_relaxed(endpoint.inbox.congested):
        store_relaxed(endpoint.inbox.congested, congested)


@native
def _make_room(arrival: Request, nbytes: int) -> None:
    data = arrival.envelope.body.address
    if nbytes > BODY_BYTES:
        data = arrival.staging = obtain(arrival.endpoint, nbytes)
    set_span(arrival.span, data, nbytes)
    _account(arrival.endpoint, nbytes)


@native
def _keep(endpoint: Endpoint, envelope: Envelope, data: int) -> None:
    arrival = new_request(endpoint, endpoint.team, ARRIVAL, DETACHED)
    copy_header(arrival.envelope, envelope)
    arrival.context = envelope.context
    arrival.match = envelope.match
    arrival.mask = -1
    _account(endpoint, Request.SIZE)
    _make_room(arrival, envelope.nbytes if envelope.kind == EAGER else 0)
    copy_bytes(arrival.span.data, data, arrival.span.nbytes)
    matching.append(endpoint.arrived, arrival)
    if envelope.absorbable:
        store_relaxed(endpoint.absorbable, load_relaxed(endpoint.absorbable) + 1)
        if not endpoint.absorb_from:
            endpoint.absorb_from = arrival


@native
def _stop_offering(arrival: Request) -> None:
    """Note that an arrival will not be absorbed from now on."""
    endpoint = arrival.endpoint
    if arrival.envelope.absorbable:
        arrival.envelope.absorbable = False
        store_relaxed(endpoint.absorbable, load_relaxed(endpoint.absorbable) - 1)
    if endpoint.absorb_from == arrival:
        endpoint.absorb_from = arrival.next if load_relaxed(endpoint.absorbable) else NULL


@native
def _absorb(arrival: Request) -> None:
    _make_room(arrival, arrival.envelope.nbytes)
    arrival.flags |= FILLING
    _fetch(arrival, 0)


@native
def absorb_all(endpoint: Endpoint) -> bool:
    """Absorb what may be absorbed, while there is room. Return whether there was anything."""
    absorbed = False
    while endpoint.absorb_from and endpoint.unmatched_bytes < UNMATCHED_BYTES:
        arrival = endpoint.absorb_from
        wanted = arrival.envelope.absorbable
        _stop_offering(arrival)
        if wanted:
            _absorb(arrival)
            absorbed = True
    return absorbed


@native
def claim(arrival: Request) -> None:
    """Take an arrival out of matching, for a receive or for a matched probe."""
    _stop_offering(arrival)
    matching.remove(arrival.endpoint.arrived, arrival)


@native
def hand_over(arrival: Request, receive: Request) -> None:
    """Give a claimed arrival to a receive, as soon as it is not being filled."""
    if arrival.flags & FILLING:
        arrival.parent = receive
        return
    _deliver(receive, arrival.envelope, arrival.span.data)
    _account(arrival.endpoint, -Request.SIZE - arrival.span.nbytes)
    release(arrival)


@native(inline=True)
def start_receive(receive: Request) -> None:
    """Start a receive whose span, context, match word and mask are set."""
    endpoint = receive.endpoint
    arrival = matching.first_match(endpoint.arrived, receive.context, receive.match, receive.mask)
    if arrival:
        receive.order = 0
        claim(arrival)
        hand_over(arrival, receive)
    else:
        matching.append(endpoint.posted, receive)


@native
def discard_arrivals(endpoint: Endpoint) -> None:
    """Throw away the messages that nothing matches, which completes their sends."""
    while endpoint.arrived.first:
        arrival = endpoint.arrived.first
        sink = new_request(endpoint, arrival, RECEIVE, DETACHED)
        set_span(sink.span, 0, 0)
        claim(arrival)
        hand_over(arrival, sink)


@native
def _continue_transfer(envelope: Envelope, data: int) -> None:
    request = Request(envelope.token)
    if envelope.kind == ACK:
        complete(request)
    elif envelope.kind == FRAGMENT:
        unpack(request.span, request.moved, data, envelope.nbytes)
        request.moved += envelope.nbytes
        if request.moved == request.envelope.nbytes:
            complete(request)
    else:
        request.partner = envelope.context
        if request.endpoint.team.peers[request.peer].inbox:
            emit(request, FRAGMENT)
        else:
            network.move_payload(request)


@native(inline=True)
def handle(endpoint: Endpoint, envelope: Envelope, data: int) -> None:
    """Act on an envelope, whose payload is at `data`."""
    if envelope.kind == FRAGMENT or envelope.kind >= CLEAR:
        _continue_transfer(envelope, data)
        return
    receive = matching.first_match(endpoint.posted, envelope.context, envelope.match, -1)
    if receive:
        matching.remove(endpoint.posted, receive)
        _deliver(receive, envelope, data)
    else:
        _keep(endpoint, envelope, data)
