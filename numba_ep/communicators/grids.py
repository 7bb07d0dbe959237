"""Cartesian topologies. A pass-through communicator has a copy of its grid, for queries."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.buffers.buffer import Words
from numba_ep.collectives.routes import ask_library
from numba_ep.communicators.duplication import duplicate
from numba_ep.communicators.queries import require_intra
from numba_ep.communicators.splitting import split_within
from numba_ep.communicators.tiling import Grid, cell_of, stride_of
from numba_ep.engine.comms import enter, new_neighbours
from numba_ep.errors import NO_TOPOLOGY, BadValue, call, fail, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from, stack
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import free
from numba_ep.libmpi import PROC_NULL, UNDEFINED
from numba_ep.passthrough.communicators import (
    c_ints,
    pass_cart_map,
    pass_create_cart,
    pass_sub,
)
from numba_ep.state import roles
from numba_ep.state.comms import Comm

_CART = MPI.CART
_MOST_CELLS = 2**31 - 1
_dims_create = libmpi.function("Dims_create")
_CREATE, _MAP, _SUB, _SHIFT, _RANK, _COORDS, _DIM, _DIMS, _EDGES = map(
    call,
    (
        "Create_cart", "Cart_map", "Sub", "Shift", "Get_cart_rank", "Get_coords", "Get_dim",
        "Compute_dims", "inoutedges",
    ),
)  # fmt: skip
_NOT_A_GRID = problem(MPI.ERR_TOPOLOGY, "the communicator has no Cartesian topology")
_BAD_SIZE = problem(MPI.ERR_DIMS, "dimension {0} has size {1}")
_TOO_LARGE = problem(MPI.ERR_ARG, "the grid has {0} cells, but the communicator only {1} ranks")
_WRONG_LENGTH = problem(
    MPI.ERR_ARG, "expected an item for each of {0} dimensions, not {1}", BadValue
)
_BAD_DIRECTION = problem(MPI.ERR_ARG, "direction {0} is not one of the {1} dimensions")
_BAD_RANK = problem(MPI.ERR_RANK, "rank {0} is not one of the grid's {1}")
_OFF_GRID = problem(MPI.ERR_ARG, "coordinate {0} is outside dimension {1}, which has size {2}")
_NO_FIT = problem(MPI.ERR_DIMS, "{0} ranks do not fill a grid of {1} dimensions with those sizes")


@native
def _enter_grid(word: int, call: int, grid: Grid) -> Comm:
    comm = enter(word, call)
    edges = comm.neighbours
    if not edges or not edges.is_grid:
        fail(comm, _NOT_A_GRID)
    grid.ndims, grid.cells = edges.detail_count // 2, comm.size
    grid.dims, grid.periods = edges.details, items_from(edges.details, grid.ndims)
    return comm


@native
def _check_length(comm: Comm, grid: Grid, given: Words) -> None:
    if given.length != grid.ndims:
        fail(comm, _WRONG_LENGTH, grid.ndims, max(given.length, 0))


@native
def _describe(comm: Comm, grid: Grid, dims: Words, periods: Words) -> None:
    require_intra(comm)
    grid.ndims, grid.dims, grid.periods, grid.cells = dims.length, dims.items, periods.items, 1
    _check_length(comm, grid, periods)
    for axis in range(grid.ndims):
        if not 0 < grid.dims[axis] <= _MOST_CELLS:
            fail(comm, _BAD_SIZE, axis, grid.dims[axis])
        if grid.cells <= _MOST_CELLS:  # so that it cannot overflow
            grid.cells *= grid.dims[axis]
    if grid.cells > comm.size:
        fail(comm, _TOO_LARGE, grid.cells, comm.size)


@native
def _neighbour(grid: Grid, rank: int, axis: int, distance: int) -> int:
    stride, size = stride_of(grid, axis), grid.dims[axis]
    here = rank // stride % size
    if not grid.periods[axis] and not 0 <= here + distance < size:
        return PROC_NULL
    return rank + ((here + distance) % size - here) * stride


@native
def _lay_grid(new: Comm, source: Grid, remain: Int64s) -> int:
    """Give a new communicator those dimensions of a grid that remain; with NULL, all."""
    ndims = 0
    for axis in range(source.ndims):
        ndims += not remain or remain[axis] != 0
    edges = new.neighbours = new_neighbours(_CART, 2 * ndims, 2 * ndims, 2 * ndims)
    grid = stack(Grid)
    grid.dims, grid.periods = edges.details, items_from(edges.details, ndims)
    for axis in range(source.ndims):
        if not remain or remain[axis] != 0:
            grid.dims[grid.ndims] = source.dims[axis]
            grid.periods[grid.ndims] = source.periods[axis] != 0
            grid.ndims += 1
    for i in range(2 * ndims):
        edges.sources[i] = edges.destinations[i] = _neighbour(grid, new.rank, i // 2, i % 2 * 2 - 1)
    return new.word


@native(nogil=True)
def create_cart(
    word: Annotated[roles.Comm, _CREATE], dims: Words, periods: Words, reorder: int
) -> int:
    """`Create_cart`."""
    comm = enter(word, _CREATE)
    grid = stack(Grid)
    _describe(comm, grid, dims, periods)
    if comm.is_passthrough:
        return pass_create_cart(comm, dims, periods, reorder)
    group = comm.context.group
    moves = reorder != 0 and group.process_count > 1
    if grid.cells == comm.size and not moves:
        return _lay_grid(ask_library(duplicate(comm)), grid, Int64s(0))
    if comm.rank >= grid.cells:
        split_within(comm, UNDEFINED, 0)
        return 0
    cell = cell_of(grid, group, comm.rank) if moves else comm.rank
    return _lay_grid(split_within(comm, 0, cell), grid, Int64s(0))


@native(nogil=True)
def cart_map(word: Annotated[roles.Comm, _MAP], dims: Words, periods: Words) -> int:
    """`Cart_map`."""
    comm = enter(word, _MAP)
    grid = stack(Grid)
    _describe(comm, grid, dims, periods)
    if comm.is_passthrough:
        return pass_cart_map(comm, dims, periods)
    return cell_of(grid, comm.context.group, comm.rank) if comm.rank < grid.cells else UNDEFINED


@native(nogil=True)
def sub_grid(word: Annotated[roles.Comm, _SUB], remain: Words) -> int:
    """`Sub`."""
    grid = stack(Grid)
    comm = _enter_grid(word, _SUB, grid)
    _check_length(comm, grid, remain)
    if comm.is_passthrough:
        return pass_sub(comm, remain)
    corner = comm.rank
    for axis in range(grid.ndims):
        if remain.items[axis]:
            stride = stride_of(grid, axis)
            corner -= comm.rank // stride % grid.dims[axis] * stride
    return _lay_grid(split_within(comm, corner, 0), grid, remain.items)


@native
def dimensions(word: int) -> int:
    """`Get_dim`."""
    grid = stack(Grid)
    _enter_grid(word, _DIM, grid)
    return grid.ndims


@native
def coordinate(word: int, rank: int, axis: int) -> int:
    """One item of `Get_coords`."""
    grid = stack(Grid)
    comm = _enter_grid(word, _COORDS, grid)
    if not 0 <= rank < comm.size:
        fail(comm, _BAD_RANK, rank, comm.size)
    return rank // stride_of(grid, axis) % grid.dims[axis]


@native
def cart_rank(word: int, coords: Words) -> int:
    """`Get_cart_rank`."""
    grid = stack(Grid)
    comm = _enter_grid(word, _RANK, grid)
    _check_length(comm, grid, coords)
    rank = 0
    for axis in range(grid.ndims):
        size = grid.dims[axis]
        if not grid.periods[axis] and not 0 <= coords.items[axis] < size:
            fail(comm, _OFF_GRID, coords.items[axis], axis, size)
        rank = rank * size + coords.items[axis] % size
    return rank


@native
def shifted(word: int, direction: int, distance: int) -> int:
    """One rank of `Shift`."""
    grid = stack(Grid)
    comm = _enter_grid(word, _SHIFT, grid)
    if not 0 <= direction < grid.ndims:
        fail(comm, _BAD_DIRECTION, direction, grid.ndims)
    return _neighbour(grid, comm.rank, direction, distance)


@native
def edges_of(word: int) -> int:
    """Return the address of the `Neighbours` of any topology."""
    comm = enter(word, _EDGES)
    if not comm.neighbours:
        fail(comm, NO_TOPOLOGY)
    return comm.neighbours.address


@native
def compute_dims(count: int, dims: Words) -> None:
    """`Compute_dims`, in place. It is the library's, so that the answer is mpi4py's."""
    sizes = c_ints(dims)
    failed = not 0 < count <= _MOST_CELLS or _dims_create(count, dims.length, sizes) != 0
    for axis in range(dims.length):
        dims.items[axis] = sizes[axis]
    free(sizes)
    if failed:
        fail_call(_DIMS, -1, _NO_FIT, count, dims.length)
