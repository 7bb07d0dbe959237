"""The handles of communicators, and the contexts that they share."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Words
from numba_ep.errors import fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, exchange, items_from, store_relaxed
from numba_ep.jit.records import OWN_LINE, Atomic, Inline, Int64s, Record, singleton
from numba_ep.jit.system import allocate_zeroed, get_thread_value
from numba_ep.state.comms import Comm, Context, Neighbours, RankMap
from numba_ep.state.endpoints import PROCESS, Endpoint
from numba_ep.state.pools import (
    CAPACITY,
    INDEX_BITS,
    clear,
    find,
    give_back,
    new_pool,
    retire,
    revive,
    take,
)

COMMS = new_pool("comms")
#: The handles of COMM_WORLD and COMM_SELF, which stand for those of the current endpoint. They
#: have the index 0, which no record has.
WORLD, SELF = 1 << INDEX_BITS, 2 << INDEX_BITS
_CART = MPI.CART
_SPARE_COUNT = 64
_NULL = problem(MPI.ERR_COMM, "the communicator is null, or it or its team has been freed")
_NO_ENDPOINT = problem(
    MPI.ERR_COMM,
    "COMM_WORLD and COMM_SELF are those of the current endpoint, and this thread has none: start "
    "the program with `python -m numba_ep run`, call the function with ep.run, or take an "
    "endpoint with team[i]",
)
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another communicator; a process can have {0}")


class _Spare(Record):
    comm: Annotated[Atomic, OWN_LINE]


class _Spares(Record):
    """The record that each endpoint freed last. It keeps `Dup` and `Free` off the pool's lock."""

    by_index: Annotated[_Spare, Inline(_SPARE_COUNT)]


_SPARES = singleton(_Spares, "spare_comms")


@native(inline=True)
def _spare_of(endpoint: Endpoint) -> Atomic:
    return _SPARES.by_index[endpoint.index & (_SPARE_COUNT - 1)].comm


@native
def release_record(comm: Comm) -> None:
    """Make a communicator's handle null, and let its record be used again."""
    retire(comm)
    older = Comm(exchange(_spare_of(comm.endpoint), comm.address))
    if older:
        give_back(COMMS, older)


@native
def find_predefined(word: int) -> Comm:
    """Return the current endpoint's communicator for WORLD or SELF, or NULL."""
    current = get_thread_value(PROCESS.current_key) if word else 0
    world = Comm(find(COMMS, Comm.SIZE, current).address)
    if not world or word == WORLD:
        return world
    return Comm(find(COMMS, Comm.SIZE, world.endpoint.comm_self).address)


@native(inline=True)
def find_comm(word: int) -> Comm:
    """Return the communicator of a handle, or NULL."""
    if not word & CAPACITY:
        return find_predefined(word)
    return Comm(find(COMMS, Comm.SIZE, word).address)


@native(inline=True)
def enter(word: int, call: int) -> Comm:
    """Begin a call: return its communicator, which is also the `Site` of its errors."""
    comm = find_comm(word)
    if not comm:
        fail_call(call, -1, _NO_ENDPOINT if word == WORLD or word == SELF else _NULL)
    comm.call = call
    return comm


@native
def blank_comm(endpoint: Endpoint, call: int) -> Comm:
    """Return a communicator with a handle, an endpoint and nothing else."""
    comm = Comm(exchange(_spare_of(endpoint), 0))
    if comm:
        revive(comm)
    else:
        comm = Comm(take(COMMS, Comm.SIZE).address)
    if not comm:
        fail_call(call, -1, _TOO_MANY, CAPACITY)
    clear(comm, Comm.SIZE)
    comm.call = call
    comm.endpoint = endpoint
    comm.team = endpoint.team
    return comm


@native
def new_context(group: RankMap, remote: RankMap, users: int) -> Context:
    """Return a context for `users` local endpoints. It takes over one use of each map."""
    context = Context(allocate_zeroed(Context.SIZE))
    store_relaxed(context.references, users)
    context.group = group
    context.remote = remote
    return context


@native
def new_comm(endpoint: Endpoint, context: Context, id: int, rank: int, call: int) -> Comm:
    """Return an endpoint's communicator on a context. It takes over one of the references."""
    comm = blank_comm(endpoint, call)
    peers = context.remote if context.remote else context.group
    comm.rank = rank
    comm.size = context.group.size
    comm.is_inter = context.remote.address != 0
    comm.context = context
    comm.id = id
    comm.peers = peers.rows
    comm.peer_count = peers.size
    return comm


@native
def new_neighbours(kind: int, sources: int, destinations: int, details: int) -> Neighbours:
    """Return a zeroed topology with room for so many of each."""
    edges = Neighbours(allocate_zeroed(Neighbours.SIZE + 8 * (sources + destinations + details)))
    edges.kind, edges.is_grid = kind, kind == _CART
    edges.source_count, edges.destination_count, edges.detail_count = sources, destinations, details
    edges.sources = Int64s(edges[1].address)
    edges.destinations = items_from(edges.sources, sources)
    edges.details = items_from(edges.destinations, destinations)
    return edges


@native
def copy_neighbours(edges: Neighbours) -> Neighbours:
    """Return a copy of a topology."""
    copy = new_neighbours(
        edges.kind, edges.source_count, edges.destination_count, edges.detail_count
    )
    count = edges.source_count + edges.destination_count + edges.detail_count
    copy_bytes(copy.sources.address, edges.sources.address, 8 * count)
    return copy


@native
def set_topology(word: int, kind: int, sources: Words, destinations: Words, details: Words) -> None:
    """Give a new communicator its topology."""
    edges = new_neighbours(kind, sources.length, destinations.length, details.length)
    copy_bytes(edges.sources.address, sources.items.address, 8 * sources.length)
    copy_bytes(edges.destinations.address, destinations.items.address, 8 * destinations.length)
    copy_bytes(edges.details.address, details.items.address, 8 * details.length)
    find_comm(word).neighbours = edges
