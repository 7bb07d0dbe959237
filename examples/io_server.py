"""Compiled clients accumulate a density into the window of an I/O server, which writes it out.

Rank 0 is the server, and runs plain Python. Under mpiexec it has the first process to itself,
and every other process holds three clients. Clients compute the next frame while it writes.
"""

import tempfile
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numba import njit

import numba_ep as ep

CELLS, PARTICLES, FRAMES = 32, 9600, 5


@njit(cache=True)
def client(comm, window):
    cells = np.arange(comm.rank - 1, PARTICLES, comm.size - 1) ** 2 % CELLS
    for _ in range(FRAMES):
        cells = (cells + 1) % CELLS  # every particle drifts by a cell
        density = np.bincount(cells, minlength=CELLS)
        window.Fence()
        window.Accumulate(density, 0, op=ep.SUM)
        window.Fence()


def server(window, folder):
    density = np.frombuffer(window.tomemory(), np.int64)
    for frame in range(FRAMES):
        density[:] = 0
        window.Fence()
        window.Fence()  # the clients accumulate between these two
        np.save(folder / f"density{frame}.npy", density)


def check(folder):
    start = np.bincount(np.arange(PARTICLES) ** 2 % CELLS, minlength=CELLS)
    for frame in range(FRAMES):
        density = np.load(folder / f"density{frame}.npy")
        assert np.array_equal(density, np.roll(start, frame + 1))
    return density.sum()


def main(comm):
    window = ep.Win.Allocate(8 * CELLS if comm.rank == 0 else 0, 8, comm=comm)
    if comm.rank == 0:
        with tempfile.TemporaryDirectory() as folder:
            server(window, Path(folder))
            total = check(Path(folder))
        print(f"{comm.size} ranks: wrote {FRAMES} frames of {total} particles")
    else:
        client(comm, window)
    window.Free()


if __name__ == "__main__":
    if MPI.COMM_WORLD.size == 1:
        ep.run(main, endpoints=4)
    else:
        ep.run(main, endpoints=1 if MPI.COMM_WORLD.rank == 0 else 3)
