"""The classic algorithms, each for one *circle*: a process's ranks, the leaders, or all ranks.

A circle is numbered from its root, so every algorithm is rooted at member 0. Those on blocks take
the circle's cuts: block i is the bytes from cut i to cut i + 1.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span
from numba_ep.collectives.schedule import Schedule, copy, receive, reduce, send, temporary, wait
from numba_ep.jit.native import native
from numba_ep.jit.records import NULL, Int32s, Int64s, Record
from numba_ep.state.comms import RankMap
from numba_ep.state.rankmaps import endpoint_at, local_rank_at, process_index_at, process_size

LOCAL, LEADERS, EVERYBODY, LISTED = range(4)
#: From this size, algorithms that send each byte once beat those with the fewest messages.
LARGE_BYTES = 32 << 10


class Circle(Record):
    """Some ranks of a group."""

    schedule: Schedule
    ranks: RankMap
    level: int
    process_index: int
    root: int
    size: int
    shift: int
    #: On the level LISTED, the members' ranks.
    listed: Int32s
    #: This rank's number in the circle, or -1 if it is not a member.
    me: int
    #: The cuts; or, if NULL, `items` of `itemsize` bytes are shared out.
    cuts: Int64s
    items: int
    itemsize: int


@native
def set_circle(
    circle: Circle, schedule: Schedule, ranks: RankMap, level: int, rank: int, root: int
) -> None:
    """Describe the circle of `rank`. The root leads its process, and elsewhere the lowest rank."""
    process, local_rank = process_index_at(ranks.rows, rank), local_rank_at(ranks.rows, rank)
    root_process = process_index_at(ranks.rows, root)
    circle.schedule = schedule
    circle.ranks = ranks
    circle.level = level
    circle.process_index = process
    circle.root = root
    circle.cuts = NULL
    leader = local_rank_at(ranks.rows, root) if process == root_process else 0
    if level == LOCAL:
        circle.size, circle.shift, index = (
            process_size(ranks, process),
            leader,
            local_rank,
        )
    elif level == LEADERS:
        circle.size, circle.shift, index = (
            ranks.process_count,
            root_process,
            process,
        )
    else:
        circle.size, circle.shift, index = ranks.size, root, rank
    circle.me = index - circle.shift + (circle.size if index < circle.shift else 0)
    if level == LEADERS and local_rank != leader:
        circle.me = -1


@native
def rank_at(circle: Circle, member: int) -> int:
    """Return the rank of a member, which is counted round the circle."""
    ranks = circle.ranks
    index = member + circle.shift
    if not 0 <= index < circle.size:
        index %= circle.size
    if circle.level == LOCAL:
        return ranks.members[ranks.starts[circle.process_index] + index]
    if circle.level == LEADERS:
        return circle.root if index == circle.shift else ranks.members[ranks.starts[index]]
    return circle.listed[index] if circle.level == LISTED else index


@native(inline=True)
def peer_at(circle: Circle, member: int) -> int:
    """Return the team's rank for a member."""
    return endpoint_at(circle.ranks.rows, rank_at(circle, member))


@native(inline=True)
def share_out(circle: Circle, nbytes: int, itemsize: int) -> None:
    """Cut `nbytes` into equal blocks of whole items."""
    circle.cuts = NULL
    circle.items = nbytes // itemsize
    circle.itemsize = itemsize


@native
def cut(circle: Circle, member: int) -> int:
    """Return where a member's block starts; past the last member, where all end."""
    member = min(member, circle.size)
    if circle.cuts:
        return circle.cuts[member]
    return circle.items * member // circle.size * circle.itemsize


@native
def reach(circle: Circle) -> int:
    """Return the power of 2 that bounds this member's subtree in the binomial tree."""
    span = 1
    while span < circle.size and not circle.me & span:
        span *= 2
    return span


@native
def _pass_blocks(
    circle: Circle, to: int, sending: bool, span: Span, base: int, first: int, end: int
) -> None:
    start = cut(circle, first)
    if sending:
        send(circle.schedule, peer_at(circle, to), span, start - base, cut(circle, end) - start)
    else:
        receive(circle.schedule, peer_at(circle, to), span, start - base, cut(circle, end) - start)


@native
def gather(circle: Circle, span: Span, base: int) -> None:
    """Bring all blocks to member 0. `span` starts at cut `base`, and covers this subtree."""
    me = circle.me
    width = reach(circle)
    step = 1
    while step < width and me + step < circle.size:
        _pass_blocks(circle, me + step, False, span, base, me + step, me + 2 * step)
        step *= 2
    wait(circle.schedule)
    if me:
        _pass_blocks(circle, me - width, True, span, base, me, me + width)
        wait(circle.schedule)


@native
def scatter(circle: Circle, span: Span, base: int) -> None:
    """The reverse of `gather`."""
    me = circle.me
    step = reach(circle)
    if me:
        _pass_blocks(circle, me - step, False, span, base, me, me + step)
        wait(circle.schedule)
    while step > 1:
        step //= 2
        if me + step < circle.size:
            _pass_blocks(circle, me + step, True, span, base, me + step, me + 2 * step)
    wait(circle.schedule)


@native
def _pass_run(circle: Circle, to: int, sending: bool, span: Span, first: int, count: int) -> None:
    """Pass `count` blocks from `first`, in two messages if they go round the end."""
    first %= circle.size
    _pass_blocks(circle, to, sending, span, 0, first, first + count)
    if first + count > circle.size:
        _pass_blocks(circle, to, sending, span, 0, 0, first + count - circle.size)


@native
def allgather(circle: Circle, span: Span) -> None:
    """Give every member all blocks, in place: Bruck's algorithm, with no rotation."""
    me = circle.me
    distance = 1
    while distance < circle.size:
        count = min(distance, circle.size - distance)
        _pass_run(circle, me - distance, True, span, me, count)
        _pass_run(circle, me + distance, False, span, me + distance, count)
        wait(circle.schedule)
        distance *= 2


@native
def broadcast(circle: Circle, span: Span) -> None:
    """Give every member the span of member 0."""
    schedule = circle.schedule
    if circle.size > 4 and span.nbytes >= 4 * LARGE_BYTES + 1024 * circle.size:
        share_out(circle, span.nbytes, 1)
        scatter(circle, span, 0)
        allgather(circle, span)
        return
    step = reach(circle)
    if circle.me:
        receive(schedule, peer_at(circle, circle.me - step), span, 0, span.nbytes)
        wait(schedule)
    while step > 1:
        step //= 2
        if circle.me + step < circle.size:
            send(schedule, peer_at(circle, circle.me + step), span, 0, span.nbytes)
    wait(schedule)


@native
def _update_run(circle: Circle, work: Span, got: Span, value: Span, first: int, count: int) -> None:
    """On `count` blocks from `first`: `work = got op value`, or a copy if `got` is NULL."""
    first %= circle.size
    for lap in range(2):
        start = 0 if lap else cut(circle, first)
        nbytes = cut(circle, max(0, first + count - lap * circle.size)) - start
        if got:
            reduce(circle.schedule, work, got, value, start, nbytes)
        else:
            copy(circle.schedule, work, start, value, start, nbytes)


@native
def reduce_scatter(circle: Circle, value: Span, work: Span) -> None:
    """Leave each member's block of the total in `work`: `allgather` backwards. It commutes."""
    me = circle.me
    got = temporary(circle.schedule, value.nbytes)
    distance = 1
    while 2 * distance < circle.size:
        distance *= 2
    while distance:
        count = min(distance, circle.size - distance)
        if count:
            _pass_run(circle, me + distance, True, value, me + distance, count)
            _pass_run(circle, me - distance, False, got, me, count)
            wait(circle.schedule)
        _update_run(circle, work, got, value, me, count)
        _update_run(circle, work, NULL, value, me + count, distance - count)
        value = work
        distance //= 2


@native(inline=True)
def _is_worth_cutting(circle: Circle, value: Span) -> bool:
    slow = circle.schedule.spans_machines != 0 and circle.level != LOCAL  # where a round costs more
    return (
        value.nbytes >= LARGE_BYTES * (8 if slow else 1)
        and circle.schedule.reduction.commutative != 0
    )


@native
def reduce_to_first(circle: Circle, value: Span, work: Span) -> Span:
    """Reduce in the members' order. Member 0 gets the span of the total: `work`, or `value`."""
    schedule = circle.schedule
    nbytes = value.nbytes
    if circle.size > 2 and _is_worth_cutting(circle, value):
        share_out(circle, nbytes, schedule.reduction.itemsize)
        reduce_scatter(circle, value, work)
        gather(circle, work, 0)
        return work
    width = reach(circle)
    got = NULL
    step = 1
    while step < width and circle.me + step < circle.size:
        if not got or got == work:
            got = work if value.data != work.data else temporary(schedule, nbytes)
        receive(schedule, peer_at(circle, circle.me + step), got, 0, nbytes)
        wait(schedule)
        reduce(schedule, work, value, got, 0, nbytes)
        value = work
        step *= 2
    if circle.me:
        send(schedule, peer_at(circle, circle.me - width), value, 0, nbytes)
        wait(schedule)
    return value


@native
def _swap(circle: Circle, member: int, value: Span, got: Span) -> None:
    send(circle.schedule, peer_at(circle, member), value, 0, value.nbytes)
    receive(circle.schedule, peer_at(circle, member), got, 0, value.nbytes)
    wait(circle.schedule)


@native
def _combine_in_order(circle: Circle, member: int, work: Span, value: Span, got: Span) -> None:
    first = circle.me < member
    reduce(circle.schedule, work, value if first else got, got if first else value, 0, value.nbytes)


@native
def allreduce(circle: Circle, value: Span, work: Span) -> None:
    """Give every member the same bits of the total, in `work`."""
    schedule = circle.schedule
    nbytes = value.nbytes
    me = circle.me
    if circle.size > 1 and _is_worth_cutting(circle, value):
        share_out(circle, nbytes, schedule.reduction.itemsize)
        reduce_scatter(circle, value, work)
        allgather(circle, work)
        return
    width = 1
    while 2 * width <= circle.size:
        width *= 2
    pairs = circle.size - width  # so many pairs count as one, which leaves a power of 2
    if me < 2 * pairs and me & 1:
        send(schedule, peer_at(circle, me - 1), value, 0, nbytes)
        wait(schedule)
        receive(schedule, peer_at(circle, me - 1), work, 0, nbytes)
        wait(schedule)
        return
    got = temporary(schedule, nbytes)
    if me < 2 * pairs:
        receive(schedule, peer_at(circle, me + 1), got, 0, nbytes)
        wait(schedule)
        reduce(schedule, work, value, got, 0, nbytes)
        value = work
    step = 1
    while step < width:
        other = (me // 2 if me < 2 * pairs else me - pairs) ^ step
        other = 2 * other if other < pairs else other + pairs
        _swap(circle, other, value, got)
        _combine_in_order(circle, other, work, value, got)
        value = work
        step *= 2
    copy(schedule, work, 0, value, 0, nbytes)
    if me < 2 * pairs:
        send(schedule, peer_at(circle, me + 1), work, 0, nbytes)
        wait(schedule)


@native
def exscan(circle: Circle, value: Span, prefix: Span, total: Span) -> None:
    """Leave in `prefix` the reduction over the members before this one, if there are any.

    Member 0 gets that over all in `total`, unless that is NULL. The three spans must be apart.
    """
    schedule = circle.schedule
    nbytes = value.nbytes
    me = circle.me
    needs_totals = total.address != 0 or circle.size > 2
    running = temporary(schedule, nbytes) if needs_totals and not total else total
    got = temporary(schedule, nbytes) if needs_totals else NULL
    step = 1
    while step < circle.size:
        other = me ^ step
        goes_on = total.address != 0 or 2 * step < circle.size
        is_first = not me & (step - 1)
        step *= 2
        if other >= circle.size:
            continue
        if goes_on or other > me:
            send(schedule, peer_at(circle, other), value, 0, nbytes)
        theirs = prefix if other < me and is_first else got
        if goes_on or other < me:
            receive(schedule, peer_at(circle, other), theirs, 0, nbytes)
        wait(schedule)
        if other < me and not is_first:
            reduce(schedule, prefix, got, prefix, 0, nbytes)
        if goes_on:
            _combine_in_order(circle, other, running, value, theirs)
            value = running
    if total:
        copy(schedule, total, 0, value, 0, nbytes)
