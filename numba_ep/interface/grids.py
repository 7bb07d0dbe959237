"""The chapters of `Comm` on the edges of any topology and on grids, and `Compute_dims`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from numba_ep.communicators import grids, queries
from numba_ep.interface.base import CommBase
from numba_ep.interface.errhandlers import inherit_handler
from numba_ep.jit.handles import allocating_method, method, python_conversion, wrap
from numba_ep.jit.marshal import plain
from numba_ep.jit.native import native
from numba_ep.jit.records import Int64s
from numba_ep.jit.results import as_list, as_pair, join_pair, new_numbers
from numba_ep.libmpi import UNDEFINED
from numba_ep.state.comms import Neighbours


@register_jitable
def listed(items: Int64s, start: int, end: int) -> list[int]:
    """Return a part of a native array as a list."""
    return [items[i] for i in range(start, end)]


@python_conversion
def as_flags(values: Sequence[Any]) -> Any:
    """NumPy's booleans are not integers to Python."""
    return [*map(bool, values)]


def periods_for(periods: Any, dims: Sequence[int]) -> Any:
    """Return a flag for each dimension, given a sequence of them, one for all, or None."""
    if periods is None or isinstance(periods, bool | np.bool_):
        return [bool(periods)] * len(dims)
    return as_flags(periods)


@overload(periods_for, strict=False)
def _compile_periods_for(periods: Any, dims: Any) -> Any:
    if periods is None or plain(periods) == types.none:
        return lambda periods, dims: np.zeros(len(dims), np.int64)
    if plain(periods) == types.boolean:
        return lambda periods, dims: np.full(len(dims), int(periods))
    return lambda periods, dims: periods


def Compute_dims(nnodes: int, dims: int | Sequence[int]) -> list[int]:
    """Return a balanced grid of `nnodes` cells. Sizes that are given, and not 0, stay."""
    given = [0] * dims if isinstance(dims, int | np.integer) else dims
    return _fill_dims(nnodes, np.array(given, np.int64))


@register_jitable
def _fill_dims(nnodes: int, sizes: Any) -> list[int]:
    grids.compute_dims(nnodes, sizes)
    return [int(size) for size in sizes]


@overload(Compute_dims, strict=False)
def _compile_compute_dims(nnodes: Any, dims: Any) -> Any:
    def from_sizes(nnodes: int, dims: Any) -> list[int]:
        sizes = np.empty(len(dims), np.int64)
        for axis in range(len(dims)):
            sizes[axis] = dims[axis]
        return _fill_dims(nnodes, sizes)

    if isinstance(dims, types.Integer):
        return lambda nnodes, dims: _fill_dims(nnodes, np.zeros(dims, np.int64))
    return from_sizes


class TopologyKind(CommBase):
    """What every communicator can say about its topology."""

    __slots__ = ()

    @method
    def Get_topology(self) -> int:
        """Return CART, GRAPH, DIST_GRAPH or UNDEFINED."""
        return queries.topology_of(self._word)

    topology = property(Get_topology)

    @property
    @method
    def is_topo(self) -> bool:
        """Whether it has a topology."""
        return queries.topology_of(self._word) != UNDEFINED


class Edges(CommBase):
    """This rank's neighbours, in the order of their blocks in a neighbourhood collective."""

    __slots__ = ()

    @property
    @method
    def indegree(self) -> int:
        """The number of incoming edges."""
        return queries.degrees_of(self._word, False)

    @property
    @method
    def outdegree(self) -> int:
        """The number of outgoing edges."""
        return queries.degrees_of(self._word, True)

    @property
    @method
    def degrees(self) -> tuple[int, int]:
        """`indegree` and `outdegree`."""
        return self.indegree, self.outdegree

    @property
    @allocating_method
    def inedges(self) -> list[int]:
        """The ranks that send to this one."""
        edges = Neighbours(grids.edges_of(self._word))
        return listed(edges.sources, 0, edges.source_count)

    @property
    @allocating_method
    def outedges(self) -> list[int]:
        """The ranks that this one sends to."""
        edges = Neighbours(grids.edges_of(self._word))
        return listed(edges.destinations, 0, edges.destination_count)

    @property
    @allocating_method
    def inoutedges(self) -> tuple[list[int], list[int]]:
        """`inedges` and `outedges`."""
        return self.inedges, self.outedges


@native
def shift(word: int, direction: int, distance: int) -> int:
    """`Shift`, for `as_pair`."""
    source = grids.shifted(word, direction, -distance)
    return join_pair(source, grids.shifted(word, direction, distance))


@native
def coordinates(word: int, rank: int) -> int:
    """`Get_coords`, for `as_list`."""
    ndims = grids.dimensions(word)
    if ndims:
        grids.coordinate(word, rank, 0)  # which may raise, before there is anything to free
    found = new_numbers(ndims)
    for axis in range(ndims):
        found.items[axis] = grids.coordinate(word, rank, axis)
    return found.address


@native
def grid_details(word: int, part: int) -> int:
    """Return part 0, the sizes of the dimensions, or part 1, their periods, for `as_list`."""
    found = new_numbers(grids.dimensions(word))
    details = Neighbours(grids.edges_of(word)).details
    for axis in range(found.count):
        found.items[axis] = details[part * found.count + axis]
    return found.address


@python_conversion
def _as_grid(new: Any, old: CommBase) -> Any:
    return wrap(type(old), new._word)


class Grids(CommBase):
    """The methods of a Cartesian topology."""

    __slots__ = ()

    @method
    def Get_dim(self) -> int:
        """Return the number of dimensions."""
        return grids.dimensions(self._word)

    @property
    @allocating_method
    def dims(self) -> list[int]:
        """The size of each dimension."""
        return as_list(grid_details(self._word, 0))

    @property
    @allocating_method
    def periods(self) -> list[int]:
        """For each dimension, 1 if it is periodic, or 0."""
        return as_list(grid_details(self._word, 1))

    @property
    @allocating_method
    def coords(self) -> list[int]:
        """This rank's coordinates."""
        return self.Get_coords(self.rank)

    @allocating_method
    def Get_topo(self) -> tuple[list[int], list[int], list[int]]:
        """Return `dims`, `periods` and `coords`."""
        return self.dims, self.periods, self.coords

    dim, ndim, topo = property(Get_dim), property(Get_dim), property(Get_topo)

    @method
    def Get_cart_rank(self, coords: Sequence[int]) -> int:
        """Return the rank at some coordinates."""
        return grids.cart_rank(self._word, coords)  # type: ignore[arg-type]

    @allocating_method
    def Get_coords(self, rank: int) -> list[int]:
        """Return the coordinates of a rank."""
        return as_list(coordinates(self._word, rank))

    @method
    def Shift(self, direction: int, disp: int) -> tuple[int, int]:
        """Return the source and the destination of a shift along one dimension."""
        return as_pair(shift(self._word, direction, disp))

    @allocating_method
    def Sub(self, remain_dims: Sequence[bool]) -> Any:
        """Return the grid through this rank that has only some of the dimensions."""
        word = grids.sub_grid(self._word, as_flags(remain_dims))
        return _as_grid(wrap(CommBase, inherit_handler(word, self._word)), self)
