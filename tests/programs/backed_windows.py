"""Windows between two processes, with the library's windows behind them and without.

The argument is the thread level.
"""

import contextlib
import sys

import mpi4py

mpi4py.rc.thread_level = sys.argv[1]

import numpy as np  # noqa: E402
from mpi4py import MPI  # noqa: E402

import numba_ep as ep  # noqa: E402
from numba_ep.state.windows import Window  # noqa: E402
from numba_ep.windows import backing, queries  # noqa: E402

HINT = MPI.Info.Create({"accumulate_ops": "same_op_no_op"})
FIRST = MPI.COMM_WORLD.rank == 0


def exchange(comm, frees=True):
    """Checks every kind of access. Returns how many ranks' memory the library has."""
    memory, got = np.zeros(600, np.int64), np.zeros(598, np.int64)
    win = ep.Win.Create(memory, 8, HINT, comm)
    opposite = comm.size - 1 - comm.rank
    column = MPI.INT64_T.Create_vector(299, 1, 2).Commit()
    win.Fence()
    win.Put(np.arange(299) + comm.rank, opposite, (2, 1, column))
    for rank in range(comm.size):
        win.Accumulate(np.ones(2, np.int64), rank)
    win.Fence()
    win.Get(got[::2], opposite, (2, 1, column))
    win.Fence()
    assert np.array_equal(got[::2], np.arange(299) + comm.rank)
    win.Put(got + 1, opposite, 2)
    win.Fence()
    win.Get(got, opposite, 2)
    win.Fence()
    assert memory[:4].tolist() == [comm.size, comm.size, opposite + 1, 1]
    assert got[:3].tolist() == [comm.rank + 1, 1, comm.rank + 2]
    targets = Window(queries.window_at(win._word)).targets
    backed = sum(targets[rank].handle != 0 for rank in range(comm.size))
    column.Free()
    if frees:
        win.Free()
    return backed


def in_pairs(comm):
    """Several windows between the same two processes are made at once, and some are left."""
    pair = comm.Split(min(comm.rank, comm.size - 1 - comm.rank))
    return [exchange(pair, frees) for frees in (True, False, False)]


def without_communicators():
    taken = []
    with contextlib.suppress(MPI.Exception):
        while len(taken) < 3000:
            taken.append(MPI.COMM_SELF.Dup())
    return taken


if sys.argv[1] != "multiple":
    assert set(ep.run(exchange, endpoints=2)) == {0}
else:
    assert set(ep.run(exchange, endpoints=3 if FIRST else 1, progress_thread=False)) == {4}
    assert ep.run(in_pairs, endpoints=3) == [[2, 2, 2]] * 3
    assert not backing._backings
    with ep.create_endpoints(3) as team:
        backing.MOST_ATTACHMENTS = 2
        backing.MOST_LAYERS_IN_WINDOW = 2
        assert 2 <= team.run(exchange)[0] <= 4
        taken = without_communicators() if MPI.get_vendor()[0] == "MPICH" else []
        for _ in range(6 if taken else 0):  # with none left, then with too few, then with enough
            backed = team.run(exchange)[0]
            taken.pop().Free()
        assert not taken or backed == 4
        for comm in taken:
            comm.Free()
print("done")
