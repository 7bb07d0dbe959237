"""A rank is like a process: its thread, its random streams, its cores and its end."""

import os
import resource

import pytest

from harness import network, scenarios
from numba_ep.launch.placement import Allowance, cpu_quotas, fair_share, is_crowded

PINNED = """
    import os
    cores = os.sched_getaffinity(0)
    import numba
    import numba_ep as ep

    numba.get_num_threads()  # which loads OpenMP
    assert ep.run(lambda comm: os.sched_getaffinity(0)) == [cores] * len(cores)
"""
FINALIZES = """
    import numpy as np
    from mpi4py import MPI
    from mpi4py.MPI import Finalize
    import numba_ep as ep

    def start(comm):
        if comm.rank < 2:
            comm.Isend(np.arange(300_000.0), comm.rank + 2).Free()

    def finish(comm):
        data = np.empty(300_000)
        comm.Recv(data)
        assert data[-1] == 299_999
        MPI.Finalize()

    team = ep.create_endpoints(2)
    team.run(start)
    if MPI.COMM_WORLD.rank:
        team.run(finish)
    Finalize()
    print("finalized", ep.Is_finalized())
"""
LACKS_ROOM = """
    import os
    import types
    import numba_ep as ep
    from numba_ep.launch import team

    os.statvfs = lambda path: types.SimpleNamespace(f_blocks=16384, f_bavail=9, f_frsize=4096)
    with ep.create_endpoints(2) as endpoints:
        assert team._wirings[endpoints._word].team.lane_count
        assert endpoints.run(lambda comm: comm.allreduce(1)) == [4, 4]
"""
ABORTS = """
    import numba_ep as ep

    def work(comm):
        if comm.rank == 1:
            print("the mesh is broken", end="")
            comm.Abort(42)
        comm.Barrier()

    ep.run(work, endpoints=2)
"""


@pytest.fixture
def unlimited_stack():
    limits = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_STACK, limits)


@pytest.mark.quick
@pytest.mark.parametrize("name", scenarios.names("ranks.py"))
def test_scenario(name, unlimited_stack):
    scenarios.check("ranks.py", name)


def test_openmps_binding_leaves_the_ranks_their_cores(launch):
    pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    launch(PINNED, env={"OMP_PROC_BIND": "true", "NUMBA_THREADING_LAYER": "omp"})


def test_finalize_completes_a_live_teams_traffic(launch):
    assert launch(FINALIZES, processes=2, env=network()).stdout.count("finalized True") == 2


def test_without_room_in_shared_memory_the_library_carries_the_messages(launch):
    launch(LACKS_ROOM, processes=2)


def test_abort_keeps_what_was_printed(launch):
    job = launch(ABORTS, processes=2, env={"PYTHONUNBUFFERED": None}, check=False)
    assert job.returncode == 42 and "the mesh is broken" in job.stdout


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}),
        ("3:cpu:/host/path", {"cpu/cpu.cfs_quota_us": "3000", "cpu/cpu.cfs_period_us": "2000"}),
    ],
)
def test_quotas_are_read(tmp_path, line, files):
    for name, text in {**files, "membership": f"4:memory:/x\n{line}"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert [quota for _, quota in cpu_quotas(tmp_path / "membership", tmp_path)] == [1.5]


def test_processes_share_a_quota():
    cores = frozenset(range(64))
    inside, outside = Allowance(cores, {7: 2.0}), Allowance(cores, {})
    assert fair_share(inside, [inside, outside]) == min(2, len(os.sched_getaffinity(0)))
    assert fair_share(inside, [inside, inside]) == 1
    assert is_crowded(inside, [(inside, 2), (inside, 1)])
    assert not is_crowded(inside, [(inside, 2), (outside, 9)])
