"""Making, comparing and freeing communicators, and groups."""

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper, raises


@helper
def members(comm, parent):
    """The parent's ranks for those that messages go to. It frees the communicator."""
    if comm == MPI.COMM_NULL:
        return np.full(1, -1)
    found = np.full(2 + (comm.remote_size if comm.is_inter else comm.size), comm.rank)
    found[1] = comm.size
    if comm.is_inter:  # MPICH's own Allgather hangs on some that Split has made
        found[2:] = np.array(comm.remote_group.Translate_ranks(None, parent.group))
    else:
        comm.Allgather(np.full(1, parent.rank), found[2:])
    comm.Free()
    return found


@helper
def bridge(comm, mask):
    """An intercommunicator between the ranks whose bit is set, which include 0, and the rest."""
    side = mask >> comm.rank & 1
    half = comm.Split(side, 0)
    other = 0
    while (mask >> other & 1) == side:
        other += 1
    made = half.Create_intercomm(0, comm, other, tag=2**15 - 1)
    half.Free()
    return made


@case
def duplicates_have_their_own_context(comm):
    copy = comm.Dup()
    comms = [comm, copy, copy.Clone()]
    right, got = (comm.rank + 1) % comm.size, np.zeros((2, 3), np.int64)
    requests = [comms[i].Isend(np.full(1, 10 * comm.rank + i), right) for i in range(3)]
    for i in (2, 1, 0):
        comms[i].Recv(got[0, i:])
    order = (0, 1, 2) if comm.rank % 2 else (2, 1, 0)
    for i in order:
        requests.append(comms[i].Iallreduce(got[0, i : i + 1], got[1, i : i + 1]))
    MPI.Request.Waitall(requests)
    same = comm.Compare(comm), comm.Compare(copy), copy == comm
    copy.Free()
    comms[2].Free()
    return got, same, comms[1] == MPI.COMM_NULL, bool(copy)


@case
def idup_does_not_wait(comm):
    token = np.zeros(1)
    if comm.rank < comm.size - 1:
        comm.Recv(token, comm.rank + 1)
    first, started = comm.Idup()
    second, later = comm.Idup()
    if comm.rank:
        comm.Ssend(token, comm.rank - 1)
    comm.Barrier()
    later.Wait()
    started.Wait()
    return members(second, comm), members(first, comm)


@case
def split(comm):
    rank, seen = comm.rank, []
    for color, key in (
        (0, 0), (7, -rank), (rank % 2, 0), (rank // 2, -rank), (rank, 5), (2**31 - 1, rank % 2),
        (1 if rank % 3 else MPI.UNDEFINED, -(2**31)), (MPI.UNDEFINED, 0),
        (min(rank, 1), -rank // 2),
    ):  # fmt: skip
        part = comm.Split(color, key=key)
        seen.append((comm.Compare(part) if part else -1, members(part, comm)))
    return seen, members(comm.Split_type(MPI.UNDEFINED), comm)


@case(oracle=False, layouts=("threads", "shm"))
def split_by_shared_memory(comm):
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED, -comm.rank)
    assert list(members(machine, comm)[2:]) == [3, 2, 1, 0], "all share memory"


@case(oracle=False, compiled=False, layouts=("tcp", "passthrough"))
def split_by_machine(comm):
    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    assert comm.local_size <= machine.size == sum(machine.allgather(1))
    machine.Free()


@case
def pending_operations_outlive_free(comm):
    copy, got = comm.Dup(), np.zeros(20_000)
    requests = [
        copy.Irecv(got, (comm.rank - 1) % comm.size),
        copy.Isend(np.full(got.size, 1.0 + comm.rank), (comm.rank + 1) % comm.size),
    ]
    copy.Free()
    MPI.Request.Waitall(requests)
    return got.sum()


@case
def create(comm):
    whole = comm.Get_group()
    some, pair = whole.Incl([3, 0, 1]), whole.Incl([comm.rank | 1, comm.rank & 2])
    seen = [members(comm.Create(group), comm) for group in (some, pair, MPI.GROUP_EMPTY)]
    for group in (some, pair, some):
        if group.rank != MPI.UNDEFINED:
            seen.append(members(comm.Create_group(group, tag=3), comm))
    return seen, members(comm.Dup(), comm)


@case
def groups(comm):
    whole = comm.group
    a, b = whole.Incl(np.array([3, 1, 0])), whole.Excl((1,))
    made = [
        a.Dup(), b, MPI.Group.Union(a, b), MPI.Group.Intersection(a, b), MPI.Group.Difference(b, a),
        MPI.Group.Difference(a, whole), MPI.Group.Union(MPI.GROUP_EMPTY, a),
        whole.Range_incl([(3, 0, -2), (0, 0, 1)]), whole.Range_excl([(0, 3, 3)]),
    ]  # fmt: skip
    seen = [
        (g.size, g.rank, g.Compare(a), g.Compare(whole), g.Translate_ranks(None, whole))
        for g in made
    ]
    ranks = whole.Translate_ranks([2, MPI.PROC_NULL, 3], a)
    b.Free()
    return seen, ranks, made[1] == MPI.GROUP_NULL, bool(b), made[5] == MPI.GROUP_EMPTY


@case
def intercommunicators(comm):
    seen, status, got = [], MPI.Status(), np.zeros(1, np.int64)
    for mask in (0b0011, 0b0101, 0b0001, 0b1011):
        inter = bridge(comm, mask)
        side = mask >> comm.rank & 1
        mine = np.full(1, comm.rank)
        requests = [inter.Issend(mine, peer, inter.rank) for peer in range(inter.remote_size)]
        for peer in range(inter.remote_size):
            inter.Probe(MPI.ANY_SOURCE, peer, status)
            inter.Recv(got, status.source, peer)
            seen.append(np.array([status.source, got[0]]))
        MPI.Request.Waitall(requests)
        seen.append(np.array(inter.remote_group.Translate_ranks(None, comm.group)))
        copy, request = inter.Idup()
        request.Wait()
        seen.append(np.array([inter.Compare(copy), inter.Compare(comm), int(copy.Is_inter())]))
        for made in (
            copy.Dup(), inter.Merge(side == 1), copy.Merge(high=side == 0), copy,
            inter.Split(0, -comm.rank), inter.Split(inter.rank, 0),
            inter.Create(inter.group.Incl([inter.size - 1])), inter,
        ):  # fmt: skip
            seen.append(members(made, comm))
    return seen


@case(oracle=False, compiled=False)
def intercommunicators_from_others_carry_messages(comm):
    inter = bridge(comm, 0b0101)
    copy, request = inter.Idup()
    request.Wait()
    first = inter.Create(inter.group.Incl([0]))
    for made in (inter.Split(0, -comm.rank), inter.Split(inter.rank), first, inter.Dup(), copy):
        if made:
            assert made.allgather(comm.rank) == list(members(made, comm)[2:])
    inter.Free()


@case(oracle=False, compiled=False)
def leaders_need_not_be_first(comm):
    half = comm.Split(comm.rank // 2)
    mine = comm.irecv()  # which must not take the leaders' messages
    inter = half.Create_intercomm(1, comm if half.rank else MPI.COMM_NULL, comm.rank ^ 2, 5)
    merged = inter.Merge()
    ranks = merged.allgather(comm.rank)
    comm.send("mine", comm.rank)
    assert ranks in ([0, 1, 2, 3], [2, 3, 0, 1])
    assert (mine.wait(), type(inter), type(merged)) == ("mine", MPI.Intercomm, MPI.Intracomm)


@case(oracle=False, layouts=(*ENDPOINTS, "passthrough"))
def integers_stand_for_handles(comm):
    copy, group = comm.Dup(), comm.group
    kept = np.array([copy.toint(), group.toint()], np.int32)
    assert MPI.Comm.fromint(kept[0]) == copy, "the communicator"
    assert MPI.Group.fromint(kept[1]) == group, "the group"
    copy.free()
    copy.free()
    assert MPI.Comm.fromint(kept[0]) == MPI.COMM_NULL, "a freed communicator"
    assert MPI.Comm.fromint(2**31 - 1) == MPI.COMM_NULL, "a number that toint never gave"


def _with_attributes(run, comm):
    log = []

    def copy(old, keyval, value):
        log.append(("copy", old.rank, value))
        return NotImplemented if value == "private" else value + 1

    def delete(old, keyval, value):
        log.append(("delete", old.rank, value))

    keys = [MPI.Comm.Create_keyval(*given) for given in ((copy, delete), (True,), (), (copy,))]
    first = comm.Dup()
    for key, value in zip(keys, (0, log, "not copied", "private"), strict=True):
        first.Set_attr(key, value)
    first.Set_attr(keys[0], 10 * comm.rank)
    second = run(first)
    found = [second.Get_attr(key) for key in keys]
    assert found.pop(1) is log
    first.Delete_attr(keys[0])
    found.append(first.Get_attr(keys[0]))
    assert {MPI.Comm.Free_keyval(key) for key in keys} == {MPI.KEYVAL_INVALID}
    first.Free()
    second.Free()
    return found, sorted(log, key=repr)


@case(driver=_with_attributes)
def attributes_follow_dup_and_free(comm):
    between, request = comm.Idup()
    request.Wait()
    last = between.Dup()
    between.Free()
    return last


@case(compiled=False)
def names_and_classes(comm):
    class Mine(MPI.Intracomm):
        pass

    copy = Mine(comm).Dup()
    before = copy.name
    copy.name = f"rank {comm.rank}"
    seen = before, copy.Get_name(), type(copy).__name__, copy.topology, copy.is_topo
    copy.Free()
    return seen, comm.Get_attr(MPI.WTIME_IS_GLOBAL) in (0, 1, None)


@case(oracle=False, compiled=False)
def hints_and_predefined_attributes(comm):
    info = MPI.Info.Create({"colour": "red"})
    copy, (other, request) = comm.Dup_with_info(info), comm.Idup_with_info(info)
    request.Wait()
    info.Set("size", "large")
    other.Set_info(info)
    assert dict(copy.Get_info().items()) == {"colour": "red"}
    assert dict(other.info.items()) == {"colour": "red", "size": "large"}
    assert copy.Get_attr(MPI.TAG_UB) == 2**31 - 1
    copy.Free()
    other.Free()


def _misuse(run, comm):
    freed, inter = comm.Dup(), bridge(comm, 0b0011)
    freed.Free()
    for which, (target, error, *words) in enumerate([
        (freed, MPI.ERR_COMM, "Dup", "freed"),
        (comm, MPI.ERR_COMM, "Merge", "not an intercommunicator"),
        (inter, MPI.ERR_COMM, "Create_cart", "Merge"),
        (comm, MPI.ERR_TOPOLOGY, "Shift"),
        (comm, MPI.ERR_ARG, "Split", "-5"),
        (comm, MPI.ERR_RANK, "Group.Incl", "twice"),
        (comm, MPI.ERR_GROUP, "Create", "null"),
    ]):  # fmt: skip
        with raises(error, *words):
            run(target, which)
    inter.Free()
    comm.Barrier()


@case(oracle=False, driver=_misuse, python=False, layouts=("threads", "passthrough"))
def misuse_is_an_error(comm, which):
    if which == 0:
        comm.Dup()
    elif which == 1:
        comm.Merge()
    elif which == 2:
        comm.Create_cart((1,))
    elif which == 3:
        comm.Shift(0, 1)
    elif which == 4:
        comm.Split(-5)
    elif which == 5:
        comm.group.Incl((1, 1))
    else:
        comm.Create(MPI.GROUP_NULL)


@case(oracle=False, compiled=False, derived=False)
def more_errors(comm):
    half = comm.Split(comm.rank // 2)
    with raises(MPI.ERR_COMM, "Free", "first communicator"):
        comm.Free()
    with raises(MPI.ERR_GROUP, "Create", "2 of the group's 4"):
        half.Create(comm.group)
    with raises(MPI.ERR_RANK, "Create_intercomm", 9):
        half.Create_intercomm(0, comm, 9)
    with raises(MPI.ERR_COMM, "in common"):
        comm.Create_intercomm(0, comm, 0)
    with raises(MPI.ERR_ARG, "stride of 0"):
        comm.group.Range_incl([(0, 1, 0)])
    with raises(MPI.ERR_KEYVAL):
        comm.Set_attr(MPI.TAG_UB, 1)
    with raises(MPI.ERR_COMM, "null"):
        comm.Split(MPI.UNDEFINED).Create_cart([1])
    for name, advice in (
        ("Spawn", "mpi4py"),
        ("Psend_init", "Send_init"),
    ):
        with raises(MPI.ERR_UNSUPPORTED_OPERATION, name, advice):
            getattr(comm, name)()
    assert members(half, comm)[1] == 2


@case(compiled=False, derived=False, layouts=("tcp2+2",))
def made_by_several_threads_of_each_process_at_once(comm):
    """Between machines, each takes communicators of the library's, as a window does."""
    half, totals = comm.Split(comm.rank % 2), []
    for step in range(15):
        new = half.Dup()
        totals.append(new.allreduce(step))
        if step % 5 == comm.rank % 2:
            MPI.Win.Allocate(8, comm=new).Free()
        new.Free()
    half.Free()
    return totals
