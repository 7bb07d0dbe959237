"""Keeps the MPI library moving while threads wait on endpoints."""

from __future__ import annotations

from numba_ep.jit.native import native
from numba_ep.jit.primitives import store_relaxed
from numba_ep.jit.records import Atomic, singleton
from numba_ep.jit.system import now

_ATTEND_UNTIL = singleton(Atomic, "attend_until")


@native
def attend(nanoseconds: int) -> None:
    """Note that the library has work for this long, of which it gives no sign."""
    store_relaxed(_ATTEND_UNTIL, now() + nanoseconds)
