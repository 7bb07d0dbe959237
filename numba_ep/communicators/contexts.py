"""How the ranks of a new communicator get its id, and those of one process its context.

A rank proposes an id that nobody else can, and none is used twice. Of the endpoints of a process,
the first to know the id builds the context, and leaves it where its siblings look.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.collectives.entry import stand_in_for
from numba_ep.engine.comms import new_context
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import fetch_add, load_acquire, load_relaxed, stack, store_release
from numba_ep.jit.records import INLINE, Atomic, Inline, Record, singleton
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.state.comms import Comm, Context, RankMap
from numba_ep.state.endpoints import Team
from numba_ep.state.locks import lock, unlock
from numba_ep.state.rankmaps import (
    endpoint_at,
    finish_rank_map,
    new_rank_map,
    process_at,
    process_size,
)

#: With this bit, an id names a context for messages among some of the communicator's ranks.
ASIDE = 1 << 62
_COUNT_BITS = 40
_SHELVES = 1021


class View(Comm):
    """A stand-in with no handle, on which any set of ranks can do a collective."""

    own: Annotated[Context, INLINE]


class _Parcel(Record):
    next: _Parcel
    team: int
    id: int
    side: int
    context: Atomic
    #: How many endpoints have taken the context, and how many will.
    taken: int
    users: int


class _Shelf(Record):
    #: First, so that a shelf can stand for the parcel before the first.
    next: _Parcel
    lock: Atomic


class _Shelves(Record):
    shelves: Annotated[_Shelf, Inline(_SHELVES)]


_STORE = singleton(_Shelves, "new_contexts")


@native(inline=True)
def propose_id(comm: Comm) -> int:
    """Return an id that no communicator of the team has had."""
    endpoint = comm.endpoint
    count = fetch_add(endpoint.contexts_made, 1) + 1  # threads may derive from different parents
    return ((endpoint.id << _COUNT_BITS) | count) << 1


@native(inline=True)
def side_of(comm: Comm) -> int:
    """Return a number that tells the two groups of an intercommunicator apart."""
    return endpoint_at(comm.context.group.rows, 0)


@native(inline=True)
def comes_first(group: RankMap, remote: RankMap) -> bool:
    """Tell whether a group is before the other in `Context.both`."""
    return endpoint_at(group.rows, 0) < endpoint_at(remote.rows, 0)


@native(inline=True)
def offset_of(comm: Comm) -> int:
    """Return where the local group starts among the ranks of `everybody`."""
    context = comm.context
    return comm.peer_count if comm.is_inter and comes_first(context.remote, context.group) else 0


@native
def set_view(view: View, comm: Comm, ranks: RankMap, rank: int) -> None:
    """Make a zeroed view that of some ranks, with the id and the sequence of `comm`."""
    stand_in_for(view, comm, ranks, rank)
    view.own.group = ranks
    view.context = view.own
    view.team = comm.team
    view.collectives.sequence = comm.collectives.sequence


@native(inline=True)
def everybody(comm: Comm, view: View) -> Comm:
    """Return all ranks of `comm` as one group. After a collective on it, copy `sequence` back."""
    if not comm.is_inter:
        return comm
    set_view(view, comm, comm.context.both, offset_of(comm) + comm.rank)
    return Comm(view.address)


@native
def joined(team: Team, first: RankMap, second: RankMap) -> RankMap:
    """Return a map of the ranks of one group, then those of another."""
    ranks = new_rank_map(first.size + second.size)
    for rank in range(first.size):
        ranks.rows[rank].endpoint = endpoint_at(first.rows, rank)
    for rank in range(second.size):
        ranks.rows[first.size + rank].endpoint = endpoint_at(second.rows, rank)
    finish_rank_map(ranks, team.peers, team.processes)
    return ranks


@native
def context_for(team: Team, group: RankMap, remote: RankMap) -> int:
    """Return the address of a context for a group's endpoints in this process, given its maps."""
    process = 0
    while process_at(group.rows, group.members[group.starts[process]]) != team.process:
        process += 1
    context = new_context(group, remote, process_size(group, process))
    if remote and comes_first(group, remote):
        context.both = joined(team, group, remote)
    elif remote:
        context.both = joined(team, remote, group)
    return context.address


@native
def shared_context(comm: Comm, id: int, side: int, build: int, argument: int) -> Context:
    """Return the context that `id` and `side` name. One local endpoint calls `build(argument)`."""
    shelf = _STORE.shelves[(id + side) % _SHELVES]
    mine = _Parcel(allocate_zeroed(_Parcel.SIZE))
    mine.team, mine.id, mine.side = comm.team.word, id, side
    lock(shelf.lock)
    parcel = shelf.next
    while parcel and (parcel.team != mine.team or parcel.id != id or parcel.side != side):
        parcel = parcel.next
    if not parcel:
        mine.next = shelf.next
        shelf.next = parcel = mine
    unlock(shelf.lock)
    if parcel == mine:
        built = Context(call_native(build, argument))
        parcel.users = load_relaxed(built.references)
        store_release(parcel.context, built.address)
    else:
        free(mine)
    waiter = stack(Waiter)
    while not load_acquire(parcel.context):  # pairs with the store above
        pause(waiter, comm.endpoint, comm)
    context = Context(load_relaxed(parcel.context))
    lock(shelf.lock)
    parcel.taken += 1
    if parcel.taken == parcel.users:
        before = _Parcel(shelf.address)
        while before.next != parcel:
            before = before.next
        before.next = parcel.next
        free(parcel)
    unlock(shelf.lock)
    return context
