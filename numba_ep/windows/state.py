"""The records of windows, and their handles."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.errors import Site, fail, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import zero_bytes
from numba_ep.jit.records import INLINE, OWN_LINE, Atomic, Int8, Int32, Int64s, Record
from numba_ep.jit.system import allocate_lines
from numba_ep.libmpi import PROC_NULL
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint, Team
from numba_ep.state.inboxes import EAGER_BYTES
from numba_ep.state.pools import CAPACITY, find, new_pool, take
from numba_ep.state.requests import Request

CREATED, ALLOCATED = MPI.WIN_FLAVOR_CREATE, MPI.WIN_FLAVOR_ALLOCATE
DYNAMIC, SHARED = MPI.WIN_FLAVOR_DYNAMIC, MPI.WIN_FLAVOR_SHARED

# The kinds of order. The first five are accesses, and from ACCUMULATE on those are atomic.
PUT, GET, ACCUMULATE, FETCH, SWAP, LOCK, UNLOCK, WAKE, IS_ATTACHED, STOP = range(10)
# The tags of a window's messages.
ORDER_TAG, OPERAND_TAG, REPLY_TAG, POST_TAG, COMPLETE_TAG = range(5)
HAS_PUT, HAS_UPDATED = 1, 2

_UNIFIED = MPI.WIN_UNIFIED
WINDOWS = new_pool("windows")
_NULL = problem(MPI.ERR_WIN, "the window is null, or it or its team has been freed")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another window; a process can have {0}")
_BAD_RANK = problem(MPI.ERR_RANK, "rank {0} is not one of the window's {1}")


class Order(Record):
    """What an origin wants of a target. In a message, a small operand follows it."""

    kind: Int8
    #: The code of the operation, or the mode of the lock.
    op: Int8
    element: Int8
    origin: Int32
    itemsize: int
    #: Which bytes of the target's memory it concerns.
    offset: int
    nbytes: int
    operand_bytes: int


#: A longer operand is a message of its own.
SMALL_OPERAND = EAGER_BYTES - Order.SIZE


class Tickets(Record):
    """A fair lock for two kinds of holder: how many of each have asked, and how many have left."""

    asked: Atomic
    left: Atomic


class Region(Record):
    """Memory that is attached to a dynamic window."""

    next: Region
    start: int
    nbytes: int
    owner: int


class Guard(Record):
    """The locks of one target, in memory that all its near origins can address."""

    #: Held during each atomic access, and while `regions` is used.
    busy: Annotated[Atomic, OWN_LINE]
    regions: Region
    #: The user's lock on this target.
    lock: Annotated[Tickets, INLINE, OWN_LINE]
    #: Rank 0's keeps `Lock_all` and exclusive locks apart.
    gate: Annotated[Tickets, INLINE]
    #: How many near and far origins wait for either.
    near_waiters: Atomic
    far_waiters: Atomic


class Target(Record):
    """What one rank knows of another, or of itself."""

    #: NULL if it is far.
    guard: Guard
    base: int
    size: int
    unit: int
    #: The highest displacement in its memory, or -1.
    last: int
    #: Whether a `Lock` or a `Start` lets this rank access it now.
    open: int
    #: The orders to it that are not complete. Written under the endpoint's lock.
    pending: Atomic
    #: The mode in which this rank has locked it, or 0.
    lock: Int32
    #: Whether a `Start` names it whose `Post` has yet to be received.
    awaited: Int32
    #: The meminfo of its memory, if it is near.
    owner: int
    #: While the window is made: how to find the segment, if this rank has made one.
    segment: int
    #: As a far origin that waits for a lock here: the mode, its ticket and the next such origin.
    claim: int
    ticket: int
    next_claimant: Target
    #: On a pass-through window: the `Stage` list of the buffers that the library may still use.
    stages: int


class Window(Site):
    """One endpoint's view of a window, or a pass-through window."""

    #: The library's handle of a pass-through window, else 0.
    handle: Annotated[int, OWN_LINE]
    size: int
    targets: Target
    #: Whether a fence or `Lock_all` lets it access every target now.
    open: int
    #: The sum of the targets' `pending`.
    pending: Atomic
    #: Which of HAS_PUT and HAS_UPDATED it has done to near targets since its last full fence.
    unfenced: int
    #: Counts the calls of which a polling loop may consist.
    ticks: int
    endpoint: Endpoint
    team: Team
    #: A communicator of its own, whose context its messages have.
    comm: Comm
    flavor: int
    model: int
    #: Meminfos: of the guards and any allocated memory, and of the array that `Create` was given.
    segment: int
    array: int
    fenced: int
    #: The mode in which `Lock_all` holds it, or 0.
    lock_all: int
    #: How many targets it has locked, and how many of them exclusively.
    locks: int
    exclusive_locks: int
    #: Between `Start` and `Complete`: the targets.
    started: Int64s
    started_count: int
    #: Between `Post` and `Wait`: the request that receives the origins' `Complete`.
    exposure: Request
    #: Where its server receives orders, if it has far origins; and the kind of message it awaits.
    mailbox: Order
    awaits: int
    claimants: Target
    #: Whether Python has anything to clean up when it is freed.
    is_noted: int
    #: On a pass-through window: guards the targets' `stages`, and counts those that have any.
    staging: Atomic
    staged: int
    #: Where `Shared_query` puts a result that is not among `targets`.
    answer: Annotated[Target, INLINE]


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
    zero_bytes(win.address + 8, Window.SIZE - 8)
    win.call = call
    win.rank = rank
    win.size = size
    win.flavor = flavor
    win.model = _UNIFIED
    win.targets = Target(allocate_lines(size * Target.SIZE))
    return win


@native(inline=True)
def is_target(win: Window, rank: int) -> bool:
    """Return False for PROC_NULL, and raise for any other rank that the window lacks."""
    if 0 <= rank < win.size:
        return True
    if rank != PROC_NULL:
        fail(win, _BAD_RANK, rank, win.size)
    return False
