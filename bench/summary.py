"""What a person reads of the results: a line for each table, and the manual's two pages."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench import report
from bench.report import Measured

_PLACE = re.compile(r"(<!-- summary -->\n).*?(<!-- end of summary -->)", re.DOTALL)
_HEAD = """# Measurements

`python -m bench --report docs` writes this page. [Performance](performance.md) explains the rows
and the method. A ratio is the fastest peer's time over ours, so above 1 numba_ep is faster.
"""


def lines(measured: list[Measured]) -> Iterator[str]:
    """A table of each comparison's geometric mean, its worst row and the targets that it meets."""
    grid = [["comparison", "rows", "geometric mean", "worst row", "its ratio", "targets met"]]
    for table, results in measured:
        found = {row: report.speed_ratio(table, results, row) for row in table.targets}
        ratios = {row: ratio for row, ratio in found.items() if ratio}
        verdicts = [*filter(None, (report.verdict(table, results, row) for row in table.targets))]
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            met = sum(verdict.startswith("met") for verdict in verdicts)
            figures = str(len(ratios)), f"{mean:.2f}", worst, f"{ratios[worst]:.2f}"
            grid.append([table.title, *figures, f"{met} of {len(verdicts)}" if verdicts else ""])
    return report.aligned(grid) if grid[1:] else iter(())


def write(folder: Path, measured: list[Measured], runs: list[dict]) -> None:
    """Write measurements.md and the plots, and fill in the summary of a performance.md there."""
    from bench import plots  # matplotlib is slow to import

    (folder / "images").mkdir(parents=True, exist_ok=True)
    machines = [
        "- {}: {processor}, {cores} cores; the best of {rounds} rounds.".format(
            ", ".join(run["suites"]), **run
        )
        for run in runs
    ]
    rows = [_HEAD, *machines, "", *report.markdown(measured), ""]
    (folder / "measurements.md").write_text("\n".join(rows))
    plots.draw(measured, folder / "images")
    page, table = folder / "performance.md", "\n".join([*lines(measured), ""])
    if page.exists():
        page.write_text(_PLACE.sub(lambda old: f"{old[1]}\n{table}\n{old[2]}", page.read_text()))
