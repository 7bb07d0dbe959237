"""Prints the seconds that a user's function with ten calls takes to compile and run once."""

import time

import numpy as np
from numba import njit

import numba_ep as ep


@njit
def ten_calls(comm, a, b):
    """Talk to itself."""
    request = comm.Irecv(b, 0)
    comm.Send(a, 0)
    request.Wait()
    request = comm.Isend(a, 0)
    comm.Recv(b, 0)
    request.Wait()
    comm.Sendrecv(a, 0, 0, b, 0)
    comm.Barrier()
    comm.Bcast(a)
    comm.Allreduce(a, b)


with ep.create_endpoints(1) as team:
    njit(lambda x: x + 1)(1)  # Numba's own start is not the function's cost.
    start = time.perf_counter()
    ten_calls(team[0], np.zeros(4), np.zeros(4))
    print(time.perf_counter() - start)
