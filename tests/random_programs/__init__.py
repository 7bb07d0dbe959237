"""Random MPI programs, whose results on endpoints must be mpi4py's. See tests/README.md.

`generator` makes programs as data, `interpreter` runs them, and `batches` compares the two runs.
"""
