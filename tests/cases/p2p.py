"""Blocking point to point."""

import numpy as np

from harness.chapter import MPI, case


@case
def ring(comm):
    data = np.full(3, comm.rank)
    comm.Sendrecv_replace(data, (comm.rank + 1) % comm.size, source=MPI.ANY_SOURCE)
    return data
