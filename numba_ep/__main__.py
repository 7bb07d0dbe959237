"""`python -m numba_ep`: the command line."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from numba_ep.commands import info, precompile, report
from numba_ep.launcher import command as launcher


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m numba_ep")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, function in ("info", info.show), ("compile", precompile.fill_cache):
        commands.add_parser(name, help=function.__doc__).set_defaults(command=function)
    command = commands.add_parser("report", help=report.show.__doc__)
    command.set_defaults(command=report.show)
    command.add_argument("file", type=Path, help="what NUMBA_EP_TRACE named")
    command.add_argument("--timeline", type=Path, metavar="IMAGE", help="draw every call")
    command.add_argument("--traffic", type=Path, metavar="IMAGE", help="draw the bytes sent")
    command.add_argument(
        "--between", type=float, nargs=2, metavar=("FROM", "TO"),
        help="draw only this part of the timeline, in seconds since the first call",
    )  # fmt: skip
    command = commands.add_parser("run", help=launcher.run.__doc__, allow_abbrev=False)
    command.set_defaults(command=launcher.run)
    launcher.add_arguments(command)
    return parser


def main() -> None:
    """Run the command that the arguments name. This is also the program `numba-ep`."""
    options = vars(_parser().parse_args())
    sys.exit(options.pop("command")(**options))


if __name__ == "__main__":
    main()
