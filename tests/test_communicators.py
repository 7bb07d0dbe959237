"""Communicators in numbers, reordered grids, and Abort."""

import re

MANY = """
import os
import numpy as np
from numba import njit
import numba_ep as ep

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

@njit
def alive(comm, count):
    comms = [comm.Dup() for _ in range(count)]
    for i in range(count):
        comms[i].Send(np.full(1, i), comm.rank)
    got = np.zeros(1, np.int64)
    for i in range(count - 1, -1, -1):
        comms[i].Recv(got)
        assert got[0] == i
        comms[i].Free()

@njit
def churn(comm, count):
    for i in range(count):
        new = comm.Dup() if i % 10 else comm.Split(0, -comm.rank)
        if i % 10 == 1:
            new.Barrier()
            new.group.Free()
        new.Free()

with ep.create_endpoints(2) as team:
    team.run(alive, 10_000)
    team.run(churn, 5_000)
    before = resident()
    team.run(churn, 100_000)
    growth = resident() - before
    assert growth < 1 << 20, growth
print("flat")
"""

EDGES = """
from mpi4py import MPI
import numba_ep as ep

def edges(comm, dims, reorder):
    grid = comm.Create_cart(dims, reorder=reorder)
    process = grid.rank_map["process"]
    others = [rank for rank in grid.outedges if rank != ep.PROC_NULL]
    return grid.allreduce(int((process[others] != comm.process).sum())) // 2

for dims, counts in (
    ([2, 8], [8, 8, 0, 0]), ([8, 8], [16] * 4), ([4, 4, 4], [16] * 4), ([3, 8], [6, 12, 0, 6])
):
    with ep.create_endpoints(counts[MPI.COMM_WORLD.rank]) as team:
        found = [team.run(edges, dims, reorder) for reorder in (False, True)]
    if MPI.COMM_WORLD.rank == 0:
        print(found[0][0], found[1][0])
"""

ABORT = """
import numba_ep as ep

ep.run(lambda comm: comm.Abort(7) if comm.rank == 3 else comm.Barrier(), endpoints=2)
"""


def test_many_are_alive_and_freeing_keeps_memory_flat(launch):
    assert "flat" in launch(MANY).stdout


def test_reordering_cuts_fewer_edges(launch):
    assert launch(EDGES, processes=4).stdout.splitlines() == ["8 2", "24 16", "48 32", "14 6"]


def test_abort_ends_the_job(launch):
    assert launch(ABORT, processes=2, check=False).returncode == 7


def test_comm_world_needs_an_endpoint(launch):
    job = launch("import numba_ep as ep; ep.COMM_WORLD.Barrier()", check=False)
    assert re.search("Barrier: .* this thread has none: .*numba_ep run", job.stderr)
