"""A preloaded PMPI profiler sees our calls of the library, as it sees mpi4py's."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from harness import network

PREFIX = Path(sysconfig.get_path("data"))
SHIM = """
#include <mpi.h>

long sends, barriers;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    sends++;
    return PMPI_Isend(data, count, type, dest, tag, comm, request);
}

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}
"""
PROGRAM = """
import ctypes
import numpy as np
from mpi4py import MPI
import numba_ep as ep

def calls(counter, function, *args):
    count = ctypes.c_long.in_dll(ctypes.CDLL(None), counter)
    before = count.value
    function(*args)
    return count.value - before

def swap(comm):
    return calls("sends", comm.Sendrecv_replace, np.zeros(1), 1 - comm.rank)

assert calls("barriers", MPI.COMM_WORLD.Barrier) == 1
assert calls("barriers", ep.Comm(MPI.COMM_WORLD).Barrier) == 1
assert ep.run(swap, endpoints=1) == [1]
"""


def test_a_preloaded_profiler_sees_pass_through_calls_and_the_network_path(launch, tmp_path):
    compiler = shutil.which("cc")
    if not compiler or not (PREFIX / "include/mpi.h").exists():
        pytest.skip("needs a C compiler, and mpi.h in the environment")
    source, shim = tmp_path / "shim.c", tmp_path / "shim.so"
    source.write_text(SHIM)
    # As real profilers do, it links the library. pip's has no name without a version.
    library = min((PREFIX / "lib").glob("libmpi.so*"))
    flags = ["-shared", "-fPIC", f"-I{PREFIX}/include", f"-Wl,-rpath,{PREFIX}/lib"]
    subprocess.run([compiler, *flags, source, library, "-o", shim], check=True, timeout=120)
    launch(PROGRAM, processes=2, env=network() | {"LD_PRELOAD": shim})
