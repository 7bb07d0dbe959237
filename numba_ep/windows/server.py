"""Carries out the orders of far origins, one at a time, and so each origin's in order.

The server is a compound request that stands for as long as the window. It runs under the endpoint's
lock, on whichever thread moves the endpoint's messages: its own, a sibling or the progress thread.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.spans import Span, set_span
from numba_ep.engine.posting import new_compound, receive_child, start_compound
from numba_ep.engine.requests import obtain
from numba_ep.errors import problem
from numba_ep.jit.native import Outcome, attempt, function_address, native
from numba_ep.jit.primitives import copy_bytes, fence, fetch_add, stack
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.reductions import REPLACE, reducer
from numba_ep.kernels.tags import TAG_MASK, encode_match
from numba_ep.state.inboxes import EAGER_BYTES
from numba_ep.state.locks import unlock
from numba_ep.state.requests import ADVANCE, DETACHED, Request
from numba_ep.supervision.failure import abandon, acquire
from numba_ep.windows.orders import notify
from numba_ep.windows.regions import is_attached
from numba_ep.windows.state import (
    ACCUMULATE,
    GET,
    IS_ATTACHED,
    LOCK,
    OPERAND_TAG,
    ORDER_TAG,
    PUT,
    REPLY_TAG,
    SMALL_OPERAND,
    STOP,
    SWAP,
    UNLOCK,
    Order,
    Target,
    Window,
)
from numba_ep.windows.tickets import is_granted, leave, take_ticket
from numba_ep.windows.updates import update

_NOTHING = -1
_FAILED = problem(MPI.ERR_OTHER, "an accumulate from rank {0} was interrupted, or could not run")


@native
def _reply(win: Window, rank: int, staging: int, nbytes: int) -> None:
    span = stack(Span)
    set_span(span, staging, nbytes)
    notify(win, rank, REPLY_TAG, span, staging)


@native
def _grant(win: Window) -> None:
    """Reply to the far origins whose turn for a lock has come."""
    guard = win.targets[win.rank].guard
    before = Target(0)
    claimant = win.claimants
    while claimant:
        if not is_granted(guard, claimant.claim, claimant.ticket):
            before = claimant
        else:
            if before:
                before.next_claimant = claimant.next_claimant
            else:
                win.claimants = claimant.next_claimant
            fetch_add(guard.far_waiters, -1)
            _reply(win, (claimant.address - win.targets.address) // Target.SIZE, 0, 0)
        claimant = claimant.next_claimant


@native
def _claim(win: Window, order: Order) -> None:
    guard = win.targets[win.rank].guard
    claimant = win.targets[order.origin]
    claimant.claim = order.op
    claimant.ticket = take_ticket(guard, order.op)
    claimant.next_claimant = win.claimants
    win.claimants = claimant
    fetch_add(guard.far_waiters, 1)
    fence()  # pairs with the one in `leave`
    _grant(win)


@native
def _update(own: Target, order: Order, operand: int, old: int) -> None:
    function = reducer(order.op, order.element) if order.op < REPLACE else 0
    update(own.guard, order, function, own.base + order.offset, operand, old)


@native
def _access(win: Window, order: Order, operand: int) -> None:
    own = win.targets[win.rank]
    if order.kind == GET:
        span = stack(Span)
        set_span(span, own.base + order.offset, order.nbytes)
        span.owner = own.owner
        notify(win, order.origin, REPLY_TAG, span, 0)
    elif order.kind == PUT:
        if order.operand_bytes <= SMALL_OPERAND:  # else it was received in its place
            copy_bytes(own.base + order.offset, operand, order.nbytes)
        _reply(win, order.origin, 0, 0)
    else:
        old = 0 if order.kind == ACCUMULATE else obtain(win.endpoint, order.nbytes)
        if not attempt(stack(Outcome), function_address(_update), own, order, operand, old):
            abandon(win.endpoint, _FAILED, order.origin)  # no call is here to take the exception
        _reply(win, order.origin, old, order.nbytes if old else 0)


@native
def _carry_out(win: Window, order: Order, operand: int) -> None:
    guard = win.targets[win.rank].guard
    if order.kind <= SWAP:
        _access(win, order, operand)
    elif order.kind == LOCK:
        _claim(win, order)
    elif order.kind == IS_ATTACHED:
        answer = Int64s(obtain(win.endpoint, 8))
        answer[0] = is_attached(guard, order.offset, order.nbytes)
        _reply(win, order.origin, answer.address, 8)
    else:
        if order.kind == UNLOCK:
            leave(win, guard, order.op)
        _grant(win)
        _reply(win, order.origin, 0, 0)


@native
def _receive(request: Request, win: Window, tag: int, data: int, nbytes: int) -> None:
    span = stack(Span)
    set_span(span, data, nbytes)
    win.awaits = tag
    match = encode_match(0 if tag == ORDER_TAG else win.mailbox.origin, tag)
    receive_child(request, win.comm.id, match, TAG_MASK if tag == ORDER_TAG else -1, span, 0)


@native
def _serve(request: Request, action: int) -> int:
    if action != ADVANCE:
        return 0
    win = Window(request.payload)
    order = win.mailbox
    if win.awaits == ORDER_TAG and order.operand_bytes > SMALL_OPERAND:
        place = win.targets[win.rank].base + order.offset
        if order.kind != PUT:
            place = request.staging = obtain(win.endpoint, order.operand_bytes)
        _receive(request, win, OPERAND_TAG, place, order.operand_bytes)
        return 1
    if win.awaits != _NOTHING:
        _carry_out(win, order, request.staging or order[1].address)
        free(request.staging)
        request.staging = 0
        if order.kind == STOP:
            return 0
    _receive(request, win, ORDER_TAG, order.address, EAGER_BYTES)
    return 1


@native
def start_server(win: Window) -> None:
    """Serve a window until it gets the order STOP."""
    win.mailbox = Order(allocate(EAGER_BYTES))
    win.awaits = _NOTHING
    acquire(win.endpoint, win)
    start_compound(new_compound(win.endpoint, win, DETACHED, function_address(_serve), win.address))
    unlock(win.endpoint.lock)
