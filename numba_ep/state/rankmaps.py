"""Builds rank maps, in time proportional to their ranks and the team's processes, and reads them.

All other modules read a map through the functions at the end, and so through `kernels.lookup`.
"""

from __future__ import annotations

from numba import carray

from numba_ep.jit.marshal import void_pointer
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from
from numba_ep.jit.records import Int32s
from numba_ep.jit.system import (
    add_reference,
    allocate_owned,
    allocate_zeroed,
    free,
    owned_memory,
    release_meminfo,
)
from numba_ep.kernels.ranks import ENDPOINT, LOCAL_RANK, PROCESS, PROCESS_INDEX, ROW, Row, lookup
from numba_ep.state.comms import RankMap
from numba_ep.state.endpoints import Peer


@native
def new_rank_map(size: int) -> RankMap:
    """Return a map with one user. Set each row's `endpoint`, then call `finish_rank_map`."""
    owner = allocate_owned(RankMap.SIZE + size * (Row.SIZE + 8) + 4)
    ranks = RankMap(owned_memory(owner))
    ranks.owner = owner
    ranks.size = size
    ranks.rows = Row(ranks[1].address)
    ranks.members = Int32s(ranks.rows[size].address)
    ranks.starts = items_from(ranks.members, size)
    return ranks


@native
def finish_rank_map(ranks: RankMap, peers: Peer, processes: int) -> None:
    """Fill in all that follows from the endpoints, given the team's table of peers."""
    index_of = Int32s(allocate_zeroed(4 * processes))  # 1 more than the index of each process
    counts = items_from(ranks.starts, 1)
    ranks.process_count = 0
    ranks.contiguous = True
    for rank in range(ranks.size):
        row = ranks.rows[rank]
        row.process = peers[row.endpoint].process
        if not index_of[row.process]:
            counts[ranks.process_count] = 0
            ranks.process_count += 1
            index_of[row.process] = ranks.process_count
        row.process_index = index_of[row.process] - 1
        row.local_rank = counts[row.process_index]
        counts[row.process_index] += 1
        if row.process_index != ranks.process_count - 1:
            ranks.contiguous = False
    free(index_of)
    ranks.starts[0] = 0
    for process in range(ranks.process_count):
        ranks.starts[process + 1] += ranks.starts[process]
    for rank in range(ranks.size):
        row = ranks.rows[rank]
        ranks.members[ranks.starts[row.process_index] + row.local_rank] = rank


@native(inline=True)
def hold_rank_map(ranks: RankMap) -> RankMap:
    """Count one more user of a map, which may be NULL, and return it."""
    if ranks:
        add_reference(ranks.owner)
    return ranks


@native(inline=True)
def release_rank_map(ranks: RankMap) -> None:
    """Count one user less of a map, which may be NULL."""
    if ranks:
        release_meminfo(ranks.owner)


@native(inline=True)
def process_size(ranks: RankMap, process: int) -> int:
    """Return the number of ranks in one of a map's processes."""
    return ranks.starts[process + 1] - ranks.starts[process]


@native(inline=True)
def _column_at(rows: Row, rank: int, column: int) -> int:
    index = rank & 0x7FFFFFFF  # which shows the compiler that it does not count from the end
    return lookup(carray(void_pointer(rows), index + 1, ROW), index, column)


@native(inline=True)
def endpoint_at(rows: Row, rank: int) -> int:
    """Return the team's rank for a rank that is in range."""
    return _column_at(rows, rank, ENDPOINT)


@native(inline=True)
def process_at(rows: Row, rank: int) -> int:
    """Return a rank's process, as a rank in the team's parent."""
    return _column_at(rows, rank, PROCESS)


@native(inline=True)
def process_index_at(rows: Row, rank: int) -> int:
    """Return the index of a rank's process among the map's processes."""
    return _column_at(rows, rank, PROCESS_INDEX)


@native(inline=True)
def local_rank_at(rows: Row, rank: int) -> int:
    """Return a rank's index among the map's ranks in its process."""
    return _column_at(rows, rank, LOCAL_RANK)
