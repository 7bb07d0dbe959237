"""A step of many epochs on one window in quick succession, compiled on endpoints.

In each epoch, either every rank accesses another one, or all access one rank in ways that commute.
"""

import os

import numpy as np
from numba import njit
from numba.extending import register_jitable

from random_programs.actor import MPI, ORACLE

FENCE, POST, SHARED, EXCLUSIVE, ALL = range(5)
PUT, GET, ACCUMULATE, FETCH, TICKET, SWAP, GATHER, COUNT = range(8)
#: Names a fault to plant in each window, to show that the comparison notices.
FAULT = os.environ.get("RANDOM_PROGRAMS_WINDOW_FAULT")


@register_jitable
def _pause(seconds):
    until = MPI.Wtime() + seconds
    while seconds and MPI.Wtime() < until:
        pass


@register_jitable
def _access(win, use, target, start, out, into, has_request, pause):
    if use == PUT and has_request:
        win.Rput(out, target, start).Wait()
    elif use == PUT:
        win.Put(out, target, start)
    elif use == GET and has_request:
        win.Rget(into, target, start).Wait()
    elif use == GET:
        win.Get(into, target, start)
    elif use == ACCUMULATE or use == GATHER:
        win.Accumulate(out, target, start)
    elif use == FETCH:
        win.Accumulate(out, target, start, MPI.REPLACE)
        win.Get_accumulate(out, into, target, start)
    elif use == TICKET:
        win.Fetch_and_op(out[:1], into[:1], target, start)
    elif use == SWAP:
        win.Compare_and_swap(out[:1], out[-1:], into[:1], target, start)
    else:  # only the exclusive lock keeps this sum right
        win.Get(into, target, start)
        win.Flush(target)
        _pause(pause)
        out += into
        into[:] = 0
        win.Put(out, target, start)


def _run(comm, win, everyone, script, pauses, values):
    """Each row of the script is an epoch, a use, a start, a count and a shift or a root."""
    memory = np.frombuffer(win.tomemory(), np.int64)[: len(values)]
    weights = np.arange(1, len(values) + 1)
    sums = np.zeros((len(script), 2), np.int64)
    for row in range(len(script)):
        epoch, use, start, count, shift = script[row]
        target = shift if use >= GATHER else (comm.rank + shift) % comm.size
        out, into = (values[:count] + row) % 3, np.zeros(count, np.int64)
        win.Lock(comm.rank)
        sums[row, 0] = (memory * weights).sum()
        memory[start] = row % 3
        win.Unlock(comm.rank)
        comm.Barrier()
        _pause(pauses[row])
        if epoch == FENCE:
            win.Fence()
        elif epoch == POST:
            win.Post(everyone)
            win.Start(everyone)
        elif epoch == ALL:
            win.Lock_all()
        else:
            win.Lock(target, MPI.LOCK_SHARED if epoch == SHARED else MPI.LOCK_EXCLUSIVE)
        _access(win, use, target, start, out, into, epoch >= SHARED and row % 2 == 1, pauses[row])
        litter = np.full(count, -1)  # takes the place of `out`, if the window has let that go
        if epoch == FENCE:
            win.Fence(MPI.MODE_NOSUCCEED)
        elif epoch == POST:
            win.Complete()
            win.Wait()
        elif epoch == ALL:
            win.Unlock_all()
        else:
            win.Unlock(target)
        sums[row, 1] = ((into + litter) * weights[:count]).sum()
        comm.Barrier()
    return sums


if not ORACLE:
    _run = njit(cache=True, nogil=True)(_run)


def _plant_fault(win):
    from numba_ep.state.windows import Window
    from numba_ep.windows.queries import window_at

    record = Window(window_at(win._word))
    for target in (record.targets[rank] for rank in range(record.size)):
        if FAULT == "locks" and target.guard:  # each origin takes its own lock for all targets
            target.guard = record.targets[record.rank].guard
        elif FAULT == "units":
            target.unit = 0


def window_burst(actor):
    comm, choose = actor.comm, actor.shared
    if comm.Is_inter():
        return None
    actor.dtype = np.dtype(np.int64)
    counts = [max(1, actor.count()) for _ in range(2)] + [1, 2]
    length, script = max(counts) + 3, []
    for _ in range(8 if length > 20_000 else 40):
        use, count = choose.randrange(8), choose.choice(counts)
        epoch = EXCLUSIVE if use == COUNT else choose.randrange(5)
        start = choose.randint(0, length - count)
        script.append((epoch, use, start, count, choose.randrange(comm.size)))
    flavor = choose.choice(["allocated", "created", "hinted"])
    info = MPI.Info.Create({"accumulate_ops": "same_op_no_op"} if flavor == "hinted" else {})
    if flavor == "allocated":
        win = MPI.Win.Allocate(8 * length, 8, info, comm)
    else:
        win = MPI.Win.Create(np.empty(length, np.int64), 8, info, comm)
    np.frombuffer(win.tomemory(), np.int64)[:length] = actor.data(length).ravel() % 3
    delays = 0 if ORACLE else actor.delays
    pauses = [10 ** actor.free.uniform(-7, -2.5) * (actor.free.random() < delays) for _ in script]
    if FAULT and not ORACLE:
        _plant_fault(win)
        pauses = [0.01 * (row[1] == COUNT) for row in script]
    actor.notes += [flavor, counts]
    everyone, values = comm.Get_group(), actor.fill(np.empty(length, np.int64))
    sums = _run(comm, win, everyone, np.array(script), np.array(pauses), values)
    for handle in (win, everyone, info):
        handle.Free()
    return sums.tolist()
