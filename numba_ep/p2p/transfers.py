"""Sends and receives, in every mode and form."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, narrow
from numba_ep.buffers.spans import Span, pack, set_span, unpack
from numba_ep.engine.comms import enter
from numba_ep.engine.delivery import fits, start_receive
from numba_ep.engine.helping import haste
from numba_ep.engine.inbox import consume, payload_of, peek
from numba_ep.engine.matching import matches
from numba_ep.engine.outbox import send_at_once, start_send
from numba_ep.engine.posting import (
    address_receive,
    address_send,
    new_compound,
    receive_child,
    send_child,
)
from numba_ep.engine.requests import complete, new_request, obtain
from numba_ep.engine.waiting import SPINS_PER_RELAX
from numba_ep.errors import fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_relaxed, relax, stack, store_relaxed
from numba_ep.jit.records import NULL
from numba_ep.kernels.tags import encode_match, match_mask
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG, PROC_NULL
from numba_ep.p2p.completion import finish
from numba_ep.p2p.statuses import no_process, report_message
from numba_ep.passthrough.messages import pass_exchange, pass_transfer
from numba_ep.state import roles
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.inboxes import EAGER, Envelope
from numba_ep.state.locks import unlock
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.requests import (
    BUFFERED,
    DETACHED,
    DONE,
    GROWS,
    HELD,
    INACTIVE,
    PERSISTENT,
    RECEIVE,
    REPORTS,
    SEND,
    SYNCHRONOUS,
    Request,
)
from numba_ep.supervision.failure import acquire

TAG_UB = 2**31 - 1
#: The `peer` of a request to or from PROC_NULL.
NOBODY = -1
_FLAGS = SYNCHRONOUS | BUFFERED | PERSISTENT | HELD | GROWS
_BAD_RANK = problem(MPI.ERR_RANK, "rank {0} is not one of the {1} that it can reach")
BAD_TAG = problem(MPI.ERR_TAG, f"tag {{0}} is not from 0 to {TAG_UB}")


@native(inline=True)
def destination(comm: Comm, dest: int, tag: int) -> int:
    """Check where a message goes. Return that rank of the team, or NOBODY."""
    if not 0 <= tag <= TAG_UB:
        fail(comm, BAD_TAG, tag)
    if 0 <= dest < comm.peer_count:
        return endpoint_at(comm.peers, dest)
    if dest != PROC_NULL:
        fail(comm, _BAD_RANK, dest, comm.peer_count)
    return NOBODY


@native(inline=True)
def pattern_mask(comm: Comm, source: int, tag: int) -> int:
    """Check what a receive or a probe asks for, and return its mask."""
    if not 0 <= tag <= TAG_UB and tag != ANY_TAG:
        fail(comm, BAD_TAG, tag)
    if not 0 <= source < comm.peer_count and source != ANY_SOURCE and source != PROC_NULL:
        fail(comm, _BAD_RANK, source, comm.peer_count)
    return match_mask(source == ANY_SOURCE, tag == ANY_TAG)


@native
def _copy_aside(request: Request, copy: Span, span: Span) -> None:
    """Describe in `copy` a copy of a span, which lasts as long as the request."""
    request.staging = obtain(request.endpoint, span.nbytes)
    pack(request.staging, span, 0, span.nbytes)
    set_span(copy, request.staging, span.nbytes)
    copy.signature = span.signature


@native
def _start_buffered(request: Request) -> None:
    send = new_request(request.endpoint, request, SEND, BUFFERED | DETACHED)
    _copy_aside(send, send.span, request.span)
    address_send(send, request.peer, request.context, request.match, send.span)
    fetch_add(request.endpoint.buffered, 1)
    start_send(send)
    complete(request)


@native(inline=True)
def start_transfer(request: Request) -> None:
    """Under the lock, start a send or a receive that has been addressed."""
    if request.peer == NOBODY:
        request.envelope.match = no_process()
        request.envelope.nbytes = 0
        complete(request)
    elif request.kind == RECEIVE:
        start_receive(request)
    elif request.flags & BUFFERED:
        _start_buffered(request)
    else:
        start_send(request)


@native(inline=True)
def _launch(request: Request, comm: Comm, status: int) -> int:
    """Start a new request and give up the lock. Return it, or wait if the call is blocking."""
    if request.flags & PERSISTENT:
        store_relaxed(request.state, INACTIVE)
    else:
        start_transfer(request)
    unlock(comm.endpoint.lock)
    return request.word if request.flags & HELD else finish(request, comm, status)


@native
def _post_send(comm: Comm, call: int, peer: int, match: int, span: Span) -> int:
    acquire(comm.endpoint, comm)
    request = new_request(comm.endpoint, comm, SEND, call & _FLAGS)
    address_send(request, peer, comm.id, match, span)
    return _launch(request, comm, 0)


@native(nogil=True)
def send(
    word: roles.Comm, call: roles.Call, buffer: Buffer, dest: roles.Dest, tag: roles.SendTag
) -> None:
    """A blocking send."""
    comm = enter(word, call)
    narrow(comm, buffer, False)
    if comm.is_passthrough:
        pass_transfer(comm, call, buffer, False, dest, tag, 0)
        return
    peer = destination(comm, dest, tag)
    match = encode_match(comm.rank, tag)
    if peer == NOBODY:
        return
    if call & SYNCHRONOUS or not send_at_once(comm.endpoint, peer, comm.id, match, buffer):
        _post_send(comm, call, peer, match, buffer)


@native(nogil=True, brief=True, keeps=True)
def isend(
    word: roles.Comm, call: roles.Call, buffer: Buffer, dest: roles.Dest, tag: roles.SendTag
) -> int:
    """A nonblocking or persistent send."""
    comm = enter(word, call)
    narrow(comm, buffer, False)
    if comm.is_passthrough:
        return pass_transfer(comm, call, buffer, False, dest, tag, 0)
    peer = destination(comm, dest, tag)
    match = encode_match(comm.rank, tag)
    endpoint = comm.endpoint
    if peer != NOBODY and not call & (SYNCHRONOUS | PERSISTENT):
        acquire(endpoint, comm)
        if send_at_once(endpoint, peer, comm.id, match, buffer):
            request = new_request(endpoint, comm, SEND, 0)
            store_relaxed(request.state, DONE)
            unlock(endpoint.lock)
            return request.word
        unlock(endpoint.lock)
    return _post_send(comm, call, peer, match, buffer)


@native(inline=True)
def next_envelope(endpoint: Endpoint, spins: int) -> Envelope:
    """Under the lock, return the next envelope if nothing is ahead of it and it comes soon."""
    if endpoint.posted.length | endpoint.unexpected.length | load_relaxed(endpoint.chores):
        return NULL
    envelope = peek(endpoint.inbox)
    while not envelope and spins > 0:
        relax()
        spins -= SPINS_PER_RELAX * haste()
        envelope = peek(endpoint.inbox)
    return envelope


@native(inline=True)
def receive_at_once(
    endpoint: Endpoint, context: int, match: int, mask: int, span: Span, status: int, spins: int,
    exact: bool,
) -> bool:  # fmt: skip
    """Under the lock, take the next message with no request, if it is the one and comes soon."""
    inbox = endpoint.inbox
    envelope = next_envelope(endpoint, spins)
    if not envelope:
        return False
    if envelope.kind != EAGER or envelope.token or not fits(envelope, span.nbytes, span.signature):
        return False
    if exact and envelope.nbytes != span.nbytes:
        return False
    if not matches(context, match, mask, envelope.context, envelope.match):
        return False
    unpack(span, 0, payload_of(inbox, envelope), envelope.nbytes)
    if status:
        report_message(envelope, status)
    consume(inbox, envelope)
    return True


@native(inline=True)
def _post_receive(
    comm: Comm, call: int, span: Span, source: int, tag: int, mask: int, status: int
) -> int:
    request = new_request(comm.endpoint, comm, RECEIVE, call & _FLAGS)
    address_receive(request, comm.id, encode_match(source, tag), mask, span)
    if source == PROC_NULL:
        request.peer = NOBODY
    return _launch(request, comm, status)


@native(inline=True)
def _receive_now(
    comm: Comm, call: int, span: Span, source: int, tag: int, mask: int, status: int
) -> None:
    endpoint = comm.endpoint
    match = encode_match(source, tag)
    acquire(endpoint, comm)
    plain = source != PROC_NULL and not call & GROWS
    if plain and receive_at_once(
        endpoint, comm.id, match, mask, span, status, endpoint.spins, False
    ):
        unlock(endpoint.lock)
    else:
        _post_receive(comm, call & GROWS, span, source, tag, mask, status)


@native(nogil=True)
def receive(
    word: roles.Comm,
    call: roles.Call,
    buffer: Buffer,
    source: roles.Source,
    tag: roles.RecvTag,
    status: roles.Status,
) -> None:
    """A blocking receive."""
    comm = enter(word, call)
    narrow(comm, buffer, True)
    if comm.is_passthrough:
        pass_transfer(comm, call, buffer, True, source, tag, status)
    else:
        _receive_now(comm, call, buffer, source, tag, pattern_mask(comm, source, tag), status)


@native(nogil=True, brief=True, keeps=True)
def ireceive(
    word: roles.Comm, call: roles.Call, buffer: Buffer, source: roles.Source, tag: roles.RecvTag
) -> int:
    """A nonblocking or persistent receive."""
    comm = enter(word, call)
    narrow(comm, buffer, True)
    if comm.is_passthrough:
        return pass_transfer(comm, call, buffer, True, source, tag, 0)
    mask = pattern_mask(comm, source, tag)
    acquire(comm.endpoint, comm)
    return _post_receive(comm, call, buffer, source, tag, mask, 0)


@native
def _exchange(
    word: int, call: int, sent: Buffer, dest: int, sendtag: int, received: Buffer, source: int,
    recvtag: int, status: int,
) -> int:  # fmt: skip
    comm = enter(word, call)
    narrow(comm, sent, False)
    narrow(comm, received, True)
    if comm.is_passthrough:
        return pass_exchange(comm, call, sent, dest, sendtag, received, source, recvtag, status)
    peer = destination(comm, dest, sendtag)
    mask = pattern_mask(comm, source, recvtag)
    match = encode_match(comm.rank, sendtag)
    held = call & HELD
    gone = peer == NOBODY or send_at_once(comm.endpoint, peer, comm.id, match, sent)
    if gone and not held:
        _receive_now(comm, call, received, source, recvtag, mask, status)
        return 0
    acquire(comm.endpoint, comm)
    if gone:
        return _post_receive(comm, held, received, source, recvtag, mask, 0)
    request = new_compound(comm.endpoint, comm, REPORTS, 0, 0)
    request.envelope.match = no_process()
    request.envelope.nbytes = 0
    request.pending = 1
    if sent == received:
        copy = stack(Span)
        _copy_aside(request, copy, sent)
        send_child(request, peer, comm.id, match, copy, 0)
    else:
        send_child(request, peer, comm.id, match, sent, held)
    if source != PROC_NULL:
        receive_child(
            request, comm.id, encode_match(source, recvtag), mask, received, held | REPORTS
        )
    request.pending -= 1
    if not request.pending:
        complete(request)
    unlock(comm.endpoint.lock)
    return request.word if held else finish(request, comm, status)


@native(nogil=True, keeps=HELD)
def exchange(
    word: roles.Comm, call: roles.Call, sent: Buffer, dest: roles.Dest, sendtag: roles.SendTag,
    received: Buffer, source: roles.Source, recvtag: roles.RecvTag, status: roles.Status,
) -> int:  # fmt: skip
    """`Sendrecv` and `Isendrecv`."""
    return _exchange(word, call, sent, dest, sendtag, received, source, recvtag, status)


@native(nogil=True, keeps=HELD)
def replace(
    word: roles.Comm, call: roles.Call, buffer: Buffer, dest: roles.Dest, sendtag: roles.SendTag,
    source: roles.Source, recvtag: roles.RecvTag, status: roles.Status,
) -> int:  # fmt: skip
    """`Sendrecv_replace` and `Isendrecv_replace`."""
    return _exchange(word, call, buffer, dest, sendtag, buffer, source, recvtag, status)
