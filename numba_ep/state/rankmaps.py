"""Builds rank maps, in time proportional to their ranks and the team's processes."""

from __future__ import annotations

from numba import carray

from numba_ep.jit.marshal import void_pointer
from numba_ep.jit.native import native
from numba_ep.jit.records import Int32s
from numba_ep.jit.system import (
    add_reference,
    allocate_owned,
    allocate_zeroed,
    free,
    owned_memory,
    release_meminfo,
)
from numba_ep.kernels.ranks import ROW, Row, endpoint_of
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
    ranks.starts = Int32s(ranks.members.address + 4 * size)
    return ranks


@native
def finish_rank_map(ranks: RankMap, peers: Peer, processes: int) -> None:
    """Fill in all that follows from the endpoints, given the team's table of peers."""
    index_of = Int32s(allocate_zeroed(4 * processes))  # 1 more than the index of each process
    counts = Int32s(ranks.starts.address + 4)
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
def endpoint_at(rows: Row, size: int, rank: int) -> int:
    """Return the team's rank for a rank that is in range."""
    return endpoint_of(carray(void_pointer(rows), size, ROW), rank & 0x7FFFFFFF)
