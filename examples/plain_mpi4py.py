"""A program for mpi4py that knows nothing of numba_ep. It integrates 4 / (1 + x**2) to find pi.

mpiexec -n 4 python examples/plain_mpi4py.py
python -m numba_ep run -n 4 examples/plain_mpi4py.py
"""

import numpy as np
from mpi4py import MPI

STEPS = 1_000_000
comm = MPI.COMM_WORLD
x = (np.arange(comm.rank, STEPS, comm.size) + 0.5) / STEPS
pi = comm.reduce(np.sum(4 / (1 + x**2)) / STEPS)
if comm.rank == 0:
    print(f"{comm.size} ranks: pi is about {pi:.10f}")
