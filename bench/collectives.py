"""Kernels for every collective in its three forms: `bcast`, `ibcast` and `bcast_init`.

Numba cannot choose a method by name, and a call per iteration would be timed too, so each kernel
is made from one template, as the C peer's are from one macro.
"""

from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from bench.library import MPI, begin, now
from bench.rows import COLLECTIVES

TEMPLATE = """
def {name}(comm, a, b, n):
    count = a.size // comm.size
    a_block, b_block = a[:count], b[:count]
    {prepare}
    start = begin(comm)
    for _ in range(n):
        {step}
    seconds = now() - start
    {finish}
    return seconds
"""


@register_jitable
def _even_blocks(ranks, count):
    counts, displs = np.empty(ranks, np.int64), np.empty(ranks, np.int64)
    for rank in range(ranks):
        counts[rank], displs[rank] = count, rank * count
    return counts, displs


def kernel(name: str) -> Callable | None:
    """The kernel of that name, or None if it is not a collective's."""
    base = name.removeprefix("i").removesuffix("_init")
    if base not in COLLECTIVES:
        return None
    arguments, prepare, finish = COLLECTIVES[base], [], []
    if "counts" in arguments:
        prepare.append("counts, displs = _even_blocks(comm.size, count)")
    if "types" in arguments:
        prepare.append("starts, types = 8 * displs, [MPI.DOUBLE for _ in counts]")
    comm = "comm"
    if base.startswith("neighbor"):
        comm = "circle"
        prepare.append("circle = comm.Create_cart((comm.size,), (True,))")
        finish.append("circle.Free()")
    step = f"{comm}.{name.capitalize()}({arguments})"
    if name.endswith("_init"):
        prepare.append(f"request = {step}")
        finish.insert(0, "request.Free()")
        step = "request.Start(); request.Wait()"
    elif name != base:
        step += ".Wait()"
    source = TEMPLATE.format(
        name=name, prepare="; ".join(prepare), step=step, finish="; ".join(finish)
    )
    scope = {"__name__": __name__, "MPI": MPI, "begin": begin, "now": now}
    scope["_even_blocks"] = _even_blocks
    exec(compile(source, __file__, "exec"), scope)  # Numba caches only what claims a real file.
    return scope[name]


def on_grid(kernel: Callable) -> Callable:
    """The same kernel on a Cartesian communicator."""

    def run(comm, *arguments):
        circle = comm.Create_cart((comm.size,), (True,))
        seconds = kernel(circle, *arguments)
        circle.Free()
        return seconds

    return run
