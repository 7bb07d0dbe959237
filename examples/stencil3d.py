"""Diffusion in a periodic cube, on a Cartesian grid of endpoints.

The faces of each block are strided views, which are sent and received as they are: there is no
packing and no derived datatype. A product of sines decays at a rate that is known exactly.
"""

import numpy as np
from numba import njit

import numba_ep as ep

N, STEPS, ALPHA = 24, 50, 0.1


@njit(cache=True)
def exchange(grid, axis, u):
    """Fills the two halo faces across the first axis of `u`, which is `axis` of the grid."""
    before, after = grid.Shift(axis, 1)
    grid.Sendrecv(u[-2, 1:-1, 1:-1], dest=after, recvbuf=u[0, 1:-1, 1:-1], source=before)
    grid.Sendrecv(u[1, 1:-1, 1:-1], dest=before, recvbuf=u[-1, 1:-1, 1:-1], source=after)


@njit(cache=True)
def sine(coordinate, blocks):
    """This block's part of one period along an axis, with a halo cell at each end."""
    cells = np.arange(N * coordinate // blocks - 1, N * (coordinate + 1) // blocks + 1)
    return np.sin(2 * np.pi * cells / N)


@njit(cache=True)
def diffuse(comm):
    dims = ep.Compute_dims(comm.size, 3)
    grid = comm.Create_cart(dims, periods=(True, True, True))
    coords = grid.Get_coords(grid.rank)
    x, y, z = sine(coords[0], dims[0]), sine(coords[1], dims[1]), sine(coords[2], dims[2])
    start = x.reshape(-1, 1, 1) * y.reshape(-1, 1) * z

    u, new = start.copy(), start.copy()
    for _ in range(STEPS):
        exchange(grid, 0, u.transpose(0, 1, 2))
        exchange(grid, 1, u.transpose(1, 0, 2))
        exchange(grid, 2, u.transpose(2, 0, 1))
        for i in range(1, len(x) - 1):
            for j in range(1, len(y) - 1):
                for k in range(1, len(z) - 1):
                    around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    around += u[i, j, k - 1] + u[i, j, k + 1]
                    new[i, j, k] = u[i, j, k] + ALPHA * (around - 6 * u[i, j, k])
        u, new = new, u

    decay = (1 - 12 * ALPHA * np.sin(np.pi / N) ** 2) ** STEPS
    error = np.abs(u - decay * start)[1:-1, 1:-1, 1:-1].max()
    peak = grid.allreduce(u[1:-1, 1:-1, 1:-1].max(), op=ep.MAX)
    error = grid.allreduce(error, op=ep.MAX)
    grid.Free()
    return comm.rank, dims, peak, error


if __name__ == "__main__":
    rank, dims, peak, error = ep.run(diffuse, endpoints=4)[0]
    assert error < 1e-12
    if rank == 0:
        print(f"{' x '.join(map(str, dims))} ranks: amplitude {peak:.6f}, error {error:.1e}")
