"""Poisson's equation on the unit square by conjugate gradients, without a matrix.

Each endpoint owns a band of rows. The halo travels while the inner rows are computed.
The five-point operator is exact for the solution that is chosen, x(1 - x) y(1 - y).
"""

import numpy as np
from numba import njit

import numba_ep as ep

N = 63
H = 1 / (N + 1)


@njit(cache=True)
def apply_to_row(p, out, i):
    for j in range(1, N + 1):
        out[i, j] = (4 * p[i, j] - p[i - 1, j] - p[i + 1, j] - p[i, j - 1] - p[i, j + 1]) / H**2


@njit(cache=True)
def apply_operator(comm, p, out):
    above = comm.rank - 1 if comm.rank > 0 else ep.PROC_NULL
    below = comm.rank + 1 if comm.rank + 1 < comm.size else ep.PROC_NULL
    halo = [
        comm.Irecv(p[0], source=above),
        comm.Irecv(p[-1], source=below),
        comm.Isend(p[1], dest=above),
        comm.Isend(p[-2], dest=below),
    ]
    for i in range(2, len(p) - 2):
        apply_to_row(p, out, i)
    ep.Request.Waitall(halo)
    apply_to_row(p, out, 1)
    apply_to_row(p, out, len(p) - 2)


@njit(cache=True)
def dot(comm, a, b):
    return comm.allreduce(np.sum(a[1:-1] * b[1:-1]))


@njit(cache=True)
def solve(comm):
    first, last = N * comm.rank // comm.size, N * (comm.rank + 1) // comm.size
    x, y = H * np.arange(first + 1, last + 1).reshape(-1, 1), H * np.arange(1, N + 1)
    u = np.zeros((last - first + 2, N + 2))
    r, q = u.copy(), u.copy()
    r[1:-1, 1:-1] = 2 * (x * (1 - x) + y * (1 - y))
    p = r.copy()

    norm, iterations = dot(comm, r, r), 0
    target = 1e-20 * norm
    while norm > target:
        apply_operator(comm, p, q)
        step = norm / dot(comm, p, q)
        u += step * p
        r -= step * q
        previous, norm = norm, dot(comm, r, r)
        p = r + norm / previous * p
        iterations += 1

    error = np.abs(u[1:-1, 1:-1] - x * (1 - x) * y * (1 - y)).max()
    peak = comm.allreduce(u[1:-1].max(), op=ep.MAX)
    return comm.rank, comm.size, iterations, peak, comm.allreduce(error, op=ep.MAX)


if __name__ == "__main__":
    rank, size, iterations, peak, error = ep.run(solve, endpoints=2)[0]
    assert error < 1e-10
    if rank == 0:
        print(f"{size} ranks: maximum {peak:.6f} after {iterations} iterations, error {error:.1e}")
