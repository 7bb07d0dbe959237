"""Programs whose time goes into computing, with a load that is even or that moves between ranks.

On endpoints the heavy kernels have `parallel=True`, so a rank that waits helps. The peers are
processes of one thread, and run the same kernels compiled serially. As in `applications`,
`NAME_state` makes a rank's arrays, and `NAME` leaves a checksum in `total[0]`.
"""

import numpy as np
from numba import njit, prange
from numba.extending import register_jitable

from bench.library import LIBRARY, begin, now

ITEMS_PER_MICROSECOND = 40  # about, on one core
HOT_SHARE = 0.9
SUBSTEPS, DT, SPEED = 10, 5e-4, 1.0  # so that the well goes round in 200 steps
DEPTH, SHARPNESS = 0.5, 20.0

heavy = njit(nogil=True, parallel=LIBRARY == "numba_ep", cache=LIBRARY == "numba_ep")


# A loop and an Allreduce. The size is about the microseconds of the busiest rank's loop.


@heavy
def _relax(values):
    total = 0.0
    for i in prange(len(values)):
        values[i] = np.exp(-np.sin(values[i]))
        total += values[i]
    return total


def even_load_state(microseconds: int, rank: int, ranks: int) -> tuple:
    """As many items as a rank ever works on."""
    return (np.random.default_rng(rank).random(microseconds * ITEMS_PER_MICROSECOND),)


moving_load_state = even_load_state


@register_jitable
def _steps(comm, values, others, total, n):
    mine = np.empty(1)
    start = begin(comm)
    for step in range(n):
        mine[0] = _relax(values if step % comm.size == comm.rank else values[:others])
        comm.Allreduce(mine, total)
    return now() - start


def even_load(comm, values, total, n):
    """Every rank has the same work."""
    return _steps(comm, values, len(values), total, n)


def moving_load(comm, values, total, n):
    """One rank has nine tenths of two ranks' work, and it is the next rank at each step."""
    return _steps(comm, values, round(len(values) * (1 - HOT_SHARE) / HOT_SHARE), total, n)


# The particles of examples/particles.py, with compiled migration. The size is their number.


@register_jitable
def _potential_and_force(x, time):
    angle = 2 * np.pi * (x - SPEED * time)
    potential = -DEPTH * np.exp(SHARPNESS * (np.cos(angle) - 1))
    return potential, 2 * np.pi * SHARPNESS * np.sin(angle) * potential


@heavy
def _push(rows, time):
    energy = 0.0
    for i in prange(len(rows)):
        x, v = rows[i, 0], rows[i, 1]
        for substep in range(SUBSTEPS):
            x += 0.5 * DT * v
            v += DT * _potential_and_force(x, time + (substep + 0.5) * DT)[1]
            x += 0.5 * DT * v
        rows[i, 0], rows[i, 1] = x, v
        energy += 0.5 * (v - SPEED) ** 2 + _potential_and_force(x, time + SUBSTEPS * DT)[0]
    return energy


@register_jitable
def _migrate(comm, rows, count, leaving):
    """Pass on those that have left this rank's arc, which is always forwards. Return the count."""
    counts, kept = np.zeros(2, np.int64), 0
    for i in range(count):
        x, v = rows[i, 0], rows[i, 1]
        if int((x - np.floor(x)) * comm.size) == comm.rank:
            rows[kept, 0], rows[kept, 1] = x, v
            kept += 1
        else:
            leaving[counts[0], 0], leaving[counts[0], 1] = x, v
            counts[0] += 1
    ahead, behind = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    comm.Sendrecv(counts[:1], ahead, 0, counts[1:], behind, 0)
    comm.Sendrecv(leaving[: counts[0]], ahead, 1, rows[kept : kept + counts[1]], behind, 1)
    return kept + counts[1]


def hot_spot_state(count: int, rank: int, ranks: int) -> tuple:
    """Room for all particles and for those that leave; this rank's number, and the steps so far."""
    random = np.random.default_rng(1)
    everyone = random.normal((0, SPEED), (0.01, 0.1), (count, 2))
    everyone[::10, 0] = random.random(len(everyone[::10]))  # a tenth are spread over the ring
    mine, rows = everyone[(everyone[:, 0] % 1 * ranks).astype(int) == rank], np.zeros((count, 2))
    rows[: len(mine)] = mine
    return rows, rows.copy(), np.array([len(mine), 0])


def hot_spot(comm, rows, leaving, progress, total, n):
    """Push, sum the energy, and migrate."""
    energy = np.empty(1)
    start = begin(comm)
    for _ in range(n):
        energy[0] = _push(rows[: progress[0]], progress[1] * SUBSTEPS * DT)
        comm.Allreduce(energy, total)
        progress[0] = _migrate(comm, rows, progress[0], leaving)
        progress[1] += 1
    return now() - start
