"""Deadlocks in one process, and slow programs that look like them."""

import _thread
import asyncio
import contextlib
import ctypes
import io
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
from mpi4py import MPI
from numba import cfunc, types

import numba_ep as ep
from harness.scenarios import main, raised, scenario

#: Twice what it takes to find a deadlock.
SLOW = 1.0


def stuck(function, *words, endpoints=2, **options):
    return raised(ep.DeadlockError, ep.run, function, endpoints=endpoints, saying=words, **options)


def send_late(comm):
    time.sleep(SLOW)
    comm.send("late", 0)


@contextlib.contextmanager
def printed(*words):
    """Yields a function that waits until a report is printed. There must be one, with the words."""
    output = io.StringIO()

    def await_report():
        while not output.getvalue():
            time.sleep(0.01)

    with contextlib.redirect_stderr(output):
        yield await_report
    text = output.getvalue()
    assert text.count("this is a deadlock unless") == 1, text
    assert all(each in text for each in words), text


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
def a_notebooks_threads_and_handlers_hide_nothing():
    def on_signal(number, frame):
        pass

    stop, on_signal.__module__ = threading.Event(), "ipykernel.kernelbase"
    heartbeat = type("Heartbeat", (threading.Thread,), {"__module__": "ipykernel.heartbeat"})
    thread = heartbeat(target=stop.wait)
    thread.start()
    signal.signal(signal.SIGUSR1, on_signal)
    try:
        stuck(lambda comm: comm.rank or comm.recv(source=1), "rank 1 has returned")
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        stop.set()
        thread.join()


@scenario
def in_a_coroutine():
    async def cell():
        with ep.create_endpoints(2) as team:
            raised(ep.DeadlockError, team[0].Barrier, saying=["no thread runs 1 of the 2"])

    asyncio.run(cell())


@scenario
def among_many_endpoints():
    stuck(lambda comm: comm.rank == 150 or comm.Barrier(), "rank 150 has returned", endpoints=200)


@scenario
def across_two_teams():
    with ep.create_endpoints(2) as other:
        words = "in team 2 of 2", "tag 1", "tag 2"
        stuck(lambda comm: (other[1] if comm.rank else comm).recv(tag=1 + comm.rank), *words)


@scenario
def beside_a_thread_that_might_help_the_report_is_printed_and_the_wait_goes_on():
    words = "'MainThread'", "no thread runs 1 of the 3", "rank 1 waits in recv"
    with printed(*words) as await_report, ep.create_endpoints(3) as team:
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(team[i].recv) for i in range(2)]
            await_report()
            time.sleep(SLOW)
            for rank in range(2):
                team[2].send(rank, rank)
        assert [future.result() for future in futures] == [0, 1]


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
def a_listener_for_each_endpoint_is_none():
    def work(comm):
        with ThreadPoolExecutor(1) as listener:
            heard = listener.submit(comm.recv)
            time.sleep(SLOW)
            comm.send(comm.rank, 1 - comm.rank)
            return heard.result()

    assert ep.run(work, endpoints=2) == [1, 0]


@scenario
def a_coroutine_that_waits_in_a_thread_is_none():
    async def talk(team):
        heard = asyncio.create_task(asyncio.to_thread(team[0].recv))
        await asyncio.sleep(SLOW)
        team[0].send("late", 0)
        return await heard

    with ep.create_endpoints(1) as team:
        assert asyncio.run(talk(team)) == "late"


@scenario
def a_signal_handler_that_sends_is_none():
    with ep.create_endpoints(1) as team:
        signal.signal(signal.SIGALRM, lambda *_: team[0].send("late", 0))
        signal.setitimer(signal.ITIMER_REAL, SLOW)
        try:
            assert team.run(lambda comm: comm.recv()) == ["late"]
        finally:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)


@scenario
def an_older_timer_and_a_bare_thread_are_none():
    timer = threading.Timer(SLOW, lambda: made.wait() and team[0].send("late", 0))
    timer.daemon, made = True, threading.Event()
    timer.start()
    with ep.create_endpoints(1) as team:
        made.set()
        assert team.run(lambda comm: comm.recv()) == ["late"]
        timer.join()
        _thread.start_new_thread(send_late, (team[0],))
        assert team[0].recv() == "late"


@scenario
def a_sleeping_thread_of_c_code_is_none():
    libc, thread, data = ctypes.CDLL(None), ctypes.c_ulong(), np.zeros(1)
    usleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("usleep", libc))

    @cfunc(types.intp(types.intp))
    def routine(handle):
        usleep(int(SLOW * 1e6))
        ep.Comm.fromint(handle).Send(np.ones(1), 0)
        return 0

    with ep.create_endpoints(2) as team:
        arguments = map(ctypes.c_void_p, (routine.address, team[1].toint()))
        libc.pthread_create(ctypes.byref(thread), None, *arguments)
        team[0].Recv(data)
        libc.pthread_join(thread, None)
    assert data[0] == 1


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


@scenario
def code_that_the_progress_thread_runs_is_none():
    def send_once(source, target, datatype):
        if not begun.is_set():
            begun.set()
            send_late(team[0])

    op, begun = ep.Op.Create(send_once), threading.Event()
    with ep.create_endpoints(1) as team, ep.create_endpoints(2, progress_thread=True) as other:
        starts = [comm.Allreduce_init(MPI.IN_PLACE, np.ones(1), op) for comm in other]
        ep.Prequest.Startall(starts)
        begun.wait()
        assert team[0].recv() == "late"
        ep.Request.Waitall(starts)


if __name__ == "__main__":
    main()
