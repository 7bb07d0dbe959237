"""The slices that are no calls: the user's phases, and time spent compiling."""

from __future__ import annotations

from numba_ep.engine.comms import find_comm
from numba_ep.engine.current import current_word
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import NULL, Int8s, Record
from numba_ep.jit.system import MICROSECOND, now
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.tracks import (
    COMPILING,
    NAME_BYTES,
    NAME_OFFSET,
    PHASE_BEGINS,
    PHASE_ENDS,
    TRACING,
    Track,
    new_event,
    record_aside,
    track_of,
)
from numba_ep.tracing.spools import open_library_track

#: Numba also takes its compiler's lock just to look things up.
_SHORTEST_COMPILATION = 200 * MICROSECOND


class _Character(Record):
    code: int


@native
def open_track_of(endpoint: Endpoint) -> Track:
    """As `track_of`, but start the track of pass-through communicators at their first use."""
    if endpoint == PASSTHROUGH and not track_of(endpoint):
        open_library_track()
    return track_of(endpoint) if endpoint else NULL


@native
def _current_endpoint() -> Endpoint:
    comm = find_comm(current_word())
    return comm.endpoint if comm else PASSTHROUGH


@native
def _write_name(name: Int8s, characters: int, length: int, width: int) -> None:
    """Write as many characters as fit, in UTF-8."""
    used = 0
    character = stack(_Character)
    for index in range(length):
        copy_bytes(character.address, characters + index * width, width)
        code = character.code
        more = int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)
        if used + more >= NAME_BYTES:
            return
        name[used] = (code >> (6 * more)) | ((0xFF80 >> more) if more else 0)
        for place in range(more):
            name[used + more - place] = 0x80 | ((code >> (6 * place)) & 0x3F)
        used += more + 1


@native
def begin_phase(characters: int, length: int, width: int) -> int:
    """Open a phase on this thread's track, and return how many were open before."""
    track = open_track_of(_current_endpoint()) if TRACING.is_on else Track(0)
    if not track:
        return 0
    event = new_event(track, PHASE_BEGINS, now())
    _write_name(Int8s(event.address + NAME_OFFSET), characters, length, width)
    event.repeats = track.open_phases
    track.open_phases += 1
    return event.repeats


@native
def end_phases(keep: int) -> None:
    """Close all but the outer `keep` phases of this thread's track. With -1, close one."""
    track = track_of(_current_endpoint()) if TRACING.is_on else Track(0)
    if track and track.open_phases > max(keep, 0):
        track.open_phases = track.open_phases - 1 if keep < 0 else keep
        new_event(track, PHASE_ENDS, now()).repeats = track.open_phases


@native
def record_compilation(start: int) -> None:
    """Show that this thread's endpoint, if it has one, has been compiling since `start`."""
    if current_word() and now() - start > _SHORTEST_COMPILATION:
        record_aside(_current_endpoint(), COMPILING, start)
