"""A launch that would be silently wrong is noticed."""

import os

import pytest

from harness import library

FOREIGN = """
    import os
    import sys
    from mpi4py import MPI
    import numba_ep as ep
    from harness.scenarios import raised
    from numba_ep.launch.checks import launch_problems

    os.environ[sys.argv[1]] = "3"  # as the other library's mpiexec sets it
    raised(ep.errors.BadValue, ep.create_endpoints, 1, saying=["3 processes", "job of size 1"])
    assert "mpiexec" in launch_problems(1)[0]
    assert ep.run(lambda comm: comm.size, endpoints=1, parent=MPI.COMM_SELF) == [1]
    print("refused")
"""
BOUND = """
    import os
    import numba_ep as ep
    from numba_ep.launch.checks import launch_problems

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert launch_problems() and launch_problems(2) and not launch_problems(1)
    print(ep.run(lambda comm: comm.allreduce(1), endpoints=2))
"""
FUNNELED = """
    import os
    import mpi4py
    mpi4py.rc.thread_level = "funneled"
    import numpy as np
    import numba_ep as ep
    from harness.scenarios import raised

    def work(comm):
        data = np.full(100_000, comm.rank)
        comm.Sendrecv_replace(data, 3 - comm.rank)
        return comm.allreduce(int(data[-1]))

    assert ep.run(work, endpoints=2) == [6, 6]
    os.environ["NUMBA_EP_SHARED_MEMORY"] = "0"
    raised(ep.Exception, ep.create_endpoints, 2, saying=["THREAD_MULTIPLE", "thread_level"])
    print("refused")
"""


def test_the_mpiexec_of_another_library_is_refused(launch):
    variable = "OMPI_COMM_WORLD_SIZE" if library() == "mpich" else "PMI_SIZE"
    assert "refused" in launch(FOREIGN, variable).stdout


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no core could be idle")
def test_a_narrow_binding_gives_a_warning(launch):
    job = launch(BOUND)
    assert "[2, 2]" in job.stdout
    assert "program.py:8: RuntimeWarning" in job.stderr and "--bind-to none" in job.stderr


def test_without_thread_multiple_one_machine_works_and_a_network_is_refused(launch):
    assert launch(FUNNELED, processes=2).stdout.count("refused") == 2
