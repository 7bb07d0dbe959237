"""Makes a call on behalf of its stand-in, and records it. A `Plan` says what the arguments mean.

To learn what a receive matched, it gives the call statuses of its own, and copies them back.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import REDUCE, kind_of
from numba_ep.buffers.buffer import IN_PLACE, IS_NONE, Buffer, Words
from numba_ep.engine.comms import COMMS, find_comm
from numba_ep.files.state import FILES
from numba_ep.jit.bridge import MAX_ARGUMENTS
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import Outcome, attempt, native, rethrow
from numba_ep.jit.primitives import copy_bytes, fetch_add, items_from, load_acquire
from numba_ep.jit.records import INLINE, NULL, Inline, Int64s, Record
from numba_ep.jit.system import MICROSECOND, allocate_zeroed, free, now
from numba_ep.libmpi import ANY_SOURCE, SOURCE, STATUS_BYTES, TAG, Status
from numba_ep.p2p.completion import WAITS
from numba_ep.p2p.probes import CLAIMS
from numba_ep.p2p.statuses import bytes_in, is_cancelled
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.state.comms import Comm
from numba_ep.state.pools import CAPACITY, Pool, record_at
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.requests import HELD, PERSISTENT, REQUESTS, Request
from numba_ep.state.tracks import (
    COMPLETED,
    FAILED,
    HAS_BYTES,
    HAS_DEST,
    HAS_ROOT,
    HAS_SOURCE,
    HAS_TAG,
    MATCHED,
    RECEIVES,
    SENDS,
    STARTED,
    Event,
    Track,
    new_event,
    track_of,
)
from numba_ep.tracing.marks import open_track_of
from numba_ep.tracing.spools import salvage

#: The index of an argument that a call does not have. It reads as 0.
ABSENT = MAX_ARGUMENTS
# What a native does, where that matters. Those from PROBES on may poll.
OTHER, TRANSFERS, STARTS, ABORTS, PROBES, COMPLETES, COMPLETES_ANY, COMPLETES_SOME = range(8)
#: Polls that are closer than this make one slice, or a spin loop would fill the track.
_POLL_GAP = 20 * MICROSECOND
_UNTOUCHED = -(2**31)


class Plan(Record):
    """How to record one native."""

    function: int
    action: int
    #: Its call, if that is not an argument.
    own_call: int
    #: The pool that `word` is a handle in, and the size of its records.
    pool: Pool
    size: int
    #: Where those records hold their communicator (a file: its handle), or 0 if they have none.
    comm_offset: int
    #: From here on, the indices of arguments.
    word: int
    call: int
    dest: int
    sendtag: int
    source: int
    recvtag: int
    root: int
    sent: int
    received: int
    status: int
    requests: int
    statuses: int
    found: int


ARGUMENTS = [*Plan.__annotations__][[*Plan.__annotations__].index("word") :]


class Invocation(Outcome):
    """One call in progress. The stand-in fills `words`."""

    words: Annotated[Int64s, Inline(MAX_ARGUMENTS + 1)]
    #: The handles that it acts on, and where the caller wants their statuses.
    handles: Annotated[Words, INLINE]
    wanted: Annotated[Words, INLINE]
    #: Our statuses, and their addresses.
    statuses: Status
    addresses: Annotated[Words, INLINE]
    one_status: Annotated[Status, INLINE]
    one_address: Annotated[Int64s, INLINE]
    one_wanted: Annotated[Int64s, INLINE]


@callback
def _salvage() -> int:
    salvage()
    return 0


@native
def _record_of(pool: Pool, size: int, word: int) -> int:
    """Return the address of the record of any word, live or not, or 0."""
    is_index = word > 0 and 0 < word & CAPACITY <= load_acquire(pool.used)
    return record_at(pool, size, word & CAPACITY).address if is_index else 0


@native
def _live_record(plan: Plan, run: Invocation) -> int:
    """Return the address of the first live object that a call acts on, or 0."""
    if plan.pool == COMMS:
        return find_comm(run.handles.items[0]).address
    for i in range(run.handles.length):
        record = _record_of(plan.pool, plan.size, run.handles.items[i])
        if record and Int64s(record)[0] == run.handles.items[i]:
            return record
    return 0


@native
def _bytes_of(buffer: Buffer) -> int:
    return buffer.nbytes if buffer and not buffer.flags & (IS_NONE | IN_PLACE) else 0


@native
def _describe(event: Event, plan: Plan, words: Int64s, comm: Comm) -> None:
    event.call = words[plan.call] or plan.own_call
    event.dest, event.sendtag = words[plan.dest], words[plan.sendtag]
    event.source, event.recvtag = words[plan.source], words[plan.recvtag]
    event.root = words[plan.root]
    event.flags = (HAS_DEST * (plan.dest != ABSENT)) | (HAS_SOURCE * (plan.source != ABSENT))
    event.flags |= HAS_TAG * (plan.sendtag != ABSENT)
    event.flags |= HAS_ROOT * (plan.root != ABSENT and kind_of(event.call) <= REDUCE)
    event.flags |= HAS_BYTES * (plan.sent != ABSENT or plan.received != ABSENT)
    event.nbytes = _bytes_of(Buffer(words[plan.sent])) or _bytes_of(Buffer(words[plan.received]))
    if not comm or comm.is_passthrough:  # whose other side may not be traced
        return
    event.context, event.rank = comm.id, comm.rank
    if plan.action == TRANSFERS and event.flags & HAS_DEST and 0 <= event.dest < comm.peer_count:
        event.flags |= SENDS
        event.target = endpoint_at(comm.peers, event.dest)
    takes = plan.action == TRANSFERS or (plan.action == PROBES and event.call & CLAIMS != 0)
    if takes and event.flags & HAS_SOURCE:
        event.flags |= RECEIVES


@native
def _begin(track: Track, call: int) -> Event:
    start = now()
    last = Event(track.polling)
    if not last or last.call != call or start - last.end > _POLL_GAP:
        return new_event(track, 0, start)
    track.polling = 0
    last.repeats += 1
    last.end = 0
    return last


@native
def _lend_statuses(plan: Plan, run: Invocation) -> None:
    words, ours = run.words, run.addresses
    if plan.status != ABSENT:
        run.one_wanted[0] = words[plan.status]
        run.wanted.items, run.wanted.length = run.one_wanted, 1
        run.statuses, ours.items, ours.length = run.one_status, run.one_address, 1
        words[plan.status] = run.statuses.address
    elif plan.statuses != ABSENT:
        theirs = Words(words[plan.statuses])
        if 0 <= theirs.length < run.handles.length:  # which the call refuses
            return
        run.wanted.items, run.wanted.length = theirs.items, theirs.length
        ours.length = run.handles.length
        run.statuses = Status(allocate_zeroed(ours.length * (Status.SIZE + 8)))
        ours.items = Int64s(run.statuses[ours.length].address)
        words[plan.statuses] = ours.address
    for i in range(ours.length):
        ours.items[i] = run.statuses[i].address
        if i < run.wanted.length and run.wanted.items[i]:
            copy_bytes(ours.items[i], run.wanted.items[i], STATUS_BYTES)
        run.statuses[i].fields[SOURCE] = _UNTOUCHED


@native
def _set_match(event: Event, status: Status) -> None:
    event.flags |= MATCHED
    event.source, event.recvtag = status.fields[SOURCE], status.fields[TAG]
    event.received = bytes_in(status.address)


@native
def _note(word: int, flags: int, time: int) -> Event:
    """Add a note on a request to the track of its endpoint, if there is one."""
    request = Request(_record_of(REQUESTS, Request.SIZE, word))
    track = track_of(request.endpoint) if request and request.endpoint else Track(0)
    if not track:
        return NULL
    note = new_event(track, flags, time)
    note.request = word
    return note


@native
def _take_statuses(plan: Plan, run: Invocation, event: Event, time: int) -> None:
    for i in range(run.addresses.length):
        status = run.statuses[i]
        if status.fields[SOURCE] == _UNTOUCHED:
            continue
        if i < run.wanted.length and run.wanted.items[i]:
            copy_bytes(run.wanted.items[i], status.address, STATUS_BYTES)
        if plan.action < COMPLETES:
            _set_match(event, status)
        elif status.fields[SOURCE] != ANY_SOURCE or is_cancelled(status.address):
            index = i
            if plan.action == COMPLETES_ANY:
                index = -1 if run.status else run.result
            elif plan.action == COMPLETES_SOME:
                index = Words(run.words[plan.found]).items[i]
            note = _note(run.handles.items[index] if index >= 0 else 0, COMPLETED, time)
            if note:
                _set_match(note, status)
    if run.statuses != run.one_status:
        free(run.statuses)


@native
def _found_nothing(plan: Plan, run: Invocation) -> bool:
    if run.status or run.words[plan.call] & WAITS or plan.action < PROBES:
        return False
    return run.result == (-1 if plan.action == COMPLETES_ANY else 0)


@native
def record(plan: Plan, run: Invocation) -> int:
    """Make a call and record it. Return its result, or raise its exception."""
    w, handles = run.words, run.handles
    handles.items, handles.length = items_from(w, plan.word), 1
    if plan.requests != ABSENT:
        copy_bytes(handles.address, w[plan.requests], Words.SIZE)
    found = _live_record(plan, run)
    comm, track, event = Comm(0), Track(0), Event(0)
    if found and plan.pool == REQUESTS:
        track = open_track_of(Request(found).endpoint)
    elif found:
        held = found if plan.pool == COMMS else Int64s(found + plan.comm_offset)[0]
        comm = find_comm(held) if plan.pool == FILES else Comm(held)
        track = open_track_of(comm.endpoint if comm else PASSTHROUGH)
    if track:
        _lend_statuses(plan, run)
        fetch_add(track.active, 1)
        event = _begin(track, w[plan.call])
        _describe(event, plan, w, comm)
        if plan.action == ABORTS:
            _salvage()
    ok = attempt(
        run, plan.function, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11]
    )
    if track:
        end = now()
        # The call has narrowed its buffers to the counts that were given.
        event.nbytes = _bytes_of(Buffer(w[plan.sent])) or _bytes_of(Buffer(w[plan.received]))
        event.flags |= 0 if ok else FAILED
        event.end = end
        if ok and event.call & (HELD if plan.action == TRANSFERS else PERSISTENT):
            event.request = run.result
        if _found_nothing(plan, run):
            track.polling = event.address
        _take_statuses(plan, run, event, end)
        for i in range(handles.length if plan.action == STARTS and ok else 0):
            _note(handles.items[i], STARTED, event.start)
        fetch_add(track.active, -1)
    if not ok:
        rethrow(run)
    return run.result
