"""The two pictures of `report`."""

from __future__ import annotations

import collections
import itertools

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from numba_ep.commands.tables import size
from numba_ep.commands.traces import Trace

#: More arrows than this would hide the calls, and more numbers the colours.
_MOST_ARROWS, _MOST_LABELLED_RANKS, _MOST_LABELLED_LANES = 400, 8, 64
_DPI = 130


def draw_timeline(trace: Trace, first: float, last: float) -> Figure:
    """Draw the calls and the messages between two times. A gap is time outside the calls."""
    rows = {lane: row for row, lane in enumerate(trace.lanes)}
    height = 1.4 + 0.4 * min(len(rows), _MOST_LABELLED_LANES / 2)
    figure = Figure((11, max(height, 2.6)), _DPI, layout="constrained")
    axes = figure.subplots()
    bars: dict[str, dict[int, list[tuple[float, float]]]] = collections.defaultdict(dict)
    totals: dict[str, float] = collections.defaultdict(float)
    for lane, row in rows.items():
        for call in lane.calls:
            if call.start <= last and call.start + call.duration >= first:
                bars[call.name].setdefault(row, []).append((call.start, call.duration))
                totals[call.name] += call.duration
    colours = itertools.cycle(colormaps["tab10"].colors)
    for name, colour in zip(sorted(totals, key=lambda name: -totals[name]), colours):
        for index, (row, spans) in enumerate(bars[name].items()):
            label = None if index else name
            axes.broken_barh(spans, (row - 0.3, 0.6), color=colour, linewidth=0.3, label=label)
    arrows = [
        [(message.sent, rows[message.sender]), (message.received, rows[message.receiver])]
        for message in trace.messages
        if message.sent <= last and message.received >= first
    ]
    if len(arrows) > _MOST_ARROWS:
        axes.set_title(f"{len(arrows)} messages are left out; narrow --between", loc="left", size=9)
    elif arrows:
        axes.add_collection(LineCollection(arrows, color="0.15", linewidth=0.6, label="message"))
        axes.plot(*zip(*(end for _, end in arrows)), ".", color="0.15", markersize=4)
    step = -(-len(rows) // _MOST_LABELLED_LANES)
    axes.set_yticks(range(0, len(rows), step), [lane.name for lane in trace.lanes[::step]])
    axes.set(xlim=(first, last), ylim=(len(rows) - 0.5, -0.5), xlabel="time since the first call")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    if totals:
        figure.legend(loc="outside right upper", frameon=False, ncols=1 + len(totals) // 12)
    return figure


def draw_traffic(trace: Trace) -> Figure:
    """Draw the bytes that each rank sent to each, point to point, in all teams together."""
    ranks = 1 + max(map(max, trace.traffic), default=0)
    matrix = np.full((ranks, ranks), np.nan)
    for pair, nbytes in trace.traffic.items():
        matrix[pair] = nbytes
    figure = Figure((6.4, 5.2), _DPI, layout="constrained")
    axes = figure.subplots()
    most = max([1, *trace.traffic.values()])
    image = axes.imshow(matrix, cmap="viridis", vmin=0, vmax=most)
    figure.colorbar(image, format=FuncFormatter(lambda value, _: size(value)))
    for (sender, receiver), nbytes in (
        trace.traffic.items() if ranks <= _MOST_LABELLED_RANKS else ()
    ):
        colour = "black" if nbytes > 0.6 * most else "white"
        axes.text(receiver, sender, size(nbytes), ha="center", va="center", color=colour, size=8)
    axes.set(title="Bytes sent, point to point", xlabel="to rank", ylabel="from rank")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure
