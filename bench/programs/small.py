"""A small program, whose whole run is timed."""

import numpy as np
from numba import njit

import numba_ep as ep


@njit(cache=True)
def ring(comm, n):
    """Pass an array to the right, and sum what arrived."""
    mine, left = np.full(n, float(comm.rank)), np.empty(n)
    comm.Sendrecv(mine, (comm.rank + 1) % comm.size, 0, left, (comm.rank - 1) % comm.size)
    return comm.allreduce(left.sum())


assert ep.run(ring, 1000, endpoints=2) == [1000.0, 1000.0]
