"""Grids and graphs."""

import numpy as np

from harness.chapter import MPI, case, helper, raises


@helper
def describe(grid):
    """All that a grid tells, as one list. It frees the grid."""
    if grid == MPI.COMM_NULL:
        return [-1]
    dims, periods, coords = grid.Get_topo()
    seen = [grid.rank, grid.size, grid.ndim, grid.topology, grid.indegree, grid.degrees[1]]
    seen += dims + periods + coords + grid.inedges + grid.inoutedges[1]
    for axis in range(grid.Get_dim()):
        for distance in (0, 1, -1, 2, 5):
            seen += list(grid.Shift(axis, distance))
        seen += grid.Get_coords(grid.size - 1)
        coords[axis] -= 3 * periods[axis]
        seen.append(grid.Get_cart_rank(coords))
    grid.Free()
    return seen


@case
def grids(comm):
    box = comm.Create_cart([2, 1, 2], periods=[True, True, False])
    made = [
        comm.Create_cart((4,), True), comm.Create_cart(np.array([1, 3])), box.Dup(),
        comm.Create_cart((2, 2), np.array([0, 1]), reorder=False), box.Sub([True, False, False]),
        box.Sub((False, True, True)), box,
    ]  # fmt: skip
    plain = box.Split(0, 0)
    kinds = plain.is_topo, box.is_topo
    plain.Free()
    return [describe(grid) for grid in made], kinds


@case(derived=False, layouts=("threads", "passthrough"))
def compute_dims(comm):
    return [MPI.Compute_dims(n, 3) + MPI.Compute_dims(2 * n, (0, 2, 0)) for n in (1, 7, 12, 360)]


@case(oracle=False, compiled=False)
def grids_with_no_dimensions(comm):
    point, line = comm.Create_cart([]), comm.Create_cart([4])
    assert describe(point) == ([-1] if comm.rank else [0, 1, 0, MPI.CART, 0, 0])
    assert describe(line.Sub([False])) == [0, 1, 0, MPI.CART, 0, 0]
    line.Free()


@case(oracle=False, compiled=False)
def reordering_keeps_every_rank(comm):
    for dims in ([2, 2], [4], [1, 3], [1]):
        grid = comm.Create_cart(dims, reorder=True)
        rank = grid.rank if grid else MPI.UNDEFINED
        assert rank == comm.Cart_map(dims)
        assert sorted(comm.allgather(rank)[: np.prod(dims)]) == list(range(np.prod(dims)))
        grid.free()


@case(oracle=False, compiled=False, layouts=("threads", "passthrough"), derived=False)
def errors(comm):
    grid = comm.Create_cart([2, 2])
    for error, words, mistake in (
        (MPI.ERR_ARG, ("Create_cart", "6 cells", "4 ranks"), lambda: comm.Create_cart([2, 3])),
        (MPI.ERR_DIMS, ("size 0",), lambda: comm.Create_cart([2, 0])),
        (MPI.ERR_ARG, ("2 dimensions",), lambda: comm.Create_cart([2, 2], [True])),
        (MPI.ERR_ARG, ("direction 2",), lambda: grid.Shift(2, 1)),
        (MPI.ERR_ARG, ("coordinate 2",), lambda: grid.Get_cart_rank([0, 2])),
        (MPI.ERR_RANK, ("rank 4",), lambda: grid.Get_coords(4)),
        (MPI.ERR_DIMS, ("7 ranks",), lambda: MPI.Compute_dims(7, [2, 0])),
        (MPI.ERR_TOPOLOGY, ("Get_topo",), lambda: MPI.Graphcomm.Get_topo(grid)),
        (MPI.ERR_TOPOLOGY, ("Get_dim",), lambda: MPI.Cartcomm.Get_dim(comm)),
    ):
        with raises(error, *words):
            mistake()
    grid.Free()


@case(compiled=False)
def graphs(comm):
    seen = []
    for index, edges in (([2, 3, 4, 6], [1, 3, 0, 3, 0, 2]), ([0, 1, 3, 4], [1, 0, 2, 1])):
        original = comm.Create_graph(index, edges)
        seen.append(bool(original))
        if original:
            graph = original.Dup()
            seen += [type(graph).__name__, graph.topology, graph.dims, graph.topo, graph.nnodes]
            seen += [graph.nedges, graph.index, graph.edges, graph.neighbors, graph.nneighbors]
            seen += [graph.Get_neighbors(1), graph.Get_neighbors_count(0), graph.inoutedges]
            graph.Free()
            original.Free()
    return seen, comm.Graph_map([1, 2, 3, 4], [1, 0, 3, 2])


def _on_a_graph(run, comm):
    graph = comm.Create_graph([2, 3, 4, 6], [1, 3, 0, 3, 0, 2])
    seen = run(graph)
    graph.Free()
    return seen


@case(driver=_on_a_graph, derived=False)
def own_neighbors(graph):
    return graph.neighbors, graph.nneighbors


@case(compiled=False)
def distributed_graphs(comm):
    rank, seen = comm.rank, []
    before, after = list(range(rank))[::-1], list(range(rank + 1, 4))
    for weights in ((), ([10 + r for r in before], [10 + rank] * len(after))):
        weights = [each or MPI.WEIGHTS_EMPTY for each in weights]
        graph = comm.Create_dist_graph_adjacent(before, after, *weights)
        seen += [type(graph).__name__, graph.Get_dist_neighbors(), graph.Get_dist_neighbors_count()]
        graph.Free()
    for weights in (None, [rank + 1, 7]):
        graph = comm.Create_dist_graph([(rank + 1) % 4], [2], [rank, 0], weights)
        *ranks, found = graph.Get_dist_neighbors()
        pairs = zip(ranks, found or ranks, strict=True)
        seen += [found is None, graph.degrees, [sorted(zip(*pair, strict=True)) for pair in pairs]]
        graph.Free()
    return seen
