"""An mpi4py program, ported line by line. The comments show every line that changed.

It sums the potential energy of charges on a circle, by passing blocks of them around a ring.
"""

import numpy as np
from numba import njit  # new

import numba_ep as MPI  # was: from mpi4py import MPI

PER_RANK = 240


@njit(cache=True)  # new, and optional
def energy(comm):
    rank, size = comm.Get_rank(), comm.Get_size()
    count = PER_RANK * size
    mine = np.exp(2j * np.pi * np.arange(rank, count, size) / count)

    visitors, total = mine.copy(), 0.0
    for hop in range(size):
        for i in range(PER_RANK):
            for j in range(PER_RANK):
                if hop > 0 or i != j:
                    total += 0.5 / abs(mine[i] - visitors[j])
        comm.Sendrecv_replace(visitors, dest=(rank + 1) % size, source=(rank - 1) % size)
    return comm.allreduce(total, op=MPI.SUM)


def main(comm):
    found = energy(comm)
    if comm.Get_rank() == 0:
        count = PER_RANK * comm.Get_size()
        exact = count / 4 * np.sum(1 / np.sin(np.pi * np.arange(1, count) / count))
        assert np.isclose(found, exact, rtol=1e-10)
        print(f"{comm.Get_size()} ranks: energy {found:.3f} of {count} charges")


if __name__ == "__main__":
    MPI.run(main, endpoints=2)  # was: main(MPI.COMM_WORLD)
