"""A step that makes a window and runs epochs on it. Accesses that meet always commute."""

import numpy as np

from random_programs.actor import MPI, digest

_REGIONS = 3
_USES = ("Put", "Get", "Accumulate", "Get_accumulate", "Fetch_and_op", "Compare_and_swap")


def _plan(actor, length):
    """An epoch's accesses: origin, target, call, displacement and count. A region has one use."""
    choose, size, accesses = actor.shared, actor.comm.size, []
    for target in range(size):
        for region in range(_REGIONS):
            use = choose.choice(_USES)
            many = use in ("Get", "Accumulate")
            for _ in range(choose.randint(0, 4 if many else 1)):
                count = min(length, max(1, actor.count()))
                start = region * length + choose.randint(0, length - count)
                accesses.append((choose.randrange(size), target, use, start, count))
    choose.shuffle(accesses)
    return accesses


def _access(actor, win, access, passive):
    """Makes one access, and returns the buffer that it will fill, if any."""
    _, target, use, start, count = access
    actor.dawdle()
    if use in ("Fetch_and_op", "Compare_and_swap"):
        value, result = actor.data(1), actor.blank(1)
        if use == "Fetch_and_op":
            win.Fetch_and_op(value, result, target, start, MPI.SUM)
        else:
            win.Compare_and_swap(value, actor.data(1), result, target, start)
        return result
    buffers = [actor.data(count) for _ in range(2 if use == "Get_accumulate" else 1)]
    where = (start, count, MPI.LONG)
    if passive and actor.own.random() < 0.3:
        actor.complete([getattr(win, f"R{use.lower()}")(*buffers, target, where)])
    else:
        getattr(win, use)(*buffers, target, where)
    if passive and actor.own.random() < 0.2:
        actor.own.choice([win.Flush, win.Flush_local])(target)
    return buffers[-1]


def _epoch(actor, win, length):
    comm = actor.comm
    kind = actor.shared.choice(["fence", "post", "lock", "lock_all"])
    accesses = _plan(actor, length)
    actor.notes.append(kind)
    mine = [access for access in accesses if access[0] == comm.rank]
    targets = sorted({access[1] for access in mine})
    if kind == "lock":
        buffers = []
        for target in actor.own.sample(targets, len(targets)):
            win.Lock(target, actor.own.choice([MPI.LOCK_SHARED, MPI.LOCK_EXCLUSIVE]))
            buffers += [_access(actor, win, access, True) for access in mine if access[1] == target]
            win.Unlock(target)
        return buffers
    if kind == "fence":
        win.Fence()
    elif kind == "lock_all":
        win.Lock_all()
    else:
        origins = sorted({access[0] for access in accesses if access[1] == comm.rank})
        everyone = comm.Get_group()
        for call, ranks in ((win.Post, origins), (win.Start, targets)):
            actor.dawdle()
            group = everyone.Incl(ranks)
            call(group)
            if ranks:
                group.Free()
        everyone.Free()
    buffers = [_access(actor, win, access, kind == "lock_all") for access in mine]
    actor.dawdle()
    if kind == "fence":
        win.Fence(MPI.MODE_NOSUCCEED)
    elif kind == "lock_all":
        win.Unlock_all()
    else:
        win.Complete()
        win.Wait()
    return buffers


def window(actor):
    comm, results = actor.comm, []
    if comm.Is_inter():
        return results
    actor.dtype = np.dtype(np.int64)
    length = max(1, actor.count(_REGIONS))
    if actor.shared.random() < 0.5:
        win = MPI.Win.Allocate(8 * _REGIONS * length, 8, comm=comm)
    else:
        win = MPI.Win.Create(np.empty(_REGIONS * length, np.int64), 8, comm=comm)
    memory = np.frombuffer(win.tomemory(), np.int64)[: _REGIONS * length]
    for _ in range(actor.shared.randint(1, 4)):
        win.Lock(comm.rank)
        actor.fill(memory)
        win.Unlock(comm.rank)
        comm.Barrier()
        results += map(digest, _epoch(actor, win, length))
        comm.Barrier()
        win.Lock(comm.rank)
        results.append(digest(memory))
        win.Unlock(comm.rank)
    win.Free()
    return results
