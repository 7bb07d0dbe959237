"""Derived datatypes at the origin and at the target. The library's `Pack` says what they select."""

import numpy as np
from mpi4py import MPI as LIBRARY

from harness.chapter import ENDPOINTS, MPI, case, raises
from harness.random_types import random_type
from harness.ring import neighbours

ITEMS = 6000


def packed(memory, count, datatype):
    result = np.empty(count * datatype.size // 8)
    datatype.Pack(memory.view(np.uint8)[: count * datatype.extent], result, 0, LIBRARY.COMM_SELF)
    return result


def every_flavor(comm, items):
    """Each kind of window over zeros, with the displacement of the right neighbour's memory."""
    left, right = neighbours(comm)
    hint = MPI.Info.Create({"accumulate_ops": "same_op_no_op"})
    win = MPI.Win.Allocate(8 * items, comm=comm)
    np.frombuffer(win.tomemory())[:] = 0
    yield win, np.frombuffer(win.tomemory()), 0
    win.Free()
    for info in (MPI.INFO_NULL, hint):
        memory = np.zeros(items)
        win = MPI.Win.Create(memory, 1, info, comm)
        yield win, memory, 0
        win.Free()
    memory, win = np.zeros(items), MPI.Win.Create_dynamic(hint, comm)
    win.Attach(memory)
    yield win, memory, comm.sendrecv(MPI.Get_address(memory), left, source=right)
    win.Free()
    hint.Free()


@case(oracle=False, compiled=False, derived=False, quick=True)
def random_types(comm):
    left, right = neighbours(comm)
    random = np.random.default_rng(5)
    for win, memory, base in every_flavor(comm, ITEMS):
        for _ in range(8):
            datatype = random_type(random, LIBRARY.DOUBLE, depth=2)
            count = int(random.choice([1, 3, (8 * ITEMS - 16) // datatype.extent]))
            target, length = (base + 16, count, datatype), count * datatype.extent // 8
            mine, theirs = (np.arange(1.0, length + 1) + rank for rank in (comm.rank, left))
            dense = packed(mine, count, datatype)
            got, old, sparse = np.zeros_like(dense), np.zeros_like(dense), np.zeros(length)
            memory[:] = 0
            win.Fence()
            win.Put([mine, count, datatype], right, base + 16)  # the target's type is the origin's
            win.Fence()
            win.Accumulate(dense, right, target)
            win.Get_accumulate([mine, count, datatype], old, right, target)
            win.Fence()
            win.Get(got, right, target)
            win.Get([sparse, count, datatype], right, target)
            win.Fence()
            assert np.array_equal(old, 2 * dense)
            assert np.array_equal(got, 3 * dense)
            assert np.array_equal(packed(sparse, count, datatype), got)
            assert np.array_equal(
                packed(memory[2:], count, datatype), 3 * packed(theirs, count, datatype)
            )
            assert np.count_nonzero(memory) == np.count_nonzero(sparse) == dense.size
            datatype.Free()


@case(oracle=False, compiled=False, derived=False, layouts=("shm2", "tcp2"))
def integers_by_any_name(comm):
    names = LIBRARY.INT64_T, LIBRARY.LONG, LIBRARY.LONG_LONG
    columns = [name.Create_vector(2, 1, 2).Commit() for name in names]
    columns.append(LIBRARY.Datatype.Create_struct([1, 1], [0, 16], names[:2]).Commit())
    for win, memory, base in every_flavor(comm, 3):
        win.Fence()
        for column in columns:
            win.Accumulate(np.array([1, 2]), neighbours(comm)[1], (base, 1, column))
        win.Fence()
        assert memory.view(np.int64).tolist() == [4, 0, 8]
    for column in columns:
        column.Free()


def with_columns(run, comm):
    column = LIBRARY.DOUBLE.Create_vector(5, 1, 4).Commit()
    backwards = LIBRARY.DOUBLE.Create_vector(5, 1, -2).Commit()
    grid = np.zeros((5, 4))
    win = MPI.Win.Create(grid, 8, comm=comm)
    result = run(comm, win, column, backwards)
    for handle in (win, column, backwards):
        handle.Free()
    return result, grid


@case(driver=with_columns, derived=False)
def columns(comm, win, column, backwards):
    right = neighbours(comm)[1]
    data, got = np.arange(20.0) + comm.rank, np.zeros(5)
    win.Lock(right)
    win.Put((data, 1, column), right, (1, 1, column))
    win.Raccumulate(data[:5], right, (2, 1, column)).Wait()
    win.Flush(right)
    win.Rget(got, right, (17, 1, backwards)).Wait()
    win.Unlock(right)
    return got


@case(oracle=False, compiled=False, derived=False, layouts=ENDPOINTS)
def a_type_that_reaches_outside_writes_nothing(comm):
    right = neighbours(comm)[1]
    forwards, backwards = (LIBRARY.DOUBLE.Create_vector(3, 1, step).Commit() for step in (2, -2))
    loose = LIBRARY.DOUBLE.Create_vector(3, 1, 2)
    for win, memory, base in every_flavor(comm, 6):
        win.Fence()
        for target in ((16, 1, forwards), (24, 1, backwards), (0, 2**40, forwards)):
            for access in (win.Put, win.Accumulate):
                with raises(MPI.ERR_RMA_RANGE):
                    access(np.ones(3), right, (base + target[0], *target[1:]))
        with raises(MPI.ERR_TYPE, "Commit"):
            win.Put(np.ones(3), right, (base, 1, loose))
        with raises(MPI.ERR_TYPE):
            win.Accumulate(np.ones(3, np.int64), right, (base, 1, forwards))
        win.Fence()
        assert not memory.any()
        win.Fence()
        win.Put(
            np.array([1.0, 2.0]), right, (base + 40, 1, backwards)
        )  # fewer than it has room for
        win.Fence()
        assert memory.tolist() == [0, 0, 0, 2, 0, 1]
    for datatype in (forwards, backwards, loose):
        datatype.Free()


@case(oracle=False, compiled=False, derived=False)
def one_type_across_regions(comm):
    left, right = neighbours(comm)
    hint = MPI.Info.Create({"accumulate_ops": "same_op"})
    for info in (MPI.INFO_NULL, hint):
        win, store = MPI.Win.Create_dynamic(info, comm), np.zeros(3000)
        arrays = store[2000:2002], store[:2], store[3:5]
        for array in arrays:
            win.Attach(array)
        theirs = comm.sendrecv([MPI.Get_address(array) for array in arrays], left, source=right)
        datatype = LIBRARY.DOUBLE.Create_hindexed([2, 2, 2], theirs).Commit()
        data, old = np.arange(6.0), np.zeros(6)
        win.Lock(right)
        win.Rput(data, right, (0, 1, datatype)).Wait()
        win.Flush(right)
        win.Get_accumulate(data, old, right, (0, 1, datatype))
        datatype.Free()
        win.Unlock(right)
        win.Free()
        assert np.array_equal(old, data)
        assert np.array_equal(np.concatenate(arrays), 2 * data)
        assert store.sum() == 2 * data.sum()
    hint.Free()
