"""Parallel loops that ranks launch, and that their waiting siblings help with. 4 Numba threads."""

import multiprocessing
import os
import random
import threading
import time
import warnings

import numba
import numpy as np
from numba import cfunc, guvectorize, njit, prange, types, vectorize

import numba_ep as ep
from harness.scenarios import main, raised, scenario
from numba_ep.sharing import launching

warnings.simplefilter("ignore", numba.NumbaWarning)
this_thread = types.ExternalFunction("pthread_self", types.int64())
usleep = types.ExternalFunction("usleep", types.intc(types.uintc))
VALUES = np.random.default_rng(0).random(10_007)


def on_first(function, *args, endpoints=3):
    """Rank 0 calls the function while its siblings wait."""

    def rank(comm):
        try:
            return function(*args) if comm.rank == 0 else None
        finally:
            comm.Barrier()

    return ep.run(rank, endpoints=endpoints)[0]


@njit(parallel=True, cache=True)
def threads_used(count, microseconds):
    threads = np.empty(count, np.int64)
    for i in prange(count):
        usleep(microseconds)
        threads[i] = this_thread()
    return threads


@njit(parallel=True, cache=True)
def reductions(values, microseconds):
    total, largest, columns = 0.0, 0.0, np.zeros(3)
    scratch, ids = np.zeros(numba.get_num_threads()), np.empty(len(values), np.int64)
    for i in prange(len(values)):
        if i % 500 == 0:
            usleep(microseconds)
        total += values[i]
        largest = max(largest, values[i])
        columns += values[i]
        scratch[numba.get_thread_id()] += values[i]
        ids[i] = numba.get_thread_id() + 100 * numba.get_num_threads()
    grid = values[:10_000].reshape(100, 100)
    return total, largest, columns[0], (grid * grid).sum(), [*scratch], ids


def as_openmp_divides(values, threads):
    """The sum, and the partial sums, of contiguous blocks that are each added up in order."""
    parts = [float(np.cumsum(block)[-1]) for block in np.array_split(values, threads)]
    return float(np.cumsum(parts)[-1]), parts


@scenario
def waiting_siblings_take_part():
    def rank(comm):
        siblings, seen = set(comm.allgather(threading.get_ident())), set()
        deadline = time.monotonic() + 60
        while comm.rank == 0 and len(seen & siblings) < 2 and time.monotonic() < deadline:
            seen |= set(threads_used(64, 200).tolist())
        comm.Barrier()
        return len(seen & siblings)

    assert ep.run(rank, endpoints=2 * os.cpu_count())[0] >= 2


@scenario
def cores_that_no_endpoint_has_are_used():
    def rank(comm):
        if comm.rank == 0:
            launching._CORES.share, seen = 4, set()
            deadline = time.monotonic() + 60
            while len(seen) < 3 and time.monotonic() < deadline:
                seen |= set(threads_used(64, 200).tolist())
            return len(seen)

    assert ep.run(rank, endpoints=2)[0] >= 3


@scenario
def the_core_of_a_rank_that_has_returned_is_used():
    def rank(comm):
        seen, deadline = set(), time.monotonic() + 60
        launching._CORES.share = 2
        while comm.rank == 0 and len(seen) < 2 and time.monotonic() < deadline:
            seen |= set(threads_used(64, 200).tolist())
        return len(seen)

    assert ep.run(rank, endpoints=2)[0] >= 2


@scenario
def threads_are_bounded():
    @vectorize(["f8(f8)"], target="parallel")
    def double(x):
        return 2 * x

    @guvectorize(["f8[:], f8[:]"], "(n)->()", target="parallel")
    def first(row, out):
        out[0] = row[0]

    def rank(comm):
        threads_used(16, 10)
        assert (double(VALUES[::-1]) == 2 * VALUES[::-1]).all()
        assert (first(VALUES[:10_000].reshape(-1, 10)) == VALUES[:10_000:10]).all()
        comm.Barrier()
        count = len(os.listdir("/proc/self/task"))
        comm.Barrier()
        return count

    before = len(os.listdir("/proc/self/task"))
    assert max(ep.run(rank, endpoints=16)) - before <= max(16, os.cpu_count()) + 2


@scenario
def results_do_not_depend_on_who_helped():
    for threads in (4, 3, 1):
        numba.set_num_threads(threads)
        runs = [on_first(reductions, VALUES, pause) for pause in (0, 0, 100, 300)]
        total, parts = as_openmp_divides(VALUES, threads)
        for run in runs:
            assert run[:5] == (total, VALUES.max(), total, runs[0][3], parts), (threads, run)
            assert (np.diff(run[5]) >= 0).all()
            assert set(run[5]) == set(range(100 * threads, 101 * threads))
    numba.set_num_threads(4)


@njit(parallel=True, cache=True)
def settings_inside(count):
    out = np.zeros((count, 3), np.int64)
    for i in prange(count):
        usleep(50)
        out[i, 0], out[i, 1] = numba.get_num_threads(), numba.get_parallel_chunksize()
        out[i, 2] = numba.get_thread_id()
    return out


@scenario
def settings_are_the_launchers_and_helpers_keep_theirs():
    def rank(comm):
        own = (3, 5) if comm.rank == 0 else (2, 7)
        numba.set_num_threads(own[0])
        numba.set_parallel_chunksize(own[1])
        comm.Barrier()
        if comm.rank == 0:
            for count in (0, 1, 2, 100):
                out = settings_inside(count)
                assert (out[:, :2] == (3, 0)).all() and (out[:, 2] < 3).all()
            assert np.bincount(out[:, 2]).tolist() == [35, 35, 30], "20 chunks of 5"
            assert np.isclose(reductions(VALUES, 10)[0], VALUES.sum())
        comm.Barrier()
        assert (numba.get_num_threads(), numba.get_parallel_chunksize()) == own
        assert numba.get_thread_id() == 0 and ep.current() == comm

    ep.run(rank, endpoints=3)


@njit(cache=True)
def check(i, bad):
    usleep(50)
    if i >= bad:
        raise ValueError("bad", i)


@njit(parallel=True, cache=True)
def failing(bad):
    for i in prange(-20, 80):
        check(i, bad)


@scenario
def an_exception_belongs_to_the_launcher():
    def catches():
        return [raised(ValueError, failing, bad).args[1] for bad in (-20, 10, 79) * 3], failing(80)

    assert on_first(catches) == ([-20, 10, 79] * 3, None)


@njit(parallel=True, cache=True)
def nested(values):
    totals = np.empty(3)
    for i in prange(3):
        before = numba.get_thread_id()
        totals[i] = reductions(values, 20)[0] + before - numba.get_thread_id()
    return totals


@scenario
def loops_nest():
    total = as_openmp_divides(VALUES, 4)[0]
    assert np.allclose(on_first(nested, VALUES), total, rtol=1e-14, atol=0)


@njit(cache=True)
def seed(number):
    np.random.seed(number)
    random.seed(number + 100)


@njit(cache=True)
def draw():
    return np.random.random(), random.random()


@njit(parallel=True, cache=True)
def draws(microseconds):
    out = np.empty((64, 2))
    for i in prange(64):
        usleep(microseconds)
        out[i] = draw()
    return out


@njit(parallel=True, cache=True)
def seed_blocks():
    for i in prange(4):
        seed(np.int64(i))


@scenario
def a_seeded_run_is_repeatable():
    def rank(comm, pause):
        seed(comm.rank)
        found = []
        for turn in range(4):
            found += draws(pause).tolist() if turn % 2 == comm.rank else [draw()]
            found += draws(pause).tolist() if turn % 2 == comm.rank else []
            comm.Barrier()
        return found

    first, *others = (ep.run(rank, pause, endpoints=2) for pause in (0, 20, 100))
    assert others == [first] * 2
    numbers = np.concatenate(first).ravel()
    assert len(set(numbers)) == len(numbers) and abs(numbers.mean() - 0.5) < 0.05
    assert first[0][0][0] == np.random.RandomState(0).random_sample(), "block 0 continues"


@scenario
def the_number_of_blocks_may_grow_between_loops():
    def work(pause):
        seed(3)
        found = []
        for threads in (2, 4, 3, 4):
            numba.set_num_threads(threads)
            found += draws(pause).ravel().tolist()
        return found

    first = on_first(work, 0)
    assert first == on_first(work, 50) and len(set(first)) == len(first)


@scenario
def a_cfunc_draws_from_its_block_and_leaves_siblings_their_streams():
    noise = cfunc("f8()")(lambda: np.random.random())

    @njit(parallel=True)
    def through_pointer(out):
        for i in prange(len(out)):
            usleep(50)
            out[i] = noise()

    def rank(comm):
        seed(comm.rank)
        out = np.zeros(64)
        if comm.rank == 0:
            through_pointer(out)
        comm.Barrier()
        return out.tolist(), draw()[0]

    first = ep.run(rank, endpoints=2)
    assert first == ep.run(rank, endpoints=2)
    assert first[1][1] == np.random.RandomState(1).random_sample()


@scenario
def blocks_keep_the_seeds_that_a_loop_gave_them():
    def work():
        seed_blocks()
        draw()
        kept = draws(20)[16::16, 0].tolist()
        again = [(seed(9), draws(20).tolist()) for _ in range(2)]
        return kept, again[0] == again[1]

    expected = [np.random.RandomState(block).random_sample() for block in (1, 2, 3)]
    assert on_first(work) == (expected, True)


@scenario
def a_long_loop_is_no_deadlock_and_does_not_hold_up_messages():
    def rank(comm):
        data = np.zeros(100_000)
        if comm.rank == 0:
            request = comm.Isend(data, 1)
            threads_used(40, 100_000)
            request.Wait()
        elif comm.rank == 1:
            comm.Recv(data, 0)
        comm.Barrier()

    ep.run(rank, endpoints=3)


@scenario
def a_forked_child_runs_loops():
    def work():
        total = reductions(VALUES, 0)[0]
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(reductions(VALUES, 0)[0] != total)
        )
        child.start()
        child.join(60)
        child.kill()
        return child.exitcode

    assert on_first(work) == 0


if __name__ == "__main__":
    main()
