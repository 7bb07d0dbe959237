"""Measures what calls send between hosts: `between_hosts.py mpi4py|endpoints REPEATS COUNT...`.

The counts are the endpoints of each process. For each pattern, rank 0 prints the TCP segments with
data that all hosts sent for one repeat, and the microseconds of the median repeat.
"""

import json
import socket
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI


def segments_sent():
    """This host's count. Processes of one host talk through memory."""
    names, values = (line.split() for line in Path("/proc/net/netstat").read_text().split("\n")[:2])
    return int(values[names.index("TCPOrigDataSent")])


def allreduce(comm, size):
    mine, total = np.full(size, comm.rank + 1.0), np.zeros(size)

    def step():
        comm.Allreduce(mine, total)
        assert total[-1] == comm.size * (comm.size + 1) / 2

    return step


def halo(comm, size):
    """A ring of slabs, each of which trades a face with both neighbours."""
    sides = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    face, ghosts = np.full(size, float(comm.rank)), np.zeros((2, size))

    def step():
        requests = [comm.Irecv(ghost, side) for ghost, side in zip(ghosts, sides)]
        requests += [comm.Isend(face, side) for side in sides]
        type(requests[0]).Waitall(requests)
        assert tuple(ghosts[:, -1]) == sides

    return step


def run(comm, step, repeats):
    """The segments of all hosts, with those of the barriers, and the slowest rank's time."""
    comm.Barrier()
    before, times = segments_sent(), []
    comm.Barrier()
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    comm.Barrier()
    by_host = dict(comm.allgather((socket.gethostname(), segments_sent() - before)))
    return sum(by_host.values()), max(comm.allgather(statistics.median(times)))


def measure(comm, step, repeats):
    step()
    (once, _), (often, seconds) = (run(comm, step, count) for count in (1, 1 + repeats))
    return {"segments": (often - once) / repeats, "microseconds": seconds * 1e6}


def work(comm, repeats):
    figures = {
        f"{pattern.__name__}/{8 * size}": measure(comm, pattern(comm, size), repeats)
        for pattern, size in ((allreduce, 1), (allreduce, 8192), (halo, 256))
    }
    if comm.rank == 0:
        print(json.dumps(figures))


if __name__ == "__main__":
    repeats, *counts = map(int, sys.argv[2:])
    if sys.argv[1] == "mpi4py":
        work(MPI.COMM_WORLD, repeats)
    else:
        import numba_ep

        with numba_ep.create_endpoints(counts[MPI.COMM_WORLD.rank]) as team:
            team.run(work, repeats)
