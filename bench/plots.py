"""Draws results: time against size with the peers, and one headline chart."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bench.contestants import Contestant
from bench.race import Results
from bench.report import BYTE_UNITS, Measured, amount, find
from bench.rows import split
from bench.suites import SIZES, MiB, Table

CURVES = ("pingpong", "allreduce")
CURVE_SUITES = ("threads", "processes", "network", "python")
HEADLINE = {
    "pingpong/8": "ping-pong, 8 B",
    f"pingpong_used/{MiB}": "ping-pong, 1 MiB, data used",
    "stream/8": "message stream, 8 B",
    "barrier/0": "barrier",
    "allreduce/8": "allreduce, 8 B",
    f"allreduce_used/{MiB}": "allreduce, 1 MiB, data used",
}
INTERFACE_COLOURS = {"C": "#0072b2", "threadcomm": "#009e73", "numba-mpi": "#cc79a7"}
OUR_COLOUR, OTHER_COLOUR = "#d55e00", "#777777"


def _colour(contestant: Contestant) -> str:
    if contestant.ours:
        return OUR_COLOUR
    return INTERFACE_COLOURS.get(contestant.interface, OTHER_COLOUR)


def _curves(tables: list[Table], results: Results) -> Figure | None:
    figure = Figure(figsize=(10, 3.8 * len(tables)), layout="constrained")
    grid = figure.subplots(len(tables), len(CURVES), squeeze=False)
    for table, panels in zip(tables, grid, strict=True):
        for name, axes in zip(CURVES, panels, strict=True):
            for contestant in table.columns:
                points = sorted(
                    (split(row)[1], result.best)
                    for row, result in results.get(contestant.key, {}).items()
                    if split(row)[0] == name and result.best
                )
                if points:
                    axes.loglog(
                        *zip(*points, strict=True),
                        ".--" if contestant.library == "openmpi" and not contestant.ours else ".-",
                        color=_colour(contestant),
                        linewidth=2.5 if contestant.ours else 1.2,
                        label=contestant.label,
                    )
            if not axes.lines:
                axes.remove()
                continue
            axes.set(title=f"{table.title}: {name}", xlabel="message size", ylabel="time")
            axes.set_xticks(SIZES)
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: amount(x, BYTE_UNITS)))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: amount(y)))
            axes.yaxis.set_minor_locator(NullLocator())
            axes.grid(alpha=0.3)
            axes.legend(fontsize="small")
    return figure if figure.axes else None


def _headline(table: Table, results: Results) -> Figure | None:
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    figure.suptitle("Time per operation on two ranks (shorter is better)")
    for axes, (row, title) in zip(figure.subplots(2, 3).flat, HEADLINE.items(), strict=True):
        times = {c: best for c in table.columns if (best := find(results, c, row).best)}
        if not times:
            axes.remove()
            continue
        labels, colours = [c.label for c in times], [_colour(c) for c in times]
        bars = axes.barh(labels, list(times.values()), color=colours)
        axes.bar_label(bars, [amount(value) for value in times.values()], padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.35 * max(times.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure if figure.axes else None


def draw(measured: list[Measured], folder: Path) -> None:
    """Write a PNG file for each plot that has data."""
    figures = {}
    for suite in CURVE_SUITES:
        found = [each for each in measured if each[0].suite == suite]
        tables = [table for table, _ in found if f"{CURVES[0]}/{SIZES[0]}" in table.targets]
        if tables:
            figures[suite] = _curves(tables, found[0][1])
        if tables and suite == "threads":
            figures["headline"] = _headline(tables[0], found[0][1])
    for name, figure in figures.items():
        if figure:
            figure.savefig(folder / f"{name}.png", dpi=110)
