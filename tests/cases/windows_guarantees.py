"""What windows between endpoints promise beyond the standard, and their errors."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness.chapter import MPI, case, raises
from harness.ring import neighbours

python_only = case(oracle=False, compiled=False, derived=False)


def both_flavors(comm, items):
    yield MPI.Win.Allocate(8 * items, 8, comm=comm)
    yield MPI.Win.Create(np.zeros(items, np.int64), 8, comm=comm)


def under_contention(run, comm):
    for win in both_flavors(comm, 64):
        rounds = 100_000 if comm.allreduce(len(win.Shared_query(0)[0]) > 0, MPI.LAND) else 600
        run(comm, win, rounds)
        totals = np.frombuffer(win.tomemory(), np.int64)
        win.Free()
        expected = np.full(64, rounds * comm.size)
        expected[:2] *= 2
        assert np.array_equal(totals, expected * (comm.rank == 0))


@case(oracle=False, python=False, driver=under_contention, derived=False)
def nothing_is_lost(comm, win, rounds):
    ones, old = np.ones(64, np.int64), np.zeros(rounds, np.int64)
    win.Lock_all()
    for step in range(rounds):
        win.Accumulate(ones, 0)
        win.Accumulate(ones[:1], 0, 1)
        win.Fetch_and_op(ones[:1], old[step : step + 1], 0)
    win.Unlock_all()
    assert (old[1:] > old[:-1]).all(), "one origin's accumulates were reordered"


@python_only
def bad_accesses_write_nothing(comm):
    right = neighbours(comm)[1]
    ones, user_op = np.ones(4, np.int64), MPI.Op.Create(lambda a, b, datatype: None)
    for win in both_flavors(comm, 4):
        with raises(MPI.ERR_RMA_SYNC, "Win.Put", f"on rank {comm.rank}"):
            win.Put(ones, right)
        win.Fence()
        for displacement in (1, 5, 2**61):
            with raises(MPI.ERR_RMA_RANGE, "32 bytes", displacement):
                win.Accumulate(ones, right, displacement)
        with raises(MPI.ERR_DISP):
            win.Put(ones, right, -1)
        with raises(MPI.ERR_RANK):
            win.Put(ones, comm.size)
        with raises(MPI.ERR_COUNT):
            win.Put(ones, right, (0, 3))
        with raises(MPI.ERR_COUNT):
            win.Get_accumulate(ones, np.ones(3, np.int64), right)
        with raises(MPI.ERR_TYPE):
            win.Accumulate(ones, right, (0, 4, MPI.DOUBLE))
        with raises(MPI.ERR_OP, "BXOR", "float64"):
            win.Accumulate(np.ones(4), right, op=MPI.BXOR)
        with raises(MPI.ERR_OP):
            win.Accumulate(ones, right, op=user_op)
        for origin in (ones, np.ones(1)):
            with pytest.raises(ValueError, match="Fetch_and_op"):
                win.Fetch_and_op(origin, np.ones(1, np.int64), right)
        with pytest.raises(ValueError, match="target"):
            win.Put(ones, right, (0, 4, MPI.INT64_T, 0))
        win.Fence(MPI.MODE_NOSUCCEED)
        with raises(MPI.ERR_RMA_SYNC):
            win.Put(ones, right)
        assert not np.frombuffer(win.tomemory(), np.int64).any()
        win.Free()
        with raises(MPI.ERR_WIN):
            win.Fence()
    user_op.Free()


@python_only
def bad_epochs(comm):
    win = MPI.Win.Allocate(8, comm=comm)
    for call in (win.Unlock_all, win.Flush_all, win.Complete, win.Wait, win.Test,
                 lambda: win.Unlock(0), lambda: win.Flush(0)):  # fmt: skip
        with raises(MPI.ERR_RMA_SYNC):
            call()
    with raises(MPI.ERR_LOCKTYPE):
        win.Lock(0, 12345)
    with raises(MPI.ERR_ASSERT):
        win.Lock_all(MPI.MODE_NOPUT)
    win.Lock(0, MPI.LOCK_SHARED)
    for call in (win.Lock_all, win.Fence, win.Free, lambda: win.Lock(0),
                 lambda: win.Put(np.ones(1), 1)):  # fmt: skip
        with raises(MPI.ERR_RMA_SYNC):
            call()
    win.Unlock(0)
    win.Free()


@python_only
def bad_windows(comm):
    with raises(MPI.ERR_SIZE):
        MPI.Win.Allocate(-1, comm=comm)
    with raises(MPI.ERR_DISP):
        MPI.Win.Allocate(8, 0, comm=comm)
    with raises(MPI.ERR_BUFFER, "contiguous"):
        MPI.Win.Create(np.zeros(8)[::2], comm=comm)
    with raises(MPI.ERR_NO_MEM):
        MPI.Win.Allocate(2**60 if comm.rank == 1 else 8, comm=comm)


@case(oracle=False, compiled=False, derived=False, layouts=("tcp", "machines"))
def shared_needs_one_machine(comm):
    with raises(MPI.ERR_RMA_SHARED, "Split_type"):
        MPI.Win.Allocate_shared(8, comm=comm)


@python_only
def only_attached_memory_is_reached(comm):
    left, right = neighbours(comm)
    win, arrays = MPI.Win.Create_dynamic(comm=comm), [np.zeros(2) for _ in range(100)]
    for array in arrays:
        win.Attach(array)
    with raises(MPI.ERR_RMA_ATTACH):
        win.Attach(arrays[0][1:])
    win.Detach(arrays[1])
    with raises(MPI.ERR_BASE):
        win.Detach(arrays[1])
    theirs = comm.sendrecv([MPI.Get_address(array) for array in arrays], left, source=right)
    win.Fence()
    for address in (theirs[0] + 8, theirs[1], 8):
        with raises(MPI.ERR_RMA_RANGE):
            win.Put(np.ones(2), right, address)
    win.Put(np.ones(2), right, theirs[99])
    win.Fence()
    assert np.sum(arrays) == arrays[99].sum() == 2
    win.Detach(arrays[99])
    win.Fence()
    with raises(MPI.ERR_RMA_RANGE):
        win.Put(np.ones(2), right, theirs[99])
    for address in theirs[2:99]:  # more than Open MPI takes, and several to a page
        win.Put(np.ones(2), right, address)
    win.Free()
    assert np.sum(arrays) == 2 * 98


@case(oracle=False, derived=False)
def memory_outlives_its_owners(comm):
    right = neighbours(comm)[1]
    created = MPI.Win.Create(np.full(50_000, 7), 8, comm=comm)
    allocated = MPI.Win.Allocate(400_000, 8, comm=comm)
    for win in (created, allocated):
        win.Fence()
        win.Put(np.arange(50_000), right)
        litter = np.full(50_000, -1)
        win.Fence()
        memory = np.frombuffer(win.tomemory(), np.int64)
        win.Free()
        memory += litter
        assert np.array_equal(memory, np.arange(50_000) - 1), "memory was freed too early"


@python_only
def hints(comm):
    info = MPI.Info.Create({"no_locks": "true", "unknown": "1"})
    win = MPI.Win.Allocate(8, 1, info, comm)
    info["same_size"] = "true"
    win.Set_info(info)
    reported = win.Get_info()
    assert dict(reported.items()) == {
        "no_locks": "true",
        "accumulate_ordering": "rar,raw,war,waw",
        "accumulate_ops": "same_op_no_op",
        "same_size": "true",
        "same_disp_unit": "false",
        "alloc_shared_noncontig": "false",
    }
    assert win.model == MPI.WIN_UNIFIED
    for handle in (info, reported, win):
        handle.Free()


@python_only
def a_target_need_not_call(comm):
    counter = np.zeros(1, np.int64)
    win = MPI.Win.Create(counter, 8, comm=comm)
    if comm.rank:
        win.Lock(0)
        win.Fetch_and_op(np.ones(1, np.int64), np.zeros(1, np.int64), 0)
        win.Unlock(0)
    while not comm.rank and counter[0] < comm.size - 1:
        time.sleep(0.001)
    win.Free()


_RULES = {
    "SUM": np.add, "PROD": np.multiply, "MAX": np.maximum, "MIN": np.minimum,
    "LOR": np.logical_or, "BXOR": np.bitwise_xor,
}  # fmt: skip


@case(oracle=False, compiled=False, derived=False, layouts=("shm2", "tcp2"))
def the_hint_gives_no_wrong_values(comm):
    """These are the operations and dtypes that some library is known to get wrong."""
    info = MPI.Info.Create({"accumulate_ops": "same_op"})
    win, target = MPI.Win.Create(np.zeros(80, np.int64), 1, info, comm), (comm.rank + 2) % 4
    random = np.random.default_rng(comm.rank)
    pairs = "u1 SUM", "u8 MAX", "i4 MIN", "i8 LOR", "i8 BXOR", "f8 MAX", "f2 SUM", "c16 PROD"
    win.Lock(target)
    for dtype, name in map(str.split, pairs):
        for count in (1, 40):
            first, second = random.integers(-9, 9, (2, count)).astype(dtype)
            first[0] = np.nan if (dtype, name) == ("f8", "MAX") else first[0]
            old, new = np.empty_like(first), np.empty_like(first)
            win.Accumulate(first, target, op=MPI.REPLACE)
            win.Get_accumulate(second, old, target, op=getattr(MPI, name))
            win.Get_accumulate(None, new, target, op=MPI.NO_OP)
            win.Flush(target)
            np.testing.assert_array_equal(old, first, f"{dtype} {name}")
            np.testing.assert_array_equal(new, _RULES[name](first, second), f"{dtype} {name}")
    for dtype in ("u1", "i2", "f4", "f8", "c16"):
        values, old = np.array([-3, 5, 7]).astype(dtype), np.zeros(3, dtype)
        win.Accumulate(values[:1], target, op=MPI.REPLACE)
        for step, expected in enumerate((2, 0, 0)):
            win.Compare_and_swap(values[1:2], values[expected:][:1], old[step:][:1], target)
        win.Flush(target)
        assert np.array_equal(old, values[[0, 0, 1]]), dtype
    win.Unlock(target)
    win.Free()
    info.Free()


@python_only
def a_flush_reaches_the_target(comm):
    """The barrier takes another way than the put, and must not overtake it."""
    memory, step = np.zeros(1, np.int64), np.zeros(1, np.int64)
    win = MPI.Win.Create(memory, 8, comm=comm)
    win.Lock_all()
    for number in range(1, 30):
        if comm.rank == 3:
            win.Put(np.full(1, number), 0)
            win.Flush(0)
        comm.Barrier()
        step[:] = memory
        comm.Barrier()
        assert step[0] == (0 if comm.rank else number)
    win.Unlock_all()
    win.Free()


@case(oracle=False, compiled=False, derived=False, layouts=("threads", "shm2", "tcp2"))
def threads_of_a_rank_share_a_window(comm):
    """One thread's flush may take on another's access, and each may lock a target of its own."""
    win = MPI.Win.Create(np.arange(1.0, 5.0), 8, comm=comm)

    def read(step):
        got = np.zeros(8)[:: 1 + step % 2][:4]
        win.Get(got, 3)
        win.Flush(3)
        return got.sum()

    def lock(target):
        for _ in range(20):
            win.Lock(target)
            win.Unlock(target)

    if comm.rank == 0:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lock, range(4)))
            win.Lock_all()
            assert set(pool.map(read, range(100))) == {10}
            win.Unlock_all()
    win.Free()


@python_only
def start_may_come_before_post(comm):
    left, right = neighbours(comm)
    win, everyone = MPI.Win.Allocate(8, comm=comm), comm.Get_group()
    targets, origins = everyone.Incl([right]), everyone.Incl([left])
    win.Start(targets)
    win.Post(origins)
    win.Put(np.full(1, comm.rank), right)
    win.Complete()
    assert win.Wait()
    assert np.frombuffer(win.tomemory(), np.int64)[0] == left
    for handle in (targets, origins, everyone, win):
        handle.Free()
