"""COMM_WORLD and COMM_SELF, which are those of the current endpoint at each use."""

import copy
import pickle
import threading

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper, raises

WORLD = MPI.COMM_WORLD
ON_WORLD = {"layouts": ENDPOINTS, "derived": False}


@helper
def total(value, comm=None):
    return (WORLD if comm is None else comm).allreduce(value)


@case(quick=True, **ON_WORLD)
def as_globals(comm):
    mine, got = np.full(2, WORLD.rank), np.zeros(2, np.int64)
    MPI.COMM_SELF.Sendrecv(mine, 0, 1, got, 0, 1)
    alone = MPI.COMM_SELF.Dup()
    sizes = alone.size, MPI.COMM_SELF.rank, WORLD.size
    alone.Free()
    same = comm == WORLD, comm == MPI.COMM_SELF, WORLD.Compare(comm) == MPI.IDENT
    return got, sizes, same, total(comm.rank), MPI.COMM_SELF.allreduce(comm.rank)


@case(compiled=False, **ON_WORLD)
def each_rank_has_its_own_attributes(comm):
    keyval = MPI.Comm.Create_keyval()
    WORLD.Set_attr(keyval, comm.rank)
    MPI.COMM_SELF.Set_attr(keyval, -comm.rank)
    comm.Barrier()
    found = comm.Get_attr(keyval), MPI.COMM_SELF.Get_attr(keyval), WORLD.name, MPI.COMM_SELF.name
    WORLD.Delete_attr(keyval)
    MPI.COMM_SELF.Delete_attr(keyval)
    MPI.Comm.Free_keyval(keyval)
    return found


@case(compiled=False, **ON_WORLD)
def they_are_constants(comm):
    for each in WORLD, MPI.COMM_SELF:
        assert pickle.loads(pickle.dumps(each)) is each and copy.deepcopy(each) == each
        with raises(MPI.ERR_COMM):
            each.Free()
    return MPI.Comm.fromint(WORLD.toint()) == comm


@case(compiled=False, oracle=False, layouts=("shm2+2",), derived=False)
def a_repr_says_who_and_where(comm):
    place = f"rank {comm.rank} of 4, 2 in this process>"
    assert repr(WORLD) == f"<Intracomm 'MPI_COMM_WORLD': {place}"
    grid = comm.Create_cart([4])
    assert repr(grid) == f"<Cartcomm: {place}"
    grid.Free()
    assert repr(grid) == "<Cartcomm: null>"


@case(compiled=False, oracle=False, layouts=("threads",), derived=False)
def threads_of_a_rank_derive_communicators_at_once(comm):
    def derive(parent, tag):
        for _ in range(200):
            new = parent.Dup()
            assert new.allreduce(tag) == tag * comm.size
            new.Free()

    parents = comm.Dup(), comm.Dup()
    other = threading.Thread(target=derive, args=(parents[1], 2))
    other.start()
    derive(parents[0], 1)
    other.join()
    for parent in parents:
        parent.Free()
