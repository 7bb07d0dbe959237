"""py-pde's MPI solver on a diffusion problem. It prints its time for a step."""

import numpy as np
import pde
from mpi4py import MPI
from outcomes import record_array, report
from pde.trackers.base import TrackerBase

STEPS = 2000
grid = pde.UnitGrid([64, 64], periodic=[True, False])
start = pde.ScalarField.random_uniform(grid, rng=np.random.default_rng(0))
times = []


class Clock(TrackerBase):
    def handle(self, field, t):
        times.append(MPI.Wtime())


end = pde.DiffusionPDE(0.1).solve(
    start, t_range=5 * STEPS, dt=1.0, adaptive=False, solver="explicit_mpi", backend="numba_mpi",
    tracker=Clock(STEPS),
)  # fmt: skip
if MPI.COMM_WORLD.rank == 0:
    record_array("diffusion", end.data)
report(np.diff(times), STEPS)
