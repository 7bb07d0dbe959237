"""`python -m numba_ep run`: an unchanged mpi4py program, with endpoints as its ranks."""
