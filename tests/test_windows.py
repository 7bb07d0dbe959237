"""Windows and their teams: failure, deadlock, freeing, and the progress thread."""

import threading

import numpy as np
import pytest
from numba import njit, prange

import harness
import numba_ep as ep
from harness import scenarios


def test_a_polling_loop_notices_a_failed_sibling():
    def poll_or_fail(comm):
        win = ep.Win.Create(np.zeros(1, np.int64), 8, comm=comm)
        if comm.rank == 0:
            raise KeyError("first")
        win.Lock_all()
        while True:
            win.Fetch_and_op(np.ones(1, np.int64), np.zeros(1, np.int64), 0)
            win.Flush(0)

    with pytest.raises(KeyError, match="first"):
        ep.run(poll_or_fail, endpoints=3)


def test_locks_that_cross_are_a_deadlock():
    def cross(comm):
        win = ep.Win.Allocate(8, comm=comm)
        win.Lock(comm.rank)
        comm.Barrier()
        win.Lock(1 - comm.rank)

    with pytest.raises(ep.DeadlockError, match=r"Win\.Lock"):
        ep.run(cross, endpoints=2)


@njit(parallel=True, cache=True)
def add_to_all(windows):
    for i in prange(len(windows)):
        for target in range(len(windows)):
            windows[i].Lock(target)
            windows[i].Accumulate(np.full(1, i + 1), target)
            windows[i].Unlock(target)


def test_windows_outlive_a_region_and_end_with_their_team():
    with ep.create_endpoints(2) as team:
        windows = team.run(lambda comm: ep.Win.Allocate(8, 8, comm=comm))
        add_to_all(tuple(windows))
        totals = [np.frombuffer(win.tomemory(), np.int64) for win in windows]
        assert "progress" not in str(threading.enumerate())
    assert windows == [ep.WIN_NULL] * 2
    assert [total[0] for total in totals] == [3, 3]


THREAD = """
import threading
import numpy as np
import numba_ep as ep

def running():
    return any("progress" in thread.name for thread in threading.enumerate())

def count(comm):
    counter = np.zeros(1, np.int64)
    win = ep.Win.Create(counter, 8, comm=comm)
    win.Lock(0)
    win.Accumulate(np.ones(1, np.int64), 0)
    win.Unlock(0)
    comm.Barrier()
    assert counter[0] == (0 if comm.rank else comm.size)
    return win

for wish in (None, False):
    with ep.create_endpoints(2, progress_thread=wish) as team:
        windows = team.run(count)
        assert running() == (wish is None)
        team.run(lambda comm: windows[comm.local_rank].Free())
        team.run(count)  # left for the team to free
    assert not running()
print("done")
"""


@pytest.mark.parametrize("network", [False, True])
def test_the_progress_thread_lasts_as_long_as_it_is_needed(launch, network):
    result = launch(THREAD, processes=2, env=harness.network() if network else None)
    assert result.stdout.count("done") == 2


@pytest.mark.parametrize("level", ["multiple", "funneled"])
def test_the_library_backs_a_window_where_it_can(launch, level):
    result = launch(scenarios.PROGRAMS / "backed_windows.py", level, processes=2)
    assert result.stdout.count("done") == 2


WRAPPED = """
import numpy as np
from mpi4py import MPI
from numba import njit
import numba_ep as ep

@njit
def add(win):
    win.Fence()
    win.Accumulate(np.ones(1), 0)
    win.Fence()

memory = np.zeros(1)
win = MPI.Win.Create(memory, 8, comm=MPI.COMM_WORLD)
wrapped = ep.Win(win)
if MPI.COMM_WORLD.rank:
    add(win)
else:
    win.Fence()
    win.Fence()
    assert memory[0] == 1
assert wrapped == win
win.Free()
assert not wrapped
print("done")
"""


def test_compiled_code_takes_a_window_of_mpi4py(launch):
    assert launch(WRAPPED, processes=2).stdout.count("done") == 2
