"""A user's tests, which tests/test_plugin.py runs under pytest. Each name ends with its outcome."""

import sys

import numpy as np
import pytest


def is_last(comm):
    return comm.rank == comm.size - 1


def test_nothing_is_imported_yet_passed():
    assert not {"mpi4py", "numba", "numba_ep"} & sys.modules.keys()


@pytest.mark.endpoints(1, 3)
@pytest.mark.parametrize("value", [1, 2.5])
def test_sum_passed(comm, value, request):
    assert comm.allreduce(value) == value * comm.size
    assert f"endpoints={comm.local_size}" in request.node.name


def test_without_a_marker_passed(comm):
    assert comm.local_size == 1


@pytest.mark.endpoints(2)
def test_assertion_failed(comm):
    assert not is_last(comm), "the last rank objects"
    comm.Barrier()


@pytest.mark.endpoints(2)
def test_while_the_others_poll_or_leave_failed(comm):
    if is_last(comm):
        comm.Isend(np.ones(10**6), 0, 1)
        pytest.fail("the last rank gives up")
    while comm.rank == 0 and not comm.Iprobe(tag=2):
        pass


@pytest.mark.endpoints(2)
def test_deadlock_failed(comm):
    comm.Recv(np.empty(1), (comm.rank + 1) % comm.size, 77)


@pytest.mark.endpoints(2)
def test_one_rank_skipped(comm):
    if is_last(comm):
        pytest.skip("not on this rank")
    comm.Barrier()


@pytest.mark.xfail(raises=KeyError, strict=True)
@pytest.mark.endpoints(2)
def test_the_class_is_kept_xfailed(comm):
    comm.bcast({}[0] if is_last(comm) else None, comm.size - 1)


@pytest.fixture
def broken_in_one_process():
    from mpi4py import MPI

    assert MPI.COMM_WORLD.rank


@pytest.mark.endpoints(2)
def test_fixture_error(comm, broken_in_one_process):
    comm.Barrier()


def test_an_exception_from_run_passed():
    import numba_ep as ep

    def work(comm):
        comm.bcast(1 / comm.rank)

    with pytest.raises((ZeroDivisionError, ep.EndpointFailed)):
        ep.run(work, endpoints=2)


@pytest.mark.endpoints(2)
class TestAfterwards:
    def test_all_still_works_passed(self, comm):
        data = np.ones(10**5)
        comm.Allreduce(data.copy(), data)
        assert (data == comm.size).all()
