"""The `run` command's arguments."""

from __future__ import annotations

import argparse
import os
import sys

from numba_ep import errors
from numba_ep.launcher.job import Job
from numba_ep.launcher.program import Script, show


def _count(text: str) -> int | None:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"must be a positive number or `auto`, not {text!r}")
    return None if text == "auto" else int(text)


def _packages(text: str) -> list[str]:
    names = text.split(",")
    if not all(name.isidentifier() for name in names):
        raise argparse.ArgumentTypeError(f"must name top-level modules or packages, not {text!r}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Describe the command line. All that follows the program is the program's own."""
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | -c CODE) [arguments]"
    parser.add_argument(
        "-n", dest="count", type=_count, default=1, metavar="N",
        help="the ranks in each process (default: 1), or `auto` for its share of the cores",
    )  # fmt: skip
    for option, text in ("private", "give each rank a copy of"), ("shared", "have all ranks share"):
        parser.add_argument(
            f"--{option}", action="extend", type=_packages, default=[], metavar="NAME",
            help=f"{text} this package",
        )  # fmt: skip
    parser.add_argument("--tag-output", action="store_true", help="start each line with its rank")
    rest = argparse.REMAINDER
    parser.add_argument("-m", dest="module", nargs=rest, help="run a module, as python -m does")
    parser.add_argument("-c", dest="code", nargs=rest, help="run this code, as python -c does")
    parser.add_argument("script", nargs=rest, help="the program, and its arguments")


def _find(script: list[str], module: list[str] | None, code: list[str] | None) -> Script:
    # argparse leaves what follows a `--` to the positional argument.
    if module:
        return Script(["-m", *module[1:], *script], os.getcwd(), module=module[0])
    if code:
        compiled = compile(code[0], "<string>", "exec", dont_inherit=True)
        return Script(["-c", *code[1:], *script], "", compiled)
    return Script.from_path(script[1:] if script[0] == "--" else script)


def run(
    count: int | None, private: list[str], shared: list[str], tag_output: bool,
    script: list[str], module: list[str] | None, code: list[str] | None,
) -> int:  # fmt: skip
    """Run an mpi4py or numba-mpi program, unchanged, with endpoints as its ranks."""
    if script in ([], ["--"]) and not module and not code:
        return _refuse("name a script, or a module with -m")
    if both := set(private) & set(shared):
        return _refuse(f"{min(both)} cannot be both --private and --shared")
    try:
        job = Job(_find(script, module, code), count, tag_output)
    except SyntaxError as error:
        show(error)
        return 1
    except OSError as error:
        return _refuse(f"can't open file {error.filename!r}: {error.strerror}")
    except errors.Exception as error:
        return _refuse(str(error))
    return job.run(private, shared)


def _refuse(text: str) -> int:
    print(f"numba_ep run: {text}", file=sys.stderr)
    return 2
