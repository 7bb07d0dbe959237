"""What the timeline records of each endpoint, and where.

A track holds no pointers, so any process can read it. A job that is killed leaves its tracks on
disk for later releases to read, so no field of `Event` or `Track` may move, nor any flag change.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.errors import call
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, store_release, zero_bytes
from numba_ep.jit.records import NULL, OWN_LINE, Atomic, Record, singleton
from numba_ep.jit.system import allocate_zeroed, now
from numba_ep.state.endpoints import Endpoint, Team

#: A full track keeps its first events, and a ring of this many of the latest.
LATEST = 64
#: Spells of the same work are one slice if at most so many nanoseconds lie between them.
_LONGEST_GAP = 10_000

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
#: Not a call, but the two ends of a user's phase. `repeats` is the number of phases around it.
PHASE_BEGINS, PHASE_ENDS = 2048, 4096
#: Not a call, but other work of the endpoint, maybe within one. `call` is one of the two below.
ASIDE = 8192
HELPING, COMPILING = call("helping"), call("compiling")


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


#: The event that begins a phase holds its name, in place of the fields from `context` on.
NAME_OFFSET = Event.layout()[0]["context"].offset
NAME_BYTES = Event.SIZE - NAME_OFFSET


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
    open_phases: int


class _Binding(Record):
    """The tracks of one team. Threads read the list without a lock, so no entry ever leaves it."""

    #: The team's address, or 0 if the entry is free.
    team: Atomic
    tracks: int
    stride: int
    next: _Binding


class _Tracing(Record):
    is_on: int
    bindings: Atomic


TRACING = singleton(_Tracing, "tracing")


@native
def _binding_of(team: int) -> _Binding:
    binding = _Binding(load_acquire(TRACING.bindings))  # both pair with `bind_tracks`
    while binding and load_acquire(binding.team) != team:
        binding = binding.next
    return binding


@native
def bind_tracks(team: Team, tracks: int, stride: int) -> None:
    """Give a team's endpoints their tracks. One thread at a time binds or unbinds."""
    binding = _binding_of(0)
    if not binding:
        binding = _Binding(allocate_zeroed(_Binding.SIZE))
        binding.next = _Binding(load_acquire(TRACING.bindings))
        store_release(TRACING.bindings, binding.address)
    binding.tracks, binding.stride = tracks, stride
    store_release(binding.team, team.address)


@native
def unbind_tracks(team: Team) -> None:
    """Stop recording a team that has tracks."""
    store_release(_binding_of(team.address).team, 0)


@native
def track_of(endpoint: Endpoint) -> Track:
    """Return an endpoint's track, or NULL."""
    binding = _binding_of(endpoint.team.address)
    return Track(binding.tracks + endpoint.index * binding.stride) if binding else NULL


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


@native
def record_aside(endpoint: Endpoint, work: int, start: int) -> None:
    """If an endpoint is traced, show that it has been `HELPING` or `COMPILING` since `start`."""
    track = track_of(endpoint)
    if not track:
        return
    count = load_acquire(track.count)
    event = Event(track[1].address)[count - 1]
    goes_on = 0 < count <= track.capacity and event.flags == ASIDE and event.call == work
    if not goes_on or start - event.end > _LONGEST_GAP:
        event = new_event(track, ASIDE, start)
    event.call, event.end = work, now()
