"""Benchmarks of numba_ep against C MPI, mpi4py and numba-mpi; see README.md in this folder."""
