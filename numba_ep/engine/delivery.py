"""The receiving side: matches each envelope, and brings its payload into the receive's buffer.

A message that nothing matches is *unexpected*. To *absorb* one is to fetch its payload into
the endpoint's own memory, which completes the send.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import agree, mismatch
from numba_ep.buffers.spans import set_span, unpack
from numba_ep.engine import matching, network
from numba_ep.engine.copying import copy_from_sibling
from numba_ep.engine.inbox import copy_header
from numba_ep.engine.outbox import emit, note_answer
from numba_ep.engine.requests import complete, new_request, obtain, release, set_problem
from numba_ep.errors import problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, load_relaxed, store_relaxed
from numba_ep.jit.records import NULL, Int64s
from numba_ep.kernels.tags import decode_match
from numba_ep.state.endpoints import UNMATCHED_BYTES, Endpoint
from numba_ep.state.inboxes import (
    ACK,
    BODY_BYTES,
    CTS,
    DIRECT,
    EAGER,
    FRAGMENT,
    PUSHED,
    RECALL,
    RECALLED,
    RTS,
    Envelope,
)
from numba_ep.state.requests import (
    CANCELLED,
    DETACHED,
    EXACT,
    FILLING,
    GROWS,
    RECEIVE,
    UNEXPECTED,
    Request,
)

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
        trouble = mismatch(_MISMATCH, envelope.signature, span.signature)
        set_problem(receive, trouble, envelope.signature, span.signature, source)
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
        request.moved = network.leading_bytes(envelope)
        if wanted:
            unpack(request.span, 0, data, request.moved)
        network.move_payload(request)
    elif envelope.kind == RTS and wanted:
        emit(request, CTS)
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
def _make_room(message: Request, nbytes: int) -> None:
    data = message.envelope.body.address
    if nbytes > BODY_BYTES:
        data = message.staging = obtain(message.endpoint, nbytes)
    set_span(message.span, data, nbytes)
    _account(message.endpoint, nbytes)


@native
def _absorb(message: Request, data: int = 0) -> None:
    """`data` is what came with the envelope, unless the message has kept that."""
    if message.envelope.kind != EAGER:
        _make_room(message, message.envelope.nbytes)
    message.flags |= FILLING
    _fetch(message, data or message.span.data)


@native
def _keep(endpoint: Endpoint, envelope: Envelope, data: int) -> None:
    message = new_request(endpoint, endpoint.team, UNEXPECTED, DETACHED)
    copy_header(message.envelope, envelope)
    message.context = envelope.context
    message.match = envelope.match
    message.mask = -1
    _account(endpoint, Request.SIZE)
    _make_room(message, envelope.nbytes if envelope.kind == EAGER else 0)
    copy_bytes(message.span.data, data, message.span.nbytes)
    matching.append(endpoint.unexpected, message)
    if envelope.kind == PUSHED:  # its payload may not wait in the library
        _absorb(message, data)
    elif envelope.absorbable:
        store_relaxed(endpoint.absorbable, load_relaxed(endpoint.absorbable) + 1)
        if not endpoint.absorb_from:
            endpoint.absorb_from = message


@native
def _stop_offering(message: Request) -> None:
    """Note that an unexpected message will not be absorbed from now on."""
    endpoint = message.endpoint
    if message.envelope.absorbable:
        message.envelope.absorbable = False
        store_relaxed(endpoint.absorbable, load_relaxed(endpoint.absorbable) - 1)
    if endpoint.absorb_from == message:
        endpoint.absorb_from = message.next if load_relaxed(endpoint.absorbable) else NULL


@native
def absorb_all(endpoint: Endpoint) -> bool:
    """Absorb what may be absorbed, while there is room. Return whether there was anything."""
    absorbed = False
    while endpoint.absorb_from and endpoint.unmatched_bytes < UNMATCHED_BYTES:
        message = endpoint.absorb_from
        wanted = message.envelope.absorbable
        _stop_offering(message)
        if wanted:
            _absorb(message)
            absorbed = True
    return absorbed


@native
def claim(message: Request) -> None:
    """Take an unexpected message out of matching, for a receive or for a matched probe."""
    _stop_offering(message)
    matching.remove(message.endpoint.unexpected, message)


@native
def hand_over(message: Request, receive: Request) -> None:
    """Give a claimed unexpected message to a receive, as soon as it is not being filled."""
    if message.flags & FILLING:
        message.parent = receive
        return
    _deliver(receive, message.envelope, message.span.data)
    _account(message.endpoint, -Request.SIZE - message.span.nbytes)
    release(message)


@native(inline=True)
def start_receive(receive: Request) -> None:
    """Start a receive whose span, context, match word and mask are set."""
    endpoint = receive.endpoint
    message = matching.first_match(
        endpoint.unexpected, receive.context, receive.match, receive.mask
    )
    if message:
        receive.order = 0
        claim(message)
        hand_over(message, receive)
    else:
        matching.append(endpoint.posted, receive)


@native
def discard_unexpected(endpoint: Endpoint) -> None:
    """Throw away the messages that nothing matches, which completes their sends."""
    while endpoint.unexpected.first:
        message = endpoint.unexpected.first
        sink = new_request(endpoint, message, RECEIVE, DETACHED)
        set_span(sink.span, 0, 0)
        claim(message)
        hand_over(message, sink)


@native
def _find_recalled(message: Request, notice: Envelope) -> Request:
    """Return the message that a RECALL is about, from this one on in its queue, or NULL."""
    while message:
        envelope = message.envelope
        is_same = envelope.token == notice.token and envelope.origin == notice.origin
        if is_same and not message.flags & FILLING:
            break
        message = message.next
    return message


@native
def _answer_recall(endpoint: Endpoint, notice: Envelope) -> None:
    oldest = matching.first_match(endpoint.unexpected, notice.context, notice.match, -1)
    message = _find_recalled(oldest, notice)
    if not message:
        message = _find_recalled(endpoint.claimed.first, notice)
        if message:  # a probe has matched it, so it is too late to drop it
            _absorb(message)
    elif notice.absorbable:
        _stop_offering(message)
        _absorb(message)
    else:
        claim(message)
        _account(endpoint, -Request.SIZE - message.span.nbytes)
        message.kind = RECEIVE  # which is released once it has answered
        message.peer = notice.origin
        emit(message, RECALLED)


@native
def _continue_send(send: Request, answer: Envelope) -> None:
    note_answer(send)
    if answer.kind != CTS:
        if answer.kind == RECALLED:
            send.flags |= CANCELLED
        complete(send)
        return
    send.partner = answer.context
    if send.endpoint.team.peers[send.peer].inbox:
        emit(send, FRAGMENT)
    else:
        network.move_payload(send)


@native
def _continue_transfer(endpoint: Endpoint, envelope: Envelope, data: int) -> None:
    request = Request(envelope.token)
    if envelope.kind == FRAGMENT:
        unpack(request.span, request.moved, data, envelope.nbytes)
        request.moved += envelope.nbytes
        if request.moved == request.envelope.nbytes:
            complete(request)
    elif envelope.kind == RECALL:
        _answer_recall(endpoint, envelope)
    else:
        _continue_send(request, envelope)


@native(inline=True)
def handle(endpoint: Endpoint, envelope: Envelope, data: int) -> None:
    """Act on an envelope, whose payload is at `data`."""
    if envelope.kind == FRAGMENT or envelope.kind >= CTS:
        _continue_transfer(endpoint, envelope, data)
        return
    receive = matching.first_match(endpoint.posted, envelope.context, envelope.match, -1)
    if receive:
        matching.remove(endpoint.posted, receive)
        _deliver(receive, envelope, data)
    else:
        _keep(endpoint, envelope, data)
