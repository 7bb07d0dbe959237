"""Plans collectives on two levels: within each process, and between one leader of each."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    GATHER,
    SCAN,
    SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
)
from numba_ep.buffers.spans import Span, set_part
from numba_ep.collectives import algorithms, library, machines
from numba_ep.collectives.algorithms import (
    EVERYBODY,
    LARGE_BYTES,
    LEADERS,
    LOCAL,
    Circle,
    cut,
    reach,
    set_circle,
    share_out,
)
from numba_ep.collectives.bundles import pass_block
from numba_ep.collectives.schedule import (
    Schedule,
    copy,
    flattened,
    memory,
    receive,
    reduce,
    send,
    temporary,
    wait,
    work_for,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from, stack
from numba_ep.jit.records import NULL, Int64s, Record
from numba_ep.state.endpoints import Team
from numba_ep.state.rankmaps import endpoint_at, local_rank_at, process_index_at, process_size

#: Up to this many ranks, a root talks to each of them itself.
FEW_RANKS = 3


class _Levels(Record):
    local: Circle
    #: On one level, all ranks are leaders, and `local` has one member.
    leaders: Circle


@native
def _levels(schedule: Schedule, call: Call, root: int, in_order: bool) -> _Levels:
    """Return this rank's two algorithms. Mixed ranks that must stay in order get one level."""
    levels = _Levels(memory(schedule, _Levels.SIZE + 2 * Circle.SIZE))
    levels.local = Circle(levels[1].address)
    levels.leaders = levels.local[1]
    group = call.group
    set_circle(levels.local, schedule, group, LOCAL, call.rank, root)
    flat = group.process_count == 1 or (in_order and not group.contiguous)
    set_circle(levels.leaders, schedule, group, EVERYBODY if flat else LEADERS, call.rank, root)
    if flat:
        levels.local.size, levels.local.me = 1, 0
    return levels


@native
def _broadcast_by_library(schedule: Schedule, call: Call, local: Circle, span: Span) -> None:
    has_root = process_index_at(call.group.rows, call.rank) == process_index_at(
        call.group.rows, call.root
    )
    if has_root:
        algorithms.broadcast(local, span)
    if not local_rank_at(call.group.rows, call.rank):
        work = flattened(schedule, span) if has_root else work_for(schedule, span, span.nbytes)
        library.broadcast(schedule, call, work)
        copy(schedule, span, 0, work, 0, 0 if has_root else span.nbytes)
    if not has_root:
        algorithms.broadcast(local, span)


@native
def plan_broadcast(schedule: Schedule, call: Call, span: Span, root: int) -> None:
    """Give every rank the root's span."""
    levels = _levels(schedule, call, root, False)
    if call.uses_library:
        _broadcast_by_library(schedule, call, levels.local, span)
        return
    if levels.leaders.me >= 0:
        algorithms.broadcast(levels.leaders, span)
    algorithms.broadcast(levels.local, span)


@native
def plan_reduce(schedule: Schedule, call: Call, result: Span, root: int) -> None:
    """Reduce into the root's `result`, which is NULL elsewhere."""
    in_order = not schedule.reduction.commutative
    first = 0 if in_order else root
    if call.uses_library:
        first = call.group.members[call.group.starts[process_index_at(call.group.rows, root)]]
    levels = _levels(schedule, call, first, in_order)
    nbytes = call.send.nbytes
    work = work_for(schedule, result, nbytes)
    value = algorithms.reduce_to_first(levels.local, flattened(schedule, call.send), work)
    if levels.leaders.me >= 0 and call.uses_library:
        library.reduce(levels.leaders, call, value, work)
        value = work
    elif levels.leaders.me >= 0:
        value = algorithms.reduce_to_first(levels.leaders, value, work)
    if call.rank == first == root:
        copy(schedule, result, 0, value, 0, nbytes)
    elif call.rank == first:
        send(schedule, endpoint_at(call.group.rows, root), value, 0, nbytes)
    elif call.rank == root:
        receive(schedule, endpoint_at(call.group.rows, first), result, 0, nbytes)
    wait(schedule)


@native(inline=True)
def _shares_machines(schedule: Schedule, call: Call) -> bool:
    if not call.team or call.group.process_count < 3 or not schedule.reduction.commutative:
        return False
    return Team(call.team).machines.address != 0


@native
def plan_allreduce(schedule: Schedule, call: Call) -> None:
    """Plan an allreduce, or a barrier, which reduces nothing."""
    levels = _levels(schedule, call, 0, not schedule.reduction.commutative)
    nbytes = call.send.nbytes
    work = work_for(schedule, call.receive, nbytes)
    value = algorithms.reduce_to_first(levels.local, flattened(schedule, call.send), work)
    if levels.leaders.me >= 0 and call.uses_library:
        library.reduce(levels.leaders, call, value, work)
    elif levels.leaders.me >= 0 and _shares_machines(schedule, call):
        machines.allreduce(levels.leaders, Team(call.team), value, work)
    elif levels.leaders.me >= 0:
        algorithms.allreduce(levels.leaders, value, work)
    algorithms.broadcast(levels.local, work)
    copy(schedule, call.receive, 0, work, 0, nbytes)


@native
def plan_scan(schedule: Schedule, call: Call) -> None:
    """Plan an inclusive or an exclusive scan."""
    levels = _levels(schedule, call, 0, True)
    nbytes = call.send.nbytes
    value = flattened(schedule, call.send)
    far = work_for(schedule, NULL if call.in_place else call.receive, nbytes)
    in_process = total = value
    if levels.local.size > 1:
        in_process = temporary(schedule, nbytes)
        total = temporary(schedule, nbytes)
        algorithms.exscan(levels.local, value, in_process, total)
    if levels.leaders.me >= 0:
        algorithms.exscan(levels.leaders, total, far, NULL)
    prefix = in_process
    if call.rank > levels.local.me:  # there are processes before this one
        algorithms.broadcast(levels.local, far)
        if levels.local.me:
            reduce(schedule, far, far, in_process, 0, nbytes)
        prefix = far
    if call.kind == SCAN and call.rank:
        reduce(schedule, prefix, prefix, value, 0, nbytes)
    if call.rank or call.kind == SCAN:
        copy(schedule, call.receive, 0, prefix if call.rank else value, 0, nbytes)


@native
def _positions(schedule: Schedule, call: Call, side: Side, levels: _Levels) -> Int64s:
    """Return where each rank's block starts when they are packed process by process.

    It gives both circles, which are rooted at rank 0, their cuts.
    """
    group = call.group
    positions = Int64s(memory(schedule, 8 * (group.size + group.process_count + 2)))
    positions[0] = 0
    for i in range(group.size):
        positions[i + 1] = positions[i] + block_size(side, group.members[i])
    if levels.leaders.level == EVERYBODY:
        levels.leaders.cuts = positions
        levels.local.cuts = items_from(positions, call.rank)
        return positions
    levels.local.cuts = items_from(positions, group.starts[process_index_at(group.rows, call.rank)])
    levels.leaders.cuts = items_from(positions, group.size + 1)
    for process in range(group.process_count + 1):
        levels.leaders.cuts[process] = positions[group.starts[process]]
    return positions


@native
def _is_packed(call: Call, side: Side, positions: Int64s) -> bool:
    for i in range(call.group.size):
        rank = call.group.members[i]
        if block_size(side, rank) and block_offset(side, rank) != positions[i]:
            return False
    return True


@native
def _repack(
    schedule: Schedule, call: Call, side: Side, packed: Span, positions: Int64s, packing: bool
) -> None:
    for i in range(call.group.size):
        rank = call.group.members[i]
        offset = block_offset(side, rank)
        if packing:
            copy(schedule, packed, positions[i], side, offset, block_size(side, rank))
        else:
            copy(schedule, side, offset, packed, positions[i], block_size(side, rank))


@native
def plan_allgather(schedule: Schedule, call: Call) -> None:
    """Plan an allgather, with or without counts."""
    levels = _levels(schedule, call, 0, False)
    positions = _positions(schedule, call, call.receive, levels)
    total = positions[call.group.size]
    direct = _is_packed(call, call.receive, positions)
    direct &= not call.uses_library or not call.receive.layout
    work = stack(Span)
    set_part(work, call.receive if direct else temporary(schedule, total), 0, total)
    copy(schedule, work, cut(levels.local, levels.local.me), call.send, 0, call.send.nbytes)
    algorithms.gather(levels.local, work, 0)
    if levels.leaders.me >= 0 and call.uses_library:
        library.allgather(levels.leaders, call, work)
    elif levels.leaders.me >= 0:
        algorithms.allgather(levels.leaders, work)
    algorithms.broadcast(levels.local, work)
    if not direct:
        _repack(schedule, call, call.receive, work, positions, False)


@native
def plan_scatter_total(schedule: Schedule, call: Call, total: Span) -> None:
    """Give each rank its block of a total that rank 0 has."""
    blocks = call.send
    if call.rank:
        receive(schedule, endpoint_at(call.group.rows, 0), call.receive, 0, call.receive.nbytes)
        return
    for rank in range(1, call.group.size):
        peer = endpoint_at(call.group.rows, rank)
        send(schedule, peer, total, block_offset(blocks, rank), block_size(blocks, rank))
    copy(schedule, call.receive, 0, total, 0, call.receive.nbytes)


@native(inline=True)
def is_flat(call: Call) -> bool:
    """Tell whether the ranks are all in one process, or each in its own."""
    return call.group.process_count == 1 or call.group.process_count == call.group.size


@native
def _reduce_scatter_pairwise(schedule: Schedule, call: Call) -> None:
    """Each block goes straight to its rank, so there is room to find for one block at most."""
    rows, size = call.group.rows, call.group.size
    nbytes = call.receive.nbytes
    result = work_for(schedule, NULL if call.in_place else call.receive, nbytes)
    value = stack(Span)
    set_part(value, call.send, block_offset(call.send, call.rank), nbytes)
    value = flattened(schedule, value)
    got = result
    for step in range(1, size):
        other = (call.rank + step) % size
        got = temporary(schedule, nbytes) if step == 2 else got
        pass_block(schedule, endpoint_at(rows, other), call.send, other, True)
        receive(schedule, endpoint_at(rows, (call.rank - step) % size), got, 0, nbytes)
        wait(schedule)
        reduce(schedule, result, value, got, 0, nbytes)
        value = result
    copy(schedule, call.receive, 0, value, 0, nbytes)


@native
def plan_reduce_scatter(schedule: Schedule, call: Call) -> None:
    """Plan a reduce-scatter, with or without counts."""
    nbytes = call.send.nbytes
    few_rounds = call.group.size <= FEW_RANKS or nbytes >= call.group.size * LARGE_BYTES
    if schedule.reduction.commutative and few_rounds and is_flat(call) and not call.uses_library:
        _reduce_scatter_pairwise(schedule, call)
        return
    work = temporary(schedule, nbytes)
    if not schedule.reduction.commutative:
        plan_reduce(schedule, call, work, 0)
        plan_scatter_total(schedule, call, work)
        return
    levels = _levels(schedule, call, 0, False)
    positions = _positions(schedule, call, call.send, levels)
    value = work
    if call.group.contiguous:
        value = flattened(schedule, call.send)
    else:
        _repack(schedule, call, call.send, work, positions, True)
    cuts = levels.local.cuts
    value = algorithms.reduce_to_first(levels.local, value, work)
    levels.local.cuts = cuts
    base = 0
    if levels.leaders.me >= 0 and call.uses_library:
        base = cut(levels.local, 0)
        alone = levels.local.size == 1 and not call.in_place
        share = cut(levels.local, levels.local.size) - base
        work = work_for(schedule, call.receive if alone else NULL, share)
        library.reduce(levels.leaders, call, value, work)
    elif levels.leaders.me >= 0:
        algorithms.reduce_scatter(levels.leaders, value, work)
    algorithms.scatter(levels.local, work, base)
    offset = cut(levels.local, levels.local.me) - base
    copy(schedule, call.receive, 0, work, offset, call.receive.nbytes)


@native
def _turn_at_root(schedule: Schedule, call: Call, work: Span, gathering: bool) -> None:
    """Copy between the root's buffer and `work`, whose blocks are in the circles' order."""
    group = call.group
    size = call.terms.nbytes
    position = 0
    for step in range(group.process_count):
        process = (process_index_at(group.rows, call.root) + step) % group.process_count
        count = process_size(group, process)
        for i in range(count):
            index = i if step else (i + local_rank_at(group.rows, call.root)) % count
            offset = group.members[group.starts[process] + index] * size
            if gathering:
                copy(schedule, call.receive, offset, work, position, size)
            else:
                copy(schedule, work, position, call.send, offset, size)
            position += size


@native
def plan_gather_or_scatter(schedule: Schedule, call: Call) -> None:
    """Small equal blocks go by trees, in which each rank has room for its subtree alone."""
    levels = _levels(schedule, call, call.root, False)
    local = levels.local
    leaders = levels.leaders
    group = call.group
    size = call.terms.nbytes
    share_out(local, local.size * size, size)
    share_out(leaders, leaders.size * size, size)
    if leaders.level == LEADERS and leaders.me >= 0:
        leaders.cuts = Int64s(memory(schedule, 8 * (group.process_count + 1)))
        leaders.cuts[0] = 0
        for i in range(group.process_count):
            count = process_size(group, (i + leaders.shift) % group.process_count)
            leaders.cuts[i + 1] = leaders.cuts[i] + count * size
    top = leaders if leaders.me >= 0 else local
    base = cut(top, top.me)
    work = temporary(schedule, cut(top, top.me + reach(top)) - base)
    if call.kind == GATHER:
        copy(schedule, work, 0, call.send, 0, size)
        algorithms.gather(local, work, cut(local, local.me))
        if leaders.me >= 0:
            algorithms.gather(leaders, work, base)
    if call.rank == call.root:
        _turn_at_root(schedule, call, work, call.kind == GATHER)
    if call.kind == SCATTER:
        if leaders.me >= 0:
            algorithms.scatter(leaders, work, base)
        algorithms.scatter(local, work, cut(local, local.me))
        if not call.in_place:
            copy(schedule, call.receive, 0, work, 0, size)
