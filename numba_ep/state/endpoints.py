"""Endpoints, their teams, and what all teams of a process share."""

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
    Inline,
    Int8s,
    Int32,
    Int32s,
    Int64s,
    Record,
    singleton,
)
from numba_ep.jit.system import MemInfo, new_thread_key
from numba_ep.state import requests
from numba_ep.state.inboxes import EAGER_BYTES, LINE, Inbox

#: A standard send up to this size completes without a receive, while the receiver has room.
ABSORB_BYTES = 64 << 10
#: How much an endpoint keeps of messages that nothing matches, before their senders must wait.
UNMATCHED_BYTES = 64 << 20
#: Destinations share this many queues, so that one full inbox holds up few other messages.
ROUTES = 64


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
    #: Requests that it keeps for its next calls, and how many.
    free: requests.Request
    free_count: int
    #: A meminfo, and how many holds on it share one reference. See `requests.hold_owner`.
    pinned: int
    pins: int
    #: The meminfos to free once the lock is given up, linked through their counts of references.
    dropped: MemInfo
    #: Requests whose drivers wait to be called with no lock held.
    errands: Annotated[requests.Queue, INLINE]
    posted: Annotated[requests.MatchQueue, INLINE]
    unexpected: Annotated[requests.MatchQueue, INLINE]
    #: The messages that matched probes have taken, until they are received.
    claimed: Annotated[requests.MatchQueue, INLINE]
    #: Requests whose children are complete, and unexpected messages that a receive awaits.
    ready: Annotated[requests.Queue, INLINE]
    unmatched_bytes: int
    #: How many unexpected messages could be absorbed, and the one before which none can.
    absorbable: Atomic
    absorb_from: requests.Request
    #: Rises with all work that is done under the lock for other endpoints' messages.
    activity: int
    polls: int
    fruitless: int
    #: Set once an error under the lock has ended the team.
    abandoned: int
    #: The buffered sends that have not been delivered.
    buffered: Atomic
    #: A counter for the layers above, from which they make the ids of contexts.
    contexts_made: Atomic
    #: The handle of its COMM_SELF.
    comm_self: int
    #: Requests with an MPI request in flight.
    watched: Annotated[requests.Queue, INLINE]
    watched_count: int
    #: How many of them have the flag AWAITS_OTHERS.
    watched_barriers: int
    #: The sum of the weights of those that have ended. See `supervision.barriers`.
    barrier_weights: int
    #: A bit for each slot in which it awaits a payload that it has cleared.
    slots: int
    envelopes_sent: int
    envelopes_received: int
    #: For the lazy progress thread: a number that any service changes, and when it last did.
    footprint: int
    served_at: int
    #: How many pieces it has copied for other cores, and whether past the caches is the quicker.
    pieces: int
    streams: int
    routes: Annotated[requests.Queue, Inline(ROUTES)]
    #: The bytes sent over the network on each route since the receiver last answered.
    unanswered: Annotated[Int64s, Inline(ROUTES)]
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
    #: If there are several machines and some have several processes: for each process, the first
    #: of its machine.
    machines: Int32s
    #: The MPI communicator of the team's processes, for the layers above; 0 with one process.
    parent: int
    #: While it is not 0, every sweep calls the MPI library, which one-sided operations need.
    pokes: Atomic
    #: Nanoseconds after which a blocked call raises, or 0.
    timeout: int
    #: With a timeout: when a rank entered a flush of the library's that has not returned, or 0.
    flushing_since: Atomic
    #: Whether the user wants the progress thread; -1 for a lazy one, if it has other processes.
    progress_thread: int
    #: Set while the team is freed: messages that nothing matches are thrown away.
    closing: int
    #: Whether `toint` has given out one of its handles, which a thread of C code could then use.
    is_exported: int
    #: The number of errands that threads have taken on and not finished.
    errands: Atomic
    next: Team


def endpoints_of(team: Team) -> list[Endpoint]:
    """Return a team's endpoints in this process, for Python."""
    return [team.endpoints[index] for index in range(team.count)]


class Process(Record):
    """What all teams of the process share."""

    #: Guards `teams`. A sweep holds it.
    lock: Atomic
    teams: Team
    swept_at: Atomic
    #: How many sweeps of all endpoints have ended.
    sweeps: Atomic
    main_thread: int
    signals_checked_at: int
    #: The key under which each thread keeps the handle of its current endpoint.
    current_key: Int32
    #: The key under which each thread keeps its `Shift`.
    shift_key: Int32
    #: The key under which each thread counts the errands that it is in.
    errand_key: Int32


PROCESS = singleton(Process, "process")
PROCESS.main_thread = threading.main_thread().ident or 0
PROCESS.current_key, PROCESS.shift_key = new_thread_key(), new_thread_key()
PROCESS.errand_key = new_thread_key()
