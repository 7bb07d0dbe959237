"""Who gets a lock, and when. No request starves, and none waits long for a lock that is not held.

A request that cannot be granted leaves its claim in the lock's queue, and asks again when it is
*called* or when the time that it was told has passed. Whether a request that conflicts with no
holder may overtake the first in the queue is decided by the lock's *door*:

1. It is open for a short slice after a claim has become the first. So a thread that is running
   need not wait for one that has yet to get a core.
2. Then it is closed, so that the holders leave and the first gets its turn.
3. If they stay, they may be waiting for someone who is shut out. So it opens again, until these
   *elders* have left, which costs the first nothing. Then it closes for longer than before, so it
   outlasts in the end any holders that overlap.
"""

from __future__ import annotations

from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_relaxed, store_relaxed, store_release
from numba_ep.jit.records import Record
from numba_ep.jit.system import MICROSECOND, MILLISECOND, now
from numba_ep.state.locks import lock as take_busy, unlock as release_busy, wake
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.windows import Guard, Lock, Window

# The modes. Holders of one mode share a lock, unless that is EXCLUSIVE_LOCK. UNCHECKED stands for
# a lock that MODE_NOCHECK has made needless.
SHARED_LOCK, EXCLUSIVE_LOCK, GATE_FOR_ALL, GATE_FOR_EXCLUSIVE, UNCHECKED = range(1, 6)
#: An answer is a ticket, or this, or else minus the nanoseconds after which to ask again.
UNTIL_CALLED = -1
#: For how long a request is at first kept from a lock that it could have, for another's sake.
FIRST_PATIENCE = 5 * MILLISECOND
#: Longer than it takes to hand a lock over where there are many threads to a core.
_SLICE = 500 * MICROSECOND


class Calls(Record):
    """Whom a change has called."""

    #: Whether any is a remote origin, for which the server of the lock's rank has to ask.
    remote: int


@native(inline=True)
def lock_of(guard: Guard, mode: int) -> Lock:
    """Return the lock that a mode belongs to."""
    return guard.gate if mode >= GATE_FOR_ALL else guard.lock


@native(inline=True)
def longer_patience(patience: int, waited: int) -> int:
    """Return the next patience, where holders have stayed for `waited` beyond the last."""
    return patience + min(2 * waited, 3 * patience)


@native(inline=True)
def _conflicts(lock: Lock, mode: int) -> bool:
    return lock.holders != 0 and (mode != lock.mode or mode == EXCLUSIVE_LOCK)


@native(inline=True)
def enter_unopposed(lock: Lock, mode: int) -> int:
    """Take a lock that allows it and has no queue. Return the ticket, or UNTIL_CALLED."""
    ticket = UNTIL_CALLED
    take_busy(lock.busy)
    if not lock.first and not _conflicts(lock, mode):
        lock.holders += 1
        lock.mode = mode
        ticket = lock.generation
    release_busy(lock.busy)
    return ticket


@native
def _call(win: Window, rank: int, calls: Calls) -> None:
    claim = win.as_target.claims[rank]
    if load_relaxed(claim.is_called):
        return
    store_release(claim.is_called, 1)  # only a hint: `ask` looks under the lock
    if win.targets[rank].guard:
        wake(win.team.peers[endpoint_at(win.comm.peers, rank)].inbox)
    else:
        calls.remote = True


@native
def _begin_turn(lock: Lock, moment: int) -> None:
    lock.closes_at = moment + _SLICE
    lock.patience = FIRST_PATIENCE
    lock.opens_at = lock.closes_at + FIRST_PATIENCE
    lock.opened_at = 0


@native
def _enqueue(win: Window, lock: Lock, rank: int, moment: int) -> None:
    claims = win.as_target.claims
    claims[rank].is_queued = True
    claims[rank].next = 0
    lock.sharers += claims[rank].mode != EXCLUSIVE_LOCK
    if lock.first:
        claims[lock.last - 1].next = rank + 1
    else:
        lock.first = rank + 1
        _begin_turn(lock, moment)
    lock.last = rank + 1


@native
def _dequeue(win: Window, lock: Lock, rank: int, moment: int) -> None:
    claims = win.as_target.claims
    claims[rank].is_queued = False
    lock.sharers -= claims[rank].mode != EXCLUSIVE_LOCK
    before = 0
    if lock.first == rank + 1:
        lock.first = claims[rank].next
        _begin_turn(lock, moment)
    else:
        before = lock.first
        while claims[before - 1].next != rank + 1:
            before = claims[before - 1].next
        claims[before - 1].next = claims[rank].next
    if lock.last == rank + 1:
        lock.last = before


@native
def _at_door(win: Window, lock: Lock, moment: int) -> int:
    """Return 0 if a request that conflicts with no holder may overtake, or else its answer."""
    if moment < lock.closes_at or lock.opened_at:
        return 0
    if not lock.holders:  # so the first has been called
        return UNTIL_CALLED
    if win.as_target.claims[lock.first - 1].mode == lock.mode:  # the first is about to join them
        return 0
    if moment < lock.opens_at:
        return UNTIL_CALLED - (lock.opens_at - moment)
    lock.opened_at = moment
    lock.elders = lock.holders
    lock.generation += 1
    return 0


@native
def _enter(win: Window, lock: Lock, rank: int, moment: int, calls: Calls) -> None:
    claims = win.as_target.claims
    is_news = not lock.holders or lock.first == rank + 1
    if claims[rank].is_queued:
        _dequeue(win, lock, rank, moment)
    lock.holders += 1
    lock.mode = claims[rank].mode
    other = lock.first if is_news and lock.sharers and lock.mode != EXCLUSIVE_LOCK else 0
    while other:
        if claims[other - 1].mode == lock.mode:
            _call(win, other - 1, calls)
        other = claims[other - 1].next


@native
def ask(win: Window, guard: Guard, rank: int, calls: Calls) -> int:
    """Ask, or ask again, for the lock whose mode is in a rank's claim. Return the answer."""
    claim = win.as_target.claims[rank]
    lock = lock_of(guard, claim.mode)
    moment = now()
    take_busy(lock.busy)
    store_relaxed(claim.is_called, 0)
    answer = 0
    if _conflicts(lock, claim.mode):
        answer = UNTIL_CALLED
    elif lock.first and lock.first != rank + 1:
        answer = _at_door(win, lock, moment)
    if not answer:
        _enter(win, lock, rank, moment, calls)
        answer = lock.generation
    elif not claim.is_queued:
        _enqueue(win, lock, rank, moment)
    release_busy(lock.busy)
    return answer


@native
def _after_leaving(win: Window, lock: Lock, ticket: int, calls: Calls) -> None:
    if lock.opened_at and ticket != lock.generation:
        lock.elders -= 1
        if not lock.elders:
            moment = now()
            lock.patience = longer_patience(lock.patience, moment - lock.opened_at)
            lock.opens_at = moment + lock.patience
            lock.opened_at = 0
    if not lock.holders:
        _call(win, lock.first - 1, calls)


@native(inline=True)
def leave(win: Window, lock: Lock, ticket: int, calls: Calls) -> None:
    """Give a lock back."""
    take_busy(lock.busy)
    lock.holders -= 1
    if lock.first:
        _after_leaving(win, lock, ticket, calls)
    release_busy(lock.busy)
