"""What is recorded of one endpoint. A track holds no pointers, so any process can read it."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, zero_bytes
from numba_ep.jit.records import OWN_LINE, Atomic, Record

#: A full track keeps its first events, and a ring of this many of the latest.
LATEST = 64

# An event's flags. The first say which fields count: `source` goes with `recvtag`.
HAS_DEST, HAS_TAG, HAS_SOURCE, HAS_ROOT, HAS_BYTES = 1, 2, 4, 8, 16
#: It sends a message, or makes a persistent request that does.
SENDS = 32
#: Likewise, it takes a message out of matching.
RECEIVES = 64
#: `source`, `recvtag` and `received` are those of a status.
MATCHED = 128
FAILED = 256
#: Not a call, but a note on the call before it: it started `request`, or found it complete.
STARTED, COMPLETED = 512, 1024


class Event(Record):
    """One call. Ranks are those of its communicator."""

    flags: int
    start: int
    #: 0 until it returns.
    end: int
    call: int
    #: How many more calls it stands for: the polls that followed at once.
    repeats: int
    context: int
    rank: int
    root: int
    dest: int
    #: `dest` as a rank in the team.
    target: int
    sendtag: int
    nbytes: int
    source: int
    recvtag: int
    received: int
    request: int


class Track(Record):
    """The header, which `capacity` events follow."""

    #: How many events there have been.
    count: Annotated[Atomic, OWN_LINE]
    capacity: int
    #: The calls that have not returned.
    active: Atomic
    #: The address of the last event if that is a poll that found nothing, else 0.
    polling: int
    #: What to add to its times to get the wall clock's.
    clock: int
    #: The process, as a rank in the job, and the track's number there.
    process: int
    number: int
    #: The same in all processes of the team, and different for each team.
    team_key: int
    #: How many teams the process made before this one.
    team_number: int
    #: The rank in the team, or -1 for the calls on pass-through communicators.
    rank: int


@native(inline=True)
def new_event(track: Track, flags: int, start: int) -> Event:
    """Return the next event of a track, otherwise zeroed."""
    index = fetch_add(track.count, 1)
    if index >= track.capacity:
        index = track.capacity - LATEST + (index - track.capacity) % LATEST
    event = Event(track[1].address)[index]
    zero_bytes(event.address, Event.SIZE)
    event.flags = flags
    event.start = start
    track.polling = 0
    return event
