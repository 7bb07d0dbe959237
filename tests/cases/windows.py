"""Windows against mpi4py: making them, every access, and every kind of epoch.

mpi4py does not keep the buffer of an access alive, so none here is a temporary.
"""

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper
from harness.ring import neighbours, pattern


@helper
def allocate(comm, items):
    """A window of zeroed int64, and this rank's part of it."""
    win = MPI.Win.Allocate(8 * items, 8, comm=comm)
    memory = np.frombuffer(win.tomemory(), np.int64)
    memory[:] = 0
    comm.Barrier()
    return win, memory


@helper
def close(comm, win, memory):
    comm.Barrier()
    win.Lock(comm.rank)
    final = memory.copy()
    win.Unlock(comm.rank)
    win.Free()
    return final


def on_both_flavors(items, accumulates=False):
    """A driver: the case gets an allocated window, then one over an array, and their memory.

    With `accumulates`, it also gets one whose hint leaves those to the library.
    """

    def driver(run, comm):
        results = []
        hint = MPI.Info.Create({"accumulate_ops": "same_op_no_op"})
        for info in (None, MPI.INFO_NULL, hint)[: 2 + accumulates]:
            if info is not None:
                memory = np.zeros(items, np.int64)
                win = MPI.Win.Create(memory, 8, info, comm)
            else:
                win, memory = allocate(comm, items)
            results.append((run(comm, win, memory), close(comm, win, memory)))
        hint.Free()
        return results

    return driver


@case
def sizes_and_units_differ(comm):
    right = neighbours(comm)[1]
    memory = np.zeros(4 * comm.rank, np.int32)
    created = MPI.Win.Create(memory, 4 * max(comm.rank, 1), MPI.INFO_NULL, comm)
    allocated = MPI.Win.Allocate(16 * comm.rank, disp_unit=4 * max(comm.rank, 1), comm=comm)
    facts, data = [], np.full(1, comm.rank, np.int32)
    for win in (created, allocated):
        mine = np.frombuffer(win.tomemory(), np.int32)
        mine[:] = -1
        win.Fence()
        if right:
            win.Put(data, right, 3)
        win.Put(mine, MPI.PROC_NULL, 1 if right else None)
        win.Fence(MPI.MODE_NOSUCCEED)
        group = win.Get_group()
        facts.append((mine.copy(), win.attrs[1:], win.flavor, group.size, group.rank))
        group.Free()
        win.Free()
    return facts, created == MPI.WIN_NULL, bool(allocated)


@case(derived=False, layouts=ENDPOINTS)
def the_default_communicator_is_self(comm):
    memory, data = np.zeros(2, np.int64), np.full(1, comm.rank)
    sizes = []
    for win in (MPI.Win.Allocate(8), MPI.Win.Allocate_shared(8)):
        sizes.append(win.group_size)
        win.Free()
    win = MPI.Win.Allocate(16, 8)
    win.Lock(0)
    win.Put(data, 0, 1)
    win.Flush(0)
    win.Get(memory[:1], 0, 1)
    win.Unlock(0)
    win.Free()
    return sizes, memory


@case(driver=on_both_flavors(30_000), quick=True)
def put_and_get(comm, win, memory):
    left, right = neighbours(comm)
    seen = []
    for size in (0, 1, 507, 508, 9000, 29_990):
        data, got = np.arange(size) + comm.rank, np.zeros(size + 2, np.int64)
        win.Fence()
        win.Put(data, right, target=5)
        win.Fence()
        win.Get(got[1:-1], left, (4, size, MPI.INT64_T))
        win.Fence()
        seen.append(got)
    win.Put((data, 3, MPI.INT64_T), left, [1, 3])
    win.Fence(MPI.MODE_NOSUCCEED)
    return seen


@case(driver=on_both_flavors(3000, accumulates=True))
def every_operation(comm, win, memory):
    right = neighbours(comm)[1]
    olds = []
    win.Lock(right, MPI.LOCK_SHARED)
    ops = [MPI.REPLACE, MPI.SUM, MPI.PROD, MPI.NO_OP, MPI.MIN, MPI.BXOR, MPI.LOR, MPI.MAX, MPI.BOR,
           MPI.BAND, MPI.LXOR, MPI.LAND]  # fmt: skip
    for step, op in enumerate(ops):
        data = (np.arange(2000 if step % 2 else 40) + comm.rank + step) % 7
        old = np.empty_like(data)
        win.Get_accumulate(data, old, right, 1, op)
        if step < 3:  # Open MPI gets short accumulates with the bitwise and logical ones wrong
            win.Accumulate(data[:9], right, 2500, op=op)
        win.Flush_local(right)
        win.Flush(right)
        olds.append(old)
    win.Unlock(right)
    return olds


@case(compiled=False, derived=False)
def dtypes(comm):
    results = []
    pair = np.dtype([("value", "f4"), ("index", "i4")])
    for dtype, op in (("f4", MPI.SUM), ("c16", MPI.SUM), ("u1", MPI.BXOR), (pair, MPI.MAXLOC)):
        memory, data = np.zeros(5, dtype), np.zeros(5, dtype)
        data[:] = (comm.rank % 3 + 1, comm.rank) if dtype is pair else comm.rank + 1
        win = MPI.Win.Create(memory, memory.itemsize, comm=comm)
        win.Fence()
        win.Accumulate([data, MPI.FLOAT_INT] if dtype is pair else data, 1, op=op)
        win.Fence()
        win.Free()
        results.append(memory.tolist())
    return results


@case(driver=on_both_flavors(2000, accumulates=True))
def requests(comm, win, memory):
    right = neighbours(comm)[1]
    data, got, old = np.arange(2000) + comm.rank, np.zeros(2000, np.int64), np.zeros(3, np.int64)
    win.Lock_all()
    win.Rput(data, right).Wait()
    win.Flush_all()
    pending = [win.Raccumulate(data, right), win.Rget_accumulate(data[:3], old, right, 7)]
    MPI.Request.Waitall(pending)
    win.Flush(right)
    request = win.Rget(got, right)
    while not request.Test():
        pass
    win.Flush_local_all()
    win.Unlock_all()
    return got, old


@case(driver=on_both_flavors(600, accumulates=True))
def exact_totals(comm, win, memory):
    """Scalars and vectors, small and large, from every rank onto the same items."""
    ones, old = np.ones(600, np.int64), np.zeros(1, np.int64)
    rounds, tickets = 60, 0
    win.Lock_all()
    for step in range(rounds):
        for target in (0, comm.size - 1):
            win.Accumulate(ones[1:], target, 1)
            win.Accumulate(ones[:3], target, 1 + step)
            win.Fetch_and_op(ones[:1], old, target, 2)
            win.Flush(target)
        win.Fetch_and_op(ones[:1], old, 1)
        win.Flush(1)
        tickets += old[0]
    win.Unlock_all()
    return comm.allreduce(tickets)


@case(driver=on_both_flavors(1, accumulates=True))
def compare_and_swap(comm, win, memory):
    guess, old, done = np.zeros(1, np.int64), np.zeros(1, np.int64), 0
    win.Lock(2, MPI.LOCK_SHARED)
    while done < 10:
        new = guess + 1
        win.Compare_and_swap(new, guess, old, 2)
        win.Flush(2)
        done += old[0] == guess[0]
        guess[:] = old
    win.Unlock(2)


@case(driver=on_both_flavors(2))
def locks_exclude(comm, win, memory):
    """Writers keep two items equal, with plain reads and writes; readers never see them differ."""
    pair, torn = np.zeros(2, np.int64), 0
    for step in range(12):
        target = step % 2 * (comm.size - 1)
        win.Lock(target)
        win.Get(pair, target)
        win.Flush(target)
        pair += 1
        for item in range(2):
            win.Put(pair[item : item + 1], target, item)
            win.Flush(target)
        win.Unlock(target)
        if step % 3:
            win.Lock(target, MPI.LOCK_SHARED)
            win.Get(pair, target)
            win.Unlock(target)
        else:
            win.Lock_all()
            win.Get(pair, target)
            win.Unlock_all()
        torn += pair[0] != pair[1]
    return torn


@case(driver=on_both_flavors(1), compiled=False)
def each_rank_has_its_own_lock(comm, win, memory):
    right = neighbours(comm)[1]
    data = np.full(1, comm.rank)
    win.Lock(right)
    win.Put(data, right)
    win.Flush(right)
    comm.Barrier()
    win.Unlock(right)


@case(driver=on_both_flavors(1000))
def post_and_start(comm, win, memory):
    left, right = neighbours(comm)
    everyone = win.Get_group()
    sides, seen = everyone.Incl([left, right]), []
    for step in range(3):
        data = np.full(500 if step else 1, comm.rank + step)
        win.Post(sides)
        win.Start(sides)
        win.Put(data, right)
        if step == 1:
            win.Accumulate(data, left, 500)
        win.Complete()
        if step:
            win.Wait()
        else:
            while not win.Test():
                pass
        seen.append(memory.copy())
        comm.Barrier()
    sides.Free()
    everyone.Free()
    return seen


@case(driver=on_both_flavors(1, accumulates=True))
def polling_with_sync(comm, win, memory):
    right = neighbours(comm)[1]
    win.Lock_all(MPI.MODE_NOCHECK)
    while comm.rank and not memory[0]:
        win.Sync()
        comm.Iprobe()  # which the libraries need
    data = np.full(1, comm.rank + 1)
    win.Accumulate(data, right, op=MPI.REPLACE)
    win.Unlock_all()


@case(layouts=("threads", "shm", "passthrough"))
def shared_memory(comm):
    win = MPI.Win.Allocate_shared(8 * comm.rank, 8, comm=comm)
    np.frombuffer(win.tomemory(), np.int64)[:] = comm.rank
    win.Fence()
    seen = []
    for rank in (1, 2, 3, MPI.PROC_NULL):
        memory, unit = win.Shared_query(rank)
        seen.append((np.frombuffer(memory, np.int64).copy(), unit))
    win.Free()
    return seen


@case(compiled=False, layouts=("threads", "shm"))
def shared_memory_is_contiguous(comm):
    win = MPI.Win.Allocate_shared(3 * comm.rank + 1, comm=comm)
    addresses = [win.Shared_query(rank)[0].address for rank in range(comm.size)]
    win.Free()
    return np.diff(addresses)


@case(compiled=False)
def dynamic(comm):
    left, right = neighbours(comm)
    win = MPI.Win.Create_dynamic(comm=comm)
    block = MPI.Alloc_mem(8000)
    arrays = [np.frombuffer(block, np.uint8), np.zeros(6000, np.uint8)]
    for array in arrays:
        win.Attach(array)
    theirs = comm.sendrecv([MPI.Get_address(array) for array in arrays], left, source=right)
    data = pattern(8000, comm.rank)
    win.Lock(right)
    win.Put(data, right, theirs[0])
    win.Accumulate(data[:10], right, theirs[1] + 5)
    win.Unlock(right)
    comm.Barrier()
    for array in arrays:
        win.Detach(array)
    results = [array.copy() for array in arrays], win.flavor, win.attrs[1]
    win.Free()
    MPI.Free_mem(block)
    return results


@case(compiled=False, derived=False)
def attributes_and_names(comm):
    deleted = []
    key = MPI.Win.Create_keyval(delete_fn=lambda win, key, value: deleted.append(value))
    memory = np.zeros(3)
    win = MPI.Win.Create(memory, 8, MPI.INFO_NULL, comm)
    seen = [win.Get_attr(key), win.Get_attr(MPI.WIN_BASE) == memory.ctypes.data]
    seen += [win.Get_attr(k) for k in (MPI.WIN_SIZE, MPI.WIN_DISP_UNIT, MPI.WIN_CREATE_FLAVOR)]
    for value in ("first", "second"):
        win.Set_attr(key, value)
    seen.append(win.Get_attr(key))
    win.Delete_attr(key)
    win.Set_attr(key, "last")
    win.name = "tallies"
    seen += [win.Get_name(), win.group_size, win.group_rank, MPI.Win.fromint(win.toint()) == win]
    win.Free()
    win.free()
    return seen, deleted, MPI.Win.Free_keyval(key)


@case(oracle=False, compiled=False, derived=False, layouts=("threads",))
def attributes_outlive_their_keys(comm):
    deleted = []
    for owner in (allocate(comm, 1)[0], comm.Dup()):
        key = owner.Create_keyval(delete_fn=lambda _, key, value: deleted.append(value))
        owner.Set_attr(key, "kept")
        owner.Free_keyval(key)
        assert owner.Get_attr(key) == "kept"
        owner.Free()
    assert deleted == ["kept", "kept"]


@case(oracle=False, driver=on_both_flavors(3000, True), layouts=(*ENDPOINTS, "passthrough"))
def strided_views(comm, win, memory):
    right = neighbours(comm)[1]
    win.Lock(right)
    for size in (3, 3000):
        grid = np.zeros((size, 3), np.int64)
        grid[:, 0] = np.arange(size)
        win.Put(grid[:, 0], right)
        win.Flush(right)
        win.Get_accumulate(grid[:, 0], grid[:, 1], right)
        win.Flush(right)
        win.Get(grid[:, 2], right)
        win.Flush(right)
        assert np.array_equal(grid[:, 1], grid[:, 0]), "Get_accumulate fetched other values"
        assert np.array_equal(grid[:, 2], 2 * grid[:, 0]), "Get read other values"
    win.Unlock(right)


@case(compiled=False, derived=False)
def a_window_is_a_buffer(comm):
    win = MPI.Win.Allocate(16, comm=comm)
    memoryview(win)[:] = bytes(range(comm.rank, comm.rank + 16))
    found = np.frombuffer(win, np.uint8).copy()
    win.Free()
    return found
