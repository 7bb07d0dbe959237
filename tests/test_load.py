"""Heavy use: nothing is lost, memory stays flat, and nothing takes quadratic time."""

import pytest

from harness import network

PRELUDE = """
import time
import numpy as np
import psutil
from mpi4py import MPI
from numba import njit
import numba_ep as ep

def megabytes():
    return psutil.Process().memory_info().rss / 2**20

def share(count):
    return count // MPI.COMM_WORLD.size
"""

FLOOD = """
@njit
def flood(comm, count, size):
    data, status, seen = np.zeros(size, np.int64), ep.Status(), np.zeros(comm.size, np.int64)
    for i in range(count if comm.rank else 0):
        data[-1] = i
        comm.Send(data, 0, 1)
    for _ in range(0 if comm.rank else count * (comm.size - 1)):
        comm.Recv(data, ep.ANY_SOURCE, 1, status)
        assert data[-1] == seen[status.source], "a message was lost or overtaken"
        seen[status.source] += 1
    comm.Barrier()

def slow_receiver(comm):
    start = time.monotonic()
    while comm.rank == 0 and time.monotonic() - start < 1.5:
        comm.Iprobe(tag=2)  # takes in all that the senders manage to send
    grown = megabytes() - before
    flood(comm, 40_000, 500)  # 480 MB in all
    return grown

with ep.create_endpoints(share(4)) as team:
    team.run(flood, COUNT, 1)
    before = megabytes()
    grown = max(team.run(slow_receiver))
assert grown < 150, grown
"""

MANY_TAGS = """
@njit
def many_tags(comm, count, size, wildcard):
    data = np.zeros((count, size), np.int64)
    source = ep.ANY_SOURCE if wildcard else 0
    for unexpected in (True, False):
        data[:, 0] = np.arange(count) * (1 - comm.rank)
        if comm.rank == 0:
            if not unexpected:
                comm.Barrier()
            requests = [comm.Isend(data[tag], 1, tag) for tag in range(count)]
            if unexpected:
                comm.Barrier()
        else:
            if unexpected:
                comm.Barrier()
                comm.Probe(0, count - 1)
            requests = [comm.Irecv(data[tag], source, tag) for tag in range(count - 1, -1, -1)]
            if not unexpected:
                comm.Barrier()
        ep.Request.Waitall(requests)
        assert np.array_equal(data[:, 0], np.arange(count)), "a message went astray"

with ep.create_endpoints(share(2)) as team:
    for arguments in [(300_000, 1, False), (100_000, 1, True), (3000, 1100, False)]:
        team.run(many_tags, *arguments)
"""

LAYOUTS = {"threads": (None, False), "shm": (2, False), "tcp": (2, True)}


def run(launch, program, layout):
    processes, far = LAYOUTS[layout]
    source = f"{PRELUDE}{program}\nprint('finished')"
    done = launch(source, processes=processes, env=network() if far else None, timeout=200)
    assert "finished" in done.stdout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_flood_of_messages_and_a_slow_receiver(launch, layout):
    run(launch, f"COUNT = {30_000 if layout == 'tcp' else 3_400_000}\n{FLOOD}", layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_unmatched_messages_and_posted_receives(launch, layout):
    """With a search in order, this would take 10**11 steps."""
    run(launch, MANY_TAGS, layout)


def test_many_endpoints_many_teams_and_idle_waits(launch):
    program = """
def crowd(comm):
    total = np.full(300, comm.rank)
    for _ in range(5):
        comm.Allreduce(ep.IN_PLACE, total, ep.MAX)
        comm.Sendrecv_replace(total, (comm.rank + 1) % comm.size)
    comm.Iallreduce(ep.IN_PLACE, total).Wait()
    return total[-1]

ep.run(crowd, endpoints=2)
before = megabytes()
with ep.create_endpoints(128) as team:
    assert team.run(crowd) == [127 * 128] * 128
    assert megabytes() - before < 128

for made in range(1000):
    assert ep.run(crowd, endpoints=2) == [2, 2]
    if made == 100:
        before = megabytes()
assert megabytes() - before < 5

def idle(comm):
    start = time.thread_time()
    time.sleep(3 if comm.rank else 0)
    comm.Barrier()
    return time.thread_time() - start

assert ep.run(idle, endpoints=2)[0] < 0.02 * 3
"""
    run(launch, program, "threads")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_more_than_2_gib(launch, layout):
    program = """
def large(comm):
    data, status = np.zeros(2**31 + 4099, np.uint8), ep.Status()
    marks = [*range(0, len(data), 2**27 - 1), -1]
    if comm.rank == 0:
        data[marks] = range(1, len(marks) + 1)
        comm.Send(data, 1)
    else:
        comm.Recv(data, 0, status=status)
        assert status.Get_elements(ep.BYTE) == len(data)
        assert data[marks].tolist() == list(range(1, len(marks) + 1))
        data[marks] = 7
    if comm.local_size == 2:  # between processes it is the same kind of message
        comm.Bcast(data, 1)
        assert set(data[marks]) == {7}

ep.run(large, endpoints=share(2))
"""
    run(launch, program, layout)
