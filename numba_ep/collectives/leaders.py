"""The library's communicators for the collectives of a communicator that spans machines.

The first rank of each process is its *leader*, and the only one that calls the library. The library
wants nonblocking collectives in one order everywhere, and schedules reach theirs in any order. So
each schedule takes a ticket as it starts, and waits for its turn.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.engine.network import watch
from numba_ep.engine.requests import make_ready, new_child
from numba_ep.errors import LIBRARY_ERROR
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    call_c,
    fetch_add,
    items_from,
    load_relaxed,
    stack,
    store_relaxed,
)
from numba_ep.jit.records import INLINE, NULL, Atomic, Inline, Int64s, Record, singleton
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.state.comms import Comm
from numba_ep.state.rankmaps import local_rank_at, process_at
from numba_ep.state.requests import AWAITS_OTHERS, COMPOUND, Request
from numba_ep.supervision.barriers import name_and_weight
from numba_ep.supervision.failure import abandon_call

#: Each takes two of the library's communicators, of which MPICH has 2,044 for the whole program.
_MOST_LEADERS = 128
#: For `Create_group` on the team's parent. Windows use the next.
_TAG = 32766
_comm_free, _request_free, _start = map(libmpi.function, ("Comm_free", "Request_free", "Start"))


class Leaders(Record):
    """What the leader has of the library. All but `users` and `tickets` is under its lock."""

    #: The communicator, and each schedule that has a `LibraryCall`.
    users: Atomic
    #: The library's communicators: for nonblocking calls; and for blocking and persistent ones,
    #: which are made in the order of the program and so cannot take turns with the others.
    handles: Annotated[Int64s, Inline(2)]
    may_block: int
    #: How many collectives the library has been given, for the tests.
    calls: int
    #: How many tickets have been taken, and how many have had their turn.
    tickets: int
    served: int
    waiting: LibraryCall
    #: What its barriers show to the search for a deadlock.
    name: int
    weight: int


class LibraryCall(Record):
    """A schedule's one call of the library."""

    leaders: Leaders
    function: int
    count: int
    words: Annotated[Int64s, Inline(12)]
    #: Where the library puts its request. A persistent one is made once, and stays.
    handle: Annotated[Int64s, INLINE]
    is_persistent: int
    is_blocking: int
    is_barrier: int
    ticket: int
    #: While it waits for its turn: its schedule's request, and the next that waits.
    request: Request
    next: LibraryCall


class _Making(Record):
    count: Atomic
    survives_failures: int


_MAKING = singleton(_Making, "leaders")
#: Held by the thread that makes communicators or windows of the library's. Open MPI can hang when
#: two threads of a process do so at once.
MAKING_TURN = singleton(Atomic, "making_turn")


def never_block_in_library() -> None:
    """From now on, make communicators whose calls can be ended when another process fails."""
    _MAKING.survives_failures = True


@native(inline=True)
def is_leader(comm: Comm) -> bool:
    """Tell whether a rank is the first of its process."""
    return not local_rank_at(comm.peers, comm.rank)


@native(inline=True)
def has_room_for_leaders() -> bool:
    """Tell whether this process may take more of the library's communicators."""
    return load_relaxed(_MAKING.count) < _MOST_LEADERS


@callback
def _make_communicators(address: int, record: int) -> int:
    comm, leaders = Comm(address), Leaders(record)
    ranks, parent = comm.context.group, libmpi.from_handle(MPI.Intracomm, comm.team.parent)
    firsts = (ranks.members[ranks.starts[index]] for index in range(ranks.process_count))
    everyone = parent.Get_group()
    processes = [process_at(ranks.rows, rank) for rank in firsts]
    group = everyone.Incl(processes)
    made: list[MPI.Intracomm] = []
    try:
        made.append(parent.Create_group(group, _TAG))
        made.append(made[0].Dup())
    except MPI.Exception:  # the library is out of communicators, and tells all processes so
        for each in made:
            each.Free()
        return False
    finally:
        group.Free()
        everyone.Free()
    leaders.handles[0], leaders.handles[1] = map(libmpi.handle_of, made)
    leaders.name, leaders.weight = name_and_weight(comm.id, processes, made[0].rank)
    return True


@callback
def _all_may_block(address: int, handle: int) -> int:
    """Inside the library, no timeout can end a call, and a thread does not give up its core."""
    endpoint = Comm(address).endpoint
    may = endpoint.spins and not endpoint.team.timeout and not _MAKING.survives_failures
    return int(libmpi.from_handle(MPI.Intracomm, handle).allreduce(bool(may), MPI.LAND))


@native
def make_leaders(comm: Comm) -> bool:
    """As a leader, get the library's communicators. Hold `MAKING_TURN`, as all leaders do."""
    leaders = Leaders(allocate_zeroed(Leaders.SIZE))
    if not _make_communicators(comm.address, leaders.address):
        free(leaders)
        return False
    leaders.may_block = _all_may_block(comm.address, leaders.handles[1])
    fetch_add(_MAKING.count, 1)
    store_relaxed(leaders.users, 1)
    comm.collectives.leaders = leaders.address
    return True


@native
def release_leaders(address: int) -> None:
    """Count one user less of a `Leaders`, which may be 0."""
    leaders = Leaders(address)
    if leaders and fetch_add(leaders.users, -1) == 1:
        _comm_free(leaders.handles)
        _comm_free(items_from(leaders.handles, 1))
        fetch_add(_MAKING.count, -1)
        free(leaders)


@native
def invoke(call: LibraryCall) -> int:
    """Call the library's function, and return its error code."""
    w = call.words
    return call_c(call.function, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10])


@native
def free_library_call(call: LibraryCall) -> None:
    """Give up what a call holds. Its memory is its schedule's."""
    if call.is_persistent and call.handle[0]:
        _request_free(call.handle)
    release_leaders(call.leaders.address)


@native(inline=True)
def take_ticket(call: LibraryCall) -> None:
    """Give a call its turn, as its schedule starts."""
    if not call.is_persistent | call.is_blocking:
        call.ticket = call.leaders.tickets
        call.leaders.tickets += 1


@native
def _pass_turn(leaders: Leaders) -> None:
    leaders.served += 1
    before = NULL
    call = leaders.waiting
    while call and call.ticket != leaders.served:
        before, call = call, call.next
    if not call:
        return
    if before:
        before.next = call.next
    else:
        leaders.waiting = call.next
    call.request.pending -= 1
    if not call.request.pending:
        make_ready(call.request)


@native
def start_library_call(request: Request, call: LibraryCall, is_wanted: bool) -> bool:
    """Start a call as a child of a schedule's request, or let its turn pass if it is not wanted.

    Return False if its turn has not come. The request then goes on when it has.
    """
    values = request.values
    if request.problem:  # the other leaders count on this one, so the team has to end
        abandon_call(request.endpoint, request, request.problem, values[0], values[1], values[2])
    if call.is_blocking:  # which is left to `blocking`
        return True
    leaders = call.leaders
    if not call.is_persistent and call.ticket != leaders.served:
        request.pending += 1
        call.request, call.next = request, leaders.waiting
        leaders.waiting = call
        return False
    if is_wanted:
        leaders.calls += 1
        handle = stack(Int64s)
        handle[0] = call.handle[0]
        code = _start(handle) if call.is_persistent else invoke(call)
        if code:
            abandon_call(request.endpoint, request, LIBRARY_ERROR, code, 0, 0)
        child = new_child(request, COMPOUND, AWAITS_OTHERS if call.is_barrier else 0)
        child.context, child.match = leaders.name, leaders.weight
        watch(child, call.handle[0])
    if not call.is_persistent:
        _pass_turn(leaders)
    return True
