"""Heat in a square plate with one hot edge, solved by the threads of a prange loop.

    python examples/heat.py
    mpiexec -n 2 python examples/heat.py

Every thread is an MPI rank that owns a band of rows and exchanges its edge rows with two others.
"""

import numpy as np
from numba import njit, prange

import numba_ep as ep

N = 96
TOLERANCE = 1e-4


@njit(cache=True)
def solve(comm, plate):
    """Relaxes this rank's band of `plate` until no cell changes. Returns the number of steps."""
    rank, size = comm.rank, comm.size
    workers = min(size, N)  # ranks beyond the number of rows get none
    first, last = N * min(rank, workers) // workers, N * min(rank + 1, workers) // workers
    above = rank - 1 if 0 < rank < workers else ep.PROC_NULL
    below = rank + 1 if rank + 1 < workers else ep.PROC_NULL

    u = np.zeros((last - first + 2, N + 2))  # the band, and a halo around it
    if rank == 0:
        u[0] = 1.0
    new = u.copy()

    steps, residual = 0, np.inf
    while residual > TOLERANCE:
        comm.Sendrecv(u[1], dest=above, recvbuf=u[-1], source=below)
        comm.Sendrecv(u[-2], dest=below, recvbuf=u[0], source=above)
        change = 0.0
        for i in range(1, len(u) - 1):
            for j in range(1, N + 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
                change = max(change, abs(new[i, j] - u[i, j]))
        u, new = new, u
        residual = comm.allreduce(change, op=ep.MAX)
        steps += 1

    plate[first:last] = u[1:-1, 1:-1]
    comm.Allreduce(ep.IN_PLACE, plate)
    return steps


@njit(parallel=True, cache=True)
def solve_on(team, plates, steps):
    for i in prange(len(team)):
        steps[i] = solve(team[i], plates[i])


def solve_serially():
    u = np.zeros((N + 2, N + 2))
    u[0] = 1.0
    steps, residual = 0, np.inf
    while residual > TOLERANCE:
        new = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        residual = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        steps += 1
    return u[1:-1, 1:-1], steps


if __name__ == "__main__":
    with ep.create_endpoints() as team:
        plates, steps = np.zeros((len(team), N, N)), np.zeros(len(team), np.int64)
        solve_on(team, plates, steps)
        rank, size = team[0].rank, team[0].size
    if rank == 0:
        expected, expected_steps = solve_serially()
        assert steps[0] == expected_steps and np.array_equal(plates[0], expected)
        print(f"{size} ranks: mean temperature {plates[0].mean():.6f} after {steps[0]} steps")
        print("This is the serial answer.")
