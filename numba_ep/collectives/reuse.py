"""Keeps a communicator's last few schedules, so that a call of the same shape plans nothing.

A schedule has two users at most: the communicator that keeps it, and the request that runs it.
"""

from __future__ import annotations

from numba_ep.arguments.collective import Call, Side, blocks_in
from numba_ep.buffers.buffer import DERIVED
from numba_ep.collectives.schedule import REDUCE, Schedule, free_schedule, memory
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, fetch_add, load_acquire, store_relaxed
from numba_ep.jit.records import NULL, Int64s
from numba_ep.state.collectives import KEPT_SCHEDULES
from numba_ep.state.comms import Comm
from numba_ep.state.requests import PERSISTENT

#: A schedule with more memory than this is not kept: its data costs far more than its planning.
_MOST_BYTES = 256 << 10


@native(inline=True)
def release_schedule(schedule: Schedule) -> None:
    """Count one user less."""
    if fetch_add(schedule.users, -1) == 1:  # pairs with the load in `kept_schedule`
        free_schedule(schedule)


@native
def release_kept_schedules(comm: Comm) -> None:
    """Give up the schedules that a communicator keeps."""
    for i in range(min(comm.collectives.kept_count, KEPT_SCHEDULES)):
        release_schedule(Schedule(comm.collectives.kept[i]))
    comm.collectives.kept_count = 0


@native(inline=True)
def _is_one_run(side: Side) -> bool:
    """Tell whether all that a side touches is its `nbytes` from `data` on."""
    has_gaps = side.layout.address | side.parts.address
    return not side.buffer or not (has_gaps | (side.buffer.flags & DERIVED))


@native(inline=True)
def _is_plain(call: Call) -> bool:
    usual = not call.number & PERSISTENT
    return usual and _is_one_run(call.send) and _is_one_run(call.receive)


@native(inline=True)
def _touch(call: Call) -> bool:
    """Tell whether the two buffers overlap or adjoin, which planning takes into account."""
    send, receive = call.send, call.receive
    return send.data <= receive.data + receive.nbytes and receive.data <= send.data + send.nbytes


@native(inline=True)
def _same_side(side: Side, old: Side, blocks: int) -> bool:
    differs = (side.nbytes ^ old.nbytes) | (side.size ^ old.size) | (side.signature ^ old.signature)
    if differs or bool(side.buffer) != bool(old.buffer) or bool(side.table) != bool(old.table):
        return False
    for i in range(2 * blocks if side.table else 0):
        differs |= side.table[i] ^ old.table[i]
    return not differs


@native(inline=True)
def _same_shape(call: Call, schedule: Schedule) -> bool:
    old = schedule.call
    if call.number != old.number or call.root != old.root or call.in_place != old.in_place:
        return False
    ours, theirs = call.reduction, old.reduction
    if (call.terms.op ^ old.terms.op) | (call.terms.element ^ old.terms.element):
        return False
    if (ours.itemsize ^ theirs.itemsize) | (ours.commutative ^ theirs.commutative):
        return False
    if schedule.library and (
        call.send.data != old.send.data or call.receive.data != old.receive.data
    ):
        return False
    if _touch(call) or _touch(old):
        if call.send.data - call.receive.data != old.send.data - old.receive.data:
            return False
    return _same_side(call.send, old.send, blocks_in(call, True)) and _same_side(
        call.receive, old.receive, blocks_in(call, False)
    )


@native(inline=True)
def _moved(address: int, old: Call, call: Call) -> int:
    if old.send.data <= address < old.send.data + old.send.nbytes:
        return address - old.send.data + call.send.data
    if old.receive.data <= address < old.receive.data + old.receive.nbytes:
        return address - old.receive.data + call.receive.data
    return address


@native
def _move_to_buffers(schedule: Schedule, call: Call) -> None:
    """The schedule's own memory has lived beside each of its buffers, so it lies in none."""
    old = schedule.call
    for i in range(schedule.length):
        step = schedule.steps[i]
        step.target.data = _moved(step.target.data, old, call)
        step.source.data = _moved(step.source.data, old, call)
        if step.kind == REDUCE:
            step.other = _moved(step.other, old, call)
    old.send.data = call.send.data
    old.receive.data = call.receive.data


@native(inline=True)
def kept_schedule(call: Call, comm: Comm) -> Schedule:
    """Return an idle schedule that does a call, with one more user, or NULL."""
    own = comm.collectives
    for i in range(min(own.kept_count, KEPT_SCHEDULES) if _is_plain(call) else 0):
        schedule = Schedule(own.kept[i])
        if _same_shape(call, schedule) and load_acquire(schedule.users) == 1:
            store_relaxed(schedule.users, 2)
            old = schedule.call
            if call.send.data != old.send.data or call.receive.data != old.receive.data:
                _move_to_buffers(schedule, call)
            return schedule
    return NULL


@native
def _own_table(schedule: Schedule, side: Side, blocks: int) -> None:
    if side.table:
        table = memory(schedule, 16 * blocks)
        copy_bytes(table, side.table.address, 16 * blocks)
        side.table = Int64s(table)


@native
def keep_schedule(schedule: Schedule, call: Call, comm: Comm) -> None:
    """Keep a schedule that has just been planned, in place of the oldest."""
    if not comm.word or not _is_plain(call) or schedule.owned_bytes > _MOST_BYTES:
        return
    old = schedule.call = Call(memory(schedule, Call.SIZE))
    copy_bytes(old.address, call.address, Call.SIZE)
    _own_table(schedule, old.send, blocks_in(call, True))
    _own_table(schedule, old.receive, blocks_in(call, False))
    store_relaxed(schedule.users, 2)
    own = comm.collectives
    index = own.kept_count % KEPT_SCHEDULES
    if own.kept_count >= KEPT_SCHEDULES:
        release_schedule(Schedule(own.kept[index]))
    own.kept[index] = schedule.address
    own.kept_count += 1
