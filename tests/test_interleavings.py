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
from numba_ep.state.windows import Claim, Guard, Target, Window, find_window
from numba_ep.windows import arbitration
from numba_ep.windows.arbitration import (
    EXCLUSIVE_LOCK,
    GATE_FOR_ALL,
    GATE_FOR_EXCLUSIVE,
    SHARED_LOCK,
    UNTIL_CALLED,
    Calls,
)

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


def test_threads_share_a_pass_through_communicator(pool):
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


class Contest:
    """Ranks that ask for one lock, each only when it has reason to, in an order that is given."""

    def __init__(self, size):
        sizes = [Window.SIZE, Guard.SIZE, Calls.SIZE, size * Claim.SIZE, size * Target.SIZE]
        self.memory = [np.frombuffer(mmap.mmap(-1, each), np.uint8) for each in sizes]
        win, guard, calls, claims, targets = (each.ctypes.data for each in self.memory)
        self.win, self.guard, self.calls = Window(win), Guard(guard), Calls(calls)
        self.win.as_target.claims, self.win.targets = Claim(claims), Target(targets)
        self.claims = [Claim(claims + rank * Claim.SIZE) for rank in range(size)]
        self.held, self.waiting = {}, {}

    def ask(self, rank, mode=None):
        self.claims[rank].mode = mode = mode or self.claims[rank].mode
        self.lock = self.guard.gate if mode >= GATE_FOR_ALL else self.guard.lock
        self.waiting[rank] = arbitration.ask(self.win, self.guard, rank, self.calls)
        if self.waiting[rank] >= 0:
            rivals = {self.claims[other].mode for other in self.held}
            assert rivals <= {mode} - {EXCLUSIVE_LOCK}
            self.held[rank] = self.waiting.pop(rank)
        return rank in self.held

    def leave(self, rank):
        arbitration.leave(self.win, self.lock, self.held.pop(rank), self.calls)

    def due(self):
        return [
            rank
            for rank, answer in self.waiting.items()
            if answer != UNTIL_CALLED or self.claims[rank].is_called.value
        ]

    def set_door(self, closes_in, opens_in):
        """In hours, so that the test does not depend on the clock."""
        self.lock.closes_at = time.monotonic_ns() + closes_in * 3600 * 10**9
        self.lock.opens_at = time.monotonic_ns() + opens_in * 3600 * 10**9


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(
    st.sampled_from([(SHARED_LOCK, EXCLUSIVE_LOCK), (GATE_FOR_ALL, GATE_FOR_EXCLUSIVE)]),
    st.integers(0, 2**32),
)
def test_rivals_never_share_a_lock_and_no_waiter_is_forgotten(modes, seed):
    contest, random = Contest(5), np.random.default_rng(seed)
    for rank in random.integers(5, size=300).tolist():
        if rank in contest.held:
            contest.leave(rank)
        elif rank in contest.due():
            contest.ask(rank)
        elif rank not in contest.waiting:
            contest.ask(rank, int(random.choice(modes)))
        contest.set_door(*random.choice([(1, 2), (-1, 1), (-2, -1)]).tolist())
        assert contest.held or contest.due() or not contest.waiting
    for _ in range(5):
        for rank in list(contest.held):
            contest.leave(rank)
        for rank in contest.due():
            contest.ask(rank)
    assert not contest.waiting


def test_readers_pass_a_waiting_writer_only_while_earlier_ones_stay():
    contest = Contest(4)
    assert contest.ask(0, SHARED_LOCK)
    assert not contest.ask(1, EXCLUSIVE_LOCK)
    contest.set_door(-1, 1)
    assert not contest.ask(2, SHARED_LOCK)
    contest.set_door(-2, -1)  # rank 0 stays, perhaps because it waits for rank 2
    assert contest.ask(2)
    contest.leave(0)
    contest.set_door(-1, 1)
    assert not contest.ask(3, SHARED_LOCK)
    contest.leave(2)
    assert not contest.ask(3)
    assert contest.ask(1)


def test_a_reader_does_not_wait_for_a_writer_that_cannot_have_the_lock(pool):
    def write(win):
        win.Lock(0)
        win.Put(np.array([7]), 0)
        win.Unlock(0)

    def read(win):
        got = np.ones(1, np.int64)
        win.Lock(0, ep.LOCK_SHARED)
        win.Get(got, 0)
        win.Unlock(0)
        return got[0]

    with ep.create_endpoints(3, timeout=PATIENCE) as team:
        wins = team.run(lambda comm: ep.Win.Allocate(8, 8, comm=comm))
        lock = Window(find_window(wins[0]._word)).targets.guard.lock
        wins[0].Lock(0, ep.LOCK_SHARED)
        writer = pool.submit(write, wins[1])
        until(lambda: lock.first and time.monotonic_ns() > lock.closes_at)
        assert read(wins[2]) == 0
        wins[0].Unlock(0)
        assert (writer.result(), read(wins[2])) == (None, 7)
