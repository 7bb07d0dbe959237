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
from numba_ep.state.endpoints import Endpoint, Team, endpoints_of
from numba_ep.tracing.timeline import Timeline
from numba_ep.tracing.tracks import LATEST, Event, Track

_SETTING = os.environ.get("NUMBA_EP_TRACE")
#: Where the timeline goes, or None.
PATH = Path(_SETTING).absolute() if _SETTING else None
_DEFAULT_EVENTS = "250000"


class _Spool(NamedTuple):
    path: Path
    memory: mmap.mmap
    endpoints: list[Endpoint]


#: The spools that are being written, by the address of their team.
_spools: dict[int, _Spool] = {}
#: Those that a thread may still write to, though they have been gathered.
_abandoned: list[_Spool] = []
#: How many teams each group of processes has made, and how many tracks this process has.
_made: collections.Counter[object] = collections.Counter()
_guard = threading.RLock()


@functools.cache
def _job() -> tuple[Timeline, int]:
    """Return the timeline, and the number of events that a team may keep in this process."""
    assert PATH
    events = os.environ.get("NUMBA_EP_TRACE_EVENTS") or _DEFAULT_EVENTS
    if not events.isdecimal():
        raise errors.BadValue(MPI.ERR_ARG, f"NUMBA_EP_TRACE_EVENTS is no number: {events!r}")
    try:
        timeline = Timeline(PATH)
        timeline.join()
    except OSError as error:
        raise errors.BadValue(MPI.ERR_ARG, f"NUMBA_EP_TRACE cannot be written: {error}")
    return timeline, int(events)


def join_job() -> None:
    """Get ready to trace, or raise the reason why that cannot be done."""
    if PATH:
        with _guard:
            _job()


def _open(team: Team, endpoints: list[Endpoint], key: int, first_rank: int) -> None:
    timeline, events = _job()
    capacity = max(events // len(endpoints), 2 * LATEST)
    stride = Track.SIZE + capacity * Event.SIZE
    path, memory = timeline.new_spool(stride * len(endpoints))
    base = np.frombuffer(memory, np.uint8).ctypes.data
    # A reading is too large by the time between the two clocks, so the smallest is the best.
    clock = min(-time.monotonic_ns() + time.time_ns() for _ in range(5))
    for index, endpoint in enumerate(endpoints):
        track = Track(base + index * stride)
        track.clock, track.process = clock, MPI.COMM_WORLD.rank
        track.team_key, track.team_number = key, _made["teams"]
        track.rank, track.number = first_rank + index, _made["tracks"] + index
        track.capacity = capacity
        endpoint.track = track.address
    _made["tracks"] += len(endpoints)
    _spools[team.address] = _Spool(path, memory, endpoints)


def open_tracks(team: Team, parent: MPI.Comm) -> None:
    """Start to record a new team. It sends no message, as other processes may not be tracing."""
    if not PATH:
        return
    group, world = parent.Get_group(), MPI.COMM_WORLD.Get_group()
    members = tuple(group.Translate_ranks(None, world))
    group.Free()
    world.Free()
    with _guard:
        if team.count:
            endpoints = endpoints_of(team)
            _open(team, endpoints, hash((members, _made[members])), endpoints[0].id)
        _made.update([members, "teams"])


@callback
def open_library_track() -> int:
    """Start to record the calls on pass-through communicators."""
    with _guard:
        if not PASSTHROUGH.track:
            _open(PASSTHROUGH.team, [PASSTHROUGH], 0, -1)
    return 0


def _gather(paths: list[Path] | None) -> None:
    try:
        with _guard:
            _job()[0].gather(paths)
    except OSError as error:  # which must not keep a team from being freed, or a job from ending
        print(f"numba_ep: the timeline is incomplete: {error}", file=sys.stderr)


def close_tracks(team: Team) -> None:
    """Put a team that has stopped into the timeline."""
    spool = _spools.pop(team.address, None)
    if spool is None:
        return
    tracks = [Track(endpoint.track) for endpoint in spool.endpoints]
    for endpoint in spool.endpoints:
        endpoint.track = 0
    if any(track.active.value for track in tracks):
        _abandoned.append(spool)
    _gather([spool.path])


def salvage() -> None:
    """Put all that any process has recorded into the timeline, as the job is about to be killed."""
    if PATH and _job.cache_info().currsize:
        _gather(None)


@atexit.register  # before the teams' own, so it runs after they have been freed
def _finish() -> None:
    if _spools.keys() - {PASSTHROUGH.team.address}:  # a team has failed, so the job is ending
        salvage()
    elif _spools:
        _gather([spool.path for spool in _spools.values()])
