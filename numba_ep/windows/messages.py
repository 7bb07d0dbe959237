"""The messages of a window: RMA operations for a target's server, and signals between ranks.

An operation with a reply is complete at both ends once that has come. A server replies in the
order in which it was asked, so all replies have one tag. A *notice* is an operation with no reply.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span, pack, set_span
from numba_ep.engine.outbox import send_at_once, start_send
from numba_ep.engine.posting import address_send, new_compound, receive_child, send_child
from numba_ep.engine.requests import complete, new_request, obtain
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import copy_bytes, load_acquire, load_relaxed, stack, store_release
from numba_ep.jit.records import NULL, Atomic, Int64s
from numba_ep.jit.system import free
from numba_ep.kernels.tags import encode_match
from numba_ep.p2p.completion import finish
from numba_ep.state.inboxes import EAGER_BYTES
from numba_ep.state.locks import unlock
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.requests import ADVANCE, DETACHED, HELD, SEND, UNFINISHED, Request
from numba_ep.state.windows import (
    OPERAND_TAG,
    OPERATION_TAG,
    PING,
    REPLY_TAG,
    Operation,
    Window,
)
from numba_ep.supervision.failure import acquire

#: A longer operand is a message of its own.
SMALL_OPERAND = EAGER_BYTES - Operation.SIZE
#: With this many operations on their way, an origin waits, which bounds the memory at both ends.
_MOST_PENDING = 256


@native
def wait_until(win: Window, pending: Atomic, most: int) -> None:
    """Wait until a count of pending operations is down to `most`."""
    waiter = stack(Waiter)
    while load_acquire(pending) > most:  # pairs with the stores in `_count_operation`
        pause(waiter, win.endpoint, win)


@native(inline=True)
def drain(win: Window, pending: Atomic) -> None:
    """Wait until the operations that `pending` counts have their replies."""
    if load_acquire(pending):
        wait_until(win, pending, 0)


@native(inline=True)
def _count_operation(win: Window, rank: int, change: int) -> None:
    pending, total = win.targets[rank].pending, win.as_origin.pending
    store_release(pending, load_relaxed(pending) + change)
    store_release(total, load_relaxed(total) + change)  # last: it lets `Free` go on


@native
def _finish_operation(request: Request, action: int) -> int:
    if action == ADVANCE:
        _count_operation(Window(request.payload), request.peer, -1)
    return 0


@native
def send_operation(
    win: Window, rank: int, operation: Operation, operand: Span, reply: Span, kept: int
) -> int:
    """Start an operation, and hold its buffers, which may be NULL, until it is complete.

    Return its request if `kept`.
    """
    endpoint = win.endpoint
    if load_relaxed(win.as_origin.pending) >= _MOST_PENDING:
        wait_until(win, win.as_origin.pending, _MOST_PENDING // 2)
    nothing = stack(Span)
    operand = operand if operand else nothing
    operation.origin = win.rank
    operation.operand_bytes = operand.nbytes
    carried = operand.nbytes if operand.nbytes <= SMALL_OPERAND else 0
    peer = endpoint_at(win.comm.peers, rank)
    context = win.comm.id
    acquire(endpoint, win)
    flags = UNFINISHED if kept else UNFINISHED | DETACHED
    request = new_compound(endpoint, win, flags, function_address(_finish_operation), win.address)
    request.peer = rank
    request.pending = 0
    _count_operation(win, rank, 1)
    match = encode_match(rank, REPLY_TAG)
    receive_child(request, context, match, -1, reply if reply else nothing, HELD)
    request.staging = obtain(endpoint, Operation.SIZE + carried)
    copy_bytes(request.staging, operation.address, Operation.SIZE)
    pack(request.staging + Operation.SIZE, operand, 0, carried)
    message = stack(Span)
    set_span(message, request.staging, Operation.SIZE + carried)
    send_child(request, peer, context, encode_match(win.rank, OPERATION_TAG), message, 0)
    if carried != operand.nbytes:
        send_child(request, peer, context, encode_match(win.rank, OPERAND_TAG), operand, HELD)
    word = request.word if kept else 0
    unlock(endpoint.lock)
    return word


@native
def send_command(win: Window, rank: int, kind: int) -> None:
    """Start an operation that has no data, and an empty reply."""
    operation = stack(Operation)
    operation.kind = kind
    send_operation(win, rank, operation, NULL, NULL, 0)


@native
def send_detached(win: Window, rank: int, tag: int, span: Span, staging: int) -> None:
    """Under the lock, send a message that nobody waits for, and free `staging` after it."""
    peer = endpoint_at(win.comm.peers, rank)
    match = encode_match(win.rank, tag)
    if send_at_once(win.endpoint, peer, win.comm.id, match, span):
        free(staging)
        return
    send = new_request(win.endpoint, win, SEND, DETACHED | HELD)
    send.staging = staging
    address_send(send, peer, win.comm.id, match, span)
    start_send(send)


@native
def send_copy(win: Window, rank: int, tag: int, data: int, nbytes: int) -> None:
    """Under the lock, send a copy of a few bytes."""
    span = stack(Span)
    set_span(span, obtain(win.endpoint, nbytes), nbytes)
    copy_bytes(span.data, data, nbytes)
    send_detached(win, rank, tag, span, span.data)


@native
def send_notice(win: Window, rank: int, kind: int, mode: int, value: int) -> None:
    """Send a notice, whose `offset` is the value."""
    notice = stack(Operation)
    notice.kind = kind
    notice.op = mode
    notice.origin = win.rank
    notice.offset = value
    win.targets[rank].is_notified = True
    acquire(win.endpoint, win)
    send_copy(win, rank, OPERATION_TAG, notice.address, Operation.SIZE)
    unlock(win.endpoint.lock)


@native
def deliver_notices(win: Window) -> None:
    """Wait until the servers have acted on all of this rank's notices."""
    for rank in range(win.size):
        if win.targets[rank].is_notified:
            win.targets[rank].is_notified = False
            send_command(win, rank, PING)
    drain(win, win.as_origin.pending)


@native
def signal(win: Window, rank: int, tag: int) -> None:
    """Send an empty message."""
    acquire(win.endpoint, win)
    send_detached(win, rank, tag, stack(Span), 0)
    unlock(win.endpoint.lock)


@native
def expect(win: Window, ranks: Int64s, count: int, tag: int, into: Span) -> Request:
    """Return a request that is complete once each of these ranks has sent a message."""
    acquire(win.endpoint, win)
    request = new_compound(win.endpoint, win, 0, 0, 0)
    request.pending = 1
    for i in range(count):
        receive_child(request, win.comm.id, encode_match(ranks[i], tag), -1, into, 0)
    request.pending -= 1
    if not request.pending:
        complete(request)
    unlock(win.endpoint.lock)
    return request


@native
def await_signal(win: Window, rank: int, tag: int) -> None:
    """Wait for a rank's `signal`."""
    ranks = stack(Int64s)
    ranks[0] = rank
    finish(expect(win, ranks, 1, tag, stack(Span)), win, 0)
