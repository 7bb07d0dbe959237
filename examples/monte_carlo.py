"""Photons in an absorbing slab, with the batches handed out by a counter in a window.

An endpoint that is free takes the next batch with Fetch_and_op, so nobody waits for the slowest.
Each batch has a random stream of its own: the tallies do not depend on who ran it.
"""

import numpy as np
from numba import njit

import numba_ep as ep

BATCHES, PHOTONS = 200, 5000
LAYERS, THICKNESS = 10, 2.0  # in mean free paths


@njit(cache=True)
def run_batch(seed, tallies):
    """Counts where photons stop. The last tally is of those that get through."""
    np.random.seed(seed)  # in compiled code, each thread has its own generator
    for _ in range(PHOTONS):
        direction = np.sqrt(np.random.random())  # cosine to the normal, for diffuse light
        depth = direction * np.random.exponential()
        tallies[min(int(depth / THICKNESS * LAYERS), LAYERS)] += 1


@njit(cache=True)
def simulate(comm, seeds):
    counter = ep.Win.Allocate(8 if comm.rank == 0 else 0, 8, comm=comm)
    if comm.rank == 0:
        counter.Lock(0)
        counter.Put(np.zeros(1, np.int64), 0)
        counter.Unlock(0)
    comm.Barrier()

    tallies = np.zeros(LAYERS + 1, np.int64)
    one, batch = np.ones(1, np.int64), np.zeros(1, np.int64)
    counter.Lock_all()
    while True:
        counter.Fetch_and_op(one, batch, 0)
        counter.Flush(0)
        if batch[0] >= len(seeds):
            break
        run_batch(seeds[batch[0]], tallies)
    counter.Unlock_all()
    counter.Free()

    comm.Allreduce(ep.IN_PLACE, tallies)
    return comm.rank, comm.size, tallies


if __name__ == "__main__":
    seeds = np.random.SeedSequence(1).generate_state(BATCHES)
    rank, size, tallies = ep.run(simulate, seeds, endpoints=2)[0]
    if rank == 0:
        total = BATCHES * PHOTONS
        cosines = (np.arange(10_000) + 0.5) / 10_000
        exact = np.mean(2 * cosines * np.exp(-THICKNESS / cosines))
        found = tallies[-1] / total
        assert tallies.sum() == total, "every batch runs exactly once"
        assert abs(found - exact) < 4 * np.sqrt(exact / total)
        print(f"{size} ranks: transmission {found:.6f}, exactly {exact:.6f}")
