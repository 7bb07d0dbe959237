"""`report`: who waited how long in what, and for whom."""

from __future__ import annotations

import collections
from pathlib import Path

from numba_ep.commands import traces
from numba_ep.commands.tables import print_table, seconds, size
from numba_ep.commands.traces import Call, Lane, Message, Trace

_MOST_PAIRS = 10


def _call_rows(lane: Lane, span: float) -> list[tuple[object, ...]]:
    groups: dict[str, list[Call]] = collections.defaultdict(list)
    for call in lane.calls:
        groups[call.name].append(call)
    totals = {name: sum(call.duration for call in calls) for name, calls in groups.items()}
    return [
        (
            lane.name, name, sum(call.details.get("calls", 1) for call in groups[name]),
            seconds(totals[name]), f"{totals[name] / span:.0%}",
            seconds(max(call.duration for call in groups[name])),
            size(sum(call.details.get("bytes", 0) for call in groups[name])),
        )
        for name in sorted(totals, key=totals.__getitem__, reverse=True)
    ]  # fmt: skip


def _late_senders(messages: list[Message]) -> dict[tuple[Lane, Lane], float]:
    """Add up how long calls waited before the last message that they needed was even sent."""
    latest = {}
    for message in sorted(messages, key=lambda message: message.sent):
        call = message.receiver.call_at(message.received)
        if call and message.sent > call.start:
            latest[message.receiver, call.start] = message
    waits: dict[tuple[Lane, Lane], float] = collections.defaultdict(float)
    for (receiver, start), message in latest.items():
        waits[receiver, message.sender] += min(message.sent, message.received) - start
    return waits


def _remarks(lane: Lane) -> list[str]:
    remarks = []
    if lane.calls and "outcome" in lane.calls[-1].details:
        last = lane.calls[-1]
        details = ", ".join(f"{name} {value}" for name, value in last.details.items())
        remarks.append(f"{lane.name} ended in {last.name}, {seconds(last.duration)}: {details}")
    if lane.dropped:
        remarks.append(f"{lane.name} dropped {lane.dropped} events; raise NUMBA_EP_TRACE_EVENTS")
    return remarks


def _print(trace: Trace, span: float) -> None:
    print(
        f"{seconds(span)} from the first call to the last, {len(trace.lanes)} tracks, "
        f"{len(trace.messages)} messages received, {size(trace.traffic.total())} sent\n"
    )
    head = "track", "call", "count", "time", "share", "longest", "bytes"
    print_table([head, *(row for lane in trace.lanes for row in _call_rows(lane, span))], "<<>>>>>")
    waits = sorted(_late_senders(trace.messages).items(), key=lambda item: -item[1])[:_MOST_PAIRS]
    if waits:
        print()
        rows = [(waiter.name, sender.name, seconds(time)) for (waiter, sender), time in waits]
        print_table([("receiver", "waited for the late sender", "time"), *rows], "<<>")
    remarks = [remark for lane in trace.lanes for remark in _remarks(lane)]
    if remarks:
        print("", *remarks, sep="\n")


def show(
    file: Path, timeline: Path | None, traffic: Path | None, between: list[float] | None
) -> str | None:
    """Show who waited how long in what, from a timeline, and draw it."""
    try:
        trace = traces.read(file)
    except (OSError, ValueError, KeyError, TypeError) as error:
        return f"numba_ep: cannot read {file} as a timeline: {type(error).__name__}: {error}"
    ends = [call.start + call.duration for lane in trace.lanes for call in lane.calls]
    if not ends:
        print("The timeline has no calls.")
        return None
    _print(trace, max(ends))
    if not (timeline or traffic):
        return None
    try:
        from numba_ep.commands import pictures  # matplotlib is optional

        if timeline:
            pictures.draw_timeline(trace, *(between or (0, max(ends)))).savefig(timeline)
        if traffic:
            pictures.draw_traffic(trace).savefig(traffic)
    except (ImportError, OSError, ValueError) as error:
        return f"numba_ep: cannot draw: {error}"
    return None
