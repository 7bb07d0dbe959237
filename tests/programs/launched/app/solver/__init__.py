"""A package that makes a collective call while it is imported."""

from mpi4py.MPI import COMM_WORLD

TOTAL = COMM_WORLD.allreduce(COMM_WORLD.rank)
