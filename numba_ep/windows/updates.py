"""Atomic access to a target's memory, by origins that can address it and by its server."""

from __future__ import annotations

from numba_ep.buffers.spans import Span, pack, unpack
from numba_ep.jit.native import Outcome, attempt, native, rethrow
from numba_ep.jit.primitives import c_function, copy_bytes, uninitialised
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.reductions import NO_OP, REPLACE, reducer_key
from numba_ep.state.locks import lock, unlock
from numba_ep.state.windows import SWAP, Guard, Operation

_compare = c_function("memcmp")


@native(inline=True)
def _copy(target: int, source: int, nbytes: int) -> None:
    if nbytes == 8:  # a load and a store, where a call to libc would be much of the cost
        copy_bytes(target, source, 8)
    else:
        copy_bytes(target, source, nbytes)


@native(inline=True)
def _differ(one: int, other: int, nbytes: int) -> bool:
    return (_compare(one, other, 8) if nbytes == 8 else _compare(one, other, nbytes)) != 0


@native(inline=True)
def _combine(
    outcome: Outcome, operation: Operation, reducer: int, data: int, operand: int, old: int
) -> bool:
    """Return False if the reducer raised, as one that runs Python may."""
    nbytes = operation.nbytes
    if old:
        _copy(old, data, nbytes)
    if reducer:
        count = nbytes >> 3 if operation.itemsize == 8 else nbytes // operation.itemsize
        key = reducer_key(operation.op, operation.element)
        return attempt(outcome, reducer, data, data, operand, count, key)
    if operation.op == REPLACE and not (
        operation.kind == SWAP and _differ(data, operand + nbytes, nbytes)
    ):
        _copy(data, operand, nbytes)
    return True


@native(inline=True)
def update_and_unlock(
    guard: Guard, operation: Operation, reducer: int, data: int, operand: int, old: int
) -> None:
    """Apply an operation to the bytes at `data`, and copy what they were to `old` unless that is 0.

    `reducer` is 0 for REPLACE and NO_OP. A SWAP's operand is the new item, then the expected one.
    """
    outcome = uninitialised(Outcome)
    succeeded = _combine(outcome, operation, reducer, data, operand, old)
    unlock(guard.busy)
    if not succeeded:
        rethrow(outcome)


@native
def update_span(
    guard: Guard, operation: Operation, reducer: int, place: Span, operand: int, old: int
) -> None:
    """Likewise for bytes that may have a layout. This one takes the lock itself."""
    nbytes = operation.nbytes
    packed = allocate(nbytes) if place.layout else 0
    outcome = uninitialised(Outcome)
    lock(guard.busy)
    if packed:
        pack(packed, place, 0, nbytes)
    succeeded = _combine(outcome, operation, reducer, packed or place.data, operand, old)
    if packed and succeeded and operation.op != NO_OP:
        unpack(place, 0, packed, nbytes)
    unlock(guard.busy)
    free(packed)
    if not succeeded:
        rethrow(outcome)
