"""The records behind handles. A handle is a record's generation and its index; 0 is null.

A pool never gives memory back, so a stale handle can always be looked up, and is found stale.
A free record's word is the negative of its last handle, and its `call` links it to the next.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.errors import Site
from numba_ep.jit.native import native
from numba_ep.jit.primitives import compare_exchange, load_acquire, store_release, zero_bytes
from numba_ep.jit.records import NULL, Atomic, Inline, Int64s, Record, singleton
from numba_ep.jit.system import try_allocate_zeroed
from numba_ep.state.locks import lock, unlock

INDEX_BITS = 24
#: How many objects of one kind a process can have at once.
CAPACITY = (1 << INDEX_BITS) - 1
_CHUNK_BITS = 10
_IN_CHUNK = (1 << _CHUNK_BITS) - 1
_ALIGNMENT = 128
#: The part of a handle that `toint` gives, as it has to fit in a C `int`.
SHORT_MASK = 2**31 - 1


class Pool(Record):
    """All records of one kind."""

    lock: Atomic
    free: Site
    #: The highest index that has a record.
    used: Atomic
    chunks: Annotated[Int64s, Inline(1 << (INDEX_BITS - _CHUNK_BITS))]


def new_pool(name: str) -> Pool:
    """Make the pool of one kind of record. Its functions take the size of that record."""
    return singleton(Pool, f"pool.{name}")


@native(inline=True)
def record_at(pool: Pool, size: int, index: int) -> Site:
    """Return the record, live or free, of an index from 1 to `pool.used`."""
    return Site(pool.chunks[index >> _CHUNK_BITS] + (index & _IN_CHUNK) * size)


@native(inline=True)
def find(pool: Pool, size: int, word: int) -> Site:
    """Return the record of a handle, or NULL if the handle is null or stale."""
    if word:
        record = record_at(pool, size, word & CAPACITY)
        if record.word == word:
            return record
    return NULL


@native
def find_short(pool: Pool, size: int, short: int) -> int:
    """Return the live handle for any integer that `toint` may have given, or 0."""
    if not 0 < short & CAPACITY <= load_acquire(pool.used):  # pairs with the store in `_grow`
        return 0
    word = record_at(pool, size, short & CAPACITY).word
    return word if word > 0 and word & SHORT_MASK == short else 0


@native(inline=True)
def revive(record: Site) -> None:
    """Give a free record its next handle."""
    record.word = ((1 << INDEX_BITS) - record.word) & (2**63 - 1)


@native(inline=True)
def expire(record: Site) -> None:
    """Make every copy of a record's handle null."""
    record.word = -record.word


@native(inline=True)
def retire(record: Site) -> bool:
    """As `expire`, where another thread may be freeing the record. Return whether it was live."""
    word = record.word
    return word > 0 and compare_exchange(Atomic(record.address), word, -word)


@native(inline=True)
def clear(record: Site, size: int) -> None:
    """Zero all of a record but its handle, which a stale copy may be compared with at any time."""
    handle_bytes = Int64s.SIZE
    zero_bytes(record.address + handle_bytes, size - handle_bytes)


@native
def _grow(pool: Pool, size: int) -> Site:
    index = load_acquire(pool.used) + 1
    if index > CAPACITY:
        return NULL
    if not pool.chunks[index >> _CHUNK_BITS]:
        memory = try_allocate_zeroed((size << _CHUNK_BITS) + _ALIGNMENT)
        if not memory:
            return NULL
        pool.chunks[index >> _CHUNK_BITS] = memory + -memory % _ALIGNMENT
    record = record_at(pool, size, index)
    record.word = -index
    store_release(pool.used, index)
    return record


@native
def take(pool: Pool, size: int) -> Site:
    """Return a record with a new handle and old contents, or NULL if there is no room."""
    lock(pool.lock)
    record = pool.free
    if record:
        pool.free = Site(record.call)
    else:
        record = _grow(pool, size)
    unlock(pool.lock)
    if record:
        revive(record)
    return record


@native
def give_back(pool: Pool, record: Site) -> None:
    """Return a record to its pool. Its handle becomes null, if it is not yet."""
    record.word = -abs(record.word)
    lock(pool.lock)
    record.call = pool.free.address
    pool.free = record
    unlock(pool.lock)
