"""The two pictures of `report`."""

from __future__ import annotations

import collections
import itertools
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from numba_ep.commands.tables import printable, size
from numba_ep.commands.traces import Trace

#: More arrows than this would hide the calls, and more numbers the colours.
_MOST_ARROWS, _MOST_LABELLED_RANKS, _MOST_LABELLED_LANES = 400, 8, 64
_DPI = 130
#: Where in its row each kind of slice is drawn, how thick, and in which colour if it has only one.
_BANDS = {
    "calls": (-0.25, 0.6, None),
    "helping": (-0.1, 0.3, "black"),
    "compiling": (-0.25, 0.6, "0.75"),
    "phases": (-0.42, 0.13, None),
}


def _colours(count: int) -> list[Any]:
    """Return so many different colours. Greys are left for compiling."""
    listed = [*colormaps["tab20"].colors[::2], *colormaps["tab20"].colors[1::2]]
    listed = [colour for colour in listed + [*colormaps["tab20b"].colors] if len({*colour}) > 1]
    return listed[:count] if count <= len(listed) else [*colormaps["turbo"].resampled(count).colors]


def draw_timeline(trace: Trace, first: float, last: float) -> Figure:
    """Draw the slices and the messages between two times. A gap is time in the user's code."""
    rows = {lane: row for row, lane in enumerate(trace.lanes)}
    height = 1.4 + 0.4 * min(len(rows), _MOST_LABELLED_LANES / 2)
    figure = Figure((11, max(height, 2.6)), _DPI, layout="constrained")
    axes = figure.subplots()
    bars: dict[tuple[str, str], dict[int, list[tuple[float, float]]]] = {}
    totals: dict[tuple[str, str], float] = collections.defaultdict(float)
    for (lane, row), kind in itertools.product(rows.items(), _BANDS):
        for each in getattr(lane, kind):
            if each.start <= last and each.end >= first:
                bars.setdefault((kind, each.name), {}).setdefault(row, []).append(each[:2])
                totals[kind, each.name] += each.duration
    # Longer phases come first, so that the phases within them are drawn on top.
    order = sorted(totals, key=lambda key: ([*_BANDS].index(key[0]), -totals[key]))
    legend = {}
    for (kind, name), colour in zip(order, _colours(len(order))):
        top, thickness, own_colour = _BANDS[kind]
        for row, spans in bars[kind, name].items():
            band = row + top, thickness
            drawn = axes.broken_barh(spans, band, color=own_colour or colour, linewidth=0.3)
            legend["phase " * (kind == "phases") + printable(name)] = drawn
    arrows = [
        [(message.sent, rows[message.sender]), (message.received, rows[message.receiver])]
        for message in trace.messages
        if message.sent <= last and message.received >= first
    ]
    if len(arrows) > _MOST_ARROWS:
        axes.set_title(f"{len(arrows)} messages are left out; narrow --between", loc="left", size=9)
    elif arrows:
        legend["message"] = axes.add_collection(LineCollection(arrows, color="0.15", linewidth=0.6))
        axes.plot(*zip(*(end for _, end in arrows)), ".", color="0.15", markersize=4)
    step = -(-len(rows) // _MOST_LABELLED_LANES)
    axes.set_yticks(range(0, len(rows), step), [lane.name for lane in trace.lanes[::step]])
    axes.set(xlim=(first, last), ylim=(len(rows) - 0.5, -0.5), xlabel="time since the first slice")
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    if legend:
        options: dict[str, Any] = {"frameon": False, "ncols": 1 + len(legend) // 12}
        box = figure.legend([*legend.values()], [*legend], loc="outside right upper", **options)
        for text in box.get_texts():
            text.set_parse_math(False)  # a phase's name may have dollar signs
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
