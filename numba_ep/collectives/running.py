"""Runs a schedule as a compound request. Blocking is start and wait; persistent is a restart."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    NEIGHBOR_ALLGATHER,
    OTHER_SIZE,
    OTHER_TYPE,
    PACKED_BYTES,
    TYPED,
    Call,
    Terms,
    Trouble,
    blocks_in,
    compare_terms,
    reduces,
    unpack_terms,
)
from numba_ep.buffers.buffer import agree
from numba_ep.buffers.spans import Span, copy_span, hold, let_go, set_part, set_span, unpack
from numba_ep.collectives.bundles import Label, regroup
from numba_ep.collectives.planning import plan, plan_check
from numba_ep.collectives.reuse import keep_schedule, kept_schedule, release_schedule
from numba_ep.collectives.schedule import (
    CHECK_TERMS,
    COPY,
    OPEN_RECORD,
    RECEIVE,
    RECEIVE_LETTER,
    REDUCE,
    REGROUP,
    SEND,
    WAIT,
    Schedule,
    Step,
    free_letters,
    memory,
    new_schedule,
    wait,
)
from numba_ep.engine.delivery import start_receive
from numba_ep.engine.posting import (
    address_receive,
    new_compound,
    receive_child,
    send_child,
    start_compound,
)
from numba_ep.engine.requests import new_child, set_problem
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import copy_bytes, fetch_add, load_relaxed, stack, store_relaxed
from numba_ep.jit.records import Atomic, Int64s
from numba_ep.jit.system import release_meminfo
from numba_ep.kernels.operations import Reduction, combine
from numba_ep.kernels.tags import encode_match
from numba_ep.p2p.completion import finish
from numba_ep.p2p.transfers import receive_at_once
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.locks import unlock
from numba_ep.state.rankmaps import hold_rank_map
from numba_ep.state.requests import (
    ADVANCE,
    DISPOSE,
    EXACT,
    GROWS,
    HELD,
    INACTIVE,
    PERSISTENT,
    RECEIVE as RECEIVING,
    START,
    Request,
)
from numba_ep.supervision.failure import abandon_call, acquire

#: A schedule's tag is its number in these bits. A persistent one has the next bit too.
_NUMBER_MASK = 2**29 - 1
_PAIRWISE_TAG = 2**31 - 1


@native
def _check_terms(check: Request, action: int) -> int:
    """Compare terms as soon as they have come: if they differ, the round may never end."""
    theirs = Int64s(check.span.data)
    ours = Int64s(check.span.data - PACKED_BYTES)
    if load_relaxed(check.endpoint.team.failed) or (ours[0] == theirs[0] and ours[1] == theirs[1]):
        return 0
    trouble = stack(Trouble)
    our_terms = stack(Terms)
    their_terms = stack(Terms)
    unpack_terms(our_terms, ours)
    unpack_terms(their_terms, theirs)
    compare_terms(trouble, our_terms, their_terms, check.payload)
    if trouble.problem:  # the other ranks cannot know, so the team has to end
        abandon_call(
            check.endpoint, check, trouble.problem, trouble.rank, trouble.theirs, trouble.ours
        )
    return 0


@native
def _receive_terms(request: Request, schedule: Schedule, step: Step) -> None:
    check = new_child(request, RECEIVING, 0)
    check.driver = function_address(_check_terms)  # which is called as the request is released
    check.payload = step.source.data
    address_receive(
        check, schedule.context, encode_match(step.other, schedule.tag), -1, step.target
    )
    start_receive(check)


@native
def _letter_step(request: Request, schedule: Schedule, step: Step) -> None:
    target = step.target
    if step.kind == REGROUP:
        regroup(step, schedule.group, request.endpoint)
    elif step.kind == RECEIVE_LETTER:
        match = encode_match(step.other, schedule.tag)
        receive_child(request, schedule.context, match, -1, target, GROWS)
    elif step.kind != OPEN_RECORD:
        letter = stack(Span)
        set_span(letter, Int64s(target.data)[0], Int64s(target.data)[1])
        match = encode_match(request.endpoint.id, schedule.tag)
        send_child(request, step.other, schedule.context, match, letter, 0)
    elif not request.problem:
        label = Label(step.source.data)
        if label.source != step.other or label.nbytes != target.nbytes:
            theirs = label.nbytes if label.source == step.other else 0
            set_problem(request, OTHER_SIZE, step.other, theirs, target.nbytes)
        elif not agree(label.signature, target.signature):
            set_problem(request, OTHER_TYPE, step.other, label.signature, target.signature)
        else:
            unpack(target, 0, label[1].address, target.nbytes)


@native(inline=True)
def _reduce(schedule: Schedule, step: Step) -> None:
    target = step.target
    combine(schedule.reduction, target.data, step.other, step.source.data, target.nbytes)


@native(inline=True)
def _advance(request: Request, schedule: Schedule) -> bool:
    endpoint = request.endpoint
    context = schedule.context
    while schedule.cursor < schedule.length:
        step = schedule.steps[schedule.cursor]
        schedule.cursor += 1
        target = step.target
        if step.kind == SEND:
            match = encode_match(endpoint.id, schedule.tag)
            send_child(request, step.other, context, match, step.source, 0)
        elif step.kind == RECEIVE:
            match = encode_match(step.other, schedule.tag)
            patient = not schedule.holds and request.pending == 1 and step[1].kind == WAIT
            spins = endpoint.spins if patient else 0
            if not receive_at_once(endpoint, context, match, -1, target, 0, spins, True):
                receive_child(request, context, match, -1, target, EXACT)
        elif step.kind == WAIT:
            if request.pending > 1:
                return schedule.cursor < schedule.length
        elif step.kind == COPY:
            copy_span(target, 0, step.source, 0, target.nbytes)
        elif step.kind == REDUCE:
            _reduce(schedule, step)
        elif step.kind == CHECK_TERMS:
            _receive_terms(request, schedule, step)
        else:
            _letter_step(request, schedule, step)
    return False


@native(inline=True)
def _let_go_of_all(schedule: Schedule, endpoint: Endpoint) -> None:
    let_go(schedule.sent)
    let_go(schedule.received)
    for i in range(schedule.part_count):
        let_go(schedule.parts[i])
    if schedule.reduction.owner:
        release_meminfo(schedule.reduction.owner)


@native
def _drive(request: Request, action: int) -> int:
    schedule = Schedule(request.payload)
    if action == ADVANCE:
        return _advance(request, schedule)
    if action == START:
        schedule.cursor = 0
    elif action == DISPOSE and schedule.holds:
        _let_go_of_all(schedule, request.endpoint)
    if schedule.letter_count and (action == START or action == DISPOSE):
        free_letters(schedule)
    if action == DISPOSE:
        release_schedule(schedule)
    return 0


@native
def _hold_parts(schedule: Schedule, call: Call) -> None:
    sent = blocks_in(call, True) if call.send.parts and not call.in_place else 0
    received = blocks_in(call, False) if call.receive.parts else 0
    schedule.parts = Span(memory(schedule, (sent + received) * Span.SIZE))
    for i in range(sent + received):
        part = call.send.parts[i] if i < sent else call.receive.parts[i - sent]
        hold(part)
        set_part(schedule.parts[i], part, 0, 0)
    schedule.part_count = sent + received


@native(inline=True)
def _equip(schedule: Schedule, call: Call) -> None:
    """Give a schedule its operation, and make all that it uses outlast a call that has HELD."""
    copy_bytes(schedule.reduction.address, call.reduction.address, Reduction.SIZE)
    if not reduces(call.kind):
        schedule.reduction.commutative = True
    schedule.holds = call.number & HELD
    if not schedule.holds:
        return
    same_layout = call.send.layout == call.receive.layout
    hold(call.send)
    hold(call.receive)
    set_part(schedule.sent, call.send, 0, 0)
    set_part(schedule.received, call.receive, 0, 0)
    if same_layout:  # so that planning sees what is in place
        call.send.layout = call.receive.layout
    if call.number & TYPED:
        _hold_parts(schedule, call)
    if schedule.reduction.owner:
        fetch_add(Atomic(schedule.reduction.owner), 1)


@native
def schedule_for(call: Call, checks: bool) -> Schedule:
    """Return one rank's schedule. With `checks`, it also compares terms within the process."""
    schedule = new_schedule()
    schedule.group = hold_rank_map(call.group)
    schedule.spans_machines = call.spans_machines
    schedule.signature = max(call.send.signature, call.receive.signature)
    _equip(schedule, call)
    if checks and call.kind < NEIGHBOR_ALLGATHER:
        plan_check(schedule, call)
    plan(schedule, call)
    return schedule


@native(inline=True)
def _launch(schedule: Schedule, comm: Comm, number: int) -> int:
    schedule.context = comm.id + 1
    endpoint = comm.endpoint
    acquire(endpoint, comm)
    driver = function_address(_drive)
    request = new_compound(endpoint, comm, number & PERSISTENT, driver, schedule.address)
    if number & PERSISTENT:
        store_relaxed(request.state, INACTIVE)
    else:
        start_compound(request)
    unlock(endpoint.lock)
    return request.word if number & HELD else finish(request, comm, 0)


@native
def run_schedule(call: Call, comm: Comm, checks: bool) -> int:
    """Do a call by its schedule. Return its request, or 0 if it is blocking.

    On one communicator, calls of one shape must all give the same `checks`.
    """
    own = comm.collectives
    schedule = kept_schedule(call, comm)
    if schedule:
        _equip(schedule, call)
    else:
        call.spans_machines = comm.endpoint.team.lane_count
        schedule = schedule_for(call, checks)
        keep_schedule(schedule, call, comm)
    if call.number & PERSISTENT:
        own.persistents += 1
        schedule.tag = (own.persistents & _NUMBER_MASK) | (_NUMBER_MASK + 1)
    else:
        own.sequence += 1
        schedule.tag = own.sequence & _NUMBER_MASK
    return _launch(schedule, comm, call.number)


@native
def run_pairwise(schedule: Schedule, comm: Comm) -> None:
    """Run sends and receives in which only some ranks take part, within a blocking call."""
    wait(schedule)
    schedule.tag = _PAIRWISE_TAG
    _launch(schedule, comm, 0)
