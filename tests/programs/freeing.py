"""`Team.Free` beside other threads, and what it says about requests that were left."""

import contextlib
import importlib
import os
import signal
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from mpi4py import MPI
from numba import njit

import numba_ep as ep
from harness.scenarios import main, raised, scenario


def put_for_ever(win, data, started):
    while True:
        win.Put(data, 0)
        win.Get(data, 0)
        started[0] = True


@scenario
def memory_outlives_the_access_of_another_thread():
    data = np.ones(1 << 22, np.uint8)
    with ThreadPoolExecutor(1) as pool:
        for work in (put_for_ever, njit(cache=True)(put_for_ever)) * 5:
            with ep.create_endpoints(1) as team:
                win, started = ep.Win.Allocate(data.size, 1, comm=team[0]), np.zeros(1, bool)
                win.Lock_all()
                future = pool.submit(work, win, data, started)
                while not (started[0] or future.done()):
                    time.sleep(0.001)
            assert "freed" in str(future.exception())


@scenario
def it_waits_for_no_call_that_concerns_something_else():
    passing, data = ep.Comm(MPI.COMM_SELF), np.zeros(1)
    with ep.create_endpoints(1) as other, ThreadPoolExecutor(2) as pool:
        futures = pool.submit(other[0].recv), pool.submit(passing.Recv, data)
        for _ in range(20):
            ep.run(lambda comm: time.sleep(0.01), endpoints=2)
        other[0].send("at last", 0)
        passing.Send(np.ones(1), 0)
        assert (futures[0].result(), futures[1].result(), data[0]) == ("at last", None, 1)


@scenario
def nor_for_one_that_waits_within_python_code():
    def free_another_team_first(comm):
        if comm.rank == 0:
            time.sleep(0.1)
            ep.run(lambda other: None, endpoints=1)

    def work(comm, folder):
        def meet(*attribute):
            comm.Barrier()

        file = ep.File.Open(comm, f"{folder}/file", MPI.MODE_CREATE | MPI.MODE_RDWR)
        free_another_team_first(comm)
        file.Write_at_all(8 * comm.rank, np.ones(1))
        file.Close()
        for handle, kind in (comm.Dup(), ep.Comm), (ep.Win.Allocate(8, comm=comm), ep.Win):
            handle.Set_attr(kind.Create_keyval(delete_fn=meet), None)
            free_another_team_first(comm)
            handle.Free()

    with tempfile.TemporaryDirectory() as folder:
        ep.run(work, folder, endpoints=2)


@scenario
def a_forked_child_makes_teams_whatever_the_other_threads_were_doing():
    def work(comm):
        for _ in range(0 if comm.rank else 10):
            if not (child := os.fork()):
                total = ep.run(lambda c: c.allreduce(1), endpoints=2, progress_thread=True)
                os._exit(total != [2, 2])
            assert os.waitpid(child, 0)[1] == 0
        request = comm.Ibarrier()
        while not request.Test():
            pass

    ep.run(lambda comm: comm.allreduce(1), endpoints=2, progress_thread=True)
    ep.run(work, endpoints=2, progress_thread=True)


@scenario
def threads_free_teams_at_the_same_time():
    def work(_):
        return [ep.run(lambda comm: comm.allreduce(1), endpoints=2) for _ in range(20)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [[[2, 2]] * 20] * 3


@scenario
def a_signal_handler_frees_the_team_that_it_interrupts():
    def poll(comm):
        while not comm.Iprobe():
            pass

    for wait in (lambda comm: comm.recv(), poll):
        with ep.create_endpoints(1) as team:
            comm = team[0]
            comm.sendrecv(comm.Iprobe(), 0)
            signal.signal(signal.SIGALRM, lambda *_, team=team: team.Free())
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            try:
                wait(comm)
            except ep.Exception as error:
                assert "freed" in str(error), error
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def complaints(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with contextlib.suppress(KeyError):
            ep.run(function, endpoints=2)
    return [str(each.message) for each in caught]


@scenario
def requests_that_were_never_completed_are_reported_once():
    def careless(comm):
        comm.Irecv(np.zeros(1), 0, 5)
        if comm.rank:
            comm.Isend(np.zeros(1), 0, 6)
            comm.Isend(np.zeros(1), 0, 6)
            comm.Recv_init(np.zeros(1), 0, 7).Start()
        comm.Ibarrier()

    (text,) = complaints(careless)
    words = "7 requests", "1 from Irecv on rank 0", "2 from Isend on rank 1", "Ibarrier", "Wait"
    assert all(each in text for each in words), text


@scenario
def other_requests_are_not():
    def careful(comm):
        comm.Isend(np.zeros(1 << 16), 1 - comm.rank).Free()
        comm.Bsend(np.zeros(1), 1 - comm.rank, 1)
        comm.Send_init(np.zeros(1), 0)
        request = comm.Irecv(np.zeros(1), 0, 2)
        request.Cancel()
        request.Wait()
        ep.Win.Allocate(8, comm=comm).Fence()

    assert not complaints(careful)
    assert not complaints(lambda comm: (comm.irecv(), {}["the exception says enough"]))


@scenario
def a_request_may_be_freed_after_its_team():
    """A finalizer does that. To free one twice in a live team is still an error."""
    runs = [ep.run(lambda comm: comm.Send_init(np.zeros(1), 0), endpoints=1) for _ in range(3)]
    for (request,) in runs:
        assert not request
        request.Free()
    with ep.create_endpoints(1) as team:
        request = team[0].Send_init(np.zeros(1), 0)
        request.Free()
        raised(ep.Exception, request.Free, saying=["null"])


@scenario
def waits_work_after_a_subinterpreter():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    interpreters.destroy(interpreters.create())
    assert ep.run(lambda c: time.sleep(0.1 * c.rank) or c.allreduce(1), endpoints=2) == [2, 2]


if __name__ == "__main__":
    main()
