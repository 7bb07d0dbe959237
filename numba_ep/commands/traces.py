"""A timeline, read back as calls and messages. Times are seconds since the first call."""

from __future__ import annotations

import bisect
import collections
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numba_ep.tracing.timeline import Timeline


class Call(NamedTuple):
    """One slice."""

    start: float
    duration: float
    name: str
    details: dict[str, Any]


@dataclass(eq=False)
class Lane:
    """One track, with its calls in order."""

    name: str
    dropped: int
    calls: list[Call] = field(default_factory=list)

    def call_at(self, moment: float) -> Call | None:
        """Return the last call that began by then."""
        index = bisect.bisect_right(self.calls, moment, key=lambda call: call.start)
        return self.calls[index - 1] if index else None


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
        (event["pid"], event["tid"]): Lane(
            f"process {event['pid']}, " * several + event["args"]["name"], event["args"]["dropped"]
        )
        for event in events["thread_name"]
    }

    def place(event: dict[str, Any]) -> tuple[Lane, float]:
        return lanes[event["pid"], event["tid"]], (event["ts"] - origin) / 1e6

    for event in events["X"]:
        lane, start = place(event)
        lane.calls.append(Call(start, event["dur"] / 1e6, event["name"], event["args"]))
    traffic: collections.Counter[tuple[int, int]] = collections.Counter()
    for event in events["s"]:
        traffic[event["args"]["from"], event["args"]["to"]] += event["args"]["bytes"]
    sends = {event["id"]: place(event) for event in events["s"]}
    messages = [
        Message(*sends[end["id"]], *place(end)) for end in events["f"] if end["id"] in sends
    ]
    return Trace([lanes[key] for key in sorted(lanes)], messages, traffic)
