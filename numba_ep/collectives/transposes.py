"""Plans the all-to-alls between machines that the MPI library carries."""

from __future__ import annotations

from numba_ep.arguments.collective import Call, Side, block_offset, block_size
from numba_ep.buffers.spans import Span, set_part
from numba_ep.collectives import library
from numba_ep.collectives.bundles import Label, pass_block
from numba_ep.collectives.library import LIBRARY_BYTES
from numba_ep.collectives.schedule import (
    OPEN_LETTER,
    RECEIVE_LETTER,
    Schedule,
    add_step,
    copy,
    flattened,
    letter_step,
    make_letters,
    memory,
    receive,
    send,
    temporary,
    wait,
    work_for,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from
from numba_ep.jit.records import Int32s, Int64s
from numba_ep.passthrough.invocation import INT_MAX
from numba_ep.state.rankmaps import endpoint_at, local_rank_at, process_index_at, process_size

# What a rank says of its blocks, in a label's `dest`: none is large; some are; some are, and the
# library cannot take its buffers.
_ALL_SMALL, _SOME_LARGE, _UNFIT = range(3)


@native(inline=True)
def wants_library(schedule: Schedule, own_vote: int) -> bool:
    """Tell whether the large blocks are the library's, once all letters have been opened."""
    highest = own_vote
    for i in range(schedule.letter_count):
        highest = max(highest, Label(schedule.letters[2 * i]).dest)
    return highest == _SOME_LARGE


@native
def _by_process(schedule: Schedule, call: Call, side: Side, row: Span, packing: bool) -> None:
    """Copy between a side's blocks and a row that has them in the order of the processes."""
    size = call.terms.nbytes
    for i in range(call.group.size):
        offset = block_offset(side, call.group.members[i])
        if packing:
            copy(schedule, row, i * size, side, offset, size)
        else:
            copy(schedule, side, offset, row, i * size, size)


@native
def _lead(schedule: Schedule, call: Call, rows: Span) -> None:
    """Exchange the blocks of a process's ranks, each of which has a row in `rows`, and keeps it."""
    group, size = call.group, call.terms.nbytes
    count = process_size(group, process_index_at(group.rows, call.rank))
    width = group.size * size
    outgoing, incoming = temporary(schedule, rows.nbytes), temporary(schedule, rows.nbytes)
    cuts = Int64s(memory(schedule, 8 * (group.process_count + 1)))
    for process in range(group.process_count + 1):
        cuts[process] = group.starts[process] * count * size
    for process in range(group.process_count):  # for each process: by sender, then by receiver
        run = process_size(group, process) * size
        for i in range(count):
            offset = i * width + group.starts[process] * size
            copy(schedule, outgoing, cuts[process] + i * run, rows, offset, run)
    library.alltoall(schedule, call, outgoing.data, incoming.data, cuts)
    for sender in range(group.size):
        for i in range(count):
            copy(
                schedule,
                rows,
                i * width + sender * size,
                incoming,
                (sender * count + i) * size,
                size,
            )


@native
def _through_leader(schedule: Schedule, call: Call, sent: Side) -> None:
    group, size = call.group, call.terms.nbytes
    process = process_index_at(group.rows, call.rank)
    local_rank = local_rank_at(group.rows, call.rank)
    members = items_from(group.members, group.starts[process])
    count = 1 if local_rank else process_size(group, process)
    width = group.size * size
    rows = temporary(schedule, count * width)
    _by_process(schedule, call, sent, rows, True)
    if local_rank:
        send(schedule, endpoint_at(group.rows, members[0]), rows, 0, width)
        wait(schedule)
        receive(schedule, endpoint_at(group.rows, members[0]), rows, 0, width)
    else:
        for i in range(1, count):
            receive(schedule, endpoint_at(group.rows, members[i]), rows, i * width, width)
        wait(schedule)
        _lead(schedule, call, rows)
        for i in range(1, count):
            send(schedule, endpoint_at(group.rows, members[i]), rows, i * width, width)
    wait(schedule)
    _by_process(schedule, call, call.receive, rows, False)


@native(lazy=True)
def plan_even(schedule: Schedule, call: Call, sent: Side) -> None:
    """Plan an all-to-all whose blocks are equal."""
    group = call.group
    if group.process_count < group.size:
        _through_leader(schedule, call, sent)
        return
    cuts = Int64s(memory(schedule, 8 * (group.size + 1)))
    for rank in range(group.size + 1):
        cuts[rank] = rank * call.terms.nbytes
    work = work_for(schedule, call.receive, call.receive.nbytes)
    library.alltoall(schedule, call, flattened(schedule, sent).data, work.data, cuts)
    copy(schedule, call.receive, 0, work, 0, call.receive.nbytes)


@native
def _count_large(call: Call, side: Side, numbers: Int32s) -> int:
    """Fill in the library's counts and displacements for a side's large blocks. Return its vote."""
    size, vote = call.group.size, _ALL_SMALL
    for rank in range(size):
        nbytes, offset = block_size(side, rank), block_offset(side, rank)
        numbers[rank] = numbers[size + rank] = 0
        if rank == call.rank or nbytes < LIBRARY_BYTES:
            continue
        if side.layout or offset + nbytes > INT_MAX:
            vote = _UNFIT
        else:
            numbers[rank], numbers[size + rank] = nbytes, offset
            vote = max(vote, _SOME_LARGE)
    return vote


@native(inline=True)
def carried(nbytes: int) -> int:
    """Return how much of a block travels with its label."""
    return nbytes if nbytes < LIBRARY_BYTES else 0


@native
def _send_label(schedule: Schedule, call: Call, sent: Side, rank: int, vote: int) -> None:
    nbytes = block_size(sent, rank)
    letter = temporary(schedule, Label.SIZE + carried(nbytes))
    letter.signature = 0
    label = Label(letter.data)
    label.source, label.dest = call.rank, vote
    label.nbytes, label.signature = min(nbytes, INT_MAX), sent.signature
    copy(schedule, letter, Label.SIZE, sent, block_offset(sent, rank), carried(nbytes))
    send(schedule, endpoint_at(call.group.rows, rank), letter, 0, letter.nbytes)


@native(lazy=True)
def plan_uneven(schedule: Schedule, call: Call, sent: Side) -> None:
    """Plan an all-to-all with counts, for ranks that each have a process to themselves.

    Each rank sends each other a label with the size of its block, and the block too if that is
    small. So a small call has one round, and the library gets only sizes that have been compared.
    """
    me, size, received, rows = call.rank, call.group.size, call.receive, call.group.rows
    outgoing = Int32s(memory(schedule, 8 * size))
    incoming = Int32s(memory(schedule, 8 * size))
    vote = max(_count_large(call, sent, outgoing), _count_large(call, received, incoming))
    make_letters(schedule, size - 1)
    for step in range(1, size):
        _send_label(schedule, call, sent, (me + step) % size, vote)
        letter_step(schedule, RECEIVE_LETTER, endpoint_at(rows, (me - step) % size), step - 1)
    at = block_offset(received, me)
    copy(schedule, received, at, sent, block_offset(sent, me), block_size(sent, me))
    wait(schedule)
    for step in range(1, size):
        of = (me - step) % size
        opening = add_step(schedule, OPEN_LETTER, of)
        set_part(opening.target, received, block_offset(received, of), block_size(received, of))
        opening.source.data = items_from(schedule.letters, 2 * (step - 1)).address
    library.alltoall_with_counts(schedule, call, sent.data, outgoing, received.data, incoming, vote)
    for step in range(1, size):  # which the library's call skips, if it is made
        to, of = (me + step) % size, (me - step) % size
        if block_size(sent, to) >= LIBRARY_BYTES:
            pass_block(schedule, endpoint_at(rows, to), sent, to, True)
        if block_size(received, of) >= LIBRARY_BYTES:
            pass_block(schedule, endpoint_at(rows, of), received, of, False)
