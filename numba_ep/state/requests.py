"""Requests, their queues, and what a request's driver is asked to do."""

from __future__ import annotations

from typing import Annotated

from numba_ep.buffers.spans import Span
from numba_ep.errors import Site
from numba_ep.jit.records import (
    INLINE,
    Align,
    Atomic32,
    Inline,
    Int8,
    Int32,
    Int64s,
    Record,
)
from numba_ep.state import endpoints
from numba_ep.state.inboxes import LINE, Envelope
from numba_ep.state.pools import new_pool

REQUESTS = new_pool("requests")

# The kinds of request.
SEND, RECEIVE, UNEXPECTED, COMPOUND, POLLED = range(5)
# The states of a request.
INACTIVE, ACTIVE, DONE = range(3)

# A request's flags.
#: A send that completes only once matched.
SYNCHRONOUS = 1
#: A send that copies its data and completes at once.
BUFFERED = 2
PERSISTENT = 4
#: Its span is held, so it outlasts the call.
HELD = 8
#: Nobody waits for it: it is released on completion.
DETACHED = 16
#: A receive whose span is two words, for the address and the size of memory made to measure.
GROWS = 32
#: A receive for which a short message is an error.
EXACT = 64
#: A receive whose status becomes its parent's, or a parent that has such a status.
REPORTS = 128
CANCELLED = 256
#: An unexpected message whose payload is on its way into memory of the endpoint's own.
FILLING = 512
#: A compound request whose driver has more to do once its children are complete.
UNFINISHED = 1024
#: Its driver raised an exception, and `values` holds the `Outcome`.
RAISED = 2048
#: It stands for a barrier in the MPI library, which completes only if the other processes come.
AWAITS_OTHERS = 1 << 16

# What a request's driver, a native `(request, action) -> int`, is asked to do.
#: Get ready for a new start. Under the lock for a compound request, else without.
START = 0
#: Post the next children, under the lock. Return whether there is more to do after them.
ADVANCE = 1
#: Return whether a polled request is complete; with BLOCK, it may wait for that. No lock is held.
POLL, BLOCK = 2, 3
CANCEL = 4
#: Free `payload`, as the request is released. Under the lock.
DISPOSE = 5
#: Do the step for which ADVANCE called `run_unlocked`. No lock is held, so it may run Python.
UNLOCKED = 6


class Request(Site):
    """A send, a receive, a message that nothing has matched yet, or work that a driver does."""

    kind: Int8
    #: The kind of envelope that it has to send next.
    step: Int8
    state: Atomic32
    flags: Int32
    endpoint: endpoints.Endpoint
    #: The compound request that it is a child of; for an unexpected message, its receive.
    parent: Request
    driver: int
    #: Memory that is freed with it.
    staging: int
    problem: Annotated[int, Align(LINE)]
    #: The context, the match word and the mask under which it is in a `MatchQueue`.
    context: int
    match: int
    mask: int
    next: Request
    previous: Request
    entries: Entry
    order: int
    span: Annotated[Span, INLINE]
    #: The other side, as a rank in the team; -1 for PROC_NULL.
    peer: int
    #: Its successor in a `Queue`, or among the free requests.
    later: Request
    #: What a send announces, or what a receive matched.
    envelope: Annotated[Envelope, INLINE]
    #: The bytes that have been sent or received so far.
    moved: int
    #: How the other side names the transfer: its request, or the MPI tag of the payload.
    partner: int
    #: The MPI request in flight.
    mpi: int
    #: The number of children that are not complete.
    pending: int
    #: The driver's own.
    payload: int
    #: The values for the text of `problem`.
    values: Annotated[Int64s, Inline(4)]
    #: The last of this record's handles that became null because its team was freed.
    voided: int


class Queue(Record):
    """Requests in order, linked by `later`."""

    first: Request
    last: Request


class Entry(Record):
    """A request's place in one bucket of a `MatchQueue`'s index, or the bucket's sentinel."""

    next: Entry
    previous: Entry
    request: Request
    key: int


class MatchQueue(Record):
    """Receives or unexpected messages in order. It has an index once a search has been long."""

    first: Request
    last: Request
    length: int
    appended: int
    buckets: Entry
    bucket_count: int
