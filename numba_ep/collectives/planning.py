"""Picks the plan for each collective. Those with neighbours or two groups are planned here."""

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
    REDUCE,
    REDUCE_SCATTER,
    SCAN,
    SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
    span_of,
)
from numba_ep.buffers.spans import set_part
from numba_ep.collectives import library, transposes
from numba_ep.collectives.blocking import make_blocking, may_block
from numba_ep.collectives.bundles import SMALL_BYTES, exchange_blocks, pass_block
from numba_ep.collectives.levels import (
    FEW_RANKS,
    is_flat,
    plan_allgather,
    plan_allreduce,
    plan_broadcast,
    plan_gather_or_scatter,
    plan_reduce,
    plan_reduce_scatter,
    plan_scan,
    plan_scatter_total,
)
from numba_ep.collectives.schedule import (
    Schedule,
    copy,
    memory,
    receive,
    send,
    temporary,
    wait,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import NULL, Int64s
from numba_ep.state.rankmaps import endpoint_at, local_rank_at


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
    if not call.uses_library:
        exchange_blocks(schedule, call, sent)
    elif call.is_vector:
        transposes.plan_uneven(schedule, call, sent)
    else:
        transposes.plan_even(schedule, call, sent)


@native
def _with_neighbours(schedule: Schedule, call: Call) -> None:
    edges = call.neighbours
    rows = call.group.rows
    for step in range(edges.destination_count):
        i = step ^ edges.is_grid  # where both ways lead to one rank, blocks must cross over
        if edges.destinations[i] >= 0:
            pass_block(schedule, endpoint_at(rows, edges.destinations[i]), call.send, i, True)
    for i in range(edges.source_count):
        if edges.sources[i] >= 0:
            pass_block(schedule, endpoint_at(rows, edges.sources[i]), call.receive, i, False)


@native
def _allgather_between(schedule: Schedule, call: Call) -> None:
    side = call.receive
    total = 0
    for rank in range(call.remote.size):
        total += block_size(side, rank)
    packed = temporary(schedule, total)
    packed.signature = side.signature
    send(schedule, endpoint_at(call.remote.rows, 0), call.send, 0, call.send.nbytes)
    for unpacking in range(2):
        position = 0
        for rank in range(call.remote.size):
            size = block_size(side, rank)
            if unpacking:
                copy(schedule, side, block_offset(side, rank), packed, position, size)
            elif not call.rank:
                receive(schedule, endpoint_at(call.remote.rows, rank), packed, position, size)
            position += size
        if not unpacking:
            wait(schedule)
            plan_broadcast(schedule, call, packed, 0)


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
    other = endpoint_at(call.remote.rows, max(call.root, 0))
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
        plan_reduce(schedule, call, ours, 0)
        if not call.rank:
            send(schedule, other, ours, 0, nbytes)
    if kind != REDUCE and not call.rank:
        receive(schedule, other, theirs, 0, theirs.nbytes)
    wait(schedule)
    if kind == REDUCE_SCATTER:
        plan_scatter_total(schedule, call, theirs)
    elif kind != REDUCE:
        plan_broadcast(schedule, call, theirs, 0)


@native
def plan(schedule: Schedule, call: Call) -> None:
    """Write one rank's steps. The schedule's reduction and signature are set."""
    kind = call.kind
    is_few = call.group.size <= FEW_RANKS
    leads = call.uses_library != 0 and not local_rank_at(call.group.rows, call.rank)
    blocks = leads and may_block(call)
    if leads and not blocks and kind != BARRIER and not (kind == ALLTOALL and call.is_vector):
        library.plan_leaders_check(schedule, call)
    if call.remote:
        _between_groups(schedule, call)
    elif kind == ALLREDUCE or kind == BARRIER:  # a barrier reduces nothing
        plan_allreduce(schedule, call)
    elif kind == BCAST:
        plan_broadcast(schedule, call, call.send if call.send.buffer else call.receive, call.root)
    elif kind == REDUCE:
        plan_reduce(schedule, call, call.receive if call.receive.buffer else Side(0), call.root)
    elif kind == SCAN or kind == EXSCAN:
        plan_scan(schedule, call)
    elif kind == REDUCE_SCATTER:
        plan_reduce_scatter(schedule, call)
    elif kind == ALLGATHER and is_few and is_flat(call) and not call.uses_library:
        exchange_blocks(schedule, call, call.send)
    elif kind == ALLGATHER:
        plan_allgather(schedule, call)
    elif kind >= NEIGHBOR_ALLGATHER:
        _with_neighbours(schedule, call)
    elif kind != ALLTOALL and 0 < call.terms.nbytes <= SMALL_BYTES and not is_few:
        plan_gather_or_scatter(schedule, call)
    else:
        _exchange(schedule, call)
    wait(schedule)
    if blocks:
        make_blocking(schedule, call)
