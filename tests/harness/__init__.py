"""The test harness: launching MPI jobs, and comparing cases with mpi4py. See tests/README.md.

Importing this package never starts MPI. Chapters import `harness.chapter`, which does.
"""

from harness.launcher import ENVIRONMENT, ROOT, launch, library, network

__all__ = ["ENVIRONMENT", "ROOT", "launch", "library", "network"]
