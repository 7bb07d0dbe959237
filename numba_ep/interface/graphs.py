"""Graph and distributed-graph topologies. Only Python makes them, or sees all of one."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.communicators.grids import edges_of
from numba_ep.communicators.queries import topology_of
from numba_ep.engine.comms import set_topology
from numba_ep.interface.grids import Edges, listed
from numba_ep.state.comms import Neighbours

_Numbers = Sequence[int]


def _ranks(name: str, given: _Numbers | None, size: int) -> list[int]:
    ranks = [] if given is None else [*map(operator.index, given)]
    for rank in ranks:
        if not 0 <= rank < size:
            raise errors.Exception(MPI.ERR_RANK, f"{name}: rank {rank} is not one of the {size}")
    return ranks


def _numbers(name: str, what: str, given: Any, count: int) -> list[int]:
    numbers = [] if given is MPI.WEIGHTS_EMPTY else [*map(operator.index, given)]
    if len(numbers) != count:
        raise errors.BadValue(MPI.ERR_ARG, f"{name}: expected {count} {what}, not {len(numbers)}")
    if min(numbers, default=0) < 0:
        raise errors.Exception(MPI.ERR_ARG, f"{name}: {what} cannot be negative: {min(numbers)}")
    return numbers


def _weights(name: str, given: Any, count: int) -> list[int] | None:
    unweighted = given is None or given is MPI.UNWEIGHTED
    return None if unweighted else _numbers(name, "weights", given, count)


def checked_graph(
    name: str, comm: Any, index: _Numbers, edges: _Numbers
) -> tuple[list[int], list[int]]:
    """Return `index` and `edges` as lists. As in mpi4py, `index` may have a 0 in front."""
    ends = [*map(operator.index, index)]
    if ends and ends[0] == 0 and ends[-1] == len(edges):
        del ends[0]
    if len(ends) > comm.size:
        text = f"{name}: the graph has {len(ends)} nodes, but the communicator {comm.size} ranks"
        raise errors.Exception(MPI.ERR_ARG, text)
    if any(start > end for start, end in itertools.pairwise([0, *ends, len(edges)])):
        raise errors.Exception(MPI.ERR_ARG, f"{name}: index must rise from 0 to {len(edges)}")
    return ends, _ranks(name, edges[: ends[-1] if ends else 0], len(ends))


def make_graph(comm: Any, index: _Numbers, edges: _Numbers) -> int:
    """`Create_graph` on endpoints. Return the handle."""
    ends, targets = checked_graph("Create_graph", comm, index, edges)
    new = comm.Split(0 if comm.rank < len(ends) else MPI.UNDEFINED)
    if new:
        mine = targets[[0, *ends][comm.rank] : ends[comm.rank]]
        set_topology(new._word, MPI.GRAPH, mine, mine, [*ends, *targets])  # type: ignore[arg-type]
    return new._word


def make_adjacent(
    comm: Any, sources: _Numbers | None, destinations: _Numbers | None, sourceweights: Any,
    destweights: Any, info: Any,
) -> int:  # fmt: skip
    """`Create_dist_graph_adjacent` on endpoints. Return the handle."""
    name = "Create_dist_graph_adjacent"
    incoming, outgoing = _ranks(name, sources, comm.size), _ranks(name, destinations, comm.size)
    first = _weights(name, sourceweights, len(incoming))
    second = _weights(name, destweights, len(outgoing))
    details = [0]
    if first is not None or second is not None:
        details = [1, *(first or [1] * len(incoming)), *(second or [1] * len(outgoing))]
    new = comm.Split()
    set_topology(new._word, MPI.DIST_GRAPH, incoming, outgoing, details)  # type: ignore[arg-type]
    if info:
        new.Set_info(info)
    return new._word


def make_distributed(
    comm: Any, sources: _Numbers, degrees: _Numbers, destinations: _Numbers, weights: Any, info: Any
) -> int:
    """`Create_dist_graph` on endpoints: tell both ends about each edge. Return the handle."""
    name = "Create_dist_graph"
    starts = _ranks(name, sources, comm.size)
    counts = _numbers(name, "degrees", degrees, len(starts))
    ends = _numbers(name, "destinations", _ranks(name, destinations, comm.size), sum(counts))
    given = _weights(name, weights, len(ends))
    news: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(comm.size)]
    origins = [start for start, count in zip(starts, counts) for _ in range(count)]
    for start, end, weight in zip(origins, ends, given or itertools.repeat(1)):
        news[end][0].append((start, weight))
        news[start][1].append((end, weight))
    heard = comm.alltoall(news)
    sides = [[edge for item in heard for edge in item[side]] for side in (0, 1)]
    incoming, outgoing = ([rank for rank, _ in side] for side in sides)
    first, second = (None if given is None else [weight for _, weight in side] for side in sides)
    return make_adjacent(comm, incoming, outgoing, first, second, info)


def _details(comm: Edges, name: str, kind: int) -> Neighbours:
    if topology_of(comm._word) != kind:
        raise errors.Exception(MPI.ERR_TOPOLOGY, f"{name}: the communicator has another topology")
    return Neighbours(edges_of(comm._word))


class Graphs(Edges):
    """The methods of a graph, all of which every rank knows."""

    __slots__ = ()

    def Get_dims(self) -> tuple[int, int]:
        """Return the numbers of nodes and of edges."""
        return self.size, _details(self, "Get_dims", MPI.GRAPH).detail_count - self.size

    def Get_topo(self) -> tuple[list[int], list[int]]:
        """Return `index` and `edges`."""
        graph, size = _details(self, "Get_topo", MPI.GRAPH), self.size
        return listed(graph.details, 0, size), listed(graph.details, size, graph.detail_count)

    def Get_neighbors(self, rank: int) -> list[int]:
        """Return the neighbours of a rank."""
        details, size = _details(self, "Get_neighbors", MPI.GRAPH).details, self.size
        _ranks("Get_neighbors", [rank], size)
        return listed(details, size + (details[rank - 1] if rank else 0), size + details[rank])

    def Get_neighbors_count(self, rank: int) -> int:
        """Return the number of neighbours of a rank."""
        return len(self.Get_neighbors(rank))

    dims, topo = property(Get_dims), property(Get_topo)
    nnodes = property(lambda self: self.dims[0], doc="The number of nodes.")
    nedges = property(lambda self: self.dims[1], doc="The number of edges.")
    index = property(lambda self: self.topo[0], doc="Where the edges of each node end.")
    edges = property(lambda self: self.topo[1], doc="The neighbours of all nodes.")
    nneighbors, neighbors = Edges.indegree, Edges.inedges


class DistributedGraphs(Edges):
    """The methods of a graph of which each rank knows its own edges."""

    __slots__ = ()

    def Get_dist_neighbors_count(self) -> tuple[int, int, bool]:
        """Return `indegree`, `outdegree` and whether the edges have weights."""
        graph = _details(self, "Get_dist_neighbors_count", MPI.DIST_GRAPH)
        return *self.degrees, bool(graph.details[0])

    def Get_dist_neighbors(self) -> tuple[list[int], list[int], tuple[list[int], list[int]] | None]:
        """Return the sources, the destinations, and the weights of both or None."""
        graph = _details(self, "Get_dist_neighbors", MPI.DIST_GRAPH)
        weights, count = listed(graph.details, 1, graph.detail_count), graph.source_count
        return *self.inoutedges, (weights[:count], weights[count:]) if graph.details[0] else None
