"""Spin locks, which are held briefly, and the wake-up of a sleeping endpoint."""

from __future__ import annotations

from numba_ep.jit.native import native
from numba_ep.jit.primitives import exchange, load_acquire, load_relaxed, relax, store_release
from numba_ep.jit.records import Atomic
from numba_ep.jit.system import drop_gil, futex_wake, holds_gil, take_gil, yield_core
from numba_ep.state.inboxes import Inbox

_SPINS = 100


@native
def back_off(attempts: int) -> None:
    """Let a thread go on that is about to finish something. It may need the core, or the GIL."""
    if attempts < _SPINS:
        relax()
        return
    thread = drop_gil() if holds_gil() else 0
    yield_core()
    if thread:
        take_gil(thread)


@native
def await_zero(count: Atomic) -> None:
    """Wait until the threads that a count stands for have finished, and see what they did."""
    attempts = 0
    while load_acquire(count):
        back_off(attempts)
        attempts += 1


@native(inline=True)
def try_lock(word: Atomic) -> bool:
    """Take a lock if it is free."""
    return not load_relaxed(word) and not exchange(word, 1)  # acquires what `unlock` released


@native
def lock_contended(word: Atomic) -> None:
    """Take a lock that was not free."""
    attempts = 0
    while not try_lock(word):
        back_off(attempts)
        attempts += 1


@native(inline=True)
def lock(word: Atomic) -> None:
    """Take a lock."""
    if exchange(word, 1):  # acquires what `unlock` released
        lock_contended(word)


@native(inline=True)
def unlock(word: Atomic) -> None:
    """Give a lock back."""
    store_release(word, 0)


@native(inline=True)
def wake(inbox: Inbox) -> None:
    """Wake an endpoint, after storing what it may be waiting for.

    There is no fence, so a wake-up can be missed by an endpoint that is just falling asleep. That
    costs time only: every sleep ends by itself, after a fraction of the time waited so far.
    """
    if load_relaxed(inbox.asleep) and exchange(inbox.asleep, 0):
        futex_wake(inbox.asleep)
