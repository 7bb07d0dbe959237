"""Runs a schedule as a compound request. Blocking is start and wait; persistent is a restart."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    NEIGHBOR_ALLGATHER,
    Call,
    blocks_in,
    reduces,
)
from numba_ep.buffers.spans import Span, hold, set_part
from numba_ep.collectives.blocking import block_in_library
from numba_ep.collectives.leaders import take_ticket
from numba_ep.collectives.ledger import enter_terms, next_entry
from numba_ep.collectives.library import suits_library
from numba_ep.collectives.planning import plan
from numba_ep.collectives.reuse import keep_schedule, kept_schedule, release_schedule
from numba_ep.collectives.schedule import (
    Schedule,
    free_letters,
    memory,
    new_schedule,
    wait,
)
from numba_ep.collectives.steps import run_reduction, run_steps
from numba_ep.engine.posting import (
    new_compound,
    start_compound,
)
from numba_ep.engine.requests import drop_later, let_go_later
from numba_ep.jit.cache_hints import prefetch
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import copy_bytes, fetch_add, store_relaxed, uninitialised
from numba_ep.jit.system import add_reference
from numba_ep.kernels.operations import Reduction
from numba_ep.p2p.completion import finish
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.locks import unlock
from numba_ep.state.rankmaps import hold_rank_map
from numba_ep.state.requests import (
    ADVANCE,
    DISPOSE,
    HELD,
    INACTIVE,
    PERSISTENT,
    START,
    UNLOCKED,
    Request,
)
from numba_ep.supervision.failure import acquire

#: A schedule's tag is its number in these bits. A persistent one has the next bit too.
_NUMBER_MASK = 2**29 - 1
_PAIRWISE_TAG = 2**31 - 1


@native(inline=True)
def _let_go_of_all(schedule: Schedule, endpoint: Endpoint) -> None:
    let_go_later(endpoint, schedule.sent)
    let_go_later(endpoint, schedule.received)
    for i in range(schedule.part_count):
        let_go_later(endpoint, schedule.parts[i])
    drop_later(endpoint, schedule.reduction.owner)


@native
def _drive(request: Request, action: int) -> int:
    schedule = Schedule(request.payload)
    if action == ADVANCE:
        return run_steps(request, schedule)
    if action == START:
        schedule.cursor, schedule.resume = schedule.resume, 0
    elif action == UNLOCKED:
        run_reduction(schedule, schedule.steps[schedule.cursor - 1])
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
    if call.send.parts or call.receive.parts:
        _hold_parts(schedule, call)
    if schedule.reduction.owner:
        add_reference(schedule.reduction.owner)


@native
def schedule_for(call: Call) -> Schedule:
    """Return one rank's schedule."""
    schedule = new_schedule()
    schedule.group = hold_rank_map(call.group)
    schedule.spans_machines = call.spans_machines
    schedule.signature = max(call.send.signature, call.receive.signature)
    _equip(schedule, call)
    plan(schedule, call)
    return schedule


@native(inline=True)
def _launch(schedule: Schedule, comm: Comm, number: int) -> Request:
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
    return request


@native
def _finish_in_library(schedule: Schedule, request: Request, comm: Comm) -> int:
    """Wait for the steps before the library's call, make it, and run the rest as a new request."""
    fetch_add(schedule.users, 1)
    outcome = uninitialised(Outcome)
    succeeded = attempt(outcome, function_address(finish), request, comm, 0)
    if succeeded and schedule.resume:
        block_in_library(schedule.library, comm)
        return finish(_launch(schedule, comm, 0), comm, 0)
    release_schedule(schedule)
    if not succeeded:
        rethrow(outcome)
    return 0


@native(lazy=True)
def run_schedule(call: Call, comm: Comm, checks: bool) -> int:
    """Do a call by its schedule. Return its request, or 0 if it is blocking.

    With `checks`, the ranks of a process compare their terms.
    """
    own = comm.collectives
    checks &= call.kind < NEIGHBOR_ALLGATHER
    if own.entries_left:
        prefetch(next_entry(comm).address)
    schedule = kept_schedule(call, comm)
    if schedule:
        _equip(schedule, call)
    else:
        if checks:  # before any message can give another rank a vaguer error
            enter_terms(comm, call.terms)
            checks = False
        call.spans_machines = comm.endpoint.team.lane_count
        call.team = comm.endpoint.team.address
        call.uses_library = own.has_library and suits_library(call)
        call.leaders = own.leaders
        schedule = schedule_for(call)
        keep_schedule(schedule, call, comm)
    if schedule.library:
        take_ticket(schedule.library)
    if call.number & PERSISTENT:
        own.persistents += 1
        schedule.tag = (own.persistents & _NUMBER_MASK) | (_NUMBER_MASK + 1)
    else:
        own.sequence += 1
        schedule.tag = own.sequence & _NUMBER_MASK
    request = _launch(schedule, comm, call.number)
    if checks:  # while the first messages are on their way
        enter_terms(comm, call.terms)
    if schedule.library and schedule.library.is_blocking:
        return _finish_in_library(schedule, request, comm)
    return request.word if call.number & HELD else finish(request, comm, 0)


@native(lazy=True)
def run_pairwise(schedule: Schedule, comm: Comm) -> None:
    """Run sends and receives in which only some ranks take part, within a blocking call."""
    wait(schedule)
    schedule.tag = _PAIRWISE_TAG
    finish(_launch(schedule, comm, 0), comm, 0)
