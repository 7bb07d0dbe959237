"""It has the name of a module of the standard library."""

from mpi4py import MPI

RANK = MPI.COMM_WORLD.rank
