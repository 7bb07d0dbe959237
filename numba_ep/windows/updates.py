"""Atomic access to a target's memory. Near origins and the target's server both use it."""

from __future__ import annotations

from numba_ep.jit.native import Outcome, attempt, native, rethrow
from numba_ep.jit.primitives import c_function, copy_bytes, uninitialised
from numba_ep.kernels.reductions import REPLACE, reducer_key
from numba_ep.state.locks import lock, unlock
from numba_ep.windows.state import SWAP, Guard, Order

_compare = c_function("memcmp")


@native(inline=True)
def _copy(target: int, source: int, nbytes: int) -> None:
    if nbytes == 8:  # a load and a store, where a call to libc would be much of the cost
        copy_bytes(target, source, 8)
    else:
        copy_bytes(target, source, nbytes)


@native(inline=True)
def update(guard: Guard, order: Order, reducer: int, data: int, operand: int, old: int) -> None:
    """Apply an order to the bytes at `data`, and copy what they were to `old` unless that is 0.

    `reducer` is 0 for REPLACE and NO_OP. A SWAP's operand is the new item, then the expected one.
    """
    nbytes = order.nbytes
    outcome = uninitialised(Outcome)
    succeeded = True
    lock(guard.busy)
    if old:
        _copy(old, data, nbytes)
    if reducer:
        count = nbytes >> 3 if order.itemsize == 8 else nbytes // order.itemsize
        key = reducer_key(order.op, order.element)
        succeeded = attempt(outcome, reducer, data, data, operand, count, key)
    elif order.op == REPLACE and not (
        order.kind == SWAP and _compare(data, operand + nbytes, nbytes) != 0
    ):
        _copy(data, operand, nbytes)
    unlock(guard.busy)
    if not succeeded:
        rethrow(outcome)
