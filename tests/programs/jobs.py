"""Ways in which a job of two processes goes wrong. The argument names one."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
from mpi4py import MPI
from numba import njit, prange

import numba_ep as ep

LAST = MPI.COMM_WORLD.rank == 1


def fail(comm):
    if comm.rank == 3:
        raise ValueError("the original")
    comm.Barrier()


@njit(cache=True)
def meet(comm, culprit):
    if comm.rank == culprit:
        raise ValueError("the original")
    comm.Barrier()


@njit(parallel=True, cache=True)
def region(team, culprit):
    for i in prange(len(team)):
        meet(team[i], culprit)


def wait(comm):
    comm.Recv(np.zeros(1), 3 - comm.rank, 40 + comm.rank)


def raises(team):
    team.run(fail)


def catches(team):
    try:
        region(team, 3)
    except ValueError:
        time.sleep(600)


def exits_on_an_endpoint(team):
    team.run(lambda comm: sys.exit(0) if comm.rank == 3 else comm.Barrier())


def is_killed(team):
    MPI.COMM_WORLD.Barrier()
    os.kill(os.getpid(), signal.SIGKILL) if LAST else team.run(wait)


def leaves(team):
    sys.exit(0) if LAST else team.run(wait)


def starves(team):
    team[0].Barrier() if LAST else team.run(lambda comm: comm.Barrier())


def mirrors(team):
    team.run(wait)


def sends_first(team):
    data = np.zeros(1 << 18)
    team.run(lambda comm: comm.Send(data, 3 - comm.rank, 9) if comm.rank % 3 else comm.Barrier())


def misses_a_barrier(team):
    team.run(lambda comm: comm.Barrier())
    team.run(lambda comm: wait(comm) if LAST else comm.Barrier())


def crosses_teams(team):
    other = ep.create_endpoints(2)
    (other if LAST else team).run(wait)


def times_out(team):
    threading.Thread(target=threading.Event().wait, daemon=True).start()  # so there is no proof
    with ep.create_endpoints(2, timeout=600 if LAST else 1) as impatient:
        impatient.run(lambda comm: comm.Barrier())
        impatient.run(wait)


def is_slow(team):
    """All this is legal. At last one process exits without Free, and the other has work left."""
    if LAST:
        threading.Timer(2, team[0].send, ("late", 0)).start()
    assert team.run(lambda comm: comm.bcast(comm.rank or comm.recv())) == ["late"] * 2
    if not LAST:
        team.run(lambda comm: comm.recv() if comm.rank else (time.sleep(2.5), comm.send(0, 1)))


def is_stopped(team):
    """A message is on its way to a process that has long been waiting, and that is stopped."""

    def work(comm):
        other = comm.allgather(os.getpid())[-1]
        if comm.rank == 0:
            time.sleep(1.5)
            os.kill(other, signal.SIGSTOP)
            subprocess.Popen(["sh", "-c", f"sleep 3; kill -CONT {other}"])
            comm.send(0, 3)
        elif comm.rank == 3:
            comm.recv()
        comm.Barrier()

    team.run(work)


if __name__ == "__main__":
    team = ep.create_endpoints(2)
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        files = {word for word in maps.read().split() if word.startswith("/dev/shm/")}
    print(f"process {os.getpid()} maps", *files, flush=True)
    globals()[sys.argv[1]](team)
