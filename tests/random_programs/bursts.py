"""A step of many calls in quick succession: compiled on endpoints, so that no GIL spaces them."""

import numpy as np
from numba import njit

from random_programs.actor import MPI, ORACLE

_CALLS = 12


def _run(comm, script, pauses, values, tag):
    """Each row of the script is a call, a count, and a root. Returns a checksum for each."""
    rank, size = comm.rank, comm.size
    right, left = (rank + 1) % size, (rank - 1) % size
    sums = np.zeros(len(script), np.int64)
    weights = np.arange(1, len(values) + 1)
    for row in range(len(script)):
        call, count, root = script[row, 0], script[row, 1], script[row, 2]
        length = count * size if call >= 9 else count
        out, into = values[:length] + row, np.zeros(length, np.int64)
        until = MPI.Wtime() + pauses[row]
        while pauses[row] and MPI.Wtime() < until:
            pass
        if call == 0:
            comm.Barrier()
        elif call == 1:
            comm.Bcast(out if rank == root else into, root)
        elif call == 2:
            comm.Allreduce(out, into)
        elif call == 3:
            comm.Reduce(out, into, MPI.SUM, root)
        elif call == 4:
            comm.Scan(out, into)
        elif call == 5:
            comm.Sendrecv(out, right, tag, into, left, tag)
        elif call == 6:
            request = comm.Irecv(into, left, tag)
            comm.Ssend(out, right, tag)
            request.Wait()
        elif call <= 8:
            if size > 1 and rank == root:
                comm.Send(out, right, tag)
            elif size > 1 and left == root:
                comm.Recv(into, left, tag if call == 7 else MPI.ANY_TAG)
        elif call == 9:
            comm.Allgather(out[:count], into)
        elif call == 10:
            comm.Alltoall(out, into)
        else:
            comm.Gather(out[:count], into, root)
        out[:] = -1  # shows if anyone still reads it
        if rank == root or (call != 3 and call != 11):
            sums[row] = (into * weights[:length]).sum()
    return sums


if not ORACLE:
    _run = njit(cache=True, nogil=True)(_run)


def burst(actor):
    comm, choose = actor.comm, actor.shared
    if comm.Is_inter():
        return None
    actor.dtype = np.dtype(np.int64)
    calls = choose.choices(range(_CALLS), k=choose.randint(1, 6))
    counts = [actor.count(comm.size) for _ in range(3)] + [1, 2]
    rows = 20 if max(counts) > 20_000 else 400 // comm.size
    script = np.array(
        [
            (choose.choice(calls), choose.choice(counts), choose.randrange(comm.size))
            for _ in range(rows)
        ]
    )
    delays = 0 if ORACLE else actor.delays
    pauses = [10 ** actor.free.uniform(-7, -2.5) * (actor.free.random() < delays) for _ in script]
    values = actor.fill(np.empty(max(counts) * comm.size, np.int64))
    actor.notes += [calls, counts]
    return _run(comm, script, np.array(pauses), values, 100 + 4 * actor.number).tolist()
