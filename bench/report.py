"""Compares results with the targets, and writes them as text, Markdown and JSON."""

import json
import math
from collections.abc import Iterator
from pathlib import Path

from bench.contestants import Contestant
from bench.race import Result, Results
from bench.rows import IN_BYTES, split
from bench.suites import COPY_SLACK, Table

CHECKSUM_TOLERANCE = 1e-9  # sums are taken in different orders
TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
BYTE_UNITS = ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B"))
#: A table, with the results of the one run from which all its figures come.
Measured = tuple[Table, Results]


def save(path: Path, about: dict, results: Results) -> None:
    """Write every round's value, and a description of the run."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"about": about, "results": results}, default=vars) + "\n")


def load(path: Path) -> tuple[dict, Results]:
    """Read what `save` wrote."""
    saved = json.loads(path.read_text())
    return saved["about"], {
        key: {row: Result(**fields) for row, fields in rows.items()}
        for key, rows in saved["results"].items()
    }


def find(results: Results, contestant: Contestant, row: str) -> Result:
    """A result, which is empty if the row was not run."""
    return results.get(contestant.key, {}).get(row, Result())


def amount(value: float, units: tuple = TIME_UNITS) -> str:
    """Three digits and a unit."""
    scale, unit = next(((s, u) for s, u in units if value >= s), units[-1])
    value /= scale
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def speed_ratio(table: Table, results: Results, row: str) -> float | None:
    """Our speed as a multiple of the fastest peer's, best against best."""
    ours = find(results, table.ours, row).best
    peers = [best for peer in table.peers if (best := find(results, peer, row).best)]
    return min(peers) / ours if ours and peers else None


def checksums_differ(table: Table, results: Results, row: str) -> bool:
    """Whether the contestants computed different answers."""
    sums = [find(results, contestant, row).checksum for contestant in table.columns]
    known = [value for value in sums if value is not None]
    return not all(math.isclose(x, known[0], rel_tol=CHECKSUM_TOLERANCE) for x in known)


def verdict(table: Table, results: Results, row: str) -> str:
    """Whether the row meets its target; empty if it has none or lacks a figure."""
    ours, target = find(results, table.ours, row).best, table.targets[row]
    ratio = speed_ratio(table, results, row)
    if checksums_differ(table, results, row):
        return "WRONG CHECKSUM"
    if ours is not None and row in table.limits:
        return "met" if ours <= table.limits[row] else "MISSED"
    if ours is None or ratio is None or target is None:
        return ""
    if ratio >= target:
        return "met"
    barrier = find(results, table.peers[0], "barrier/0").best if table.plus_barrier else None
    if barrier and ours <= ours * ratio + barrier:
        return "met (barrier)"
    copy = find(results, table.copy, row).best if table.copy else None
    return "met (copy)" if copy and ours <= COPY_SLACK * copy else "MISSED"


def _cells(table: Table, results: Results) -> list[list[str]]:
    def ran(contestant: Contestant, row: str) -> bool:
        return find(results, contestant, row) != Result()

    rows = [row for row in table.targets if any(ran(c, row) for c in (table.ours, *table.peers))]
    columns = [c for c in table.columns if any(ran(c, row) for row in rows)]
    grid = [["row", *(column.label for column in columns), "ratio", "target", "verdict"]]
    names = [split(row)[0] for row in table.targets]
    for row in sorted(rows, key=lambda row: (names.index(split(row)[0]), split(row)[1])):
        units = BYTE_UNITS if row in IN_BYTES else TIME_UNITS
        found = [find(results, column, row) for column in columns]
        figures = [r.problem or "" if r.best is None else amount(r.best, units) for r in found]
        ratio, target = speed_ratio(table, results, row), table.targets[row]
        goal = f"{target:g}" if target else ""
        if row in table.limits:
            goal = f"≤ {amount(table.limits[row], units)}"
        shown = f"{ratio:.2f}" if ratio else ""
        grid.append([row, *figures, shown, goal, verdict(table, results, row)])
    return grid


def aligned(grid: list[list[str]]) -> Iterator[str]:
    """Lines of a Markdown table, which also read well in a terminal."""
    header, *body = grid
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    for first, *rest in (header, rule, *body):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        yield f"| {' | '.join(cells)} |"


def markdown(measured: list[Measured]) -> Iterator[str]:
    """Every row of every table."""
    verdicts = []
    for table, results in measured:
        grid = _cells(table, results)
        if grid[1:]:
            yield from (f"## {table.title}", "", *aligned(grid), "")
            verdicts += [cells[-1] for cells in grid[1:] if cells[-1]]
    if verdicts:
        yield f"Targets met: {sum(v.startswith('met') for v in verdicts)} of {len(verdicts)}."


def went_wrong(measured: list[Measured]) -> bool:
    """Whether numba_ep failed a row, or a checksum differs. A missed target is not an error."""
    return any(
        find(results, table.ours, row).problem or checksums_differ(table, results, row)
        for table, results in measured
        for row in table.targets
    )
