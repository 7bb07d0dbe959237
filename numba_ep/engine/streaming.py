"""Copies a large piece into shared memory that other cores will read.

Between cores that share no cache, a store must first take each line back from its last reader.
Going past the caches is then twice as fast for both sides, and otherwise half as fast. Threads
move between cores, so now and then a piece is copied half in each way, and the quicker way is kept.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span, pack
from numba_ep.jit.cache_hints import finish_stores, stream_line
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes
from numba_ep.jit.system import now
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.inboxes import LINE

#: For less, waiting for the memory costs more than streaming saves.
_STREAMED_FROM = 4096
_PIECES_PER_TRIAL = 64


@native(inline=True)
def _stream(target: int, source: int, nbytes: int) -> None:
    start = -target & (LINE - 1)
    end = start + ((nbytes - start) & -LINE)
    copy_bytes(target, source, start)
    for offset in range(start, end, LINE):
        stream_line(target + offset, source + offset)
    copy_bytes(target + end, source + end, nbytes - end)
    finish_stores()


@native
def copy_for_others(endpoint: Endpoint, target: int, source: int, nbytes: int) -> None:
    """Copy a piece of some KiB in the way that was the quicker of late."""
    endpoint.pieces += 1
    if endpoint.pieces % _PIECES_PER_TRIAL:
        if endpoint.streams:
            _stream(target, source, nbytes)
        else:
            copy_bytes(target, source, nbytes)
        return
    half = (nbytes >> 1) & -LINE
    start = now()
    copy_bytes(target, source, half)
    finish_stores()
    middle = now()
    _stream(target + half, source + half, nbytes - half)
    endpoint.streams = now() - middle < middle - start


@native(inline=True)
def pack_for_others(endpoint: Endpoint, target: int, span: Span, offset: int, nbytes: int) -> None:
    """`pack`, to memory that this thread will not read."""
    if nbytes < _STREAMED_FROM or span.layout:
        pack(target, span, offset, nbytes)
    else:
        copy_for_others(endpoint, target, span.data + offset, nbytes)
