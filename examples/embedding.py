"""Adding MPI to a Numba code whose solver cannot be changed.

The solver calls a boundary callback with a fixed signature, so no communicator can be passed
down. The prange loop takes `team[i]`, and the callback finds that endpoint with `ep.current()`.
"""

import numpy as np
from numba import cfunc, njit, prange

import numba_ep as ep

CELLS = 200  # in each block

# The existing code: diffusion in one block, whose state is a record.

BLOCK = np.dtype([("alpha", "f8"), ("steps", "i8"), ("u", "f8", (CELLS + 2,))])


@njit(cache=True)
def advance(block, boundary, steps):
    u = block["u"][:]
    for _ in range(steps):
        boundary(u)
        u[1:-1] += block["alpha"] * (u[:-2] - 2 * u[1:-1] + u[2:])
        block["steps"] += 1


# What is new: a boundary condition that joins the blocks of all processes into a ring.


@cfunc("void(float64[::1])", cache=True)
def exchange_halos(u):
    comm = ep.current()
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    comm.Sendrecv(u[1:2], dest=left, recvbuf=u[-1:], source=right)
    comm.Sendrecv(u[-2:-1], dest=right, recvbuf=u[:1], source=left)


@njit(parallel=True, cache=True)
def advance_all(team, blocks, boundary, steps):
    for i in prange(len(team)):
        comm = team[i]  # from here on, this thread's ep.current()
        advance(blocks[comm.local_rank], boundary, steps)


if __name__ == "__main__":
    with ep.create_endpoints() as team:
        first, size = team[0].rank, team[0].size
        cells = np.arange(first * CELLS, (first + len(team)) * CELLS).reshape(-1, CELLS)
        wave = np.cos(2 * np.pi * cells / 40)
        blocks = np.zeros(len(team), BLOCK)
        blocks["alpha"], blocks["u"][:, 1:-1] = 0.25, wave
        for _ in range(4):  # endpoints outlive a parallel region
            advance_all(team, blocks, exchange_halos, 50)

    amplitude = np.cos(np.pi / 40) ** (2 * 200)
    assert np.all(blocks["steps"] == 200)
    assert np.allclose(blocks["u"][:, 1:-1], amplitude * wave, rtol=0, atol=1e-12)
    if first == 0:
        print(f"{size} ranks: amplitude {blocks['u'][:, 1:-1].max():.6f} after 200 steps")
