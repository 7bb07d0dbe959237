"""Three whole applications, each on ranks and as plain fork-join `prange` loops.

Everybody runs the same compiled compute kernels on the same global problem. `NAME_state` makes a
rank's arrays; `NAME` and `NAME_fork_join` take n steps, return the seconds, and leave in
`total[0]` a global figure that depends on every step, which is the checksum.
"""

import math

import numpy as np
from numba import njit, prange
from numba.extending import register_jitable

from bench.library import begin, now

THREADS = 2
RESTART = 32  # CG starts again this often, so that it never converges into denormal numbers
PARTICLES = 16384

compute = njit(cache=True, nogil=True, fastmath=True)


@register_jitable
def _share(count, part, parts):
    return count * part // parts, count * (part + 1) // parts


def _tile(edge: int, rank: int, ranks: int) -> np.ndarray:
    """This rank's rows of a random square, inside a halo of zeros."""
    first, last = _share(edge, rank, ranks)
    return np.pad(np.random.default_rng(0).random((edge, edge))[first:last], 1)


@register_jitable
def _exchange(comm, u):
    """Fill the halo rows of a grid that is periodic in its first axis."""
    below, above = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    comm.Sendrecv(u[-2], below, 0, u[0], above, 0)
    comm.Sendrecv(u[1], above, 1, u[-1], below, 1)


@compute
def _wrap(u):
    for j in range(u.shape[1]):
        u[0, j], u[-1, j] = u[-2, j], u[1, j]


@register_jitable
def _strip(u, part):
    """One thread's rows of u, with the rows around them."""
    first, last = _share(len(u) - 2, part, THREADS)
    return u[first : last + 2]


# A 2-D Jacobi stencil with a residual each step. The size is the grid's edge.


@compute
def _sweep(u, new):
    residual = 0.0
    for i in range(len(u) - 2):
        above, row, below, out = u[i], u[i + 1], u[i + 2], new[i + 1]
        for j in range(len(row) - 2):
            value = 0.25 * (above[j + 1] + below[j + 1] + row[j] + row[j + 2]) + 1e-3
            residual += (value - row[j + 1]) ** 2
            out[j + 1] = value
    return residual


def stencil_state(edge: int, rank: int, ranks: int) -> tuple:
    """The grid and its next value."""
    u = _tile(edge, rank, ranks)
    return u, u.copy()


def stencil(comm, u, new, total, n):
    """Jacobi steps on ranks."""
    mine = np.empty(1)
    start = begin(comm)
    for _ in range(n):
        _exchange(comm, u)
        mine[0] = _sweep(u, new)
        comm.Allreduce(mine, total)
        u, new = new, u
    return now() - start


def stencil_fork_join(u, new, total, n):
    """Jacobi steps with one parallel loop each."""
    start = now()
    for _ in range(n):
        _wrap(u)
        residual = 0.0
        for part in prange(THREADS):
            residual += _sweep(_strip(u, np.int64(part)), _strip(new, np.int64(part)))
        total[0] = residual
        u, new = new, u
    return now() - start


# Conjugate gradients on the 2-D Poisson equation. The size is the number of unknowns.


@compute
def _restart(source, x, r, p):
    norm = 0.0
    for i in range(1, len(x) - 1):
        for j in range(x.shape[1]):
            x[i, j], r[i, j], p[i, j] = 0.0, source[i, j], source[i, j]
            norm += source[i, j] ** 2
    return norm


@compute
def _apply(p, q):
    dot = 0.0
    for i in range(len(p) - 2):
        above, row, below, out = p[i], p[i + 1], p[i + 2], q[i + 1]
        for j in range(len(row) - 2):
            value = 4.0 * row[j + 1] - above[j + 1] - below[j + 1] - row[j] - row[j + 2]
            dot += value * row[j + 1]
            out[j + 1] = value
    return dot


@compute
def _descend(x, r, p, q, alpha):
    x, r, p, q = x[1:-1].ravel(), r[1:-1].ravel(), p[1:-1].ravel(), q[1:-1].ravel()
    norm = 0.0
    for i in range(len(x)):
        x[i] += alpha * p[i]
        r[i] -= alpha * q[i]
        norm += r[i] ** 2
    return norm


@compute
def _redirect(p, r, beta):
    p, r = p[1:-1].ravel(), r[1:-1].ravel()
    for i in range(len(p)):
        p[i] = r[i] + beta * p[i]


def cg_state(unknowns: int, rank: int, ranks: int) -> tuple:
    """The right-hand side, the solution, the residual, the direction and its image."""
    source = _tile(math.isqrt(unknowns), rank, ranks)
    return source, *(np.zeros_like(source) for _ in range(4))


def cg(comm, source, x, r, p, q, total, n):
    """CG iterations on ranks."""
    mine = np.empty(1)
    start = begin(comm)
    for step in range(n):
        if step % RESTART == 0:
            mine[0] = _restart(source, x, r, p)
            comm.Allreduce(mine, total)
        norm = total[0]
        _exchange(comm, p)
        mine[0] = _apply(p, q)
        comm.Allreduce(mine, total)
        mine[0] = _descend(x, r, p, q, norm / total[0])
        comm.Allreduce(mine, total)
        _redirect(p, r, total[0] / norm)
    return now() - start


def cg_fork_join(source, x, r, p, q, total, n):
    """CG iterations with three parallel loops each."""
    start = now()
    for step in range(n):
        if step % RESTART == 0:
            total[0] = _restart(source, x, r, p)
        _wrap(p)
        dot, norm = 0.0, 0.0
        for part in prange(THREADS):
            k = np.int64(part)
            dot += _apply(_strip(p, k), _strip(q, k))
        alpha = total[0] / dot
        for part in prange(THREADS):
            k = np.int64(part)
            norm += _descend(_strip(x, k), _strip(r, k), _strip(p, k), _strip(q, k), alpha)
        beta = norm / total[0]
        for part in prange(THREADS):
            k = np.int64(part)
            _redirect(_strip(p, k), _strip(r, k), beta)
        total[0] = norm
    return now() - start


# A particle-mesh step on a periodic line. The size is the bytes of the mesh, which is summed.


@compute
def _deposit(x, density):
    density[:] = 0.0
    for position in x:
        cell = int(position)
        density[cell] += cell + 1 - position
        density[cell + 1] += position - cell


@compute
def _push(x, v, density):
    length, energy = len(density) - 2.0, 0.0
    for i in range(len(x)):
        cell = int(x[i])
        v[i] = 0.99 * v[i] + 0.01 * (density[cell] - density[cell + 1])
        x[i] += v[i]
        x[i] -= length * np.floor(x[i] / length)
        energy += v[i] ** 2
    return energy


@compute
def _add(first, second, out):
    for i in range(len(out)):
        out[i] = first[i] + second[i]


def particle_mesh_state(size: int, rank: int, ranks: int) -> tuple:
    """Positions, velocities, a private mesh for each thread that shares them, and the sum."""
    cells, mine = size // 8, slice(*_share(PARTICLES, rank, ranks))
    x, v = np.random.default_rng(0).random((2, PARTICLES))
    private = np.zeros((THREADS if ranks == 1 else 1, cells))
    return x[mine] * (cells - 2), v[mine] - 0.5, private, np.zeros(cells)


def particle_mesh(comm, x, v, private, density, total, n):
    """Deposit, sum the mesh over the ranks, and push."""
    energy, mesh = np.empty(1), private[0]
    start = begin(comm)
    for _ in range(n):
        _deposit(x, mesh)
        comm.Allreduce(mesh, density)
        energy[0] = _push(x, v, density)
    seconds = now() - start
    comm.Allreduce(energy, total)
    return seconds


def particle_mesh_fork_join(x, v, private, density, total, n):
    """Deposit, sum the two private meshes, and push: three parallel loops."""
    start = now()
    for _ in range(n):
        for part in prange(THREADS):
            first, last = _share(len(x), np.int64(part), THREADS)
            _deposit(x[first:last], private[part])
        for part in prange(THREADS):
            first, last = _share(len(density), np.int64(part), THREADS)
            _add(private[0, first:last], private[1, first:last], density[first:last])
        energy = 0.0
        for part in prange(THREADS):
            first, last = _share(len(x), np.int64(part), THREADS)
            energy += _push(x[first:last], v[first:last], density)
        total[0] = energy
    return now() - start
