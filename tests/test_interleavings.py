"""Sleep and wake, the board, the window locks and shared handles, in their worst interleavings."""

import mmap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from mpi4py import MPI

import numba_ep as ep
from numba_ep.engine.comms import find_comm
from numba_ep.state.comms import Comm
from numba_ep.windows import tickets
from numba_ep.windows.state import Guard, Window, find_window

PATIENCE = 60


def record(comm):
    return Comm(find_comm(comm._word))


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def until_asleep(comm):
    until(lambda: record(comm).endpoint.inbox.asleep.value)


def total(comm, value, count=1, op=ep.SUM):
    result = np.zeros(count, np.int64)
    comm.Allreduce(np.full(count, value), result, op)
    return set(result.tolist())


@pytest.fixture
def pool():
    with ThreadPoolExecutor(3) as threads:
        yield threads


class Stall:
    """A sum that holds up the threads that ask for it, before it reads its operands."""

    def __init__(self):
        self.entered, self.resume = threading.Event(), threading.Event()
        self.op = ep.Op.Create(self.add)
        self.threads = set()

    def add(self, left, inout, datatype):
        if threading.get_ident() in self.threads:
            self.entered.set()
            assert self.resume.wait(PATIENCE)
        np.frombuffer(inout, np.int64)[:] += np.frombuffer(left, np.int64)

    def total(self, comm, value, count):
        self.threads.add(threading.get_ident())
        return total(comm, value, count, self.op)


@pytest.mark.parametrize(
    ("wait", "end"),
    [
        (lambda comm: comm.recv(), lambda comm: comm.send(None, 0)),
        (lambda comm: comm.Barrier(), lambda comm: comm.Barrier()),
        (lambda comm: comm.ssend(None, 1), lambda comm: comm.recv()),
    ],
)
@pytest.mark.parametrize("flag", [0, 1], ids=["missed", "heard"])
def test_a_sleeper_goes_on_whether_or_not_it_hears_the_ring(pool, wait, end, flag):
    with ep.create_endpoints(2, timeout=PATIENCE) as team:
        for _ in range(3):  # a wait may begin with the flag that the last one left
            sleeper = pool.submit(wait, team[0])
            until_asleep(team[0])
            record(team[0]).endpoint.inbox.asleep.value = flag
            assert not sleeper.done()
            end(team[1])
            assert sleeper.result(PATIENCE) is None


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("count", [1, 100], ids=["in_the_flag", "in_the_seat"])
@pytest.mark.parametrize("meetings", [0, 254, 255])
def test_ranks_that_run_ahead_leave_a_slow_reader_its_data(pool, size, count, meetings):
    stall = Stall()
    with ep.create_endpoints(size, timeout=PATIENCE) as team:
        team.run(lambda comm: [comm.Barrier() for _ in range(meetings)])
        slow = pool.submit(lambda: (stall.total(team[0], 1, count), total(team[0], 100, count)))
        fast = [
            pool.submit(lambda c: (total(c, 1, count, stall.op), total(c, 100, count)), comm)
            for comm in list(team)[1:]
        ]
        assert stall.entered.wait(PATIENCE)
        for comm in list(team)[1:]:
            until(lambda comm=comm: record(comm).collectives.meetings == meetings + 2)
            record(comm).endpoint.inbox.asleep.value = 0
            until_asleep(comm)
        assert not any(future.done() for future in fast)
        stall.resume.set()
        assert [future.result() for future in (slow, *fast)] == [({size}, {100 * size})] * size


def test_many_ranks_meet_in_groups_and_all_learn_of_a_disagreement():
    def work(comm):
        for step in range(260):
            assert total(comm, comm.rank + step) == {171 + 19 * step}
        with pytest.raises(ep.Exception, match="bytes"):
            total(comm, 1, 2 if comm.rank == 7 else 1)
        return total(comm, 1)

    with ep.create_endpoints(19, timeout=PATIENCE) as team:
        for comm in team:
            record(comm).endpoint.spins = 1  # as if each had a core
        assert team.run(work) == [{19}] * 19


@pytest.mark.parametrize("second", ["Barrier", "Ibarrier"])
def test_a_second_thread_is_kept_out_of_a_collective(pool, second):
    stall = Stall()
    with ep.create_endpoints(2, timeout=PATIENCE) as team:
        first = pool.submit(stall.total, team[0], 1, 1)
        assert total(team[1], 1, 1, stall.op) == {2}
        assert stall.entered.wait(PATIENCE)
        with pytest.raises(ep.Exception, match="another thread is in a collective"):
            getattr(team[0], second)()
        stall.resume.set()
        assert first.result() == {2}


def test_threads_share_an_ordinary_communicator(pool):
    library = MPI.COMM_SELF.Dup()
    comm, got = ep.Intracomm(library), np.zeros(8)
    idle = record(comm).call
    receive = pool.submit(comm.Recv, got[::2], 0)
    until(lambda: record(comm).call != idle)
    comm.Isend(np.ones(4), 0).Wait()
    receive.result(PATIENCE)
    library.Free()
    assert got.tolist() == [1, 0] * 4


def test_free_waits_for_an_operation_that_sleeps(pool):
    stall = Stall()
    team = ep.create_endpoints(3, timeout=PATIENCE)
    comms = list(team)
    slow = pool.submit(stall.total, comms[0], 1, 1)
    other = pool.submit(total, comms[1], 1, 1, stall.op)
    assert total(comms[2], 1, 1, stall.op) == other.result() == {3}
    assert stall.entered.wait(PATIENCE)
    free = pool.submit(team.Free)
    with pytest.raises(TimeoutError):
        free.result(1)
    stall.resume.set()
    assert (slow.result(), free.result()) == ({3}, None)


def conflict(mode, other):
    return mode != other or mode == tickets.EXCLUSIVE_LOCK


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(
    st.sampled_from(
        [
            (tickets.SHARED_LOCK, tickets.EXCLUSIVE_LOCK),
            (tickets.GATE_FOR_ALL, tickets.GATE_FOR_EXCLUSIVE),
        ]
    ),
    st.sampled_from([0, (2**31 - 9) << 32 | 2**31 - 20]),
    st.integers(0, 2**32),
)
def test_a_lock_is_granted_just_when_no_earlier_rival_is_left(modes, start, seed):
    memory = np.frombuffer(mmap.mmap(-1, Guard.SIZE), np.uint8)
    guard, random, queue = Guard(memory.ctypes.data), np.random.default_rng(seed), []
    for counters in (guard.lock, guard.gate):
        counters.asked.value = counters.left.value = start
    for _ in range(200):
        holders = [
            index
            for index, (mode, _) in enumerate(queue)
            if not any(conflict(mode, earlier) for earlier, _ in queue[:index])
        ]
        assert holders == [i for i, claim in enumerate(queue) if tickets.is_granted(guard, *claim)]
        if holders and random.random() < 0.45:
            tickets.leave(Window(0), guard, queue.pop(random.choice(holders))[0])
        else:
            mode = int(random.choice(modes))
            queue.append((mode, tickets.take_ticket(guard, mode)))


def test_a_reader_queues_behind_a_waiting_writer_and_sees_its_data(pool):
    def write(win):
        win.Lock(0)
        win.Put(np.array([7]), 0)
        win.Unlock(0)

    def read(win):
        got = np.zeros(1, np.int64)
        win.Lock(0, ep.LOCK_SHARED)
        win.Get(got, 0)
        win.Unlock(0)
        return got[0]

    with ep.create_endpoints(3, timeout=PATIENCE) as team:
        wins = team.run(lambda comm: ep.Win.Allocate(8, 8, comm=comm))
        waiters = Window(find_window(wins[0]._word)).targets.guard.near_waiters
        wins[0].Lock(0, ep.LOCK_SHARED)
        writer = pool.submit(write, wins[1])
        until(lambda: waiters.value == 1)
        reader = pool.submit(read, wins[2])
        until(lambda: waiters.value == 2)
        wins[0].Unlock(0)
        assert (writer.result(), reader.result()) == (None, 7)
