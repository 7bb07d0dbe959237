"""Plans the collectives in which every block has one sender and one receiver.

Large blocks, and blocks within a process, go straight. Small ones between processes travel as
records in *letters*: to the sender's leader, who regroups them by process, to the receiver's
leader, who regroups them by rank. So two processes exchange one letter, whatever their threads.
"""

from __future__ import annotations

from numba_ep.arguments.collective import (
    GATHER,
    SCATTER,
    Call,
    Side,
    block_offset,
    block_size,
    span_of,
)
from numba_ep.buffers.spans import Span, set_part, set_span
from numba_ep.collectives.schedule import (
    OPEN_RECORD,
    RECEIVE_LETTER,
    REGROUP,
    SEND_LETTER,
    Schedule,
    Step,
    add_step,
    copy,
    letter_step,
    make_letters,
    receive,
    send,
    temporary,
    wait,
)
from numba_ep.engine.requests import obtain
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, items_from
from numba_ep.jit.records import Int32, Int64s, Record
from numba_ep.state.comms import RankMap
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.rankmaps import endpoint_at, local_rank_at, process_index_at, process_size

SMALL_BYTES = 4096
_BY_PROCESS, _BY_LOCAL_RANK = 0, 1


class Label(Record):
    """The head of a record. The block follows, padded to a word."""

    source: Int32
    dest: Int32
    nbytes: Int32
    signature: Int32


@native(inline=True)
def _record_size(nbytes: int) -> int:
    return (Label.SIZE + nbytes + 7) & -8


@native(inline=True)
def _talks(call: Call, sender: int, receiver: int, root: int) -> bool:
    """Tell whether one rank or process has a block for another."""
    return (call.kind != GATHER or receiver == root) and (call.kind != SCATTER or sender == root)


@native(inline=True)
def _uses_letters(call: Call) -> bool:
    small = call.is_vector != 0 or call.terms.nbytes <= SMALL_BYTES
    return small and not call.remote and 1 < call.group.process_count < call.group.size


@native(inline=True)
def _is_bundled(call: Call, side: Side, rank: int) -> bool:
    far = _uses_letters(call) and process_index_at(call.group.rows, rank) != process_index_at(
        call.group.rows, call.rank
    )
    return far and block_size(side, rank) <= SMALL_BYTES


@native(inline=True)
def _partners(call: Call, side: Side, sending: bool) -> int:
    """Return how many ranks a side has blocks for. A leaf has one, for the root."""
    if not side.buffer:
        return 0
    if call.kind == (GATHER if sending else SCATTER):
        return 1
    return call.remote.size if call.remote else call.group.size


@native
def pass_block(schedule: Schedule, peer: int, side: Side, index: int, sending: bool) -> None:
    """Start to send or to receive one block of a side."""
    span, offset, nbytes = span_of(side, index), block_offset(side, index), block_size(side, index)
    if sending:
        send(schedule, peer, span, offset, nbytes)
    else:
        receive(schedule, peer, span, offset, nbytes)


@native
def _straight(schedule: Schedule, call: Call, side: Side, sending: bool) -> None:
    peers = call.remote if call.remote else call.group
    for step in range(_partners(call, side, sending)):
        rank = (call.rank + (step if sending else -step)) % peers.size
        if call.kind == (GATHER if sending else SCATTER):
            rank = call.root
        if (rank == call.rank and not call.remote) or _is_bundled(call, side, rank):
            continue
        peer = endpoint_at(peers.rows, rank)
        pass_block(schedule, peer, side, rank, sending)


@native
def _records(schedule: Schedule, call: Call, side: Side, sending: bool, letter: Span) -> int:
    """Return the size of this rank's letter. Given one, plan its filling or its opening."""
    size = 0
    for index in range(_partners(call, side, sending)):
        rank = call.group.members[index]
        if call.kind == (GATHER if sending else SCATTER):
            rank = call.root
        nbytes = block_size(side, rank)
        if not nbytes or not _is_bundled(call, side, rank):
            continue
        span = span_of(side, rank)
        if letter and sending:
            label = Label(letter.data + size)
            label.source, label.dest = call.rank, rank
            label.nbytes, label.signature = nbytes, side.signature
            copy(schedule, letter, size + Label.SIZE, span, block_offset(side, rank), nbytes)
        elif letter:
            step = add_step(schedule, OPEN_RECORD, rank)
            set_part(step.target, span, block_offset(side, rank), nbytes)
            step.source.data = letter.data + size
        size += _record_size(nbytes)
    return size


@native
def _regroup_step(schedule: Schedule, by: int, first: int, count: int, new_count: int) -> None:
    wait(schedule)
    step = add_step(schedule, REGROUP, by)
    set_span(step.source, items_from(schedule.letters, 2 * first).address, count)
    set_span(step.target, step.source.data + 16 * count, new_count)


@native
def _lead(schedule: Schedule, call: Call) -> None:
    group = call.group
    process = process_index_at(group.rows, call.rank)
    root = process_index_at(group.rows, call.root)
    count = process_size(group, process)
    processes = group.process_count
    make_letters(schedule, 2 * (count + processes))
    for i in range(count):
        peer = endpoint_at(group.rows, group.members[group.starts[process] + i])
        letter_step(schedule, RECEIVE_LETTER, peer, i)
    _regroup_step(schedule, _BY_PROCESS, 0, count, processes)
    for other in range(processes):
        peer = endpoint_at(group.rows, group.members[group.starts[other]])
        if other != process and _talks(call, other, process, root):
            letter_step(schedule, RECEIVE_LETTER, peer, count + processes + other)
        if other != process and _talks(call, process, other, root):
            letter_step(schedule, SEND_LETTER, peer, count + other)
    _regroup_step(schedule, _BY_LOCAL_RANK, count + processes, processes, count)
    for i in range(count):
        peer = endpoint_at(group.rows, group.members[group.starts[process] + i])
        letter_step(schedule, SEND_LETTER, peer, count + 2 * processes + i)


@native
def _new_letter(schedule: Schedule, call: Call, side: Side, sending: bool) -> Span:
    letter = temporary(schedule, _records(schedule, call, side, sending, Span(0)))
    letter.signature = 0
    return letter


@native
def exchange_blocks(schedule: Schedule, call: Call, sent: Side) -> None:
    """Plan a gather, a scatter or an all-to-all, of any form."""
    received = call.receive
    _straight(schedule, call, sent, True)
    if sent.buffer and received.buffer and not call.remote and not call.in_place:
        me = call.rank
        copy(
            schedule, span_of(received, me), block_offset(received, me), span_of(sent, me),
            block_offset(sent, me), block_size(sent, me),
        )  # fmt: skip
    _straight(schedule, call, received, False)
    if not _uses_letters(call):
        return
    group = call.group
    leader = group.members[group.starts[process_index_at(group.rows, call.rank)]]
    outgoing = _new_letter(schedule, call, sent, True)
    _records(schedule, call, sent, True, outgoing)
    send(schedule, endpoint_at(group.rows, leader), outgoing, 0, outgoing.nbytes)
    if call.rank == leader:
        _lead(schedule, call)
    incoming = _new_letter(schedule, call, received, False)
    receive(schedule, endpoint_at(group.rows, leader), incoming, 0, incoming.nbytes)
    wait(schedule)
    _records(schedule, call, received, False, incoming)


@native
def regroup(step: Step, group: RankMap, endpoint: Endpoint) -> None:
    """Run a REGROUP step: sort the records of some letters into new ones, keeping their order."""
    old = Int64s(step.source.data)
    new = Int64s(step.target.data)
    for filling in range(2):
        for j in range(step.target.nbytes):
            if filling:
                new[2 * j] = obtain(endpoint, new[2 * j + 1])
            new[2 * j + 1] = 0
        for i in range(step.source.nbytes):
            offset = 0
            while offset < old[2 * i + 1]:
                label = Label(old[2 * i] + offset)
                if step.other == _BY_PROCESS:
                    j = process_index_at(group.rows, label.dest)
                else:
                    j = local_rank_at(group.rows, label.dest)
                size = _record_size(label.nbytes)
                if filling:
                    copy_bytes(new[2 * j] + new[2 * j + 1], label.address, size)
                new[2 * j + 1] += size
                offset += size
