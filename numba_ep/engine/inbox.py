"""An endpoint's inbox: any thread of the machine puts, and the holder of its lock takes.

A position counts envelopes and payload lines together, so one atomic step reserves both. An
envelope is published by its stamp, which is one more than its count. A payload never wraps.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span, pack
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    compare_exchange,
    load_acquire,
    load_relaxed,
    prefetch_to_write,
    store_release,
)
from numba_ep.jit.records import NULL
from numba_ep.state.inboxes import (
    BODY_BYTES,
    FRAGMENT,
    INBOX_LINES,
    INBOX_SLOTS,
    LINE,
    Envelope,
    Inbox,
)
from numba_ep.state.locks import wake

_COUNT_BITS = 31
_COUNT_MASK = (1 << _COUNT_BITS) - 1
#: A sender asks for the line of the envelope this far ahead, so that a burst never stalls.
_AHEAD = 4
FULL = -1


@native(inline=True)
def carried(envelope: Envelope) -> int:
    """Return the bytes of payload that travel with an envelope."""
    return envelope.nbytes if envelope.kind <= FRAGMENT else 0


@native(inline=True)
def _lines(nbytes: int) -> int:
    return (nbytes + LINE - 1) >> 6 if nbytes > BODY_BYTES else 0


@native(inline=True)
def _first_line(position: int, lines: int) -> int:
    left = INBOX_LINES - (position & (INBOX_LINES - 1))
    return (position + left if lines > left else position) & _COUNT_MASK


@native(inline=True)
def _stamp(position: int) -> int:
    return ((position >> _COUNT_BITS) + 1) & _COUNT_MASK


@native(inline=True)
def _after(position: int, nbytes: int) -> int:
    lines = _lines(nbytes)
    return (_stamp(position) << _COUNT_BITS) | (
        (_first_line(position, lines) + lines) & _COUNT_MASK
    )


@native(inline=True)
def _fits(tail: int, head: int) -> bool:
    envelopes = ((tail >> _COUNT_BITS) - (head >> _COUNT_BITS)) & _COUNT_MASK
    return envelopes <= INBOX_SLOTS and (tail - head) & _COUNT_MASK <= INBOX_LINES


@native(inline=True)
def _envelope_at(inbox: Inbox, position: int) -> Envelope:
    return inbox.envelopes[(position >> _COUNT_BITS) & (INBOX_SLOTS - 1)]


@native(inline=True)
def payload_at(inbox: Inbox, position: int, nbytes: int) -> int:
    """Return the address of a position's payload."""
    if nbytes <= BODY_BYTES:
        return _envelope_at(inbox, position).body.address
    line = _first_line(position, _lines(nbytes)) & (INBOX_LINES - 1)
    return inbox.payloads.address + line * LINE


@native(inline=True)
def reserve(inbox: Inbox, nbytes: int) -> int:
    """Return a position that the caller must publish, or FULL."""
    while True:
        tail = load_relaxed(inbox.tail)
        after = _after(tail, nbytes)
        # Either load orders our writes after the reads that `consume` released, the first
        # through the sender that stored it.
        if not _fits(after, load_acquire(inbox.known_head)):
            head = load_acquire(inbox.head)
            if not _fits(after, head):
                if tail == load_relaxed(inbox.tail):
                    return FULL
                continue
            store_release(inbox.known_head, head)
        if compare_exchange(inbox.tail, tail, after):
            return tail


@native(inline=True)
def copy_header(target: Envelope, header: Envelope) -> None:
    """Copy all of an envelope but its stamp and its body."""
    target.kind = header.kind
    target.absorbable = header.absorbable
    target.origin = header.origin
    target.signature = header.signature
    target.context = header.context
    target.match = header.match
    target.nbytes = header.nbytes
    target.token = header.token


@native(inline=True)
def announce(inbox: Inbox, position: int, header: Envelope) -> None:
    """Hand over a reserved position whose payload is in place."""
    envelope = _envelope_at(inbox, position)
    copy_header(envelope, header)
    store_release(envelope.stamp, _stamp(position))  # pairs with the load in `peek`
    prefetch_to_write(_envelope_at(inbox, position + (_AHEAD << _COUNT_BITS)).address)
    wake(inbox)


@native(inline=True)
def publish(inbox: Inbox, position: int, header: Envelope, data: Span, offset: int) -> None:
    """Fill a reserved position, with a payload from `offset` in `data`."""
    nbytes = carried(header)
    if nbytes:
        pack(payload_at(inbox, position, nbytes), data, offset, nbytes)
    announce(inbox, position, header)


@native(inline=True)
def put(inbox: Inbox, header: Envelope, data: Span, offset: int) -> bool:
    """Reserve and publish. Return False if the inbox is full."""
    position = reserve(inbox, carried(header))
    if position == FULL:
        return False
    publish(inbox, position, header, data, offset)
    return True


@native(inline=True)
def peek(inbox: Inbox) -> Envelope:
    """Return the next envelope, or NULL. Without the lock, that is only a hint."""
    head = load_relaxed(inbox.head)
    envelope = _envelope_at(inbox, head)
    return envelope if load_acquire(envelope.stamp) == _stamp(head) else NULL


@native(inline=True)
def payload_of(inbox: Inbox, envelope: Envelope) -> int:
    """Return the address of the payload of the envelope that `peek` gave."""
    return payload_at(inbox, load_relaxed(inbox.head), carried(envelope))


@native(inline=True)
def consume(inbox: Inbox, envelope: Envelope) -> None:
    """Give the envelope that `peek` gave, and its payload, back to the senders."""
    after = _after(load_relaxed(inbox.head), carried(envelope))
    store_release(inbox.head, after)  # pairs with the load in `reserve`
