"""`report`: who waited how long in what, for whom, and what to do about it."""

from __future__ import annotations

import collections
import re
from pathlib import Path
from typing import Any

import numpy as np

from numba_ep.commands import balance, traces
from numba_ep.commands.tables import print_table, seconds, size
from numba_ep.commands.traces import Lane, Message, Trace, covered

_MOST_PAIRS = 10
#: The calls that move data other than point to point. A persistent one does so when it starts.
_CHAPTERS = {
    "in collectives": re.compile(
        r"(?i)start(all)?|i?(neighbor_)?(bcast|(all)?gather|scatter|alltoall|(all)?reduce"
        r"|reduce_scatter(_block)?|(ex)?scan)[vw]?"
    ),
    "in windows": re.compile(r"(?i)Win\.r?(put|get|(get_)?accumulate|fetch_and_op|compare_\w+)"),
    "in files": re.compile(r"(?i)i?(read|write)\w*(?<!_end)"),
}


def _call_rows(lane: Lane, span: float) -> list[tuple[object, ...]]:
    """A call's time leaves out the helping and compiling within it, which have their own rows."""
    aside = lane.helping + lane.compiling
    times = [each.duration for each in lane.calls + aside] - np.pad(
        covered(aside, lane.calls), (0, len(aside))
    )
    groups: dict[str, list[tuple[float, dict[str, Any]]]] = collections.defaultdict(list)
    for each, time in zip(lane.calls + aside, times):
        groups[each.name].append((time, each.details))
    totals = {name: sum(time for time, _ in group) for name, group in groups.items()}
    return [
        (
            lane.name, name, sum(details.get("calls", 1) for _, details in groups[name]),
            seconds(totals[name]), f"{totals[name] / span:.0%}",
            seconds(max(time for time, _ in groups[name])),
            size(sum(_bytes_in(details) for _, details in groups[name])),
        )
        for name in sorted(totals, key=totals.__getitem__, reverse=True)
    ]  # fmt: skip


def _bytes_in(details: dict[str, Any]) -> int:
    return details.get("bytes", 0) + details.get("collective bytes", 0)


def _volumes(trace: Trace) -> str:
    """Say how many bytes the calls were given to move, in all and for each chapter."""
    volumes = collections.Counter({"point to point": trace.traffic.total()})
    for call in (call for lane in trace.lanes for call in lane.calls):
        for chapter, names in _CHAPTERS.items():
            if names.fullmatch(call.name):
                volumes[chapter] += _bytes_in(call.details)
    parts = ", ".join(f"{size(nbytes)} {chapter}" for chapter, nbytes in (+volumes).items())
    return f"{size(volumes.total())} moved" + (f" ({parts})" if parts else "")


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


def _print_advice(trace: Trace, span: float) -> None:
    """Print the imbalance of each phase, and then the greatest loss with its cure."""
    phases = sorted(balance.of_phases(trace), key=lambda each: -each.cost)
    balances = phases or sorted(balance.of_teams(trace), key=lambda each: -each.cost)
    rows = [
        (
            each.name, each.rounds, seconds(each.mean_work), seconds(each.slowest_work),
            f"{each.cost / (each.mean_work or 1):.0%}", seconds(each.cost), each.slowest.name,
        )
        for each in balances
    ]  # fmt: skip
    if rows:
        print()
        head = "phase", "rounds", "mean work", "slowest work", "imbalance", "cost", "mostly slowest"
        print_table([head, *rows], "<>>>>><")
    compiling = max(sum(each.duration for each in lane.compiling) for lane in trace.lanes)
    waits = [
        sum(call.duration for call in lane.calls)
        - covered(lane.helping + lane.compiling, lane.calls).sum()
        for lane in trace.lanes
        if lane.calls
    ]
    cures = {
        "Compiling takes {}. Give your functions cache=True, and trace a second run.": compiling,
        "Calls take {}, apart from waiting for uneven work. Make fewer and larger calls, or "
        "overlap them with work.": sum(waits) / max(len(waits), 1) - sum(b.cost for b in balances),
    }
    for each in balances[:1]:
        where = "the phase with the highest cost" if phases else "the ranks"
        hint = "" if phases else " Mark the parts of your program with ep.phase to see where."
        cures[f"Uneven work costs {{}}. Balance {where}.{hint}"] = each.cost
    cure = max(cures, key=cures.__getitem__)
    loss = f"{seconds(cures[cure])}, {cures[cure] / span:.0%} of the run"
    print(f"\nWhat to do first: {cure.format(loss)}")


def _print(trace: Trace, span: float) -> None:
    print(
        f"{seconds(span)} from the first slice to the last, {len(trace.lanes)} tracks, "
        f"{len(trace.messages)} messages received, {_volumes(trace)}\n"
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
    _print_advice(trace, span)


def show(
    file: Path, timeline: Path | None, traffic: Path | None, between: list[float] | None
) -> str | None:
    """Show who waited how long in what, from a timeline, and draw it."""
    try:
        trace = traces.read(file)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return f"numba_ep: cannot read {file} as a timeline: {type(error).__name__}: {error}"
    ends = [each.end for lane in trace.lanes for each in lane.slices]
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
