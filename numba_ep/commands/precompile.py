"""`compile`: fills the cache, so that a batch job does not spend its time on that."""

from __future__ import annotations

import itertools
import time

import numpy as np
from mpi4py import MPI

from numba_ep.jit import cache
from numba_ep.jit.native import NATIVES
from numba_ep.kernels.elements import element_of
from numba_ep.kernels.reductions import OPERATIONS, load_reducer

#: The usual reductions. Any other takes a fraction of a second when it is first used.
_REDUCTIONS = {
    ("SUM", "MAX", "MIN"): (np.float64, np.float32, np.int64, np.int32),
    ("SUM",): (np.complex128,),
    ("PROD",): (np.float64, np.int64),
    ("LAND", "LOR"): (np.bool_, np.int64),
}


def fill_cache() -> str | None:
    """Compile the runtime and the usual reductions into the cache."""
    if cache.directory() is None:
        return "numba_ep: there is nowhere to keep compiled code; set NUMBA_CACHE_DIR"
    start = time.perf_counter()
    for function in list(NATIVES.values()):
        if not function.copied:
            function.address()
    for names, dtypes in _REDUCTIONS.items():
        for name, dtype in itertools.product(names, dtypes):
            load_reducer(OPERATIONS.index(name), element_of(np.dtype(dtype)))
    if MPI.COMM_WORLD.rank == 0:
        print(f"The cache is ready, after {time.perf_counter() - start:.1f} s: {cache.directory()}")
    return None
