"""The one copy of a large message within a process, which the sender shares if it is waiting.

The two threads take chunks from opposite ends, the lower rank from the front. So in a
conversation each part of a buffer stays in one core's cache.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span, copy_span, is_scattered
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    compare_exchange,
    fetch_add,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from numba_ep.state.endpoints import CopyJob, Endpoint
from numba_ep.state.locks import back_off, wake

_SHARED_FROM = 16 << 10
_SMALLEST_CHUNK = 32 << 10
_CHUNKS = 16
#: A copy this large lasts long enough for a sleeping sender to wake and take part.
_WAKE_FROM = 2 << 20
_END_MASK = 2**32 - 1


@native(inline=True)
def has_chunks(job: CopyJob) -> bool:
    """Tell whether there is a part of a copy to take."""
    return load_relaxed(job.unclaimed) != 0


@native
def _copy_chunks(job: CopyJob, from_front: bool) -> int:
    copied = 0
    while True:
        unclaimed = load_relaxed(job.unclaimed)
        if not unclaimed:
            return copied
        first = unclaimed >> 32
        end = unclaimed & _END_MASK
        rest = 0 if end - first == 1 else unclaimed + (1 << 32 if from_front else -1)
        # A claim acquires the job's fields, which stay as they are until its chunk is reported.
        if compare_exchange(job.unclaimed, unclaimed, rest):
            offset = (first if from_front else end - 1) * job.chunk
            copy_span(job.target, offset, job.source, offset, min(job.chunk, job.nbytes - offset))
            copied += 1


@native
def help_to_copy(job: CopyJob) -> None:
    """As the sender, copy what chunks are left."""
    copied = _copy_chunks(job, job.helper_from_front != 0)
    if copied:
        fetch_add(job.helped, copied)  # pairs with the load in `copy_from_sibling`


@native
def copy_from_sibling(receiver: Endpoint, target: Span, sender: Endpoint, source: Span) -> None:
    """Copy all of `source`."""
    nbytes = source.nbytes
    job = sender.job
    alone = nbytes < _SHARED_FROM or sender == receiver or not receiver.spins
    if alone or is_scattered(target) or not compare_exchange(job.taken, 0, 1):
        copy_span(target, 0, source, 0, nbytes)
        return
    job.target = target
    job.source = source
    job.nbytes = nbytes
    pairs = min(_CHUNKS // 2, (nbytes - 1) // (2 * _SMALLEST_CHUNK) + 1)
    job.chunk = ((nbytes - 1) // (2 * pairs) + 128) & -128
    job.helper_from_front = sender.id < receiver.id
    store_relaxed(job.helped, 0)
    chunks = (nbytes - 1) // job.chunk + 1
    store_release(job.unclaimed, chunks)  # pairs with the claim in `_copy_chunks`
    if nbytes >= _WAKE_FROM:
        wake(sender.inbox)
    chunks -= _copy_chunks(job, receiver.id < sender.id)
    attempts = 0
    while load_acquire(job.helped) != chunks:
        back_off(attempts)
        attempts += 1
    store_release(job.taken, 0)  # pairs with the next receiver's exchange
