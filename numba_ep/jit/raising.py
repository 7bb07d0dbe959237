"""Raises an exception that carries integers, and leaves nothing behind when it is caught.

Numba's own `raise` with run-time values allocates what no `except` frees. Here each thread has a
few slots, which it uses in turn. Each is a constant exception in Numba's form, whose one argument
is the address of the slot's integers.
"""

from __future__ import annotations

from typing import Annotated

from numba.core import callconv

from numba_ep.jit.native import Outcome, native, rethrow
from numba_ep.jit.primitives import compare_exchange, copy_bytes, load_acquire, stack
from numba_ep.jit.records import Atomic, Inline, Int8s, Int32, Int64s, Record, singleton
from numba_ep.jit.system import allocate_zeroed, thread_id

#: An exception may be kept while its thread cleans up, and that may raise and catch others.
_SLOTS = 8
_USER_EXCEPTION = callconv.FIRST_USEREXC
# The pickle of `(errors.Raised, (address,), None)`, which is a class, its arguments and a place.
_BEFORE_ADDRESS = b"\x80\x02cnumba_ep.errors\nRaised\n\x8a\x08"
_PICKLE = _BEFORE_ADDRESS + bytes(8) + b"\x85N\x87."
_ADDRESS_AT, _PICKLE_BYTES = len(_BEFORE_ADDRESS), len(_PICKLE)


class Slot(Record):
    """Numba's `excinfo` structure, then what it points to, and the integers."""

    pickle_at: int
    pickle_bytes: Int32
    hash_at: int
    unwrapper: int
    is_allocated: Int32
    words: Annotated[Int64s, Inline(8)]
    pickle: Annotated[Int8s, Inline(_PICKLE_BYTES)]


class _Slots(Record):
    """They pass to a later thread that gets the same id."""

    thread: int
    next: int
    raised: int
    slots: Annotated[Slot, Inline(_SLOTS)]


class _Shared(Record):
    first: Atomic
    pickle: Annotated[Int8s, Inline(_PICKLE_BYTES)]


_SHARED = singleton(_Shared, "raising")
for _index, _byte in enumerate(_PICKLE):
    _SHARED.pickle[_index] = _byte


@native
def _new_slots() -> _Slots:
    own = _Slots(allocate_zeroed(_Slots.SIZE))
    own.thread = thread_id()
    for i in range(_SLOTS):
        slot = own.slots[i]
        slot.pickle_at = slot.hash_at = slot.pickle.address
        slot.pickle_bytes = _PICKLE_BYTES
        slot.words[0] = slot.address
        copy_bytes(slot.pickle_at, _SHARED.pickle.address, _PICKLE_BYTES)
        copy_bytes(slot.pickle_at + _ADDRESS_AT, slot.words.address, 8)
    while True:
        own.next = load_acquire(_SHARED.first)
        if compare_exchange(_SHARED.first, own.next, own.address):
            return own


@native
def next_slot() -> Slot:
    """Return a slot of this thread's, to fill and to raise."""
    own = _Slots(load_acquire(_SHARED.first))  # pairs with the exchange in `_new_slots`
    while own and own.thread != thread_id():
        own = _Slots(own.next)
    if not own:
        own = _new_slots()
    own.raised += 1
    return own.slots[own.raised % _SLOTS]


@native(raises=True)
def raise_slot(slot: Slot) -> None:
    """Raise `errors.Raised(slot.address)`."""
    outcome = stack(Outcome)
    outcome.status = _USER_EXCEPTION
    outcome.exception = slot.address
    rethrow(outcome)
