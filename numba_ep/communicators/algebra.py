"""Groups from groups, and the comparison of groups and of communicators."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.arguments.groups import EMPTY, Group, count_common, enter_group, new_group, positions
from numba_ep.buffers.buffer import Words
from numba_ep.engine.comms import enter
from numba_ep.errors import call, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from
from numba_ep.jit.records import Int8s, Int32s
from numba_ep.jit.results import new_numbers
from numba_ep.jit.system import allocate, allocate_zeroed, free
from numba_ep.libmpi import PROC_NULL, UNDEFINED
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.communicators import (
    pass_compare,
)
from numba_ep.state.comms import RankMap
from numba_ep.state.rankmaps import endpoint_at, finish_rank_map, hold_rank_map, new_rank_map

#: In place of a group's handle: all ranks of the team.
WHOLE_TEAM = -2
_IDENT, _CONGRUENT, _SIMILAR, _UNEQUAL = MPI.IDENT, MPI.CONGRUENT, MPI.SIMILAR, MPI.UNEQUAL
# The options of the calls that select ranks.
_EXCLUDES, _RANGES = 1, 2
INCL, EXCL = call("Group.Incl"), call("Group.Excl", _EXCLUDES)
RANGE_INCL = call("Group.Range_incl", _RANGES)
RANGE_EXCL = call("Group.Range_excl", _RANGES | _EXCLUDES)
UNION, INTERSECTION, DIFFERENCE, _SIZE, _RANK, _DUP, _TRANSLATE, _COMPARE = (
    call(f"Group.{name}")
    for name in (
        "Union", "Intersection", "Difference", "Get_size", "Get_rank", "Dup", "Translate_ranks",
        "Compare",
    )
)  # fmt: skip
_COMPARE_COMMS = call("Compare")
_BAD_RANK = problem(MPI.ERR_RANK, "rank {0} is not one of the group's {1}")
_TWICE = problem(MPI.ERR_RANK, "rank {0} is given twice")
_BAD_RANGE = problem(MPI.ERR_ARG, "a stride of {2} does not lead from {0} to {1}")
_STRANGERS = problem(MPI.ERR_GROUP, "the groups are of different teams")


@native
def group_size(word: int) -> int:
    """`Group.Get_size`."""
    return enter_group(word, _SIZE).ranks.size


@native
def group_rank(word: int) -> int:
    """`Group.Get_rank`."""
    return enter_group(word, _RANK).rank


@native
def dup_group(word: int) -> int:
    """`Group.Dup`."""
    group = enter_group(word, _DUP)
    return EMPTY if word == EMPTY else new_group(group, hold_rank_map(group.ranks), _DUP)


@native
def _group_from(like: Group, endpoints: Int32s, count: int, call: int) -> int:
    """Return the group of some endpoints, and free the list of them."""
    ranks = new_rank_map(count)
    for rank in range(count):
        ranks.rows[rank].endpoint = endpoints[rank]
    free(endpoints)
    if count and like.team != PASSTHROUGH.team:
        finish_rank_map(ranks, like.team.peers, like.team.processes)
    return new_group(like, ranks, call)


@native
def select(word: int, call: int, given: Words) -> int:
    """`Incl` and `Excl`; and their range forms, for which `given` has three numbers a range."""
    group = enter_group(word, call)
    rows, size = group.ranks.rows, group.ranks.size
    chosen = Int32s(allocate_zeroed(5 * size))
    is_chosen = Int8s(items_from(chosen, size).address)
    count = 0
    for i in range(0, given.length, 3 if call & _RANGES else 1):
        first = last = given.items[i]
        stride = 1
        if call & _RANGES:
            last, stride = given.items[i + 1], given.items[i + 2]
        if not stride or (last - first) * stride < 0:
            free(chosen)
            fail_call(call, -1, _BAD_RANGE, first, last, stride)
        for step in range((last - first) // stride + 1):
            rank = first + step * stride
            if not 0 <= rank < size or is_chosen[rank]:
                free(chosen)
                fail_call(call, -1, _TWICE if 0 <= rank < size else _BAD_RANK, rank, size)
            is_chosen[rank] = True
            chosen[count] = endpoint_at(rows, rank)
            count += 1
    if call & _EXCLUDES:
        count = 0
        for rank in range(size):
            if not is_chosen[rank]:
                chosen[count] = endpoint_at(rows, rank)
                count += 1
    return _group_from(group, chosen, count, call)


@native
def _either(first: Group, second: Group, call: int) -> Group:
    """Return a group that knows the team of both, unless both are empty."""
    if first.team and second.team and first.team != second.team:
        fail_call(call, -1, _STRANGERS)
    return first if first.team else second


@native
def _append(chosen: Int32s, count: int, ranks: RankMap, table: Int32s, inside: bool) -> int:
    """List the ranks that are inside another group, or outside. Return the new count."""
    for rank in range(ranks.size):
        if (table[endpoint_at(ranks.rows, rank)] != 0) == inside:
            chosen[count] = endpoint_at(ranks.rows, rank)
            count += 1
    return count


@native
def combine(first_word: int, second_word: int, call: int) -> int:
    """`Union`, `Intersection` and `Difference`."""
    first, second = enter_group(first_word, call), enter_group(second_word, call)
    like = _either(first, second, call)
    chosen = Int32s(allocate(4 * (first.ranks.size + second.ranks.size)))
    table = positions(first.ranks if call == UNION else second.ranks, like.universe)
    count = _append(chosen, 0, first.ranks, table, call != DIFFERENCE)
    if call == UNION:
        count = _append(chosen, count, second.ranks, table, False)
    free(table)
    return _group_from(like, chosen, count, call)


@native
def translate(word: int, ranks: Words, other_word: int) -> int:
    """`Translate_ranks`. Return the address of some `Numbers`."""
    group = enter_group(word, _TRANSLATE)
    size = group.ranks.size
    for i in range(ranks.length):
        if not 0 <= ranks.items[i] < size and ranks.items[i] != PROC_NULL:
            fail_call(_TRANSLATE, -1, _BAD_RANK, ranks.items[i], size)
    table = Int32s(0)
    if other_word != WHOLE_TEAM:
        other = enter_group(other_word, _TRANSLATE)
        table = positions(other.ranks, _either(group, other, _TRANSLATE).universe)
    found = new_numbers(ranks.length if ranks.length >= 0 else size)
    for i in range(found.count):
        rank = ranks.items[i] if ranks.length >= 0 else i
        if rank != PROC_NULL:
            rank = endpoint_at(group.ranks.rows, rank)
            if table:
                rank = table[rank] - 1 if table[rank] else UNDEFINED
        found.items[i] = rank
    free(table)
    return found.address


@native
def _compare_maps(first: RankMap, second: RankMap, universe: int) -> int:
    if first.size != second.size:
        return _UNEQUAL
    for rank in range(first.size):
        if endpoint_at(first.rows, rank) != endpoint_at(second.rows, rank):
            return _SIMILAR if count_common(first, second, universe) == first.size else _UNEQUAL
    return _IDENT


@native
def compare_groups(first_word: int, second_word: int) -> int:
    """`Group.Compare`."""
    first, second = enter_group(first_word, _COMPARE), enter_group(second_word, _COMPARE)
    if first.team != second.team:
        return _UNEQUAL
    return _compare_maps(first.ranks, second.ranks, first.universe)


@native
def compare_comms(first_word: int, second_word: int) -> int:
    """`Compare`."""
    first, second = enter(first_word, _COMPARE_COMMS), enter(second_word, _COMPARE_COMMS)
    if first.team != second.team or first.is_inter != second.is_inter:
        return _UNEQUAL
    if first.is_passthrough:
        return pass_compare(first, second)
    if first.context == second.context:
        return _IDENT
    local = remote = _compare_maps(first.context.group, second.context.group, first.team.size)
    if first.is_inter:
        remote = _compare_maps(first.context.remote, second.context.remote, first.team.size)
    if local == remote == _IDENT:
        return _CONGRUENT
    return _UNEQUAL if _UNEQUAL in (local, remote) else _SIMILAR
