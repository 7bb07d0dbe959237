"""The least that a program with Numba and mpi4py does; its whole run is timed."""

from mpi4py import MPI
from numba import njit


@njit(cache=True)
def successor(x):
    """One line to load from the cache."""
    return x + 1


assert successor(MPI.COMM_WORLD.rank) == 1
