"""Turns a spool into events of the Chrome trace format: a slice for each call, and arrows.

Messages of one context, source, destination and tag match their receives in the order of posting.
So each side can number them alone, and the two ends of an arrow get the same id.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from numba_ep.errors import call_name
from numba_ep.state import tracks
from numba_ep.state.requests import PERSISTENT
from numba_ep.state.tracks import LATEST, Event, Track

_Row = collections.namedtuple("_Row", list(Event.__annotations__))  # type: ignore[misc]
_PEERS = {MPI.ANY_SOURCE: "any", MPI.PROC_NULL: "none"}
_TAGS = {MPI.ANY_TAG: "any"}
_NOTE = tracks.STARTED | tracks.COMPLETED
_PHASE = tracks.PHASE_BEGINS | tracks.PHASE_ENDS
_ID_MASK = 2**53 - 1  # which JavaScript can hold


def _arguments(row: Any) -> dict[str, Any]:
    flags, found = row.flags, dict[str, Any]()
    received = {"peer": _PEERS.get(row.source, row.source)}
    received["tag"] = _TAGS.get(row.recvtag, row.recvtag)
    if flags & tracks.HAS_BYTES:
        found["bytes"] = row.nbytes
    if flags & tracks.MATCHED:
        received["bytes"] = row.received
    if flags & tracks.HAS_DEST:
        found["peer"] = _PEERS.get(row.dest, row.dest)
        if flags & tracks.HAS_TAG:
            found["tag"] = row.sendtag
    if flags & (tracks.HAS_SOURCE | tracks.MATCHED):
        prefix = "received " if flags & tracks.HAS_DEST else ""
        found.update({prefix + name: value for name, value in received.items()})
    if flags & tracks.HAS_ROOT:
        found["root"] = row.root
    if row.context:
        found["communicator"] = f"{row.context >> 1:#x}"
    if row.repeats:
        found["calls"] = row.repeats + 1
    if flags & tracks.FAILED or not row.end:
        found["outcome"] = "raised" if row.end else "unfinished"
    return found


def _name_in(row: Any) -> str:
    name = np.array(row, np.int64).tobytes()[tracks.NAME_OFFSET :]
    return name.rstrip(b"\0").decode(errors="replace")


class _Converter:
    """The events of one track."""

    def __init__(self, track: Track, origin: int, present: int) -> None:
        self.present = present - track.clock
        self.place = {"pid": track.process, "tid": track.number}
        self.shift, self.key, self.rank = track.clock - origin, track.team_key, track.rank
        self.name = f"rank {track.rank}" if track.rank >= 0 else "MPI library"
        if track.team_number and track.rank >= 0:
            self.name += f" of team {track.team_number}"
        self.numbers: collections.Counter[tuple[object, ...]] = collections.Counter()

    def _time(self, nanoseconds: int) -> float:
        return (nanoseconds + self.shift) / 1000

    def headings(self, dropped: int) -> Iterator[dict[str, Any]]:
        for name, arguments in (
            ("process_name", {"name": f"process {self.place['pid']}"}),
            ("thread_name", {"name": self.name, "dropped": dropped, "team": self.key & _ID_MASK}),
        ):
            yield {"name": name, "ph": "M", **self.place, "args": arguments}

    def _slice(self, name: str, kind: str, start: int, end: int, details: Any) -> dict[str, Any]:
        return {
            "name": name, "cat": kind, "ph": "X", **self.place, "ts": self._time(start),
            "dur": max((end or self.present) - start, 1) / 1000, "args": details,
        }  # fmt: skip

    def _calls(self, rows: list[Any]) -> Iterator[dict[str, Any]]:
        collectives: dict[int, int] = {}  # the bytes of each persistent one
        details: dict[str, Any] = {}
        for row in rows:
            if row.flags & tracks.ASIDE:
                yield self._slice(call_name(row.call), call_name(row.call), row.start, row.end, {})
            elif row.flags & tracks.STARTED and row.request in collectives:
                before = details.get("collective bytes", 0)
                details["collective bytes"] = before + collectives[row.request]
            elif row.call and not row.flags & _NOTE:
                if row.call & PERSISTENT and not row.flags & (tracks.HAS_DEST | tracks.HAS_SOURCE):
                    collectives[row.request] = row.nbytes
                details = _arguments(row)
                yield self._slice(call_name(row.call), "call", row.start, row.end, details)

    def _phases(self, rows: list[Any]) -> Iterator[dict[str, Any]]:
        """Pair the ends of phases by their depth, as one end may close several."""
        begun: list[Any] = []
        for row in rows:
            while begun and begun[-1].repeats >= row.repeats:
                yield self._slice(_name_in(begun[-1]), "phase", begun.pop().start, row.start, {})
            if row.flags & tracks.PHASE_BEGINS:
                begun.append(row)
        for row in begun:
            yield self._slice(_name_in(row), "phase", row.start, 0, {"outcome": "unfinished"})

    def slices(self, calls: list[Any], phases: list[Any]) -> list[dict[str, Any]]:
        found = [*self._phases(phases), *self._calls(calls)]
        return sorted(found, key=lambda each: (each["ts"], -each["dur"]))

    def _arrow(self, phase: str, nanoseconds: int, *key: int) -> dict[str, Any]:
        self.numbers[phase, *key] += 1
        identity = hash((self.key, *key, self.numbers[phase, *key])) & _ID_MASK
        return {
            "name": "message", "cat": "message", "ph": phase, "bp": "e", **self.place,
            "ts": self._time(nanoseconds), "id": identity,
        }  # fmt: skip

    def arrows(self, rows: list[Any]) -> Iterator[dict[str, Any]]:
        persistent: dict[int, Any] = {}
        #: Each receive in the order of posting: its call, and the event that has its status.
        receives: list[list[Any]] = []
        pending: dict[int, list[Any]] = {}
        for row in rows:
            if row.flags & tracks.COMPLETED and row.request in pending:
                pending.pop(row.request)[1] = row
            elif row.request and row.call & PERSISTENT:
                persistent[row.request] = row
                continue
            call = persistent.get(row.request, row) if row.flags & tracks.STARTED else row
            if call.flags & tracks.FAILED and not call.flags & tracks.MATCHED:
                continue
            if call.flags & tracks.SENDS:
                key = call.context, call.rank, call.target, call.sendtag
                traffic = {"from": self.rank, "to": call.target, "bytes": call.nbytes}
                yield self._arrow("s", row.start, *key) | {"args": traffic}
            if call.flags & tracks.RECEIVES and call.request:
                pending[call.request] = [call, None]
                receives.append(pending[call.request])
            elif call.flags & tracks.RECEIVES and call.flags & tracks.MATCHED:
                receives.append([call, call])
        for call, status in receives:
            if status is None:  # nobody waited for it, but it keeps its place
                self.numbers["f", call.context, call.source, self.rank, call.recvtag] += 1
            elif status.source >= 0:
                key = call.context, status.source, self.rank, status.recvtag
                yield self._arrow("f", (status.end or status.start) - 1, *key)


def _tracks_of(spool: Path) -> Iterator[tuple[Track, int, list[Any]]]:
    """Yield each track, the number of events that it has dropped, and those that it has kept."""
    memory = np.memmap(spool, np.uint8, "r") if spool.stat().st_size else np.empty(0, np.uint8)
    offset = 0
    while offset < len(memory):
        track = Track(memory.ctypes.data + offset)
        capacity, count = track.capacity, track.count.value
        if not capacity:  # its process was killed while it made the spool
            return
        words = memory[offset + Track.SIZE :][: min(count, capacity) * Event.SIZE].view(np.int64)
        rows = map(_Row._make, words.reshape(-1, len(_Row._fields)).tolist())
        yield track, max(count - capacity, 0), list(rows)
        offset += Track.SIZE + capacity * Event.SIZE


def last_moment(spool: Path) -> int:
    """Return the latest time in a spool, on the wall clock."""
    moments = (
        max(row.start, row.end) + track.clock
        for track, _, rows in _tracks_of(spool)
        for row in rows
    )
    return max(moments, default=0)


def events_of(spool: Path, origin: int, present: int) -> Iterator[dict[str, Any]]:
    """Yield the events of a spool's tracks, with times in microseconds since `origin`.

    Calls that have not returned end at `present`. Both are nanoseconds on the wall clock.
    """
    for track, dropped, rows in _tracks_of(spool):
        converter = _Converter(track, origin, present)
        yield from converter.headings(dropped)
        # The latest events of a full track are in a ring, and nothing links them to the first.
        first, latest = (rows[:-LATEST], rows[-LATEST:]) if dropped else (rows, [])
        rows = first + sorted(latest, key=lambda row: row.start)
        phases = [row for row in rows if row.flags & _PHASE]
        if dropped:  # which ends the phases that were open when the track filled up
            ending = first[-1]._replace(flags=tracks.PHASE_ENDS, repeats=0)
            place = sum(row.flags & _PHASE != 0 for row in first)
            phases.insert(place, ending._replace(start=max(ending.start, ending.end)))
        yield from converter.slices([row for row in rows if not row.flags & _PHASE], phases)
        yield from converter.arrows([row for row in first if not row.flags & _PHASE])
