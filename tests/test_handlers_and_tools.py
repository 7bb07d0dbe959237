"""Error handlers that end the job, and mpi4py's pure-Python tools outside the launcher."""

import pytest

import numba_ep as ep

FATAL = """
    import numba_ep as ep

    def main(comm):
        comm.Set_errhandler(ep.ERRORS_ARE_FATAL)
        try:
            comm.Send(b"", 99)
        except ep.Exception:
            print("caught")

    ep.run(main, endpoints=2)
"""


def test_a_fatal_handler_ends_the_job(launch):
    job = launch(FATAL, check=False)
    assert job.returncode != 0
    assert "the error handler ends the job: Send on rank" in job.stderr
    assert "caught" not in job.stdout


def _use_tools(comm):
    from mpi4py.futures import MPICommExecutor
    from mpi4py.util import pkl5, sync

    for tool in pkl5.Intracomm, MPICommExecutor, lambda comm: sync.Mutex(comm=comm):
        with pytest.raises(TypeError, match="python -m numba_ep run"):
            tool(comm)
    with pytest.raises(TypeError, match="python -m numba_ep run"):
        MPICommExecutor()  # which would do the whole job on each rank
    with sync.Sequential(comm):
        return comm.rank


def test_mpi4pys_tools_work_or_name_the_cure():
    assert ep.run(_use_tools, endpoints=2) == [0, 1]


OWN_PICKLE = """
    import json
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if world.rank:
        MPI.pickle.__init__(lambda item: json.dumps(item).encode(), lambda s: json.loads(bytes(s)))
    world.Barrier()
    assert MPI.COMM_SELF.sendrecv((1, 2), 0) == ([1, 2] if world.rank else (1, 2))
    assert (MPI.pickle.dumps(1) == b"1") == bool(world.rank)
"""


def test_each_launched_rank_has_its_own_pickle(launch):
    launch(["-m", "numba_ep", "run", "-n", 2, "-c", f"if True:{OWN_PICKLE}"])


def test_what_is_out_of_scope_is_not_implemented():
    with pytest.raises(NotImplementedError, match="there are no sessions"):
        ep.Session.Init()
