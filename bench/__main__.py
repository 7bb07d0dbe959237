"""Times numba_ep and its peers in alternating runs, and compares them with the targets."""

import argparse
import os
import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

from bench import report, summary
from bench.contestants import ENVIRONMENTS, Contestant
from bench.race import Race
from bench.suites import SUITES, TABLES, Table


def parser() -> argparse.ArgumentParser:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"default: all of {', '.join(SUITES)}")
    add("--rows", default="", metavar="PATTERN", help="only rows in which this regex is found")
    add(
        "--sizes", type=int, nargs="+", metavar="BYTES", help="time the rows at these sizes instead"
    )
    add("--rounds", type=int, default=3, metavar="N", help="default: 3")
    add("--only", metavar="WHO", help="ours, peers, or a regex for keys such as C:mpich:2x1")
    text = "time numba_ep as KEY says, such as python:openmpi:2x1:tcp, with no targets"
    add("--as", dest="ours", type=Contestant.from_key, metavar="KEY", help=text)
    add("--all-peers", action="store_true", help="add those that are only shown (default for all)")
    add("--sample", type=float, default=2, metavar="MS", help="length of a sample; default: 2")
    add("--timeout", type=float, default=120, metavar="S", help="for each row; default: 120")
    add("--save", type=Path, metavar="JSON", help="write the results")
    text = "read results, each suite's from the last file that has it, and run nothing"
    add("--load", type=Path, nargs="+", metavar="JSON", help=text)
    add("--report", type=Path, metavar="FOLDER", help="write measurements.md and the plots")
    for library, name in ENVIRONMENTS.items():
        beside = Path(sys.prefix).with_name(library)
        text = f"the environment with {name}; default: {beside}"
        add(f"--{library}", type=Path, default=beside, metavar="PREFIX", help=text)
    return parser


def select(options: argparse.Namespace) -> list[Table]:
    """The chosen tables, with only the chosen rows."""
    tables = []
    for table in TABLES:
        if options.ours:
            title, targets = f"{table.title}, as {options.ours.key}", dict.fromkeys(table.targets)
            table = replace(table, title=title, ours=options.ours, targets=targets, limits={})
        is_optional = table.ours.library == "free" and table.suite not in options.suites
        if is_optional and not options.load and not options.free.exists():
            continue
        rows = [row for row in table.targets if re.search(options.rows, row)]
        if options.sizes:
            resized = (re.sub(r"/[1-9]\d*", f"/{size}", r) for r in rows for size in options.sizes)
            rows = list(resized)
        if rows and table.suite in (options.suites or SUITES):
            tables.append(replace(table, targets={row: table.targets.get(row) for row in rows}))
    return tables


def plan(tables: list[Table], options: argparse.Namespace) -> dict[Contestant, list[str]]:
    """Each contestant's rows. One that several tables share is timed once."""

    def wanted(contestant: Contestant) -> bool:
        if options.only in ("ours", "peers"):
            return contestant.ours == (options.only == "ours")
        return bool(re.search(options.only or "", contestant.key))

    rows: dict[Contestant, dict] = {}
    for table in tables:
        slow = table.suite == "threads" and options.suites and not options.all_peers
        for contestant in filter(wanted, table.columns):
            if not (slow and contestant in table.others):
                rows.setdefault(contestant, {}).update(table.targets)
    return {contestant: list(targets) for contestant, targets in rows.items()}


def describe(options: argparse.Namespace) -> dict:
    """The machine and the settings, to be kept with the results."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "suites": options.suites or SUITES,
        "rounds": options.rounds,
        "sample_ms": options.sample,
    }


def main() -> int:
    """Run the command. The status is 1 if numba_ep failed a row or a checksum differs."""
    command = parser()
    options = command.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        command.error(f"no suite is named {min(unknown)!r}; choose from {', '.join(SUITES)}")
    if min(options.rounds, options.sample, options.timeout, *options.sizes or ()) <= 0:
        command.error("--rounds, --sample, --timeout and --sizes must be positive")
    try:
        tables = select(options)
        rows = plan(tables, options)
    except re.error as error:
        command.error(f"bad pattern {error.pattern!r}: {error}")
    if not rows:
        command.error("no row or no contestant is selected")

    if options.load:
        try:
            runs = [*map(report.load, options.load)]
        except (OSError, ValueError, KeyError, TypeError) as error:
            command.error(f"cannot read results: {error!r}")
    else:
        prefixes = {library: getattr(options, library).resolve() for library in ENVIRONMENTS}
        race = Race(prefixes, options.sample / 1000, options.timeout)
        about = describe(options)
        runs = [(about, race.results)]
        try:
            race.run(rows, options.rounds)
        except KeyboardInterrupt:
            about["interrupted"] = True
        if options.save:
            report.save(options.save, about, race.results)
    latest = {suite: results for about, results in runs for suite in about["suites"]}
    measured = [(table, latest[table.suite]) for table in tables if table.suite in latest]
    print(*report.markdown(measured), "", *summary.lines(measured), sep="\n")
    if options.report:
        summary.write(options.report, measured, [about for about, _ in runs])
    return int(report.went_wrong(measured) or any("interrupted" in about for about, _ in runs))


if __name__ == "__main__":
    sys.exit(main())
