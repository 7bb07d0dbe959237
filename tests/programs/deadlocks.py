"""Deadlocks in one process, and slow programs that look like them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
from mpi4py import MPI

import numba_ep as ep
from harness.scenarios import main, raised, scenario

#: Twice what it takes to find a deadlock.
SLOW = 1.0


def stuck(function, *words, endpoints=2, **options):
    return raised(ep.DeadlockError, ep.run, function, endpoints=endpoints, saying=words, **options)


def send_late(comm):
    time.sleep(SLOW)
    comm.send("late", 0)


@scenario
def the_report_shows_calls_peers_tags_and_messages():
    def work(comm):
        if comm.rank == 0:
            comm.Send(np.zeros(2), 1, tag=3)
            comm.Ssend(np.zeros(3), 2, tag=4)
        elif comm.rank == 1:
            for tag in range(10, 20):
                comm.Irecv(np.zeros(1), 2, tag)
            comm.Probe(ep.ANY_SOURCE, 5)
        elif comm.rank == 2:
            comm.Barrier()

    stuck(
        work,
        "rank 0 waits in Ssend on the team's communicator",
        "Ssend sends 24 bytes to rank 2, tag 4",
        "rank 1 waits in Probe",
        "looks for a message from any rank, tag 5",
        "Irecv receives from rank 2, tag 10",
        "and more of those",
        "unmatched message of 16 bytes from rank 0, tag 3",
        "rank 2 waits in Barrier",
        "rank 3 has returned",
        endpoints=4,
    )


@scenario
def every_blocked_endpoint_raises():
    def work(comm):
        return raised(ep.DeadlockError, comm.recv, saying=[f"on rank {comm.rank}:"])

    assert len(ep.run(work, endpoints=3)) == 3


@scenario
def an_unrelated_thread_hides_nothing():
    timer = threading.Timer(600, print)
    timer.start()
    try:
        stuck(lambda comm: comm.rank or comm.recv(source=1), "rank 1 has returned")
    finally:
        timer.cancel()
        timer.join()


@scenario
def across_two_teams():
    with ep.create_endpoints(2) as other:
        words = "in team 2 of 2", "tag 1", "tag 2"
        stuck(lambda comm: (other[1] if comm.rank else comm).recv(tag=1 + comm.rank), *words)


@scenario
def in_the_users_own_threads():
    with ep.create_endpoints(3) as team, ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(team[i].recv) for i in range(2)]
        for future in futures:
            raised(ep.DeadlockError, future.result, saying=["no thread runs 1 of the 3"])


@scenario
def a_timeout_reports_who_is_not_blocked():
    def work(comm):
        time.sleep(SLOW) if comm.rank else comm.recv(source=1, tag=8)

    stuck(work, "timeout of 0.2 s", "from rank 1, tag 8", "rank 1 is not blocked", timeout=0.2)


@scenario
def a_slow_sibling_is_none():
    assert ep.run(lambda c: send_late(c) if c.rank else c.recv(), endpoints=2) == ["late", None]


@scenario
def a_slow_thread_of_the_users_is_none():
    with ThreadPool(1) as pool, ep.create_endpoints(2) as team:
        pool.apply_async(lambda: (time.sleep(SLOW), team[1].send("late", 0)))
        assert team[0].recv() == "late"


@scenario
def an_endpoint_handed_to_another_thread_is_none():
    def work(comm):
        return (
            threading.Thread(target=send_late, args=(comm,)).start() if comm.rank else comm.recv()
        )

    assert ep.run(work, endpoints=2) == ["late", None]


@scenario
def a_grequest_that_another_thread_completes_is_none():
    work = ep.Grequest.Start()
    threading.Timer(SLOW, work.Complete).start()
    assert ep.run(lambda comm: ep.Request.Waitany([work, comm.irecv()]), endpoints=1) == [0]


@scenario
def a_slow_reduction_is_none():
    def add(source, target, datatype):
        time.sleep(SLOW)
        np.frombuffer(target)[:] += np.frombuffer(source)

    def work(comm):
        data = np.ones(1)
        comm.Iallreduce(MPI.IN_PLACE, data, op).Wait()
        return data[0]

    op = ep.Op.Create(add, commute=True)
    assert ep.run(work, endpoints=2, progress_thread=True) == [2, 2]


if __name__ == "__main__":
    main()
