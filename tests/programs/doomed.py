"""Works for ever, until a test cuts a link or kills a process. `doomed.py COUNT...`

Each process keeps its errors in a file of its own, since mpiexec may be out of reach.
"""

import os
import sys
from pathlib import Path

import numpy as np
from mpi4py.MPI import COMM_WORLD

import numba_ep as ep


def work(comm):
    window, large = ep.Win.Allocate(8, comm=comm), np.ones(8192)
    right = (comm.rank + 1) % comm.size
    window.Fence()
    while True:
        window.Put(large[:1], (comm.rank + 3) % comm.size)
        window.Fence()
        comm.Allreduce(ep.IN_PLACE, large[:1], ep.MAX)
        comm.Sendrecv_replace(large, right)
        comm.Bcast(large)
        yield


def once_then_for_ever(comm, is_patient):
    for _ in work(comm):
        if is_patient:
            return
        Path(f"running.{COMM_WORLD.rank}.{os.getpid()}").touch()


os.dup2(os.open(f"errors.{COMM_WORLD.rank}", os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
count = int(sys.argv[1 + COMM_WORLD.rank])
ep.run(once_then_for_ever, True, endpoints=count)  # compiling would outlast the timeout
ep.run(once_then_for_ever, False, endpoints=count, timeout=4)
