"""`info`: what a program would run on, if it were launched in the same way."""

from __future__ import annotations

import itertools
import os
import platform

import mpi4py
import numba
import numpy as np
from mpi4py import MPI

import numba_ep
from numba_ep.commands.tables import print_table, size
from numba_ep.jit import cache
from numba_ep.launch.checks import launch_problems
from numba_ep.launch.placement import allowance, fair_share

_THREAD_LEVELS = ("SINGLE", "FUNNELED", "SERIALIZED", "MULTIPLE")


def _ranges(cores: frozenset[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(cores)), lambda pair: pair[1] - pair[0])
    spans = ([core for _, core in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _threading_layer() -> str:
    try:
        threads = numba.get_num_threads()  # which starts the layer
    except ValueError as error:
        return f"none: {str(error).splitlines()[0]}"
    return f"{numba.threading_layer()}, {threads} threads"


def _cache() -> str:
    folder = cache.directory()
    if folder is None:
        return "none, as no directory is writable; set NUMBA_CACHE_DIR"
    sizes = [path.stat().st_size for path in folder.glob("*.unit")]
    return f"{folder} ({len(sizes)} units, {size(sum(sizes))})"


def _facts() -> list[tuple[str, str]]:
    library, version = MPI.get_vendor()
    level = next(n for n in _THREAD_LEVELS if getattr(MPI, f"THREAD_{n}") == MPI.Query_thread())
    settings = [f"{k}={v}" for k, v in sorted(os.environ.items()) if k.startswith("NUMBA_")]
    return [
        ("Python", f"{platform.python_version()} on {platform.machine()}"),
        *((m.__name__, m.__version__) for m in (numba_ep, numba, np, mpi4py)),
        ("MPI library", f"{library} {'.'.join(map(str, version))}"),
        ("thread level", f"THREAD_{level}"),
        ("threading layer", _threading_layer()),
        ("cache", _cache()),
        ("settings", " ".join(settings) or "none"),
    ]


def show() -> None:
    """Show the versions, each process's cores and endpoints, and what is wrong with the launch."""
    world, mine = MPI.COMM_WORLD, allowance()
    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    count = fair_share(mine, machine.allgather(mine))
    machine.Free()
    rows = world.gather((world.rank, MPI.Get_processor_name(), _ranges(mine.cores), count))
    problems = world.gather(launch_problems())
    if rows is None or problems is None:
        return
    print_table(_facts(), "<<")
    print()
    print_table([("process", "machine", "cores", "endpoints"), *rows], "><<>")
    print()
    for problem in dict.fromkeys(itertools.chain(*problems)):
        print(f"Problem: {problem}.")
    if not any(problems):
        print("No problem was found with the launch.")
