"""The origin's side of a window's messages: orders to far targets, and notices.

Every order has one reply, and is complete at both ends once that has come. A target replies in the
order in which it was asked, so all replies have one tag.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span, pack, set_span
from numba_ep.engine.outbox import send_at_once, start_send
from numba_ep.engine.posting import address_send, new_compound, receive_child, send_child
from numba_ep.engine.requests import new_request, obtain
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import copy_bytes, load_acquire, load_relaxed, stack, store_release
from numba_ep.jit.records import Atomic
from numba_ep.jit.system import free
from numba_ep.kernels.tags import encode_match
from numba_ep.state.locks import unlock
from numba_ep.state.requests import ADVANCE, DETACHED, HELD, SEND, UNFINISHED, Request
from numba_ep.supervision.failure import acquire
from numba_ep.windows.state import (
    OPERAND_TAG,
    ORDER_TAG,
    REPLY_TAG,
    SMALL_OPERAND,
    Order,
    Window,
)

#: With this many orders on their way, an origin waits, which bounds the memory at both ends.
_MOST_PENDING = 256


@native
def wait_until(win: Window, pending: Atomic, most: int) -> None:
    """Wait until a count of pending orders is down to `most`."""
    waiter = stack(Waiter)
    while load_acquire(pending) > most:  # pairs with the stores in `_count_order`
        pause(waiter, win.endpoint, win)


@native(inline=True)
def drain(win: Window, pending: Atomic) -> None:
    """Wait until the orders that `pending` counts are complete."""
    if load_acquire(pending):
        wait_until(win, pending, 0)


@native(inline=True)
def _count_order(win: Window, rank: int, change: int) -> None:
    pending = win.targets[rank].pending
    store_release(pending, load_relaxed(pending) + change)
    store_release(win.pending, load_relaxed(win.pending) + change)  # last: it lets `Free` go on


@native
def _finish_order(request: Request, action: int) -> int:
    if action == ADVANCE:
        _count_order(Window(request.payload), request.peer, -1)
    return 0


@native
def send_order(win: Window, rank: int, order: Order, operand: Span, reply: Span, kept: int) -> int:
    """Start an order, and hold its buffers until it is complete. Return its request if `kept`."""
    endpoint = win.endpoint
    if load_relaxed(win.pending) >= _MOST_PENDING:
        wait_until(win, win.pending, _MOST_PENDING // 2)
    order.origin = win.rank
    order.operand_bytes = operand.nbytes
    carried = operand.nbytes if operand.nbytes <= SMALL_OPERAND else 0
    peer = win.comm.peers[rank].endpoint
    context = win.comm.id
    acquire(endpoint, win)
    flags = UNFINISHED if kept else UNFINISHED | DETACHED
    request = new_compound(endpoint, win, flags, function_address(_finish_order), win.address)
    request.peer = rank
    request.pending = 0
    _count_order(win, rank, 1)
    receive_child(request, context, encode_match(rank, REPLY_TAG), -1, reply, HELD)
    request.staging = obtain(endpoint, Order.SIZE + carried)
    copy_bytes(request.staging, order.address, Order.SIZE)
    pack(request.staging + Order.SIZE, operand, 0, carried)
    message = stack(Span)
    set_span(message, request.staging, Order.SIZE + carried)
    send_child(request, peer, context, encode_match(win.rank, ORDER_TAG), message, 0)
    if carried != operand.nbytes:
        send_child(request, peer, context, encode_match(win.rank, OPERAND_TAG), operand, HELD)
    word = request.word if kept else 0
    unlock(endpoint.lock)
    return word


@native
def tell(win: Window, rank: int, kind: int, mode: int) -> None:
    """Start an order that has no data."""
    order = stack(Order)
    order.kind = kind
    order.op = mode
    nothing = stack(Span)
    send_order(win, rank, order, nothing, nothing, 0)


@native
def notify(win: Window, rank: int, tag: int, span: Span, staging: int) -> None:
    """Under the lock, send a message that nobody waits for, and free `staging` after it."""
    peer = win.comm.peers[rank].endpoint
    match = encode_match(win.rank, tag)
    if send_at_once(win.endpoint, peer, win.comm.id, match, span):
        free(staging)
        return
    send = new_request(win.endpoint, win, SEND, DETACHED | HELD)
    send.staging = staging
    address_send(send, peer, win.comm.id, match, span)
    start_send(send)
