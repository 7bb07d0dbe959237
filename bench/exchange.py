"""A kernel in numba-mpi's own spelling, which runs on numba-mpi and on `numba_ep.numba_mpi`."""

import importlib

from bench.library import LIBRARY, begin, now

mpi = importlib.import_module("numba_ep.numba_mpi" if LIBRARY == "numba_ep" else "numba_mpi")


def exchange(comm, a, b, n):
    """Two ranks swap an array."""
    peer = 1 - mpi.rank()
    start = begin(comm)
    for _ in range(n):
        _, receiving = mpi.irecv(b, peer, 0)
        _, sending = mpi.isend(a, peer, 0)
        mpi.wait(receiving)
        mpi.wait(sending)
    return now() - start
