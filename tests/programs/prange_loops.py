"""Endpoints in the user's own parallel loops. It needs NUMBA_NUM_THREADS=4."""

import os
import signal
import threading
import time
import warnings
from multiprocessing.pool import ThreadPool

import numba
import numpy as np
from numba import njit, objmode, prange

import numba_ep as ep
from harness.scenarios import main, raised, scenario

SUM, RAISE, BAD_RANK, WAIT, POLL, SLOW, IN_PYTHON, EARLY, FROM_ANY = range(9)
warnings.simplefilter("ignore", numba.NumbaWarning)


def in_python(what):
    if what == IN_PYTHON:
        raise KeyError("from objmode")
    time.sleep(1)


@njit(cache=True)
def check(what, i):
    if what == EARLY:
        raise OSError("early", i)


@njit(cache=True)
def act(comm, what):
    data = np.zeros(1)
    if what == RAISE:
        raise ValueError("original", comm.rank)
    if what in (SLOW, IN_PYTHON):
        with objmode():
            in_python(what)
    if what in (BAD_RANK, WAIT):
        comm.Recv(data, 99 if what == BAD_RANK else (comm.rank + 1) % comm.size, 7)
    while what == POLL and not comm.Iprobe():
        pass
    return comm.allreduce(comm.rank) if what >= 0 else 0


@njit(parallel=True, cache=True)
def region(team, plan):
    total = 0
    for i in prange(len(plan)):
        check(plan[i], i)
        total += act(team[i], plan[i])
    return total


@njit(cache=True)
def regions(team, plan, count):
    for _ in range(count):
        region(team, plan)
    return count


@njit(parallel=True, cache=True)
def left_serial(team):
    for i in prange(len(team)):
        assert i >= 0
        act(team[i], SUM)


@njit(cache=True)
def one_by_one(team, what):
    ranks = [team[-1].rank, len(team)]
    for i, comm in enumerate(team):
        ranks.append(10 * i + comm.rank + 100 * ep.current().rank + act(comm, what))
    return ranks


@njit(parallel=True, cache=True, nogil=True)
def kernel(values):
    total = 0.0
    for i in prange(len(values)):
        total += values[i]
    return total


@njit(parallel=True, cache=True)
def kernels_in_region(team, values, totals):
    for i in prange(len(team)):
        totals[i] = kernel(values) + act(team[i], SUM)


def play(*plan):
    with ep.create_endpoints(len(plan)) as team:
        return region(team, np.array(plan))


@scenario
def endpoints_run_side_by_side():
    for count in (1, 2, 3, 4):
        assert play(*[SUM] * count) == count * sum(range(count))
    assert numba.threading_layer() == os.environ["EXPECTED_LAYER"]


@scenario
def the_original_exception_follows_the_loop():
    for culprit in (0, 1, 2) * 5:
        plan = [SUM, POLL, WAIT]
        plan[culprit] = RAISE
        error = raised(ValueError, play, *plan, saying=[f"endpoint of rank {culprit}"])
        assert error.args == ("original", culprit)


@scenario
def errors_of_calls_and_of_objmode_keep_their_types():
    error = raised(ep.Exception, play, SUM, BAD_RANK, saying=["Recv on rank 1", "99"])
    assert error.Get_error_class() == ep.ERR_RANK
    raised(KeyError, play, SUM, IN_PYTHON, saying=["from objmode", "rank 1"])
    raised(KeyError, play, IN_PYTHON, SUM, saying=["from objmode", "rank 0"])


@scenario
def an_exception_before_the_endpoint_is_taken_ends_the_team():
    assert raised(OSError, play, WAIT, EARLY).args == ("early", 1)
    with ep.create_endpoints(1) as team:
        raised(OSError, region, team, np.array([EARLY]))
        raised(ep.EndpointFailed, team[0].recv, saying=["prange loop"])


@scenario
def a_slow_sibling_is_no_deadlock():
    assert play(SLOW, SUM) == play(SUM, SLOW) == 2


@scenario
def a_python_thread_may_drive_the_other_endpoints():
    with ThreadPool(1) as pool, ep.create_endpoints(2) as team:
        pool.apply_async(lambda: act(team[1], SLOW))
        assert region(team, np.array([SUM])) == 1
        pool.close()
        pool.join()
        raised(ep.DeadlockError, region, team, np.array([SUM]), saying=["prange(len(team))"])


@scenario
def a_deadlock_is_reported():
    words = ["deadlock", "rank 0 waits in Recv", "from rank 1, tag 7", "rank 2 is in no call"]
    raised(ep.DeadlockError, play, WAIT, SUM, -1, saying=words)


@scenario
def too_few_threads_are_named():
    words = ["too few threads (4)", "NUMBA_NUM_THREADS", "team.run"]
    raised(ep.DeadlockError, play, *[SUM] * 6, saying=words)
    assert play(*[-1] * 6) == 0


@scenario
def a_serial_loop_is_named():
    with ep.create_endpoints(2) as team:
        raised(ep.DeadlockError, left_serial, team, saying=["serial", "assert", "team.run"])


@scenario
def compiled_code_iterates_over_a_team():
    with ep.create_endpoints(3) as team:
        assert one_by_one(team, -1) == [2, 3, 0, 111, 222]
        raised(ep.DeadlockError, one_by_one, team, SUM, saying=["one thread makes blocking calls"])
    raised(ep.Exception, one_by_one, team, -1, saying=["freed"])


@scenario
def ctrl_c_interrupts_whatever_the_main_thread_does():
    for plan in [(POLL, POLL), (-1, POLL), (-1, WAIT, POLL), (WAIT, POLL)]:
        timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        raised(KeyboardInterrupt, play, *plan)
        timer.join()
    assert play(SUM, SUM) == 2


@scenario
def ctrl_c_interrupts_a_series_of_loops():
    with ep.create_endpoints(1) as team:
        assert regions(team, np.array([-1]), 1) == 1
        signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does for each cell
        timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        raised(KeyboardInterrupt, regions, team, np.array([-1]), 2**60)
        timer.join()


@scenario
def endpoints_call_parallel_kernels():
    values, totals = np.ones(20_000), np.zeros(2)
    kernel(values)
    sums = ep.run(lambda comm: {kernel(values) for _ in range(30)}, endpoints=3)
    assert sums == [{20_000}] * 3
    with ep.create_endpoints(2) as team:
        kernels_in_region(team, values, totals)
    assert totals.tolist() == [20_001] * 2


if __name__ == "__main__":
    main()
