"""Envelopes and inboxes, which all processes of a machine can address."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.records import (
    OWN_LINE,
    Atomic,
    Atomic32,
    Inline,
    Int8,
    Int8s,
    Int32,
    Record,
)

LINE = 64
INBOX_SLOTS = 1024
INBOX_LINES = 4096
#: A payload up to this size shares its envelope's cache line.
BODY_BYTES = 16
#: A payload up to this size travels with its envelope.
EAGER_BYTES = 4096

# The kinds of envelope. The first two carry data.
#: A whole message. With a token, the sender awaits an ACK.
EAGER = 0
#: The next part of a message that was cleared.
FRAGMENT = 1
#: A message in this process, which the receiver copies from the request that the token names.
DIRECT = 2
#: A message whose payload follows, unasked, as an MPI message. The token is its tag.
PUSHED = 3
#: Ready to send: a message whose payload follows once the receiver has answered with CTS.
RTS = 4
#: Clear to send.
CTS = 5
#: The send that the token names is complete.
ACK = 6
#: The send that the token names was cancelled. If nothing has matched its message, the receiver
#: absorbs that if this envelope says that it may, and otherwise drops it and answers RECALLED.
RECALL = 7
RECALLED = 8


class Envelope(Record):
    """One cache line that announces a message, or answers one."""

    stamp: Atomic32
    kind: Int8
    #: Whether the receiver may complete the send before it has a receive for it.
    absorbable: Int8
    #: The sender, as a rank in the team.
    origin: Int32
    signature: Int32
    context: int
    match: int
    nbytes: int
    token: int
    body: Annotated[Int8s, Inline(BODY_BYTES)]


class Inbox(Record):
    """An endpoint's ring of envelopes and ring of payloads. Other processes map it too."""

    tail: Annotated[Atomic, OWN_LINE]
    #: What `head` was when a sender last looked, so that senders seldom take its cache line.
    known_head: Atomic
    head: Annotated[Atomic, OWN_LINE]
    #: The futex on which the endpoint sleeps.
    asleep: Annotated[Atomic32, OWN_LINE]
    #: Set while the endpoint keeps `UNMATCHED_BYTES` or more.
    congested: Atomic32
    envelopes: Annotated[Envelope, Inline(INBOX_SLOTS), OWN_LINE]
    payloads: Annotated[Int8s, Inline(INBOX_LINES * LINE)]
