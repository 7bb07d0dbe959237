"""Applies the operations of remote origins, one at a time, and so each origin's in order.

The server is a compound request that stands for as long as the window. It runs under the endpoint's
lock, on whichever thread moves the endpoint's messages: its own, a sibling or the progress thread.
An accumulate that may have to compile, to run Python or to wait is done without that lock.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Layout, Span, pack, set_span, unpack
from numba_ep.engine.errands import run_unlocked
from numba_ep.engine.library import attend
from numba_ep.engine.posting import new_compound, receive_child, start_compound
from numba_ep.engine.requests import obtain
from numba_ep.errors import problem
from numba_ep.jit.native import Outcome, attempt, function_address, native
from numba_ep.jit.primitives import fetch_add, load_acquire, stack
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.reductions import REPLACE, ready_reducer, reducer
from numba_ep.kernels.tags import TAG_MASK, encode_match
from numba_ep.state.inboxes import EAGER_BYTES
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.requests import ADVANCE, DETACHED, UNLOCKED, Request
from numba_ep.state.windows import (
    ACCUMULATE,
    ATTEND,
    FIND_REGION,
    FORGET_REGIONS,
    GET,
    GRANT_TAG,
    LOCK,
    OPERAND_TAG,
    OPERATION_TAG,
    PUT,
    REPLY_TAG,
    STOP,
    SWAP,
    UNLOCK,
    Operation,
    Region,
    Window,
)
from numba_ep.supervision.failure import abandon, acquire
from numba_ep.windows.arbitration import UNTIL_CALLED, Calls, ask, leave, lock_of
from numba_ep.windows.messages import SMALL_OPERAND, send_copy, send_detached
from numba_ep.windows.regions import show_region
from numba_ep.windows.updates import update_and_unlock, update_span

#: What the server was last doing.
_STARTING, _RECEIVING, _RECEIVING_OPERAND, _UPDATING, _FAILING = range(5)
_FAILED = problem(MPI.ERR_OTHER, "an accumulate from rank {0} was interrupted, or could not run")


@native
def _reply(win: Window, staging: int, nbytes: int) -> None:
    span = stack(Span)
    set_span(span, staging, nbytes)
    send_detached(win, win.as_target.mailbox.origin, REPLY_TAG, span, staging)


@native
def _ask_for(win: Window, origin: int, calls: Calls) -> bool:
    """Ask for a remote origin's lock, and tell it any news. Return whether it is granted."""
    answer = stack(Int64s)
    answer[0] = ask(win, win.targets[win.rank].guard, origin, calls)
    if answer[0] != UNTIL_CALLED:
        send_copy(win, origin, GRANT_TAG, answer.address, 8)
    return answer[0] >= 0


@native
def _review_claims(win: Window, asker: int) -> None:
    """Ask again for the remote origins that have been called, and for `asker` if it waits."""
    server = win.as_target
    calls = stack(Calls)
    calls.remote = True
    while calls.remote:
        calls.remote = False
        before, entry = 0, server.claimants
        while entry:
            claim = server.claims[entry - 1]
            following = claim.next_remote  # once it is granted, another server may have the claim
            is_due = entry - 1 == asker or load_acquire(claim.is_called) != 0
            if not is_due or not _ask_for(win, entry - 1, calls):
                before = entry
            elif before:
                server.claims[before - 1].next_remote = following
            else:
                server.claimants = following
            entry = following
        asker = -1


@native
def _heed(win: Window, notice: Operation) -> None:
    server = win.as_target
    if notice.kind == ATTEND:
        attend(notice.offset)
    elif notice.kind == UNLOCK:
        calls = stack(Calls)
        leave(win, lock_of(win.targets[win.rank].guard, notice.op), notice.offset, calls)
        if calls.remote:
            _review_claims(win, -1)
    else:
        if notice.kind == LOCK:
            claim = server.claims[notice.origin]
            claim.mode = notice.op
            claim.next_remote = server.claimants
            server.claimants = notice.origin + 1
        _review_claims(win, notice.origin)


@native
def _obey(win: Window, command: Operation) -> None:
    if command.kind == FIND_REGION:
        found = Region(obtain(win.endpoint, Region.SIZE))
        show_region(win, command, found)
        _reply(win, found.address, Region.SIZE)
        return
    if command.kind == FORGET_REGIONS:
        fetch_add(win.targets[command.origin].detaches, 1)
    _reply(win, 0, 0)


@native
def _locate(win: Window, request: Request, place: Span) -> int:
    """Describe the bytes that the operation concerns. Return the address of its operand."""
    operation = win.as_target.mailbox
    own = win.targets[win.rank]
    received = request.staging or operation[1].address
    set_span(place, own.base + operation.offset, operation.nbytes)
    place.owner = own.owner
    if operation.layout_bytes:
        place.layout = Layout(received)
    return received + operation.layout_bytes


@native(inline=True)
def _lands_in_place(operation: Operation) -> bool:
    is_long = operation.operand_bytes > SMALL_OPERAND
    return operation.kind == PUT and is_long and not operation.layout_bytes


@native
def _update_unlocked(win: Window, request: Request) -> None:
    operation = win.as_target.mailbox
    function = reducer(operation.op, operation.element) if operation.op < REPLACE else 0
    place = stack(Span)
    operand = _locate(win, request, place)
    guard = win.targets[win.rank].guard
    update_span(guard, operation, function, place, operand, win.as_target.fetched)


@native
def _reply_to_update(win: Window) -> None:
    fetched = win.as_target.fetched
    win.as_target.fetched = 0
    _reply(win, fetched, win.as_target.mailbox.nbytes if fetched else 0)


@native
def _access(win: Window, request: Request, operation: Operation) -> bool:
    """Apply an access and reply, or return False if that cannot be done under the lock."""
    place = stack(Span)
    operand = _locate(win, request, place)
    if operation.kind == GET and not place.layout:
        send_detached(win, operation.origin, REPLY_TAG, place, 0)
    elif operation.kind == GET:
        packed = obtain(win.endpoint, place.nbytes)
        pack(packed, place, 0, place.nbytes)
        _reply(win, packed, place.nbytes)
    elif operation.kind == PUT:
        if not _lands_in_place(operation):
            unpack(place, 0, operand, place.nbytes)
        _reply(win, 0, 0)
    else:
        old = 0 if operation.kind == ACCUMULATE else obtain(win.endpoint, place.nbytes)
        win.as_target.fetched = old
        guard = win.targets[win.rank].guard
        computes = operation.op < REPLACE
        function = ready_reducer(operation.op, operation.element) if computes else 0
        if place.layout or (computes and not function) or not try_lock(guard.busy):
            return False
        update_and_unlock(guard, operation, function, place.data, operand, old)
        _reply_to_update(win)
    return True


@native
def _receive_operand(win: Window, request: Request, operation: Operation) -> None:
    span = stack(Span)
    set_span(span, win.targets[win.rank].base + operation.offset, operation.operand_bytes)
    if not _lands_in_place(operation):
        span.data = request.staging = obtain(win.endpoint, span.nbytes)
    receive_child(request, win.comm.id, encode_match(operation.origin, OPERAND_TAG), -1, span, 0)


@native
def _next_step(win: Window, request: Request) -> int:
    """Go on with the operation in the mailbox. Return what to wait for, if that is not the next."""
    operation, step = win.as_target.mailbox, win.as_target.step
    if step == _FAILING:  # no call is here to take the exception
        abandon(win.endpoint, _FAILED, operation.origin)
    if step == _UPDATING:
        _reply_to_update(win)
    elif step == _RECEIVING and operation.operand_bytes > SMALL_OPERAND:
        _receive_operand(win, request, operation)
        return _RECEIVING_OPERAND
    elif operation.kind >= LOCK:
        _heed(win, operation)
    elif operation.kind > SWAP:
        _obey(win, operation)
    elif not _access(win, request, operation):
        run_unlocked(request)
        return _UPDATING
    return _RECEIVING


@native
def _serve(request: Request, action: int) -> int:
    win = Window(request.payload)
    server = win.as_target
    if action == UNLOCKED:
        if not attempt(stack(Outcome), function_address(_update_unlocked), win, request):
            server.step = _FAILING
    if action != ADVANCE:
        return 0
    is_first = server.step == _STARTING
    server.step = _RECEIVING if is_first else _next_step(win, request)
    if server.step != _RECEIVING:
        return 1
    free(request.staging)
    request.staging = 0
    if not is_first and server.mailbox.kind == STOP:
        return 0
    span = stack(Span)
    set_span(span, server.mailbox.address, EAGER_BYTES)
    receive_child(request, win.comm.id, encode_match(0, OPERATION_TAG), TAG_MASK, span, 0)
    return 1


@native
def start_server(win: Window) -> None:
    """Serve a window until the operation STOP comes."""
    win.as_target.mailbox = Operation(allocate(EAGER_BYTES))
    acquire(win.endpoint, win)
    start_compound(new_compound(win.endpoint, win, DETACHED, function_address(_serve), win.address))
    unlock(win.endpoint.lock)
