"""Finds the oldest receive for a message, and the oldest message for a receive.

A receive's match word has all bits set where it has a wildcard, so a message answers to four
words. A queue is searched in order until a search is long; then it gets a hash index, in which a
receive is under its one word and an unexpected message under all four. The index goes when the
queue empties.
"""

from __future__ import annotations

from numba_ep.engine.requests import obtain
from numba_ep.jit.native import native
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free
from numba_ep.kernels.tags import match_mask
from numba_ep.state.requests import UNEXPECTED, Entry, MatchQueue, Request

_LONG_SEARCH = 32
_PATTERNS = 4
_GOLDEN = 0x1E3779B97F4A7C15


@native(inline=True)
def matches(context: int, match: int, mask: int, other_context: int, other: int) -> bool:
    """Tell whether two match words agree under a mask, in one context."""
    return not (((match ^ other) & mask) | (context ^ other_context))


@native(inline=True)
def _key(match: int, pattern: int) -> int:
    return match | ~match_mask(pattern & 1 != 0, pattern & 2 != 0)


@native
def _bucket(queue: MatchQueue, context: int, key: int) -> Entry:
    mixed = (key ^ (key >> 29)) * _GOLDEN + context
    mixed = (mixed ^ (mixed >> 32)) * _GOLDEN
    return queue.buckets[(mixed >> 32) & (queue.bucket_count - 1)]


@native(inline=True)
def _entry_count(request: Request) -> int:
    return _PATTERNS if request.kind == UNEXPECTED else 1


@native
def _enter(queue: MatchQueue, request: Request) -> None:
    if not request.entries:
        request.entries = Entry(obtain(request.endpoint, _entry_count(request) * Entry.SIZE))
    for pattern in range(_entry_count(request)):
        entry = request.entries[pattern]
        entry.request = request
        entry.key = _key(request.match, pattern)
        bucket = _bucket(queue, request.context, entry.key)
        entry.next = bucket
        entry.previous = bucket.previous
        bucket.previous.next = entry
        bucket.previous = entry


@native
def _build_index(queue: MatchQueue) -> None:
    count = _LONG_SEARCH
    while count < 2 * queue.length:
        count *= 2
    buckets = Entry(obtain(queue.first.endpoint, count * Entry.SIZE))
    free(queue.buckets)
    queue.buckets = buckets
    queue.bucket_count = count
    for i in range(count):
        buckets[i].next = buckets[i].previous = buckets[i]
    request = queue.first
    while request:
        _enter(queue, request)
        request = request.next


@native
def index_newest(queue: MatchQueue) -> None:
    """Bring an index up to date after `append`."""
    if queue.length > queue.bucket_count:
        _build_index(queue)
    else:
        _enter(queue, queue.last)


@native
def unindex(queue: MatchQueue, request: Request) -> None:
    """Bring an index up to date after `remove`."""
    for pattern in range(_entry_count(request)):
        entry = request.entries[pattern]
        entry.previous.next = entry.next
        entry.next.previous = entry.previous
    free(request.entries)
    request.entries = NULL
    if not queue.first:
        free(queue.buckets)
        queue.buckets = NULL


@native(inline=True)
def append(queue: MatchQueue, request: Request) -> None:
    """Add a request whose context, match word and mask are set."""
    request.next = NULL
    request.entries = NULL
    request.previous = queue.last
    queue.appended += 1
    request.order = queue.appended
    if queue.last:
        queue.last.next = request
    else:
        queue.first = request
    queue.last = request
    queue.length += 1
    if queue.buckets:
        index_newest(queue)


@native(inline=True)
def remove(queue: MatchQueue, request: Request) -> None:
    """Take a request out. Its `order` becomes 0."""
    if request.previous:
        request.previous.next = request.next
    else:
        queue.first = request.next
    if request.next:
        request.next.previous = request.previous
    else:
        queue.last = request.previous
    queue.length -= 1
    request.order = 0
    if queue.buckets:
        unindex(queue, request)


@native
def _look_up(queue: MatchQueue, context: int, key: int) -> Request:
    bucket = _bucket(queue, context, key)
    entry = bucket.next
    while entry != bucket:
        if entry.key == key and entry.request.context == context:
            return entry.request
        entry = entry.next
    return NULL


@native
def search(queue: MatchQueue, context: int, match: int, mask: int) -> Request:
    """As `first_match`, wherever in the queue the request is."""
    if not queue.buckets:
        request = queue.first
        for _ in range(_LONG_SEARCH):
            if not request:
                return request
            if matches(context, match, mask & request.mask, request.context, request.match):
                return request
            request = request.next
        _build_index(queue)
    oldest = NULL
    for pattern in range(1 if queue.first.kind == UNEXPECTED else _PATTERNS):
        request = _look_up(queue, context, _key(match, pattern))
        if request and (not oldest or request.order < oldest.order):
            oldest = request
    return oldest


@native(inline=True)
def first_match(queue: MatchQueue, context: int, match: int, mask: int) -> Request:
    """Return the oldest request that matches, or NULL. The mask of a message is -1."""
    first = queue.first
    if not first or matches(context, match, mask & first.mask, first.context, first.match):
        return first
    return search(queue, context, match, mask)
