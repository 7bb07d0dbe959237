"""A timeline, read back as slices and messages. Times are seconds since the first slice."""

from __future__ import annotations

import bisect
import collections
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from numba_ep.tracing.timeline import Timeline


class Slice(NamedTuple):
    """A call, a phase, or a spell of helping or compiling."""

    start: float
    duration: float
    name: str
    details: dict[str, Any]

    @property
    def end(self) -> float:
        """When it ended."""
        return self.start + self.duration


@dataclass(eq=False)
class Lane:
    """One track, with each kind of slice in order."""

    name: str
    dropped: int
    #: Equal for the tracks of one team.
    team: object
    calls: list[Slice] = field(default_factory=list)
    phases: list[Slice] = field(default_factory=list)
    helping: list[Slice] = field(default_factory=list)
    compiling: list[Slice] = field(default_factory=list)

    @property
    def slices(self) -> list[Slice]:
        """All of them."""
        return self.calls + self.phases + self.helping + self.compiling

    def call_at(self, moment: float) -> Slice | None:
        """Return the last call that began by then."""
        index = bisect.bisect_right(self.calls, moment, key=lambda call: call.start)
        return self.calls[index - 1] if index else None


def covered(cover: list[Slice], spans: list[Slice]) -> np.ndarray:
    """Return, for each of `spans`, the time in it that any slice of `cover` takes."""
    if not cover or not spans:
        return np.zeros(len(spans))
    starts, ends = np.array(sorted((each.start, each.end) for each in cover)).T
    ends = np.maximum.accumulate(ends)
    starts[1:] = np.maximum(starts[1:], ends[:-1])  # so that no two overlap
    totals = np.cumsum(ends - starts)
    moments = np.column_stack([starts, ends]).ravel()
    so_far = np.column_stack([totals - (ends - starts), totals]).ravel()
    first, last = np.interp([*zip(*((each.start, each.end) for each in spans))], moments, so_far)
    return last - first


class Message(NamedTuple):
    """One arrow."""

    sender: Lane
    sent: float
    receiver: Lane
    received: float


class Trace(NamedTuple):
    """All that a file holds."""

    lanes: list[Lane]
    messages: list[Message]
    #: The bytes that were sent, by the two ranks in their team.
    traffic: collections.Counter[tuple[int, int]]


def _lane(heading: dict[str, Any], prefix: str) -> Lane:
    name = heading["name"]
    team = heading.get("team", name.split()[2:] if name.startswith("rank") else name)  # version 1
    return Lane(prefix + name, heading["dropped"], str(team))


def read(path: Path) -> Trace:
    """Read a timeline, after completing it from any spools that a killed job has left."""
    if path.is_file() and os.access(path, os.W_OK):
        Timeline(path).recover()
    events = collections.defaultdict(list)
    for event in json.loads(path.read_bytes())["traceEvents"]:
        events[event["name"] if event["ph"] == "M" else event["ph"]].append(event)
    origin = min((event["ts"] for event in events["X"]), default=0)
    several = len({event["pid"] for event in events["thread_name"]}) > 1
    lanes = {
        (event["pid"], event["tid"]): _lane(event["args"], f"process {event['pid']}, " * several)
        for event in events["thread_name"]
    }

    def place(event: dict[str, Any]) -> tuple[Lane, float]:
        return lanes[event["pid"], event["tid"]], (event["ts"] - origin) / 1e6

    for event in events["X"]:
        lane, start = place(event)
        kind = {"call": "calls", "phase": "phases"}.get(event["cat"], event["cat"])
        getattr(lane, kind).append(Slice(start, event["dur"] / 1e6, event["name"], event["args"]))
    traffic: collections.Counter[tuple[int, int]] = collections.Counter()
    for event in events["s"]:
        traffic[event["args"]["from"], event["args"]["to"]] += event["args"]["bytes"]
    sends = {event["id"]: place(event) for event in events["s"]}
    messages = [
        Message(*sends[end["id"]], *place(end)) for end in events["f"] if end["id"] in sends
    ]
    return Trace([lanes[key] for key in sorted(lanes)], messages, traffic)
