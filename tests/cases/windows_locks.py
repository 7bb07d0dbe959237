"""A lock that conflicts with none that is held is granted, and no request starves."""

import time

import numpy as np

from harness.chapter import MPI, case

python_only = case(oracle=False, compiled=False, derived=False)
#: Long enough, as a rule, for a rank to have asked for its lock. The cases pass without it too.
SETTLE = 0.03


def both_flavors(comm):
    for win in (MPI.Win.Allocate(16, 8, comm=comm), MPI.Win.Create(np.zeros(2), 8, comm=comm)):
        yield win
        win.Free()


def take(win, what):
    """Takes "all", or a rank's lock with "s" or "x", and returns what gives it back."""
    if what == "all":
        win.Lock_all()
        return win.Unlock_all
    win.Lock(int(what[1]), MPI.LOCK_SHARED if what[0] == "s" else MPI.LOCK_EXCLUSIVE)
    return lambda: win.Unlock(int(what[1]))


@case(oracle=False, compiled=False, derived=False, quick=True)
def a_waiting_request_holds_nobody_up(comm):
    """Rank 0 keeps its lock until rank 3 has had one that conflicts only with rank 1's request."""
    scenes = [
        ("s2", "x2", "s2"), ("s2", "x2", "all"), ("all", "x2", "s2"), ("all", "x1", "all"),
        ("x2", "all", "x1"), ("x2", "all", "s1"),
    ]  # fmt: skip
    for win in both_flavors(comm):
        for held, waiting, passing in scenes:
            release = take(win, held) if comm.rank == 0 else None
            comm.Barrier()
            if comm.rank == 0:
                comm.recv(source=3)
                release()
            elif comm.rank == 1:
                take(win, waiting)()
            elif comm.rank == 3:
                time.sleep(SETTLE)
                take(win, passing)()
                comm.send(None, 0)
            comm.Barrier()


@python_only
def locks_in_ascending_order_never_deadlock(comm):
    for win in both_flavors(comm):
        random = np.random.default_rng(comm.rank)
        for _ in range(25):
            wanted = [random.choice(["s", "x"]) + str(r) for r in range(4) if random.random() < 0.5]
            for release in [take(win, what) for what in wanted or ["all"]]:
                time.sleep(random.choice([0, 0, 0, 0.002]))
                release()


@python_only
def readers_may_go_hand_over_hand(comm):
    """Each of two readers keeps its lock until the other has its own, while a writer waits."""
    for win in both_flavors(comm):
        release = take(win, "s1") if comm.rank == 0 else None
        comm.Barrier()
        if comm.rank == 2:
            take(win, "x1")()
        for turn in range(20 if comm.rank in (0, 3) else 0):
            if release:
                comm.recv(source=3 - comm.rank)
                release = release()
                comm.send(turn, 3 - comm.rank)
            else:
                release = take(win, "s1")
                comm.send(turn, 3 - comm.rank)
                comm.recv(source=3 - comm.rank)
        if release:
            release()


def _until_told(comm, win, wanted, seconds):
    """Rank 2 gets its lock once, while the others take theirs in turns that overlap."""
    comm.Barrier()
    if comm.rank == 2:
        time.sleep(SETTLE)
        take(win, wanted[2])()
    told = comm.Ibarrier()
    time.sleep(seconds * comm.rank / 4)
    while not told.Test() and comm.rank != 2:
        release = take(win, wanted[comm.rank])
        time.sleep(seconds)
        release()
    told.Wait()


@python_only
def no_request_starves(comm):
    scenes = [
        ("s0", "s0", "x0", "s0"), ("s0", "all", "x0", "all"), ("x0", "x1", "all", "x3"),
        ("x1", "x1", "s1", "x1"), ("x1", "x1", "x1", "x1"),
    ]  # fmt: skip
    for win in both_flavors(comm):
        for wanted in scenes:
            for seconds in (0, 0.02):  # the second is longer than a writer's first patience
                _until_told(comm, win, wanted, seconds)
