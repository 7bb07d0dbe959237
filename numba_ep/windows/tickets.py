"""The users' locks. Requests are granted in the order in which they are made, so none starves.

Each word of a `Tickets` is two counters, one for each kind of holder. A request's ticket is what
`asked` was before it, and it is granted once all earlier ones that conflict with it have left.

`Lock_all` takes only the gate at rank 0. Whoever locks a target exclusively takes that gate first,
as the other kind of holder, which it shares with all such ranks.
"""

from __future__ import annotations

from numba_ep.jit.native import native
from numba_ep.jit.primitives import compare_exchange, fence, load_acquire, load_relaxed
from numba_ep.jit.records import Atomic
from numba_ep.state.locks import wake
from numba_ep.windows.state import Guard, Tickets, Window

# The modes. UNCHECKED stands for a lock that MODE_NOCHECK has made needless.
SHARED_LOCK, EXCLUSIVE_LOCK, GATE_FOR_ALL, GATE_FOR_EXCLUSIVE, UNCHECKED = range(1, 6)
_LOW = 2**31 - 1
_HIGH = _LOW << 32


@native(inline=True)
def _tickets(guard: Guard, mode: int) -> Tickets:
    return guard.gate if mode >= GATE_FOR_ALL else guard.lock


@native(inline=True)
def _count(word: Atomic, mode: int) -> int:
    """Add one to a mode's counter, which wraps without a carry. Return the word as it was."""
    step = 1 if mode == SHARED_LOCK or mode == GATE_FOR_ALL else 1 << 32
    while True:
        old = load_relaxed(word)
        if compare_exchange(word, old, (old + step) & (_LOW | _HIGH)):
            return old


@native
def take_ticket(guard: Guard, mode: int) -> int:
    """Ask for a lock."""
    return _count(_tickets(guard, mode).asked, mode)


@native
def is_granted(guard: Guard, mode: int, ticket: int) -> bool:
    """Tell whether a ticket's turn has come."""
    rivals = _HIGH
    if mode == EXCLUSIVE_LOCK:
        rivals = _LOW | _HIGH
    elif mode == GATE_FOR_EXCLUSIVE:
        rivals = _LOW
    return not (load_acquire(_tickets(guard, mode).left) ^ ticket) & rivals  # pairs with `leave`


@native
def leave(win: Window, guard: Guard, mode: int) -> bool:
    """Give a lock back. Return whether far origins wait, whom only the target's server can tell."""
    _count(_tickets(guard, mode).left, mode)
    fence()  # with the one in the server's `_claim`: either it sees this, or we see its waiter
    if load_relaxed(guard.near_waiters):
        for rank in range(win.size):
            if win.targets[rank].guard:
                wake(win.team.peers[win.comm.peers[rank].endpoint].inbox)
    return load_relaxed(guard.far_waiters) != 0
