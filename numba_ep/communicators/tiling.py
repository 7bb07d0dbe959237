"""Where `reorder=True` puts each endpoint: every process gets a compact block of the grid.

The processes are cut in two, and the cells with them, until one process is left. An endpoint
follows only its own side of each cut, so the work is proportional to the cells.
"""

from __future__ import annotations

from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Int64s, Record
from numba_ep.jit.system import allocate, allocate_zeroed, free
from numba_ep.state.comms import RankMap
from numba_ep.state.rankmaps import local_rank_at, process_index_at


class Grid(Record):
    """A grid, whose cells are numbered in C order."""

    ndims: int
    dims: Int64s
    periods: Int64s
    cells: int


class _Region(Record):
    #: Its cells, in order.
    cells: Int64s
    count: int


@native
def stride_of(grid: Grid, axis: int) -> int:
    """Return the distance between the numbers of neighbours along an axis."""
    stride = 1
    for later in range(axis + 1, grid.ndims):
        stride *= grid.dims[later]
    return stride


@native
def _best_axis(grid: Grid, region: _Region, lower: int) -> int:
    """Return the axis across which the fewest edges are cut to part `lower` cells from the rest."""
    best = least = -1
    for axis in range(grid.ndims):
        stride, size = stride_of(grid, axis), grid.dims[axis]
        low, high = size, 0
        for i in range(region.count):
            coordinate = region.cells[i] // stride % size
            low, high = min(low, coordinate), max(high, coordinate)
        plane = region.count // (high - low + 1)
        edges = 2 * plane if grid.periods[axis] and high - low + 1 == size else plane
        if lower % max(plane, 1):  # a step in the cut, which also spoils later ones
            edges += plane // 2 + 1
        if high > low and (best < 0 or edges < least):
            best, least = axis, edges
    return best


@native
def _cut(grid: Grid, region: _Region, lower: int, keep_lower: bool) -> None:
    axis = _best_axis(grid, region, lower)
    stride, size = stride_of(grid, axis), grid.dims[axis]
    planes = Int64s(allocate_zeroed(8 * size))
    for i in range(region.count):
        planes[region.cells[i] // stride % size] += 1
    border = 0
    while lower > planes[border]:
        lower -= planes[border]
        border += 1
    free(planes)
    kept = 0
    for i in range(region.count):
        coordinate = region.cells[i] // stride % size
        is_lower = coordinate < border or (coordinate == border and lower > 0)
        lower -= coordinate == border
        if is_lower == keep_lower:
            region.cells[kept] = region.cells[i]
            kept += 1
    region.count = kept


@native
def _lower_share(processes: int) -> int:
    """Return about half, such that both parts are multiples of the same large number."""
    factor = 2
    while factor * factor <= processes:
        if processes % factor:
            factor += 1
        else:
            return processes // factor * (factor // 2)
    return processes // 2


@native
def cell_of(grid: Grid, ranks: RankMap, rank: int) -> int:
    """Return the cell for one of the first `grid.cells` ranks."""
    region = stack(_Region)
    region.cells, region.count = Int64s(allocate(8 * grid.cells)), grid.cells
    # The cells of the processes before each one.
    before = Int64s(allocate_zeroed(8 * (ranks.process_count + 1)))
    end = 0
    for cell in range(grid.cells):
        region.cells[cell] = cell
        before[process_index_at(ranks.rows, cell) + 1] += 1
        end = max(end, process_index_at(ranks.rows, cell) + 1)
    for process in range(end):
        before[process + 1] += before[process]
    mine = process_index_at(ranks.rows, rank)
    first = 0
    while end - first > 1:
        middle = first + _lower_share(end - first)
        _cut(grid, region, before[middle] - before[first], mine < middle)
        first, end = (first, middle) if mine < middle else (middle, end)
    found = region.cells[local_rank_at(ranks.rows, rank)]
    free(region.cells)
    free(before)
    return found
