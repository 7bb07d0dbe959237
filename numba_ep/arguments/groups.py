"""The records of groups.

A group is a rank map, and the endpoint from which it is seen. In the group of a pass-through
communicator, each row has only its `endpoint`, which is a rank of the library's COMM_WORLD.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.errors import Site, call, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire
from numba_ep.jit.records import INLINE, NULL, Int32s, singleton
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.libmpi import UNDEFINED
from numba_ep.state.comms import RankMap
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import (
    CAPACITY,
    SHORT_MASK,
    find,
    find_short,
    give_back,
    new_pool,
    record_at,
    take,
)
from numba_ep.state.rankmaps import endpoint_at, release_rank_map

#: The handle of every group with no ranks.
EMPTY = -1
_GROUPS = new_pool("groups")
_FREE = call("Group.Free")
_NULL = problem(MPI.ERR_GROUP, "the group is null, or it or its team has been freed")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another group; a process can have {0}")


class Group(Site):
    """Its `rank` is that of the endpoint that made it, or UNDEFINED."""

    ranks: RankMap
    #: For a group of a pass-through communicator, the team of `PASSTHROUGH`. NULL if it is empty.
    team: Team
    #: The team's rank for the endpoint that made it, and the team's size.
    owner: int
    universe: int


class _Empty(Group):
    no_ranks: Annotated[RankMap, INLINE]


_EMPTY = singleton(_Empty, "empty_group")
_EMPTY.word, _EMPTY.rank, _EMPTY.ranks = EMPTY, UNDEFINED, _EMPTY.no_ranks


@native
def find_group(word: int) -> Group:
    """Return the group of a handle, or NULL."""
    return Group(_EMPTY.address if word == EMPTY else find(_GROUPS, Group.SIZE, word).address)


@native
def enter_group(word: int, call: int) -> Group:
    """Return the group of a handle, or raise. Threads may share it, so it is not a call's site."""
    group = find_group(word)
    if not group:
        fail_call(call, -1, _NULL)
    return group


@native
def live_group(word: int) -> int:
    """Return a group's handle, or 0 if it is stale."""
    return word if find_group(word) else 0


@native
def rank_in(ranks: RankMap, endpoint: int) -> int:
    """Return the rank that an endpoint has in a map, or UNDEFINED."""
    for rank in range(ranks.size):
        if endpoint_at(ranks.rows, rank) == endpoint:
            return rank
    return UNDEFINED


@native
def positions(ranks: RankMap, universe: int) -> Int32s:
    """Return, for `free`, 1 more than the rank of each endpoint of the team; 0 if it has none."""
    table = Int32s(allocate_zeroed(4 * universe))
    for rank in range(ranks.size):
        table[endpoint_at(ranks.rows, rank)] = rank + 1
    return table


@native
def count_common(first: RankMap, second: RankMap, universe: int) -> int:
    """Return how many endpoints two maps both have."""
    table = positions(first, universe)
    count = 0
    for rank in range(second.size):
        count += table[endpoint_at(second.rows, rank)] != 0
    free(table)
    return count


@native
def new_group(like: Group, ranks: RankMap, call: int) -> int:
    """Return a group with the team and the owner of another. It takes over one use of the map."""
    if not ranks.size:
        release_rank_map(ranks)
        return EMPTY
    group = Group(take(_GROUPS, Group.SIZE).address)
    if not group:
        fail_call(call, -1, _TOO_MANY, CAPACITY)
    group.ranks = ranks
    group.team, group.owner, group.universe = like.team, like.owner, like.universe
    group.rank = rank_in(ranks, like.owner)
    return group.word


@native
def _drop(group: Group) -> None:
    release_rank_map(group.ranks)
    group.team = NULL
    give_back(_GROUPS, group)


@native
def free_group(word: int) -> None:
    """`Group.Free`."""
    if word != EMPTY:
        _drop(enter_group(word, _FREE))


@native
def drop_all_groups(team: Team) -> None:
    """Free the groups that a team that has stopped still has."""
    for index in range(1, load_acquire(_GROUPS.used) + 1):
        group = Group(record_at(_GROUPS, Group.SIZE, index).address)
        if group.team == team:
            _drop(group)


@native
def group_to_int(word: int) -> int:
    """`Group.toint`."""
    return EMPTY if word == EMPTY else live_group(word) & SHORT_MASK


@native
def group_from_int(short: int) -> int:
    """`Group.fromint`."""
    return EMPTY if short == EMPTY else find_short(_GROUPS, Group.SIZE, short)
