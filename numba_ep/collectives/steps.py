"""What each kind of step in a schedule does when it runs."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.arguments.collective import (
    OTHER_SIZE,
    OTHER_TYPE,
    Trouble,
    compare_terms,
)
from numba_ep.buffers.buffer import agree, mismatch
from numba_ep.buffers.spans import Span, copy_span, set_span, unpack
from numba_ep.collectives.bundles import Label, regroup
from numba_ep.collectives.leaders import start_library_call
from numba_ep.collectives.library import CERTAIN, TERMS_SIGNATURE, Announcement
from numba_ep.collectives.schedule import (
    CHECK_LEADER,
    COPY,
    LIBRARY,
    OPEN_RECORD,
    RECEIVE,
    RECEIVE_LETTER,
    REDUCE,
    REGROUP,
    SEND,
    SEND_LETTER,
    WAIT,
    Schedule,
    Step,
)
from numba_ep.collectives.transposes import carried, wants_library
from numba_ep.engine.delivery import start_receive
from numba_ep.engine.errands import run_unlocked
from numba_ep.engine.posting import (
    address_receive,
    receive_child,
    send_child,
)
from numba_ep.engine.requests import new_child, set_problem
from numba_ep.errors import problem
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import load_relaxed, stack
from numba_ep.jit.records import NULL, Int64s
from numba_ep.kernels.operations import combine, may_run_python
from numba_ep.kernels.tags import encode_match
from numba_ep.p2p.transfers import receive_at_once
from numba_ep.passthrough.invocation import INT_MAX
from numba_ep.state.requests import (
    EXACT,
    GROWS,
    RECEIVE as RECEIVING,
    Request,
)
from numba_ep.supervision.failure import abandon_call

_TOO_SMALL = problem(
    MPI.ERR_TRUNCATE, "rank {0} sends {1} bytes of a small call where this one has {2} bytes"
)


@native
def _check_leader(check: Request, action: int) -> int:
    """Compare terms as soon as they have come: if they differ, the round may never end.

    A leader whose call is too small for the library sends data instead.
    """
    if load_relaxed(check.endpoint.team.failed):
        return 0
    theirs = Announcement(check.span.data)
    ours = theirs[-1].terms
    trouble = stack(Trouble)
    if check.problem or check.envelope.signature != TERMS_SIGNATURE:
        nbytes = check.envelope.nbytes
        abandon_call(check.endpoint, check, _TOO_SMALL, check.payload, nbytes, ours.nbytes)
    compare_terms(trouble, ours, theirs.terms, check.payload)
    if trouble.problem:  # the other ranks cannot know, so the team has to end
        abandon_call(
            check.endpoint, check, trouble.problem, trouble.rank, trouble.theirs, trouble.ours
        )
    return 0


@native
def _receive_terms(request: Request, schedule: Schedule, step: Step) -> None:
    check = new_child(request, RECEIVING, 0)
    check.driver = function_address(_check_leader)  # which is called as the request is released
    check.payload = step.source.data
    address_receive(
        check, schedule.context, encode_match(step.other, schedule.tag), -1, step.target
    )
    start_receive(check)


@native
def _open(request: Request, step: Step, label: Label, nbytes: int) -> None:
    """Check a label, which is NULL if it is missing, and take the `nbytes` that follow it."""
    target = step.target
    theirs = label.nbytes if label and label.source == step.other else 0
    if not label or label.source != step.other or theirs != min(target.nbytes, INT_MAX):
        set_problem(request, OTHER_SIZE, step.other, theirs, target.nbytes)
    elif theirs and not agree(label.signature, target.signature):
        which = mismatch(OTHER_TYPE, label.signature, target.signature)
        set_problem(request, which, step.other, label.signature, target.signature)
    else:
        unpack(target, 0, label[1].address, nbytes)


@native
def _letter_step(request: Request, schedule: Schedule, step: Step) -> None:
    target = step.target
    if step.kind == REGROUP:
        regroup(step, schedule.group, request.endpoint)
    elif step.kind == RECEIVE_LETTER:
        match = encode_match(step.other, schedule.tag)
        receive_child(request, schedule.context, match, -1, target, GROWS)
    elif step.kind == SEND_LETTER:
        letter = stack(Span)
        set_span(letter, Int64s(target.data)[0], Int64s(target.data)[1])
        match = encode_match(request.endpoint.id, schedule.tag)
        send_child(request, step.other, schedule.context, match, letter, 0)
    elif step.kind == OPEN_RECORD and not request.problem:
        _open(request, step, Label(step.source.data), target.nbytes)
    elif not request.problem:
        label, size = Label(Int64s(step.source.data)[0]), Int64s(step.source.data)[1]
        is_whole = size >= Label.SIZE and size == Label.SIZE + carried(label.nbytes)
        _open(request, step, label if is_whole else NULL, size - Label.SIZE)


@native
def _library_step(request: Request, schedule: Schedule, vote: int) -> bool:
    """Return whether the schedule can go on."""
    is_wanted = vote == CERTAIN or (not request.problem and wants_library(schedule, vote))
    if not start_library_call(request, schedule.library, is_wanted):
        schedule.cursor -= 1
        return False
    if is_wanted and vote != CERTAIN:
        schedule.cursor = schedule.length
    if is_wanted and schedule.library.is_blocking:
        schedule.resume, schedule.cursor = schedule.cursor, schedule.length
    return True


@native(inline=True)
def run_reduction(schedule: Schedule, step: Step) -> None:
    """Run a REDUCE step."""
    target = step.target
    combine(schedule.reduction, target.data, step.other, step.source.data, target.nbytes)


@native(inline=True)
def run_steps(request: Request, schedule: Schedule) -> bool:
    """Under the lock, go on until a step has to wait. Return whether any are left."""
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
            is_last_to_start = step[1].kind == WAIT or step[1].kind == RECEIVE
            patient = not schedule.holds and request.pending == 1 and is_last_to_start
            spins = endpoint.spins if patient else 0
            if not receive_at_once(endpoint, context, match, -1, target, 0, spins, True):
                receive_child(request, context, match, -1, target, EXACT)
        elif step.kind == WAIT:
            if request.pending > 1:
                return schedule.cursor < schedule.length
        elif step.kind == COPY:
            copy_span(target, 0, step.source, 0, target.nbytes)
        elif step.kind == REDUCE and may_run_python(schedule.reduction):
            run_unlocked(request)
            return True
        elif step.kind == REDUCE:
            run_reduction(schedule, step)
        elif step.kind == CHECK_LEADER:
            _receive_terms(request, schedule, step)
        elif step.kind == LIBRARY:
            if not _library_step(request, schedule, step.other):
                return True
        else:
            _letter_step(request, schedule, step)
    return False
