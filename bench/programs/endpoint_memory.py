"""Prints the bytes of memory that one more endpoint takes, once it has sent and received."""

import numpy as np
import psutil

import numba_ep as ep

FEW, MANY, MESSAGES = 2, 66, 256


def footprint(comm):
    """Exchange messages with the neighbours, and measure the process."""
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    a, b = np.zeros(128), np.zeros(128)
    for _ in range(MESSAGES):
        comm.Sendrecv(a, right, 0, b, left)
    comm.Barrier()
    size = psutil.Process().memory_full_info().pss if comm.rank == 0 else 0
    comm.Barrier()
    return size


few, many = (ep.run(footprint, endpoints=count)[0] for count in (FEW, MANY))
print((many - few) / (MANY - FEW))
