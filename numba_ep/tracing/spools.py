"""The tracks of this process, a mapped file for each team, until they go into the timeline.

A spool outlives a process that is killed, so whoever ends a job gathers those of all processes.
With tracing off, the functions here do nothing.
"""

from __future__ import annotations

import atexit
import collections
import functools
import mmap
import os
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.jit.callbacks import callback
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.state.endpoints import Team
from numba_ep.state.tracks import LATEST, Event, Track, bind_tracks, unbind_tracks
from numba_ep.tracing.timeline import Timeline

_DEFAULT_EVENTS = "250000"


class _Spool(NamedTuple):
    timeline: Timeline
    path: Path
    memory: mmap.mmap
    tracks: list[Track]


_timelines: dict[Path, Timeline] = {}
#: The spools that are being written, by the address of their team.
_spools: dict[int, _Spool] = {}
#: Those that a thread may still write to, though they have been gathered.
_abandoned: list[_Spool] = []
#: How many teams each group of processes has made, and how many tracks this process has.
_made: collections.Counter[object] = collections.Counter()
_guard = threading.RLock()


@functools.cache
def _absolute(setting: str) -> Path:
    """The program may change its directory later."""
    return Path(setting).absolute()


def wanted_path() -> Path | None:
    """Return where the timeline of a team that is made now goes, or None."""
    setting = os.environ.get("NUMBA_EP_TRACE")
    return _absolute(setting) if setting else None


def _job(path: Path) -> tuple[Timeline, int]:
    """Return the timeline at a path, and the number of events that a team may keep here."""
    events = os.environ.get("NUMBA_EP_TRACE_EVENTS") or _DEFAULT_EVENTS
    if not events.isdecimal():
        raise errors.BadValue(MPI.ERR_ARG, f"NUMBA_EP_TRACE_EVENTS is no number: {events!r}")
    try:
        if path not in _timelines:
            timeline = Timeline(path)
            timeline.join()
            _timelines[path] = timeline
    except OSError as error:
        raise errors.BadValue(MPI.ERR_ARG, f"NUMBA_EP_TRACE cannot be written: {error}")
    return _timelines[path], int(events)


def join_job() -> None:
    """Get ready to trace, or raise the reason why that cannot be done."""
    if path := wanted_path():
        with _guard:
            _job(path)


def _open(destination: Path, team: Team, count: int, key: int, first_rank: int) -> None:
    timeline, events = _job(destination)
    capacity = max(events // count, 2 * LATEST)
    stride = Track.SIZE + capacity * Event.SIZE
    path, memory = timeline.new_spool(stride * count)
    base = np.frombuffer(memory, np.uint8).ctypes.data
    # A reading is too large by the time between the two clocks, so the smallest is the best.
    clock = min(-time.monotonic_ns() + time.time_ns() for _ in range(5))
    tracks = [Track(base + index * stride) for index in range(count)]
    for index, track in enumerate(tracks):
        track.clock, track.process = clock, MPI.COMM_WORLD.rank
        track.team_key, track.team_number = key, _made["teams"]
        track.rank, track.number = first_rank + index, _made["tracks"] + index
        track.capacity = capacity
    _made["tracks"] += count
    _spools[team.address] = _Spool(timeline, path, memory, tracks)
    bind_tracks(team, base, stride)


def open_tracks(team: Team, parent: MPI.Comm) -> None:
    """Start to record a new team. It sends no message, as other processes may not be tracing."""
    path = wanted_path()
    if not path:
        return
    group, world = parent.Get_group(), MPI.COMM_WORLD.Get_group()
    members = tuple(group.Translate_ranks(None, world))
    group.Free()
    world.Free()
    with _guard:
        if team.count:
            _open(path, team, team.count, hash((members, _made[members])), team.endpoints[0].id)
        _made.update([members, "teams"])


@callback
def open_library_track() -> int:
    """Start to record the calls on pass-through communicators."""
    with _guard:
        if (path := wanted_path()) and PASSTHROUGH.team.address not in _spools:
            _open(path, PASSTHROUGH.team, 1, 0, -1)
    return 0


def _gather(timeline: Timeline, paths: list[Path] | None) -> None:
    try:
        with _guard:
            timeline.gather(paths)
    except OSError as error:  # which must not keep a team from being freed, or a job from ending
        print(f"numba_ep: the timeline is incomplete: {error}", file=sys.stderr)


def close_tracks(team: Team) -> None:
    """Put a team that has stopped into the timeline."""
    spool = _spools.pop(team.address, None)
    if spool is None:
        return
    with _guard:
        unbind_tracks(team)
    if any(track.active.value for track in spool.tracks):
        _abandoned.append(spool)
    _gather(spool.timeline, [spool.path])


def salvage() -> None:
    """Put all that any process has recorded into the timeline, as the job is about to be killed."""
    for timeline in list(_timelines.values()):
        _gather(timeline, None)


@atexit.register  # before the teams' own, so it runs after they have been freed
def _finish() -> None:
    if _spools.keys() - {PASSTHROUGH.team.address}:  # a team has failed, so the job is ending
        salvage()
    elif spool := _spools.get(PASSTHROUGH.team.address):
        _gather(spool.timeline, [spool.path])
