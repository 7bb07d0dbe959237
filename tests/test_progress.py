"""Traffic moves wherever its process is blocked, and waiting costs the others nothing."""

import pytest

from harness import network, scenarios

BOTH_WAYS = """
import sys
from pathlib import Path
import mpi4py
mpi4py.rc.thread_level = sys.argv[1]
import numpy as np
from mpi4py import MPI
import numba_ep as ep

world = MPI.COMM_WORLD
with ep.create_endpoints(1) as team:
    comm, other = team[0], 1 - world.rank
    for size in (1 << 10, 1 << 19):
        sent, got = np.arange(size), np.zeros(size, int)
        for blocked in (0, 1):  # the sender, then the receiver, blocks in the library
            request = comm.Irecv(got) if world.rank else comm.Issend(sent, other)
            if world.rank != blocked:
                request.Wait()
            world.Barrier()
            request.Wait()
        assert not world.rank or np.array_equal(sent, got)

        got[:] = 0  # and the library's receive must complete during a wait on an endpoint
        request = world.Irecv(got, other) if world.rank else world.Ssend(sent, other)
        comm.Barrier()
        assert not world.rank or (request.Wait() and np.array_equal(sent, got))

        request = world.Irecv(got, other) if world.rank else world.Ssend(sent, other)
        barrier = comm.Ibarrier()
        while not barrier.Test():
            pass
        assert not world.rank or request.Wait()

with ep.create_endpoints(2, MPI.COMM_SELF) as team:  # also on a team of one process
    if world.rank:
        world.Probe()  # a message that a probe would find, and so move nothing
        request = world.Irecv(got, other, 1)
        marker = Path(sys.argv[2])
        while not marker.exists():
            team[0].Iprobe()
        world.recv(), request.Wait()
    else:
        world.send(0, other), world.Ssend(sent, other, 1), Path(sys.argv[2]).touch()
    if sys.argv[1] == "funneled":
        try:
            team.run(lambda comm: ep.File.Open(comm, sys.argv[2]))
            sys.exit("a thread other than the main one called the library")
        except ep.Exception as error:
            assert "thread_level" in str(error), error
print("done")
"""


@pytest.mark.parametrize(
    ("level", "over_tcp"),
    [
        pytest.param("multiple", False, marks=pytest.mark.quick),
        ("multiple", True),
        ("funneled", False),
    ],
)
def test_progress_works_both_ways(launch, tmp_path, level, over_tcp):
    env = network() if over_tcp else None
    job = launch(BOTH_WAYS, level, tmp_path / "marker", processes=2, env=env)
    assert job.stdout.count("done") == 2


@pytest.mark.parametrize("name", scenarios.names("freeing.py"))
def test_freeing(name):
    scenarios.check("freeing.py", name)
