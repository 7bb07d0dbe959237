"""`numba_ep.numba_mpi`. The oracle makes the same calls in mpi4py's spelling."""

import numpy as np
from mpi4py import MPI as library

from harness.chapter import ENDPOINTS, MPI, ORACLE, case, helper

if not ORACLE:
    from numba_ep import numba_mpi as mpi

ON_WORLD = {"layouts": ENDPOINTS, "derived": False}


@helper
def grid(rank):
    return np.arange(12.0).reshape(3, 4) + 100 * rank


def messages_in_mpi4py(comm):
    mine = grid(comm.rank)
    theirs = comm.sendrecv(mine, (comm.rank + 1) % comm.size)
    return comm.rank, comm.size, theirs[:, 1], theirs, theirs, theirs, theirs


@case(quick=True, oracle=messages_in_mpi4py, **ON_WORLD)
def messages(comm):
    right, left = (mpi.rank() + 1) % mpi.size(), (mpi.rank() - 1) % mpi.size()
    mine, got = grid(mpi.rank()), np.zeros((5, 3, 4))
    status = mpi.send(mine[:, 1], dest=right, tag=3) + mpi.recv(got[0, :, 2], source=left)
    status += mpi.sendrecv(mine, right, got[1], left)
    requests = np.zeros(2, mpi.RequestType)
    requests[0] = mpi.irecv(got[2], left, 5)[1][0]
    requests[1] = mpi.isend(mine, right, 5)[1][0]
    status += mpi.waitall(requests)
    pair = mpi.irecv(got[3], left, 6)[1], mpi.isend(mine, right, 6)[1]
    first, second = mpi.waitany(pair), mpi.waitany(pair)
    assert first[1] + second[1] == 1, "each request completes once"
    assert mpi.testany(pair) == (mpi.SUCCESS, True, MPI.UNDEFINED), "none is active"
    request = mpi.irecv(got[4], left, 7)[1]
    assert not (mpi.test(request)[1] or mpi.testall((request,))[1]), "nothing has been sent"
    assert not mpi.testany(request)[1], "nothing has been sent"
    status += mpi.barrier() + mpi.wait(mpi.isend(mine, right, 7)[1])
    while not mpi.test(request)[1]:
        pass
    assert status == mpi.SUCCESS and mpi.initialized() and mpi.wtime() >= 0, "all went well"
    return mpi.rank(), mpi.size(), got[0, :, 2], got[1], got[2], got[3], got[4]


@case(oracle=False, **ON_WORLD)
def items_keep_their_indices(comm):
    mine, me = grid(0), mpi.rank()
    rows, columns, strided = np.zeros((4, 3)), np.zeros((4, 3)).T, np.zeros((8, 6))[::2, ::2].T
    status = mpi.sendrecv(mine.T, me, rows, me) + mpi.send(mine, me) + mpi.recv(columns, me)
    assert status + mpi.sendrecv(columns, me, strided, me) == mpi.SUCCESS, "all went well"
    for i, j in np.ndindex(3, 4):
        assert rows[j, i] == columns[i, j] == strided[i, j] == mine[i, j], "the same item"


def collectives_in_mpi4py(comm):
    mine, everyone = grid(comm.rank)[0], np.stack([grid(rank)[0] for rank in range(comm.size)])
    at_root = np.stack([everyone, everyone[::-1]]) if comm.rank == 1 else np.zeros((2, 4, 4))
    numbers = [comm.allreduce(comm.rank + 1.0, op) for op in (MPI.SUM, MPI.MIN, MPI.PROD)]
    return comm.bcast(mine, 2), mine, at_root[0], everyone, at_root[1, 0], np.array(numbers)


def with_product(run, comm):
    return run(comm) if ORACLE else run(comm, library._addressof(MPI.PROD))


@case(oracle=collectives_in_mpi4py, driver=with_product, **ON_WORLD)
def collectives(comm, product):
    mine = grid(mpi.rank())[0]
    shared, piece, most = mine.copy(), np.zeros(4), np.zeros(4)
    gathered, everyone, numbers = np.zeros((4, 4)), np.zeros((4, 4)), np.zeros(3)
    status = mpi.bcast(shared, 2) + mpi.gather(mine, gathered, 4, 1)
    status += mpi.scatter(gathered if mpi.rank() == 1 else np.empty((0, 0)), piece, 4, 1)
    status += mpi.allgather(mine, everyone, 4) + mpi.reduce(mine, most, mpi.Operator.MAX, 1)
    status += mpi.allreduce(mpi.rank() + 1.0, numbers)
    status += mpi.allreduce(mpi.rank() + 1.0, numbers[1:], mpi.Operator.MIN)
    status += mpi.allreduce(mpi.rank() + 1.0, numbers[2:], operator=product)
    assert status == mpi.SUCCESS, "all went well"
    return shared, piece, gathered, everyone, most, numbers


@case(oracle=False, **ON_WORLD)
def errors_are_status_codes(comm):
    data = np.zeros(2)
    assert mpi.send(data, 99) == MPI.ERR_RANK, "no such rank"
    assert mpi.isend(data, 0, -7)[0] == MPI.ERR_TAG, "no such tag"
    assert mpi.send(data, mpi.rank()) == mpi.SUCCESS, "a legal send"
    assert mpi.recv(data[:1], mpi.rank()) == MPI.ERR_TRUNCATE, "too short"
    assert mpi.query_thread() >= 0, "a level"
