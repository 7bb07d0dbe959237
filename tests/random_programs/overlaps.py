"""A step of nonblocking collectives that overlap, with probes between them, compiled on endpoints.

Each call uses the buffers of one of a few slots, once the call that had them last is complete. So
calls of one shape come again with other buffers, as those of a solver do.
"""

import os

import numpy as np
from numba import njit
from numba.extending import register_jitable

from random_programs.actor import MPI, ORACLE

BARRIER, BCAST, ALLREDUCE, SCAN, ALLGATHER, ALLTOALL, SCATTER, REDUCE, GATHERV = range(9)
BLOCKING, PROBE, IPROBE, MPROBE, IMPROBE = range(9, 14)
SLOTS = 3
#: Names a fault to plant, to show that the comparison notices.
FAULT = os.environ.get("RANDOM_PROGRAMS_OVERLAP_FAULT")
_never_freed = []


@register_jitable
def _start(comm, call, count, root, out, into):
    whole = count * comm.size
    if call == BCAST:
        return comm.Ibcast((out if comm.rank == root else into)[:count], root)
    if call == ALLREDUCE:
        return comm.Iallreduce(out[:count], into[:count])
    if call == SCAN:
        return comm.Iscan(out[:count], into[:count], MPI.MAX)
    if call == ALLGATHER:
        return comm.Iallgather(out[:count], into[:whole])
    if call == ALLTOALL:
        return comm.Ialltoall(out[:whole], into[:whole])
    if call == SCATTER:
        return comm.Iscatter(out[:whole], into[:count], root)
    if call == REDUCE:
        return comm.Ireduce(out[:count], into[:count], MPI.SUM, root)
    if call == GATHERV:
        counts = count // (1 + np.arange(comm.size))
        return comm.Igatherv(out[: counts[comm.rank]], (into[:whole], counts), root)
    return comm.Ibarrier()


@register_jitable
def _probe(comm, call, source, tag, status, into):
    """Receive one message into just as much room as a probe asks for."""
    if call <= IPROBE:
        if call == PROBE:
            comm.Probe(source, tag, status)
        while not comm.Iprobe(source, tag, status):
            pass
        comm.Recv(into[: status.Get_count(MPI.INT64_T)], status.source, status.tag)
        return
    while True:
        if call == MPROBE:
            message = comm.Mprobe(source, tag, status)
        else:
            message = comm.Improbe(source, tag, status)
        if message is not None:
            message.Recv(into[: status.Get_count(MPI.INT64_T)])
            return


def _run(comm, script, pauses, values, outs, intos, tag):
    """Each row of the script is a call, a count and a root. Returns two checksums for each."""
    rank, size, rows = comm.rank, comm.size, len(script)
    sums, weights = np.zeros((rows, 2), np.int64), np.arange(1, len(values) + 1)
    requests, status = [comm.Ibarrier() for _ in range(SLOTS)], MPI.Status()
    for row in range(rows + SLOTS):
        slot, last = row % SLOTS, row - SLOTS
        out, into = outs[slot], intos[slot]
        while row % 2 and not requests[slot].Test():
            pass
        requests[slot].Wait()
        if last >= 0 and (rank == script[last, 2] or script[last, 0] not in (REDUCE, GATHERV)):
            sums[last, 0] = (into * weights).sum()
        if row >= rows:
            continue
        call, count, root = script[row]
        for i in range(count * size):
            out[i] = values[i] + row
        into.fill(0)
        until = MPI.Wtime() + pauses[row]
        while pauses[row] and MPI.Wtime() < until:
            pass
        if call < BLOCKING:
            requests[slot] = _start(comm, call, count, root, out, into)
        elif call == BLOCKING:
            comm.Allreduce(out[:count], into[:count])
        else:  # the message that is sent second is probed for first
            requests[slot] = comm.Isend(out[: count // (2 + rank)], (rank + root) % size, tag)
            second = comm.Isend(out[: count // (1 + rank)], (rank + root) % size, tag + 1)
            source = MPI.ANY_SOURCE if row % 3 else (rank - root) % size
            _probe(comm, call, source, tag + 1, status, into)
            sums[row, 1] = (status.Get_count(MPI.BYTE) * size + status.source) * status.tag
            _probe(comm, call, (rank - root) % size, tag, status, into)
            second.Wait()
            comm.Barrier()  # or a wildcard could find a later row's message
    return sums


if not ORACLE:
    _run = njit(cache=True, nogil=True)(_run)


def overlap(actor):
    comm, choose = actor.comm, actor.shared
    if comm.Is_inter():
        return None
    actor.dtype = np.dtype(np.int64)
    calls = choose.choices(range(IMPROBE + 1), k=choose.randint(2, 6))
    counts = [actor.count(comm.size), choose.randint(1, 5)]
    script = [
        (choose.choice(calls), choose.choice(counts), choose.randrange(comm.size))
        for _ in range(12 if max(counts) > 20_000 else 200 // comm.size)
    ]
    delays = 0 if ORACLE else actor.delays
    pauses = [10 ** actor.free.uniform(-7, -2.5) * (actor.free.random() < delays) for _ in script]
    values = actor.fill(np.empty(max(counts) * comm.size, np.int64))
    outs, intos = np.zeros((2, SLOTS, len(values)), np.int64)
    if FAULT and not ORACLE:
        from random_programs.planted import plant

        plant(FAULT)
        _never_freed.append(intos)
    actor.notes += [calls, counts]
    tag = 100 + 4 * actor.number
    return _run(comm, np.array(script), np.array(pauses), values, outs, intos, tag).tolist()
