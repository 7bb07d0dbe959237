"""How an origin takes a lock and gives it back, wherever the lock is.

`Lock_all` takes only the *gate* at rank 0. Each exclusive lock comes with the gate too, in its
other mode, which all such locks share.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.buffers.spans import Span, set_span
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, stack
from numba_ep.jit.records import INLINE, NULL, Int64s, Record
from numba_ep.jit.system import now
from numba_ep.p2p.completion import finish
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.requests import ACTIVE, Request
from numba_ep.state.windows import GRANT_TAG, LOCK, REVIEW_CLAIMS, UNLOCK, Window
from numba_ep.windows.arbitration import (
    EXCLUSIVE_LOCK,
    FIRST_PATIENCE,
    GATE_FOR_EXCLUSIVE,
    UNTIL_CALLED,
    Calls,
    ask,
    enter_unopposed,
    leave,
    lock_of,
    longer_patience,
)
from numba_ep.windows.messages import deliver_notices, expect, send_notice


class _Bid(Record):
    """A request for one lock."""

    rank: Annotated[Int64s, INLINE]
    mode: int
    #: Negative until it is granted.
    ticket: int
    #: When to ask again without having been called, or 0.
    retry_at: int
    #: For a remote lock: the receive of the server's next answer, and where that goes.
    receive: Request
    answer: Annotated[Int64s, INLINE]


@native
def _note_answer(win: Window, bid: _Bid, answer: int) -> None:
    bid.ticket = answer
    bid.retry_at = now() - answer if answer < UNTIL_CALLED else 0
    bid.receive = NULL
    if answer < 0 and not win.targets[bid.rank[0]].guard:
        into = stack(Span)
        set_span(into, bid.answer.address, 8)
        bid.receive = expect(win, bid.rank, 1, GRANT_TAG, into)


@native
def _ask_directly(win: Window, bid: _Bid) -> None:
    calls = stack(Calls)
    _note_answer(win, bid, ask(win, win.targets[bid.rank[0]].guard, win.rank, calls))
    if calls.remote:
        send_notice(win, bid.rank[0], REVIEW_CLAIMS, 0, 0)


@native
def _open_bid(win: Window, bid: _Bid) -> None:
    if win.targets[bid.rank[0]].guard:
        win.as_target.claims[win.rank].mode = bid.mode
        _ask_directly(win, bid)
    else:
        _note_answer(win, bid, UNTIL_CALLED)
        send_notice(win, bid.rank[0], LOCK, bid.mode, 0)


@native
def _await_grant(win: Window, bid: _Bid, deadline: int) -> bool:
    """Wait until a bid is granted, and return True; or until the deadline, unless that is 0."""
    waiter = stack(Waiter)
    claim = win.as_target.claims[win.rank]
    while bid.ticket < 0:
        waiter.is_open = (deadline | bid.retry_at) != 0  # the clock will end it
        moment = now() if waiter.is_open else 0
        is_due = 0 < bid.retry_at <= moment
        if not bid.receive and (is_due or load_acquire(claim.is_called)):
            _ask_directly(win, bid)
        elif bid.receive and load_acquire(bid.receive.state) != ACTIVE:
            finish(bid.receive, win, 0)
            _note_answer(win, bid, bid.answer[0])
        elif is_due:
            bid.retry_at = 0
            send_notice(win, bid.rank[0], REVIEW_CLAIMS, 0, 0)
        if bid.ticket < 0:
            if 0 < deadline <= moment:
                return False
            pause(waiter, win.endpoint, win)
    return True


@native
def _begin_claiming(win: Window) -> None:
    """Wait until no other thread of this rank uses its claims."""
    waiter = stack(Waiter)
    while not try_lock(win.as_origin.claiming):
        pause(waiter, win.endpoint, win)


@native(inline=True)
def _try_take(win: Window, rank: int, mode: int) -> int:
    guard = win.targets[rank].guard
    return enter_unopposed(lock_of(guard, mode), mode) if guard else UNTIL_CALLED


@native
def _take_in_turn(win: Window, rank: int, mode: int) -> int:
    bid = stack(_Bid)
    bid.rank[0] = rank
    bid.mode = mode
    _begin_claiming(win)
    _open_bid(win, bid)
    _await_grant(win, bid, 0)
    unlock(win.as_origin.claiming)
    return bid.ticket


@native(inline=True)
def take(win: Window, rank: int, mode: int) -> int:
    """Wait for one lock, and return the ticket."""
    ticket = _try_take(win, rank, mode)
    return ticket if ticket >= 0 else _take_in_turn(win, rank, mode)


@native
def _tell_server(win: Window, rank: int, kind: int, mode: int, ticket: int) -> None:
    send_notice(win, rank, kind, mode, ticket)
    if not win.team.progress_thread:  # the notice may not have left, and nothing else would send it
        deliver_notices(win)


@native(inline=True)
def give_back(win: Window, rank: int, mode: int, ticket: int) -> None:
    """Undo `take`."""
    guard = win.targets[rank].guard
    if not guard:
        _tell_server(win, rank, UNLOCK, mode, ticket)
        return
    calls = stack(Calls)
    leave(win, lock_of(guard, mode), ticket, calls)
    if calls.remote:
        _tell_server(win, rank, REVIEW_CLAIMS, 0, 0)


@native
def _take_gate_in_turn(win: Window, rank: int) -> None:
    """Add the gate to a target's lock.

    Until `Lock` returns, neither counts as held. So one is kept only for a while, if the other is
    long in coming: for longer each time, so that the two meet in the end.
    """
    lock, gate = stack(_Bid), stack(_Bid)
    lock.rank[0] = rank
    lock.mode = EXCLUSIVE_LOCK
    lock.ticket = win.targets[rank].ticket
    gate.mode = GATE_FOR_EXCLUSIVE
    had, wanted = lock, gate
    patience = FIRST_PATIENCE
    _begin_claiming(win)
    _open_bid(win, wanted)
    while wanted.ticket < 0 and not _await_grant(win, wanted, now() + patience):
        give_back(win, had.rank[0], had.mode, had.ticket)
        since = now()
        _await_grant(win, wanted, 0)
        patience = longer_patience(patience, now() - since)
        had, wanted = wanted, had
        _open_bid(win, wanted)
    unlock(win.as_origin.claiming)
    win.targets[rank].ticket = lock.ticket
    win.targets[rank].gate_ticket = gate.ticket


@native(inline=True)
def take_gate_for(win: Window, rank: int) -> None:
    """Take the gate, for a target whose exclusive lock has just been taken."""
    ticket = win.targets[rank].gate_ticket = _try_take(win, 0, GATE_FOR_EXCLUSIVE)
    if ticket < 0:
        _take_gate_in_turn(win, rank)
