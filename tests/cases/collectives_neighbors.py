"""The neighbourhood collectives."""

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper


def on_topologies(run, comm):
    rank = comm.rank
    made = [
        comm.Create_cart([2, 2]),
        comm.Create_cart([4], [True]),
        comm.Create_graph([2, 3, 4, 6], [1, 3, 0, 3, 0, 2]),
        comm.Create_dist_graph_adjacent(range(rank)[::-1] or [3], range(rank + 1, 4) or [0]),
    ]
    seen = [run(topology) for topology in made]
    for topology in made:
        topology.Free()
    return seen


@helper
def digest(array):
    return ((array.ravel() + 1) * (np.arange(array.size) % 251 + 1)).sum()


@case(driver=on_topologies)
def blocking(comm):
    seen, (incoming, outgoing) = [], comm.degrees
    for size in (1, 3, 513, 9001):
        mine = np.arange(size * (outgoing + 4)) + 100_003 * comm.rank
        equal, spread = np.full((2, incoming * size), -1), np.full((2, incoming * 4 * size), -1)
        comm.Neighbor_allgather(mine[:size], equal[0])
        comm.Neighbor_alltoall(mine[: size * outgoing], equal[1])
        counts = np.array([max(source, 0) * size for source in comm.inedges], np.int64)
        places = np.arange(incoming)[::-1] * 4 * size
        comm.Neighbor_allgatherv(mine[: comm.rank * size], (spread[0], (counts, places)))
        sent = mine, (np.full(outgoing, comm.rank * size), np.arange(outgoing))
        comm.Neighbor_alltoallv(sent, (spread[1], (counts, places)))
        seen.append((digest(equal), digest(spread)))
    return seen


def _forms(comm, spell):
    """Start one of every collective, and return the requests and the buffers."""
    incoming, outgoing = comm.degrees
    mine, got = np.arange(4) + 10 * comm.rank, np.full((5, incoming), -1)
    sent = [mine, [1] * outgoing, [8 * i for i in range(outgoing)], [MPI.INT64_T] * outgoing]
    received = [got[4], [1] * incoming, [8 * i for i in range(incoming)], [MPI.INT64_T] * incoming]
    calls = {
        "allgather": (mine[:1], got[0]),
        "allgatherv": (mine[1:2], [got[1], [1] * incoming]),
        "alltoall": (mine[:outgoing], got[2]),
        "alltoallv": ([mine, [1] * outgoing], [got[3], [1] * incoming]),
        "alltoallw": (sent, received),
    }
    return [getattr(comm, spell.format(name))(*given) for name, given in calls.items()], mine, got


def _blocking(comm):
    return _forms(comm, "Neighbor_{}")[2]


@case(driver=on_topologies, compiled=False, oracle=_blocking)
def nonblocking(comm):
    requests, _, got = _forms(comm, "Ineighbor_{}")
    MPI.Request.Waitall(requests[::-1])
    return got


@case(driver=on_topologies, compiled=False, oracle=_blocking, layouts=ENDPOINTS)
def persistent(comm):
    requests, mine, got = _forms(comm, "Neighbor_{}_init")
    for change in (5, -5):
        mine += change
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    return got


@case(driver=on_topologies, compiled=False)
def objects(comm):
    items = [(comm.rank, "x" * 99 * i) for i in range(comm.outdegree)]
    return comm.neighbor_allgather({"rank": comm.rank}), comm.neighbor_alltoall(items)


@case(oracle=False, compiled=False)
def short_periodic_dimensions(comm):
    """Both neighbours are one rank. As the standard says, what goes down arrives from above."""
    grid = comm.Create_cart([2, 1, 2], True)
    expected = [10 * source + (i ^ 1) for i, source in enumerate(grid.inedges)]
    for size in (1, 9001):
        mine, got = np.repeat(np.arange(6) + 10 * grid.rank, size), np.full((2, 6 * size), -1)
        grid.Neighbor_alltoall(mine, got[0])
        grid.Ineighbor_alltoallv([mine, [size] * 6], [got[1], [size] * 6]).Wait()
        assert (got == np.repeat(expected, size)).all()
    assert grid.neighbor_alltoall([10 * grid.rank + i for i in range(6)]) == expected
    assert grid.neighbor_allgather(grid.rank) == grid.inedges
    grid.Free()


@case(oracle=False, compiled=False)
def ranks_with_no_edges(comm):
    """Rank 0 sends twice to rank 1, which sends to itself too."""
    sources, destinations = {0: ([], [1, 1]), 1: ([0, 1, 0], [1])}.get(comm.rank, ([], []))
    graph = comm.Create_dist_graph_adjacent(sources, destinations)
    got = np.full(len(sources), -1)
    graph.Neighbor_alltoall(np.arange(len(destinations)) + 10 * comm.rank, got)
    assert list(got) == ([0, 10, 1] if sources else [])
    assert graph.neighbor_allgather(comm.rank) == sources
    graph.Free()
