"""Particles on a ring, most of them trapped in a well that travels round it.

Each rank owns an arc of the ring, so whichever rank has the well has most of the work. Nothing here
balances that load. But `push` is an ordinary parallel kernel, so the ranks that wait for the busy
one run pieces of its loop.
"""

import numpy as np
from numba import njit, prange

import numba_ep as ep

PARTICLES, STEPS, SUBSTEPS = 20_000, 200, 10
DT, SPEED = 5e-4, 1.0  # so that the well goes round once
DEPTH, SHARPNESS = 0.5, 20.0


@njit(cache=True)
def potential_and_force(x, time):
    angle = 2 * np.pi * (x - SPEED * time)
    potential = -DEPTH * np.exp(SHARPNESS * (np.cos(angle) - 1))
    return potential, 2 * np.pi * SHARPNESS * np.sin(angle) * potential


@njit(cache=True, parallel=True)
def push(particles, time):
    """Advances each row (position, velocity), and returns the energy in the well's frame."""
    energy = 0.0
    for i in prange(len(particles)):
        x, v = particles[i, 0], particles[i, 1]
        for substep in range(SUBSTEPS):
            x += 0.5 * DT * v
            v += DT * potential_and_force(x, time + (substep + 0.5) * DT)[1]
            x += 0.5 * DT * v
        particles[i, 0], particles[i, 1] = x, v
        energy += 0.5 * (v - SPEED) ** 2 + potential_and_force(x, time + SUBSTEPS * DT)[0]
    return energy


def migrate(comm, particles):
    """Sends each particle to the rank whose arc it is on now."""
    owners = (particles[:, 0] % 1 * comm.size).astype(int) % comm.size
    return np.concatenate(comm.alltoall([particles[owners == rank] for rank in range(comm.size)]))


def simulate(comm):
    random = np.random.default_rng(1)
    everyone = random.normal((0, SPEED), (0.01, 0.1), (PARTICLES, 2))
    everyone[::10, 0] = random.random(PARTICLES // 10)  # a tenth are spread over the ring
    particles = migrate(comm, everyone[comm.rank :: comm.size])
    energies, most = [], 0
    for step in range(STEPS):
        energies.append(comm.allreduce(push(particles, step * SUBSTEPS * DT)) / PARTICLES)
        particles = migrate(comm, particles)
        most = max(most, len(particles))

    assert comm.allreduce(len(particles)) == PARTICLES
    assert np.ptp(energies) < 1e-4, "the energy is conserved"
    assert most > 0.8 * PARTICLES, "the hot spot has visited every rank"
    if comm.rank == 0:
        print(f"{comm.size} ranks: energy {energies[-1]:.4f} for each particle")


if __name__ == "__main__":
    ep.run(simulate, endpoints=2)
