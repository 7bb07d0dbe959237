"""PyMPDATA-MPI's scenarios, from PyMPDATA's source folder. It prints their times for a step.

Each argument names a scenario, a number of threads and a number of steps, as in `Cartesian:2:10`.
"""

import sys

import numba
import numpy as np
import scenarios_mpi
from mpi4py import MPI
from outcomes import record_array, report
from PyMPDATA import Options
from PyMPDATA.impl.enumerations import OUTER
from PyMPDATA_MPI.domain_decomposition import subdomain

GRID = 64, 32
OPTIONS = {"ShallowWater": {"n_iters": 2, "nonoscillatory": True, "infinite_gauge": True}}
comm = MPI.COMM_WORLD

for argument in sys.argv[1:] or ["Cartesian:1:20", "Cartesian:2:20", "ShallowWater:1:4"]:
    name, threads, steps = argument.split(":")
    numba.set_num_threads(int(threads))
    scenario = getattr(scenarios_mpi, f"{name}Scenario")(
        mpdata_options=Options(**OPTIONS.get(name, {"n_iters": 1})), n_threads=int(threads),
        grid=GRID, rank=comm.rank, size=comm.size, mpi_dim=OUTER,
        courant_field_multiplier=(0.5, 0.25),
    )  # fmt: skip
    part = slice(*subdomain(GRID[OUTER], comm.rank, comm.size))
    result, times = np.zeros((*GRID, 1)), []
    for _ in range(5):
        start = MPI.Wtime()
        scenario.advance(result, [int(steps)], part)
        times.append(MPI.Wtime() - start)
    assert np.isfinite(result).all() and result[part].any()
    whole = comm.allreduce(result)  # which is the same for any number of ranks
    if comm.rank == 0:
        record_array(name, whole)
    report(times, int(steps))
