"""A schedule is one rank's part in a collective, as a list of steps. This writes the list.

Messages that are started between two `wait`s run side by side. Those between one pair of ranks
match in order. Peers are ranks of the team, so one schedule can span two groups.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import Call
from numba_ep.buffers.spans import Span, set_part, set_span
from numba_ep.collectives.leaders import LibraryCall, free_library_call
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, store_relaxed, zero_bytes
from numba_ep.jit.records import INLINE, Align, Atomic, Inline, Int8s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.operations import Reduction
from numba_ep.state.comms import RankMap
from numba_ep.state.rankmaps import release_rank_map

SEND, RECEIVE, WAIT, COPY, REDUCE = range(5)
# The steps of `bundles`.
SEND_LETTER, RECEIVE_LETTER, REGROUP, OPEN_RECORD = range(5, 9)
# Those of `library` and `transposes`.
CHECK_LEADER, LIBRARY, OPEN_LETTER = range(9, 12)
_FIRST_STEPS = 12
_ARENA_BYTES = 768


class Step(Record):
    """One step. A send has only a source, and a receive only a target."""

    kind: int
    #: The peer; for a reduction, the address of the left operand.
    other: int
    target: Annotated[Span, INLINE]
    source: Annotated[Span, INLINE]


class Schedule(Record):
    """The steps, and all that they need for as long as they may run."""

    users: Atomic
    steps: Step
    length: int
    capacity: int
    #: The next step to run.
    cursor: int
    #: If it has stopped for a blocking call of the library, the step with which it goes on.
    resume: int
    context: int
    tag: int
    spans_machines: int
    #: The signature of temporary buffers.
    signature: int
    #: The blocks of memory that it owns, linked by their first words.
    blocks: int
    owned_bytes: int
    arena_used: int
    #: Pairs of an address and a size, for memory that is made while it runs.
    letters: Int64s
    letter_count: int
    #: The call that it was planned for, if a communicator keeps it.
    call: Call
    group: RankMap
    library: LibraryCall
    #: Whether it holds the buffers and the operation below, as it outlasts its call.
    holds: int
    parts: Span
    part_count: int
    sent: Annotated[Span, INLINE]
    received: Annotated[Span, INLINE]
    reduction: Annotated[Reduction, INLINE]
    first_steps: Annotated[Step, Inline(_FIRST_STEPS)]
    arena: Annotated[Int8s, Inline(_ARENA_BYTES), Align(16)]


@native(inline=True)
def new_schedule() -> Schedule:
    """Return a schedule with no steps."""
    schedule = Schedule(allocate(Schedule.SIZE))
    zero_bytes(schedule.address, schedule.sent.address - schedule.address)
    store_relaxed(schedule.users, 1)
    schedule.steps = schedule.first_steps
    schedule.capacity = _FIRST_STEPS
    return schedule


@native
def free_letters(schedule: Schedule) -> None:
    """Free the memory that a run has made."""
    for i in range(schedule.letter_count):
        free(schedule.letters[2 * i])
        schedule.letters[2 * i] = 0


@native
def free_schedule(schedule: Schedule) -> None:
    """Free a schedule and its memory."""
    free_letters(schedule)
    release_rank_map(schedule.group)
    if schedule.library:
        free_library_call(schedule.library)
    while schedule.blocks:
        block = schedule.blocks
        schedule.blocks = Int64s(block)[0]
        free(block)
    if schedule.steps != schedule.first_steps:
        free(schedule.steps)
    free(schedule)


@native
def memory(schedule: Schedule, nbytes: int) -> int:
    """Return memory that lasts as long as the schedule."""
    if schedule.arena_used + nbytes <= _ARENA_BYTES:
        address = schedule.arena.address + schedule.arena_used
        schedule.arena_used += (nbytes + 15) & -16
        return address
    block = allocate(nbytes + 80)
    schedule.owned_bytes += nbytes
    Int64s(block)[0] = schedule.blocks
    schedule.blocks = block
    return (block + 79) & -64


@native
def temporary(schedule: Schedule, nbytes: int) -> Span:
    """Return a contiguous buffer for the collective's kind of data."""
    span = Span(memory(schedule, Span.SIZE))
    set_span(span, memory(schedule, nbytes), nbytes)
    span.signature = schedule.signature
    return span


@native
def work_for(schedule: Schedule, result: Span, nbytes: int) -> Span:
    """Return `result` if it is given and contiguous, and else a temporary buffer."""
    return result if result and not result.layout else temporary(schedule, nbytes)


@native
def make_letters(schedule: Schedule, count: int) -> None:
    """Give a schedule so many letters, which are empty until it runs."""
    schedule.letter_count = count
    schedule.letters = Int64s(memory(schedule, 16 * count))
    zero_bytes(schedule.letters.address, 16 * count)


@native
def grow_steps(schedule: Schedule) -> None:
    """Make room for more steps."""
    steps = Step(allocate(2 * schedule.capacity * Step.SIZE))
    copy_bytes(steps.address, schedule.steps.address, schedule.length * Step.SIZE)
    if schedule.steps != schedule.first_steps:
        free(schedule.steps)
    schedule.steps = steps
    schedule.owned_bytes += schedule.capacity * Step.SIZE
    schedule.capacity *= 2


@native(inline=True)
def add_step(schedule: Schedule, kind: int, other: int) -> Step:
    """Append a step, whose spans the caller sets."""
    if schedule.length == schedule.capacity:
        grow_steps(schedule)
    step = schedule.steps[schedule.length]
    schedule.length += 1
    step.kind = kind
    step.other = other
    return step


@native
def send(schedule: Schedule, peer: int, span: Span, offset: int, nbytes: int) -> None:
    """Start to send a part of a span."""
    set_part(add_step(schedule, SEND, peer).source, span, offset, nbytes)


@native
def receive(schedule: Schedule, peer: int, span: Span, offset: int, nbytes: int) -> None:
    """Start to receive exactly a part of a span."""
    set_part(add_step(schedule, RECEIVE, peer).target, span, offset, nbytes)


@native
def wait(schedule: Schedule) -> None:
    """Wait for all messages that have been started."""
    if schedule.length and schedule.steps[schedule.length - 1].kind != WAIT:
        add_step(schedule, WAIT, 0)


@native
def letter_step(schedule: Schedule, kind: int, peer: int, letter: int) -> None:
    """Start to send or to receive a letter."""
    set_span(add_step(schedule, kind, peer).target, schedule.letters.address + 16 * letter, 16)


@native(inline=True)
def _follows(first: Span, second: Span) -> bool:
    end = first.data + first.start + first.nbytes
    return first.layout == second.layout and end == second.data + second.start


@native
def copy(schedule: Schedule, target: Span, at: int, source: Span, offset: int, nbytes: int) -> None:
    """Copy a part of one span to another. A copy that continues the last one joins it."""
    step = add_step(schedule, COPY, 0)
    set_part(step.target, target, at, nbytes)
    set_part(step.source, source, offset, nbytes)
    to = step.target
    of = step.source
    last = step[-1]
    if not nbytes or (to.data == of.data and to.layout == of.layout and to.start == of.start):
        schedule.length -= 1
    elif schedule.length > 1 and last.kind == COPY:
        if _follows(last.target, to) and _follows(last.source, of):
            last.target.nbytes += nbytes
            last.source.nbytes += nbytes
            schedule.length -= 1


@native
def reduce(
    schedule: Schedule, out: Span, left: Span, right: Span, offset: int, nbytes: int
) -> None:
    """`out = left op right`, on the same part of three contiguous spans."""
    if nbytes:
        step = add_step(schedule, REDUCE, left.data + offset)
        set_span(step.target, out.data + offset, nbytes)
        step.source.data = right.data + offset


@native
def flattened(schedule: Schedule, span: Span) -> Span:
    """Return a span if it is contiguous, and else a copy of it."""
    if not span.layout:
        return span
    flat = temporary(schedule, span.nbytes)
    copy(schedule, flat, 0, span, 0, span.nbytes)
    return flat
