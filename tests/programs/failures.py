"""Exceptions, Ctrl-C and misuse in one process."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import numba_ep as ep
from harness.scenarios import main, raised, scenario


def spin(test):
    while not test():
        pass


WAITS = [
    lambda comm: comm.Recv(np.zeros(1), 0),
    lambda comm: comm.Send(np.zeros(1 << 20), 0),
    lambda comm: comm.Barrier(),
    lambda comm: comm.Probe(0),
    lambda comm: spin(comm.Iprobe),
    lambda comm: spin(comm.Irecv(np.zeros(1), 0).Test),
    lambda comm: ep.Request.Waitany([comm.Irecv(np.zeros(1), 0)]),
    lambda comm: ep.Grequest.Start().Wait(),
]


@scenario
def siblings_are_released_and_the_caller_gets_the_original():
    released = {}

    def work(comm):
        if comm.rank == 0:
            time.sleep(0.1)
            raise KeyError("original")
        try:
            WAITS[comm.rank - 1](comm)
        finally:
            released[comm.rank] = sys.exception()

    raised(KeyError, ep.run, work, endpoints=1 + len(WAITS), saying=["original", "of rank 0"])
    assert [type(error) for error in released.values()] == [ep.EndpointFailed] * len(WAITS), (
        released
    )
    assert all("rank 0 failed" in str(error) for error in released.values()), released
    assert ep.run(lambda comm: comm.allreduce(1), endpoints=2) == [2, 2]


@scenario
def a_sibling_is_released_from_another_team():
    with ep.create_endpoints(2) as other:
        raised(ZeroDivisionError, ep.run, lambda c: 1 / c.rank and other[1].recv(), endpoints=2)


@scenario
def sys_exit_reaches_the_caller():
    error = raised(SystemExit, ep.run, lambda c: sys.exit(3) if c.rank else c.recv(), endpoints=2)
    assert error.code == 3


@scenario
def ctrl_c_interrupts_every_wait():
    def interrupted(function, *args, **options):
        timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
        timer.start()
        raised(KeyboardInterrupt, function, *args, **options)
        timer.join()

    interrupted(ep.run, lambda comm: WAITS[comm.rank](comm), endpoints=len(WAITS))
    for wait in WAITS:
        with ep.create_endpoints(2) as team:
            interrupted(wait, team[1])


@scenario
def use_after_free():
    with ep.create_endpoints(2) as team:
        comm = team[0]
        request = comm.Irecv(np.zeros(1))
    assert not request
    with ep.create_endpoints(2):
        for use in (comm.Barrier, comm.Get_rank, team.Free, lambda: team[0], lambda: team.run(id)):
            raised(ep.Exception, use, saying=["freed"])


@scenario
def free_under_a_thread_that_is_in_a_call():
    def chatter(comm):
        data = np.zeros(5000)
        while True:
            comm.Sendrecv_replace(data, 1 - comm.rank)
            comm.Allreduce(ep.IN_PLACE, data)

    with ThreadPoolExecutor(2) as pool:
        for delay in (0, 0.001, 0.005, 0.02):
            for work, users in ((chatter, 2), (WAITS[0], 1), (WAITS[2], 1), (WAITS[4], 1)):
                with ep.create_endpoints(2) as team:
                    futures = [pool.submit(work, team[i]) for i in range(users)]
                    time.sleep(delay)
                assert all("freed" in str(future.exception()) for future in futures)


@scenario
def free_and_run_are_refused_during_run():
    with ep.create_endpoints(1) as team:
        team.run(lambda comm: raised(ep.Exception, team.Free, saying=["running"]))
        team.run(lambda comm: raised(ep.Exception, team.run, id, saying=["running already"]))


@scenario
def two_threads_exchange_messages_on_one_endpoint():
    def buffers(comm):
        got = np.zeros(1, np.int64)
        for step in range(2000):
            comm.Sendrecv(np.array([step]), 1 - comm.rank, 1, got, recvtag=1)
            assert got[0] == step

    def objects(comm):
        for step in range(2000):
            request = comm.isend(step, 1 - comm.rank, 2)
            assert comm.recv(tag=2) == step
            request.wait()

    with ep.create_endpoints(2) as team, ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(work, comm) for comm in team for work in (buffers, objects)]:
            future.result()


@scenario
def two_threads_in_collectives_of_one_endpoint_get_an_error():
    with ep.create_endpoints(2) as team, ThreadPoolExecutor(2) as pool:
        team.run(lambda comm: comm.Barrier())
        futures = [pool.submit(team[0].Barrier)]
        time.sleep(0.1)
        futures.append(pool.submit(team[0].Barrier))
        assert any("another thread" in str(future.exception()) for future in futures)


if __name__ == "__main__":
    main()
