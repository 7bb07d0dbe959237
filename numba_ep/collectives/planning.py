"""Every collective as a schedule: within each process, and between one leader of each."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BCAST,
    EXSCAN,
    GATHER,
    NEIGHBOR_ALLGATHER,
    PACKED_BYTES,
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
    pack_terms,
    span_of,
)
from numba_ep.buffers.spans import Span, set_part
from numba_ep.collectives import algorithms
from numba_ep.collectives.algorithms import (
    EVERYBODY,
    LARGE_BYTES,
    LEADERS,
    LOCAL,
    Circle,
    cut,
    peer_at,
    rank_at,
    reach,
    set_circle,
    share_out,
)
from numba_ep.collectives.bundles import SMALL_BYTES, exchange_blocks, pass_block
from numba_ep.collectives.schedule import (
    CHECK_TERMS,
    Schedule,
    add_step,
    copy,
    flattened,
    memory,
    receive,
    reduce,
    send,
    temporary,
    wait,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import NULL, Int64s, Record
from numba_ep.state.rankmaps import process_size

#: Up to this many ranks, a root talks to each of them itself.
_FEW_RANKS = 3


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
def _broadcast(schedule: Schedule, call: Call, span: Span, root: int) -> None:
    levels = _levels(schedule, call, root, False)
    if levels.leaders.me >= 0:
        algorithms.broadcast(levels.leaders, span)
    algorithms.broadcast(levels.local, span)


@native
def _work_for(schedule: Schedule, result: Span, nbytes: int) -> Span:
    return result if result and not result.layout else temporary(schedule, nbytes)


@native
def _reduce(schedule: Schedule, call: Call, result: Span, root: int) -> None:
    """Reduce into the root's `result`, which is NULL elsewhere."""
    in_order = not schedule.reduction.commutative
    first = 0 if in_order else root
    levels = _levels(schedule, call, first, in_order)
    nbytes = call.send.nbytes
    work = _work_for(schedule, result, nbytes)
    value = algorithms.reduce_to_first(levels.local, flattened(schedule, call.send), work)
    if levels.leaders.me >= 0:
        value = algorithms.reduce_to_first(levels.leaders, value, work)
    if call.rank == first == root:
        copy(schedule, result, 0, value, 0, nbytes)
    elif call.rank == first:
        send(schedule, call.group.rows[root].endpoint, value, 0, nbytes)
    elif call.rank == root:
        receive(schedule, call.group.rows[first].endpoint, result, 0, nbytes)
    wait(schedule)


@native
def _allreduce(schedule: Schedule, call: Call) -> None:
    levels = _levels(schedule, call, 0, not schedule.reduction.commutative)
    nbytes = call.send.nbytes
    work = _work_for(schedule, call.receive, nbytes)
    value = algorithms.reduce_to_first(levels.local, flattened(schedule, call.send), work)
    if levels.leaders.me >= 0:
        algorithms.allreduce(levels.leaders, value, work)
    algorithms.broadcast(levels.local, work)
    copy(schedule, call.receive, 0, work, 0, nbytes)


@native
def _scan(schedule: Schedule, call: Call) -> None:
    levels = _levels(schedule, call, 0, True)
    nbytes = call.send.nbytes
    value = flattened(schedule, call.send)
    far = _work_for(schedule, NULL if call.in_place else call.receive, nbytes)
    near = total = value
    if levels.local.size > 1:
        near = temporary(schedule, nbytes)
        total = temporary(schedule, nbytes)
        algorithms.exscan(levels.local, value, near, total)
    if levels.leaders.me >= 0:
        algorithms.exscan(levels.leaders, total, far, NULL)
    prefix = near
    if call.rank > levels.local.me:  # there are processes before this one
        algorithms.broadcast(levels.local, far)
        if levels.local.me:
            reduce(schedule, far, far, near, 0, nbytes)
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
    row = group.rows[call.rank]
    if levels.leaders.level == EVERYBODY:
        levels.leaders.cuts = positions
        levels.local.cuts = Int64s(positions.address + 8 * call.rank)
        return positions
    levels.local.cuts = Int64s(positions.address + 8 * group.starts[row.process_index])
    levels.leaders.cuts = Int64s(positions.address + 8 * (group.size + 1))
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
def _allgather(schedule: Schedule, call: Call) -> None:
    levels = _levels(schedule, call, 0, False)
    positions = _positions(schedule, call, call.receive, levels)
    total = positions[call.group.size]
    direct = _is_packed(call, call.receive, positions)
    work = stack(Span)
    set_part(work, call.receive if direct else temporary(schedule, total), 0, total)
    copy(schedule, work, cut(levels.local, levels.local.me), call.send, 0, call.send.nbytes)
    algorithms.gather(levels.local, work, 0)
    if levels.leaders.me >= 0:
        algorithms.allgather(levels.leaders, work)
    algorithms.broadcast(levels.local, work)
    if not direct:
        _repack(schedule, call, call.receive, work, positions, False)


@native
def _scatter_total(schedule: Schedule, call: Call, total: Span) -> None:
    """Give each rank its block of a total that rank 0 has."""
    blocks = call.send
    if call.rank:
        receive(schedule, call.group.rows[0].endpoint, call.receive, 0, call.receive.nbytes)
        return
    for rank in range(1, call.group.size):
        peer = call.group.rows[rank].endpoint
        send(schedule, peer, total, block_offset(blocks, rank), block_size(blocks, rank))
    copy(schedule, call.receive, 0, total, 0, call.receive.nbytes)


@native(inline=True)
def _is_flat(call: Call) -> bool:
    """Tell whether the ranks are all in one process, or each in its own."""
    return call.group.process_count == 1 or call.group.process_count == call.group.size


@native
def _reduce_scatter_pairwise(schedule: Schedule, call: Call) -> None:
    """Each block goes straight to its rank, so there is room to find for one block at most."""
    rows, size = call.group.rows, call.group.size
    nbytes = call.receive.nbytes
    result = _work_for(schedule, NULL if call.in_place else call.receive, nbytes)
    value = stack(Span)
    set_part(value, call.send, block_offset(call.send, call.rank), nbytes)
    value = flattened(schedule, value)
    got = result
    for step in range(1, size):
        other = (call.rank + step) % size
        got = temporary(schedule, nbytes) if step == 2 else got
        pass_block(schedule, rows[other].endpoint, call.send, other, True)
        receive(schedule, rows[(call.rank - step) % size].endpoint, got, 0, nbytes)
        wait(schedule)
        reduce(schedule, result, value, got, 0, nbytes)
        value = result
    copy(schedule, call.receive, 0, value, 0, nbytes)


@native
def _reduce_scatter(schedule: Schedule, call: Call) -> None:
    nbytes = call.send.nbytes
    few_rounds = call.group.size <= _FEW_RANKS or nbytes >= call.group.size * LARGE_BYTES
    if schedule.reduction.commutative and few_rounds and _is_flat(call):
        _reduce_scatter_pairwise(schedule, call)
        return
    work = temporary(schedule, nbytes)
    if not schedule.reduction.commutative:
        _reduce(schedule, call, work, 0)
        _scatter_total(schedule, call, work)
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
    if levels.leaders.me >= 0:
        algorithms.reduce_scatter(levels.leaders, value, work)
    algorithms.scatter(levels.local, work, 0)
    copy(schedule, call.receive, 0, work, cut(levels.local, levels.local.me), call.receive.nbytes)


@native
def _turn_at_root(schedule: Schedule, call: Call, work: Span, gathering: bool) -> None:
    """Copy between the root's buffer and `work`, whose blocks are in the circles' order."""
    group = call.group
    size = call.terms.nbytes
    position = 0
    for step in range(group.process_count):
        process = (group.rows[call.root].process_index + step) % group.process_count
        count = process_size(group, process)
        for i in range(count):
            index = i if step else (i + group.rows[call.root].local_rank) % count
            offset = group.members[group.starts[process] + index] * size
            if gathering:
                copy(schedule, call.receive, offset, work, position, size)
            else:
                copy(schedule, work, position, call.send, offset, size)
            position += size


@native
def _gather_or_scatter(schedule: Schedule, call: Call) -> None:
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


@native
def _exchange(schedule: Schedule, call: Call) -> None:
    sent = stack(Side)
    copy_bytes(sent.address, call.send.address, Side.SIZE)
    if call.kind == ALLTOALL and call.in_place:
        sent.table = Int64s(memory(schedule, 16 * call.group.size))
        sent.parts = NULL
        total = 0
        for rank in range(call.group.size):
            sent.table[2 * rank], sent.table[2 * rank + 1] = total, block_size(call.send, rank)
            total += block_size(sent, rank)
        set_part(sent, temporary(schedule, total), 0, total)
        for rank in range(call.group.size):
            copy(
                schedule, sent, block_offset(sent, rank), span_of(call.send, rank),
                block_offset(call.send, rank), block_size(sent, rank),
            )  # fmt: skip
    exchange_blocks(schedule, call, sent)


@native
def _with_neighbours(schedule: Schedule, call: Call) -> None:
    edges = call.neighbours
    rows = call.group.rows
    for step in range(edges.destination_count):
        i = step ^ edges.is_grid  # where both ways lead to one rank, blocks must cross over
        if edges.destinations[i] >= 0:
            pass_block(schedule, rows[edges.destinations[i]].endpoint, call.send, i, True)
    for i in range(edges.source_count):
        if edges.sources[i] >= 0:
            pass_block(schedule, rows[edges.sources[i]].endpoint, call.receive, i, False)


@native
def _allgather_between(schedule: Schedule, call: Call) -> None:
    side = call.receive
    total = 0
    for rank in range(call.remote.size):
        total += block_size(side, rank)
    packed = temporary(schedule, total)
    packed.signature = side.signature
    send(schedule, call.remote.rows[0].endpoint, call.send, 0, call.send.nbytes)
    for unpacking in range(2):
        position = 0
        for rank in range(call.remote.size):
            size = block_size(side, rank)
            if unpacking:
                copy(schedule, side, block_offset(side, rank), packed, position, size)
            elif not call.rank:
                receive(schedule, call.remote.rows[rank].endpoint, packed, position, size)
            position += size
        if not unpacking:
            wait(schedule)
            _broadcast(schedule, call, packed, 0)


@native
def _between_groups(schedule: Schedule, call: Call) -> None:
    """On an intercommunicator, each group works through its rank 0."""
    kind = call.kind
    if kind == ALLGATHER:
        _allgather_between(schedule, call)
        return
    if kind == GATHER or kind == SCATTER or kind == ALLTOALL:
        exchange_blocks(schedule, call, call.send)
        return
    other = call.remote.rows[max(call.root, 0)].endpoint
    if call.root < 0:
        if call.send.buffer:
            send(schedule, other, call.send, 0, call.send.nbytes)
        elif call.receive.buffer:
            receive(schedule, other, call.receive, 0, call.receive.nbytes)
        return
    nbytes = call.send.nbytes
    theirs = temporary(schedule, nbytes) if kind == REDUCE_SCATTER else call.receive
    if kind != BCAST:
        ours = temporary(schedule, nbytes)
        _reduce(schedule, call, ours, 0)
        if not call.rank:
            send(schedule, other, ours, 0, nbytes)
    if kind != REDUCE and not call.rank:
        receive(schedule, other, theirs, 0, theirs.nbytes)
    wait(schedule)
    if kind == REDUCE_SCATTER:
        _scatter_total(schedule, call, theirs)
    elif kind != REDUCE:
        _broadcast(schedule, call, theirs, 0)


@native
def plan_check(schedule: Schedule, call: Call) -> None:
    """Plan a comparison of terms with a rank of the process, beside the first round."""
    local = stack(Circle)
    set_circle(local, schedule, call.group, LOCAL, call.rank, 0)
    if local.size == 1:
        return
    both = temporary(schedule, 2 * PACKED_BYTES)
    both.signature = 0
    pack_terms(Int64s(both.data), call.terms)
    send(schedule, peer_at(local, local.me + 1), both, 0, PACKED_BYTES)
    step = add_step(schedule, CHECK_TERMS, peer_at(local, local.me - 1))
    set_part(step.target, both, PACKED_BYTES, PACKED_BYTES)
    step.source.data = rank_at(local, local.me - 1)


@native
def plan(schedule: Schedule, call: Call) -> None:
    """Write one rank's steps. The schedule's reduction and signature are set."""
    kind = call.kind
    if call.remote:
        _between_groups(schedule, call)
    elif kind == ALLREDUCE or kind == BARRIER:  # a barrier reduces nothing
        _allreduce(schedule, call)
    elif kind == BCAST:
        _broadcast(schedule, call, call.send if call.send.buffer else call.receive, call.root)
    elif kind == REDUCE:
        _reduce(schedule, call, call.receive if call.receive.buffer else Side(0), call.root)
    elif kind == SCAN or kind == EXSCAN:
        _scan(schedule, call)
    elif kind == REDUCE_SCATTER:
        _reduce_scatter(schedule, call)
    elif kind == ALLGATHER and call.group.size <= _FEW_RANKS and _is_flat(call):
        exchange_blocks(schedule, call, call.send)
    elif kind == ALLGATHER:
        _allgather(schedule, call)
    elif kind >= NEIGHBOR_ALLGATHER:
        _with_neighbours(schedule, call)
    elif kind != ALLTOALL and 0 < call.terms.nbytes <= SMALL_BYTES and call.group.size > _FEW_RANKS:
        _gather_or_scatter(schedule, call)
    else:
        _exchange(schedule, call)
    wait(schedule)
