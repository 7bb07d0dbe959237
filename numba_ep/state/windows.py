"""The records of windows, and their handles."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.spans import Span
from numba_ep.errors import Site, fail, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import (
    INLINE,
    OWN_LINE,
    Align,
    Atomic,
    Int8,
    Int32,
    Int64s,
    Record,
)
from numba_ep.jit.system import allocate_lines, free
from numba_ep.libmpi import PROC_NULL
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint, Team
from numba_ep.state.inboxes import LINE
from numba_ep.state.pools import CAPACITY, clear, find, give_back, new_pool, take
from numba_ep.state.requests import Request

CREATED, ALLOCATED = MPI.WIN_FLAVOR_CREATE, MPI.WIN_FLAVOR_ALLOCATE
DYNAMIC, SHARED = MPI.WIN_FLAVOR_DYNAMIC, MPI.WIN_FLAVOR_SHARED

#: The kinds of RMA operation that move data. From ACCUMULATE on they are atomic.
PUT, GET, ACCUMULATE, FETCH, SWAP = range(5)
#: Requests to a server that have a reply, as the accesses do.
FIND_REGION, FORGET_REGIONS, PING, STOP = range(5, 9)
#: Notices to a server, which have none.
LOCK, UNLOCK, REVIEW_CLAIMS, ATTEND = range(9, 13)
#: The tags of a window's messages.
OPERATION_TAG, OPERAND_TAG, REPLY_TAG, GRANT_TAG, POST_TAG, COMPLETE_TAG, TURN_TAG = range(7)
HAS_PUT, HAS_UPDATED = 1, 2

_UNIFIED = MPI.WIN_UNIFIED
WINDOWS = new_pool("windows")
_NULL = problem(MPI.ERR_WIN, "the window is null, or it or its team has been freed")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another window; a process can have {0}")
_BAD_RANK = problem(MPI.ERR_RANK, "rank {0} is not one of the window's {1}")


class Operation(Record):
    """What an origin wants of a target. It is also the header of the message that says so."""

    kind: Int8
    #: The code of the reduction, or the mode of the lock.
    op: Int8
    element: Int8
    origin: Int32
    #: The size of an element.
    itemsize: int
    #: Which bytes of the target's memory it concerns. For UNLOCK, `offset` is the ticket.
    offset: int
    nbytes: int
    #: In a message: how much follows, and how much of that is the layout of the target's bytes.
    operand_bytes: int
    layout_bytes: int


class Access(Operation):
    """An operation that has passed its checks, with what only its origin needs."""

    call: int
    rank: int
    #: The target's bytes, as if its memory began at address 0.
    place: Annotated[Span, INLINE]
    #: If `place` has a layout: the library's handle of the target's datatype, or 0 if the
    #: library cannot use that; and the count, or 0 if the access does not fill so many.
    datatype: int
    count: int
    #: What is written or combined, and where what was there goes. Either may be NULL.
    operand: Span
    result: Span
    reducer: int


class Lock(Record):
    """One of the locks that users take, and its queue. `arbitration` has the rules."""

    busy: Atomic
    #: How many hold it, and in which mode.
    holders: int
    mode: int
    #: The ends of the queue of claims, as 1 more than their ranks, or 0.
    first: Int32
    last: Int32
    #: How many claims in the queue have a mode that can be shared.
    sharers: int
    #: The ticket of whoever enters now, and how many holders have an earlier one.
    generation: int
    elders: int
    #: The door: when it closes, for how long, when it opens again, and since when it has, or 0.
    closes_at: int
    patience: int
    opens_at: int
    opened_at: int


class Claim(Record):
    """A rank's request for a lock of some guard in this segment. It has one at a time."""

    #: Set when it is worth asking again.
    is_called: Annotated[Atomic, Align(LINE)]
    mode: int
    is_queued: int
    #: As 1 more than their ranks: the next claim in the queue, and in the server's list.
    next: int
    next_remote: int


class Region(Record):
    """Memory that is attached to a dynamic window."""

    next: Region
    start: int
    nbytes: int
    #: Whether it is attached to the library's window too.
    is_exposed: int
    owner: int


class Guard(Record):
    """The locks of one target, in memory that all origins that can address it share."""

    #: Held during each atomic access.
    busy: Annotated[Atomic, OWN_LINE]
    #: Held while `regions` is used.
    listing: Atomic
    regions: Region
    lock: Annotated[Lock, INLINE, OWN_LINE]
    #: Rank 0's keeps `Lock_all` and exclusive locks apart.
    gate: Annotated[Lock, INLINE, OWN_LINE]
    #: How often its addressable origins have called `Complete`.
    completions: Annotated[Atomic, OWN_LINE]


class Memory(Record):
    """A rank's memory, as it tells the others when the window is made."""

    base: int
    size: int
    unit: int
    #: Its meminfo, which means something only where the memory is addressable.
    owner: int
    #: How to find the segment, if this rank has made one.
    segment: int
    #: The address of that rank's `Window`.
    window: int


class Route(Record):
    """Where a rank's memory is in the library's windows."""

    #: 1 more than the index of the library's window, or 0 if the memory is in none.
    layer: int
    start: int


class Target(Memory):
    """What an origin knows of one rank, which may be itself."""

    #: NULL if it is remote.
    guard: Guard
    #: The highest displacement in its memory, or -1.
    last: int
    #: Whether a `Lock` or a `Start` lets this rank access it now.
    open: Int32
    #: Whether a `Start` names it whose `Post` has yet to be received.
    awaited: Int32
    #: If it is addressable: its place among those that are, and its last `Post` that was seen.
    index: Int32
    last_post: Int32
    #: The operations in messages to it that have no reply yet. Written under the endpoint's lock.
    pending: Atomic
    #: The mode in which this rank has locked it, or 0.
    lock: Int32
    #: 1 more than its position in `LibraryState.unflushed`, or 0.
    unflushed: Int32
    #: The tickets of that lock and, if it is exclusive, of the gate.
    ticket: int
    gate_ticket: int
    #: Whether a notice has been sent to it.
    is_notified: Int32
    #: Whether it remembers regions that this rank has attached.
    knows_regions: Int32
    #: Its regions that this rank remembers. They are good while the two counts are equal.
    regions: Region
    detaches_seen: int
    detaches: Atomic
    #: The library's window that has its memory, or 0, and where the memory starts in it.
    handle: int
    start: int
    #: Of the accesses through the library that are not flushed: their `Stage` list, their bytes,
    #: their number, and a displacement that one of them has.
    stages: int
    unflushed_bytes: int
    unflushed_accesses: int
    touched: int
    #: Whether one of them is a `Put` for which the library's flush does not wait.
    is_hasty: int
    #: Until when its process has been asked to keep calling the library.
    attends_until: int


class OriginState(Record):
    """A rank's access epochs, and its operations that are under way."""

    #: Whether a fence or `Lock_all` lets it access every target now.
    open: int
    #: The sum of the targets' `pending`.
    pending: Atomic
    #: Which of HAS_PUT and HAS_UPDATED it has done with stores since its last full fence.
    unfenced: int
    #: Counts the calls of which a polling loop may consist.
    ticks: int
    fenced: int
    #: The mode in which `Lock_all` holds it, or 0.
    lock_all: int
    gate_ticket: int
    #: How many targets it has locked. Its threads may lock different ones at once.
    locks: Atomic
    #: Held while one of its threads has its `Claim` in use.
    claiming: Atomic
    #: Between `Start` and `Complete`: the targets.
    started: Int64s
    started_count: int


class TargetState(Record):
    """A rank's memory, its exposure epoch, and its server."""

    #: Meminfos: of the guards and any allocated memory, and of the array that `Create` was given.
    segment: int
    array: int
    #: In the segment, one for each rank.
    claims: Claim
    #: In the segment, a row for each addressable origin, which counts each target's `Post` to it.
    posts: int
    row_bytes: int
    is_posted: int
    #: Until `Wait`: the guard's `completions` that it needs, and the receive of the remote ones.
    completions: int
    exposure: Request
    #: Where its server receives operations, if it has remote origins, and what that is doing.
    mailbox: Operation
    step: int
    #: What an accumulate that the server is applying has fetched.
    fetched: int
    #: The first remote origin that waits for a lock here, as 1 more than its rank.
    claimants: int


class LibraryState(Record):
    """A rank's use of the library: of a pass-through window, or of those that back its own."""

    #: The handle of a pass-through window, else 0.
    passthrough: int
    #: Whether the accumulates are the library's.
    accumulates: int
    #: The handles of the backing windows, and how many there are.
    layers: Int64s
    layer_count: int
    route: Annotated[Route, INLINE]
    #: Guards `unflushed`, the targets' `regions`, and what they note of unflushed accesses.
    lock: Atomic
    #: Held by the thread that is flushing, which completes its fellow threads' accesses too.
    flushing: Atomic
    #: The ranks with accesses that are not flushed.
    unflushed: Int64s
    unflushed_count: int
    #: For how many more times a target is asked to call the library, which has seemed to need it.
    reminders: int


class Window(Site):
    """One endpoint's view of a window, or a pass-through window."""

    size: int
    targets: Target
    endpoint: Endpoint
    team: Team
    #: A communicator of its own, whose context its messages have.
    comm: Comm
    as_origin: Annotated[OriginState, INLINE]
    library: Annotated[LibraryState, INLINE]
    flavor: int
    model: int
    #: Whether Python has anything to clean up when it is freed.
    is_noted: int
    #: Where `Shared_query` puts a result that is not among `targets`.
    answer: Annotated[Memory, INLINE]
    as_target: Annotated[TargetState, INLINE, OWN_LINE]


@native(inline=True)
def find_window(word: int) -> Window:
    """Return the window of a handle, or NULL."""
    return Window(find(WINDOWS, Window.SIZE, word).address)


@native(inline=True)
def enter_window(word: int, call: int) -> Window:
    """Begin a call: return its window, which is also the `Site` of its errors."""
    win = find_window(word)
    if not win:
        fail_call(call, -1, _NULL)
    win.call = call
    return win


@native
def blank_window(call: int, rank: int, size: int, flavor: int) -> Window:
    """Return a window with a handle, zeroed targets and nothing else."""
    win = Window(take(WINDOWS, Window.SIZE).address)
    if not win:
        fail_call(call, -1, _TOO_MANY, CAPACITY)
    clear(win, Window.SIZE)
    win.call = call
    win.rank = rank
    win.size = size
    win.flavor = flavor
    win.model = _UNIFIED
    win.targets = Target(allocate_lines(size * (Target.SIZE + 8)))
    win.library.unflushed = Int64s(win.targets[size].address)
    return win


@native
def discard_window(win: Window) -> None:
    """Undo `blank_window`."""
    free(win.targets)
    give_back(WINDOWS, win)


@native(inline=True)
def is_target(win: Window, rank: int) -> bool:
    """Return False for PROC_NULL, and raise for any other rank that the window lacks."""
    if 0 <= rank < win.size:
        return True
    if rank != PROC_NULL:
        fail(win, _BAD_RANK, rank, win.size)
    return False
