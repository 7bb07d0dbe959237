"""Carries envelopes and payloads to other machines, as messages of the MPI library.

Messages for an endpoint travel on its lane. Envelopes are found with `Improbe`, since MPICH over
UCX can lose a posted any-source receive. The library is never given a buffer that is too short.

No message stays unmatched in the library for longer than it takes to read the envelope before it.
Libfabric keeps only 64 unmatched messages of a connection, and then stops reading from it, so a
payload that waited there for its receive would hold up every later message between two processes.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep import libmpi
from numba_ep.buffers.spans import Span, pack, unpack
from numba_ep.engine.inbox import carried, copy_header
from numba_ep.engine.requests import complete, new_request, obtain, pop, push
from numba_ep.errors import LIBRARY_ERROR
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack, trailing_zeros
from numba_ep.jit.records import INLINE, NULL, Int32s, Int64s, Record
from numba_ep.jit.system import free
from numba_ep.kernels.tags import (
    ENVELOPE,
    PULLED_PAYLOAD,
    PUSHED_PAYLOAD,
    SLOT_BITS,
    decode_tag,
    encode_tag,
)
from numba_ep.libmpi import ANY_SOURCE, HANDLES, Status
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.inboxes import BODY_BYTES, EAGER_BYTES, LINE, PUSHED, Envelope
from numba_ep.state.requests import AWAITS_OTHERS, COMPOUND, DETACHED, SEND, Request
from numba_ep.supervision.failure import abandon

_isend, _irecv = map(libmpi.function, ("Isend", "Irecv"))
_test, _improbe, _mrecv = map(libmpi.function, ("Test", "Improbe", "Mrecv"))
_iprobe = libmpi.function("Iprobe")
_HEADER_BYTES = LINE - BODY_BYTES
#: Payloads travel in pieces of this size. That bounds staging memory, and shows a waiting
#: endpoint that its transfer is moving, so that it does not sleep.
_PIECE_BYTES = 2 << 20
#: With this many MPI requests in flight, an endpoint's further envelopes wait in its backlog.
_MOST_IN_FLIGHT = 512
_TESTS_PER_POLL = 8
NO_TAG = -1


class _Results(Record):
    """What the library fills in."""

    flag: Annotated[Int32s, INLINE]
    handle: Annotated[Int64s, INLINE]
    status: Annotated[Status, INLINE]


@native(inline=True)
def _check(endpoint: Endpoint, code: int) -> None:
    if code:
        abandon(endpoint, LIBRARY_ERROR, code)


@native(inline=True)
def _lane(endpoint: Endpoint, index: int) -> int:
    return endpoint.team.lanes[index % endpoint.team.lane_count]


@native
def _is_complete(endpoint: Endpoint, mpi: int) -> bool:
    results = stack(_Results)
    results.handle[0] = mpi
    _check(endpoint, _test(results.handle, results.flag, results.status))
    return results.flag[0] != 0


@native
def watch(request: Request, mpi: int) -> None:
    """Have `test_watched` go on with a request once one of the library's is complete."""
    request.mpi = mpi
    push(request.endpoint.watched, request)
    request.endpoint.watched_count += 1
    request.endpoint.watched_barriers += request.flags & AWAITS_OTHERS != 0


@native(inline=True)
def has_room(endpoint: Endpoint) -> bool:
    """Tell whether another envelope may be sent."""
    return endpoint.watched_count < _MOST_IN_FLIGHT


@native(inline=True)
def leading_bytes(envelope: Envelope) -> int:
    """Return how much of a message travels with its envelope.

    Libraries send unasked what is just short of a power of two. With its start taken off, the
    payload of a message of that very size needs no round trip either.
    """
    return EAGER_BYTES if envelope.kind == PUSHED else carried(envelope)


@native
def send_envelope(request: Request, header: Envelope, data: Span, is_last: bool) -> None:
    """Send an envelope to a request's peer. If `is_last`, the request completes with it."""
    endpoint = request.endpoint
    peer = endpoint.team.peers[request.peer]
    nbytes = leading_bytes(header)
    parcel = Envelope(obtain(endpoint, _HEADER_BYTES + nbytes))
    copy_header(parcel, header)
    pack(parcel.body.address, data, 0, nbytes)
    results = stack(_Results)
    tag = encode_tag(peer.index, ENVELOPE, 0)
    lane = _lane(endpoint, peer.index)
    size = _HEADER_BYTES + nbytes
    _check(endpoint, _isend(parcel, size, HANDLES.byte, peer.process, tag, lane, results.handle))
    endpoint.envelopes_sent += 1
    if _is_complete(endpoint, results.handle[0]):
        free(parcel)
        if is_last:
            complete(request)
        return
    carrier = new_request(endpoint, request, COMPOUND, DETACHED)
    carrier.staging = parcel.address
    if is_last:
        carrier.parent = request
        request.pending = 1
    watch(carrier, results.handle[0])


@native
def receive_envelope(endpoint: Endpoint) -> Envelope:
    """Return the next envelope, whose payload starts at its body, or NULL."""
    results = stack(_Results)
    tag = encode_tag(endpoint.index, ENVELOPE, 0)
    lane = _lane(endpoint, endpoint.index)
    _check(endpoint, _improbe(ANY_SOURCE, tag, lane, results.flag, results.handle, results.status))
    if not results.flag[0]:
        return NULL
    room = _HEADER_BYTES + EAGER_BYTES
    _check(endpoint, _mrecv(endpoint.landing, room, HANDLES.byte, results.handle, results.status))
    endpoint.envelopes_received += 1
    return Envelope(endpoint.landing.address)


@native
def poke(communicator: int, tag: int = 0) -> None:
    """Let the MPI library make progress."""
    results = stack(_Results)
    _iprobe(ANY_SOURCE, tag, communicator, results.flag, results.status)


@native
def pulled_tag(endpoint: Endpoint) -> int:
    """Take a slot for a payload that an endpoint clears. Return its tag, or NO_TAG."""
    slot = trailing_zeros(~endpoint.slots)
    if slot == (1 << SLOT_BITS):
        return NO_TAG
    endpoint.slots |= 1 << slot
    return encode_tag(endpoint.index, PULLED_PAYLOAD, slot)


@native(inline=True)
def pushed_tag(endpoint: Endpoint, receiver: int) -> int:
    """Return the tag of payloads that go unasked to the endpoint of that index, or NO_TAG.

    With the lane it names both endpoints, so such payloads arrive in the order of their envelopes.
    """
    slot = receiver // endpoint.team.lane_count
    return NO_TAG if slot >> SLOT_BITS else encode_tag(endpoint.index, PUSHED_PAYLOAD, slot)


@native(inline=True)
def _piece(request: Request) -> int:
    return min(request.envelope.nbytes - request.moved, _PIECE_BYTES)


@native
def move_payload(request: Request) -> None:
    """Start the next piece of a payload, from `moved` on, under the tag in `partner`."""
    endpoint = request.endpoint
    peer = endpoint.team.peers[request.peer]
    span = request.span
    size = _piece(request)
    data = span.data + request.moved
    if span.layout or request.problem:
        if not request.staging:
            request.staging = obtain(endpoint, size)
        data = request.staging
    results = stack(_Results)
    handle = results.handle
    tag = request.partner
    if request.kind != SEND:
        lane = _lane(endpoint, endpoint.index)
        code = _irecv(data, size, HANDLES.byte, peer.process, tag, lane, handle)
    else:
        if span.layout:
            pack(data, span, request.moved, size)
        lane = _lane(endpoint, peer.index)
        code = _isend(data, size, HANDLES.byte, peer.process, tag, lane, handle)
    _check(endpoint, code)
    watch(request, handle[0])


@native
def _finish_piece(request: Request) -> None:
    size = _piece(request)
    if request.kind != SEND and request.span.layout and not request.problem:
        unpack(request.span, request.moved, request.staging, size)
    request.moved += size
    if request.moved < request.envelope.nbytes:
        move_payload(request)
        return
    if request.span.layout or request.problem:
        free(request.staging)
        request.staging = 0
    _, kind, slot = decode_tag(request.partner)
    if kind == PULLED_PAYLOAD and request.kind != SEND:
        request.endpoint.slots &= ~(1 << slot)
    complete(request)


@native
def test_watched(endpoint: Endpoint) -> bool:
    """Test some of the MPI requests in flight, in rotation. Return whether any was complete."""
    found = False
    misses = min(endpoint.watched_count, _TESTS_PER_POLL)
    while misses and endpoint.watched.first:
        request = pop(endpoint.watched)
        if not _is_complete(endpoint, request.mpi):
            push(endpoint.watched, request)
            misses -= 1
            continue
        found = True
        endpoint.watched_count -= 1
        if request.flags & AWAITS_OTHERS:
            endpoint.watched_barriers -= 1
            endpoint.barrier_weights += request.match
        if request.kind == COMPOUND:
            complete(request)
        else:
            _finish_piece(request)
    return found
