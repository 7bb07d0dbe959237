"""Communicators, and what the endpoints of one process share of each."""

from __future__ import annotations

from typing import Annotated

from numba_ep.errors import Site
from numba_ep.jit.records import (
    INLINE,
    OWN_LINE,
    Atomic,
    Int8,
    Int32s,
    Int64s,
    Record,
)
from numba_ep.kernels.ranks import Row
from numba_ep.state.collectives import Collectives
from numba_ep.state.endpoints import Endpoint, Team


class RankMap(Record):
    """The ranks of a group, shared by all that use it in this process. It never changes."""

    #: The meminfo that counts its users.
    owner: int
    size: int
    rows: Row
    #: The number of processes that have ranks.
    process_count: int
    #: The ranks, by process and then in order. Those of process n start at `members[starts[n]]`.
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
    #: The address of the collectives' board, which it owns, or 0.
    board: Atomic
    #: That of the oldest page of their ledger, likewise.
    ledger: Atomic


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
    """One endpoint's view of a communicator, or a pass-through communicator."""

    #: Whether it is a pass-through communicator, which has `handle` and no `context`.
    is_passthrough: Int8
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
    collectives: Annotated[Collectives, INLINE, OWN_LINE]
