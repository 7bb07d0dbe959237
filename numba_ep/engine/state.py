"""The records of the engine, and the constants that their fields hold."""

from __future__ import annotations

import threading
from typing import Annotated

from numba_ep.buffers.spans import Span
from numba_ep.errors import Site
from numba_ep.jit.records import (
    INLINE,
    OWN_LINE,
    Align,
    Atomic,
    Atomic32,
    Inline,
    Int8,
    Int8s,
    Int32,
    Int32s,
    Int64s,
    Record,
    singleton,
)
from numba_ep.jit.system import new_thread_key
from numba_ep.kernels.ranks import Row

LINE = 64
INBOX_SLOTS = 1024
INBOX_LINES = 4096
#: A payload up to this size shares its envelope's cache line.
BODY_BYTES = 16
#: A payload up to this size travels with its envelope.
EAGER_BYTES = 4096
#: A standard send up to this size completes without a receive, while the receiver has room.
ABSORB_BYTES = 64 << 10
#: How much an endpoint keeps of messages that nothing matches, before their senders must wait.
UNMATCHED_BYTES = 64 << 20
#: Destinations share this many queues, so that one full inbox holds up few other messages.
ROUTES = 64
SEAT_BYTES = 2688

# The kinds of envelope. The first two carry data.
#: A whole message. With a token, the sender awaits an ACK.
EAGER = 0
#: The next part of a message that was cleared.
FRAGMENT = 1
#: A message in this process, which the receiver copies from the request that the token names.
DIRECT = 2
#: A message whose payload follows as an MPI message. The token is its tag.
PUSHED = 3
#: A message whose payload follows once the receiver has answered with CLEAR.
OFFER = 4
CLEAR = 5
#: The send that the token names is complete.
ACK = 6

# The kinds of request.
SEND, RECEIVE, ARRIVAL, COMPOUND, POLLED = range(5)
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
#: An arrival whose payload is on its way into memory of the endpoint's own.
FILLING = 512
#: A compound request whose driver has more to do once its children are complete.
UNFINISHED = 1024
#: Its driver raised an exception, and `values` holds the `Outcome`.
RAISED = 2048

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
    #: Its seats in the collectives of the whole team, if that is on one machine.
    seats: Annotated[Int8s, Inline(SEAT_BYTES), OWN_LINE]
    envelopes: Annotated[Envelope, Inline(INBOX_SLOTS), OWN_LINE]
    payloads: Annotated[Int8s, Inline(INBOX_LINES * LINE)]


class Request(Site):
    """A send, a receive, a message that nothing has matched yet, or work that a driver does."""

    kind: Int8
    #: The kind of envelope that it has to send next.
    step: Int8
    state: Atomic32
    flags: Int32
    endpoint: Endpoint
    #: The compound request that it is a child of; for an arrival, the receive that awaits it.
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
    """Receives or arrivals in order. It has an index once a search has been long."""

    first: Request
    last: Request
    length: int
    appended: int
    buckets: Entry
    bucket_count: int


class CopyJob(Record):
    """A large copy out of an endpoint's buffer, in which that endpoint may take part."""

    #: The chunks that nobody has taken, as `first << 32 | end`.
    unclaimed: Atomic
    helped: Atomic
    taken: Atomic
    helper_from_front: int
    target: Span
    source: Span
    nbytes: int
    chunk: int


class Blocked(Record):
    """What an endpoint last showed of a long wait. It is stale unless `seen_at` is recent."""

    seen_at: int
    call: int
    rank: int
    #: The context of the call's communicator, or -1.
    context: int
    #: Whether it is a probe, and for what.
    probes: int
    match: int


class Endpoint(Record):
    """One rank of a team, in this process."""

    lock: Annotated[Atomic, OWN_LINE]
    team: Team
    inbox: Inbox
    #: Its rank in the team, and its index in the process.
    id: int
    index: int
    #: How many times a wait looks before it does anything else. 0 if cores are short.
    spins: int
    #: Nonzero if there may be work even though the inbox is empty.
    chores: Atomic
    #: A bit for each of `routes` that is not empty.
    backlog: Atomic
    free: Request
    posted: Annotated[MatchQueue, INLINE]
    arrived: Annotated[MatchQueue, INLINE]
    #: Requests whose children are complete, and arrivals that a receive awaits.
    ready: Annotated[Queue, INLINE]
    unmatched_bytes: int
    #: How many arrivals could be absorbed, and the one before which none can.
    absorbable: Atomic
    absorb_from: Request
    #: Rises with all work that is done under the lock for other endpoints' messages.
    activity: int
    polls: int
    fruitless: int
    #: Set once an error under the lock has ended the team.
    abandoned: int
    #: The buffered sends that have not been delivered.
    buffered: Atomic
    #: A counter for the layers above, from which they make the ids of contexts.
    contexts_made: int
    #: Requests with an MPI request in flight.
    watched: Annotated[Queue, INLINE]
    watched_count: int
    #: A bit for each payload slot in use, by kind of MPI message.
    slots: Annotated[Int64s, Inline(4)]
    envelopes_sent: int
    envelopes_received: int
    blocked: Annotated[Blocked, INLINE]
    routes: Annotated[Queue, Inline(ROUTES)]
    #: The bytes sent over the network on each route since a send last waited for its receiver.
    unanswered: Annotated[Int64s, Inline(ROUTES)]
    #: Its track in the timeline, or 0.
    track: int
    landing: Annotated[Int8s, Inline(EAGER_BYTES + LINE), Align(LINE)]
    job: Annotated[CopyJob, INLINE, OWN_LINE]


class Peer(Record):
    """How to reach one endpoint of the team. With no inbox, it is on another machine."""

    inbox: Inbox
    process: Int32
    index: Int32


class Team(Site):
    """This process's part of a team."""

    #: 0, or 1 more than the rank whose failure ended the team, or than a reason in `failure`.
    failed: Atomic
    endpoints: Endpoint
    count: int
    #: The handle of each local endpoint's communicator.
    comms: Int64s
    peers: Peer
    size: int
    process: int
    processes: int
    #: The MPI communicators that carry messages between machines, if there are several.
    lanes: Int64s
    lane_count: int
    #: The MPI communicator of the team's processes, for the layers above; 0 with one process.
    parent: int
    #: While it is not 0, waits call the MPI library, which one-sided operations need.
    pokes: Atomic
    #: Nanoseconds after which a blocked call raises, or 0.
    timeout: int
    #: Whether the user wants the progress thread; -1 leaves that to the windows.
    progress_thread: int
    #: Set while the team is freed: messages that nothing matches are thrown away.
    closing: int
    #: The number of threads that are in the slow part of a wait.
    lingering: Atomic
    next: Team


def endpoints_of(team: Team) -> list[Endpoint]:
    """Return a team's endpoints in this process, for Python."""
    return [team.endpoints[index] for index in range(team.count)]


class RankMap(Record):
    """The ranks of a group, shared by all that use it in this process. It never changes."""

    #: The meminfo that counts its users.
    owner: int
    size: int
    rows: Row
    #: The number of processes that have ranks.
    nodes: int
    #: The ranks, by node and then in order. Those of node n start at `members[starts[n]]`.
    members: Int32s
    starts: Int32s
    #: Whether the ranks of each process follow on one another.
    contiguous: int


class Context(Record):
    """What the endpoints of one process share of a communicator."""

    references: Atomic
    group: RankMap
    #: The other group of an intercommunicator.
    remote: RankMap
    #: Both groups of an intercommunicator, in an order on which they agree.
    both: RankMap
    #: For the collectives: one block of memory, which it owns.
    board: Atomic


class Neighbours(Record):
    """One rank's edges in a topology, in the order of their blocks. A negative rank is nobody."""

    source_count: int
    destination_count: int
    sources: Int64s
    destinations: Int64s
    #: 1 for a Cartesian topology, whose edges come in pairs of opposite directions.
    is_grid: int
    #: CART, GRAPH or DIST_GRAPH.
    kind: int
    #: A grid's sizes, then its periods. A graph's `index`, then its `edges`. For a distributed
    #: graph, 1 if it has weights, then those of the sources and of the destinations.
    details: Int64s
    detail_count: int


class Comm(Site):
    """One endpoint's view of a communicator, or an ordinary MPI communicator."""

    #: Whether it is an ordinary communicator, which has `handle` and no `context`.
    foreign: Int8
    is_inter: Int8
    #: Whether Python keeps attributes, hints or a name for it.
    has_notes: Int8
    endpoint: Endpoint
    #: Even, and the same on all ranks. Collectives use `id + 1`.
    id: int
    #: The ranks that messages can go to.
    peers: Row
    peer_count: int
    size: int
    context: Context
    team: Team
    handle: int
    #: Its edges, if it has a topology. They are one block of memory, which it owns.
    neighbours: Neighbours
    #: For the collectives: the context's board, and counts of its meetings and its schedules.
    board: Annotated[int, OWN_LINE]
    meetings: int
    sequence: int
    persistents: int
    #: Set while a thread is in a collective on it.
    in_use: Atomic
    #: How many times `Idup` has been called on it.
    idups: int


class Process(Record):
    """What all teams of the process share."""

    #: Guards `teams`. A sweep holds it.
    lock: Atomic
    teams: Team
    swept_at: Atomic
    #: The waiter that polls the MPI library for all, and when it last did.
    poller: Atomic
    polled_at: Atomic
    main_thread: int
    signals_checked_at: int
    #: The key under which each thread keeps the handle of its current endpoint.
    current_key: Int32
    #: The key under which each thread keeps its `Shift`.
    shift_key: Int32


PROCESS = singleton(Process, "process")
PROCESS.main_thread = threading.main_thread().ident or 0
PROCESS.current_key, PROCESS.shift_key = new_thread_key(), new_thread_key()
