"""Kernels for one-sided calls, each with a twin in peer.c.

A row's name is a loop's, and then perhaps how its window is made: `_created` over an array,
`_hinted` the same with the hint `accumulate_ops`, or `_dynamic`. Otherwise it is allocated.
A loop `(comm, win, at, a, b, n)` accesses the other rank at displacement `at`, as that does too.
"""

from collections.abc import Callable

import numpy as np

from bench.library import MPI, begin, now

FLAVORS = ("_created", "_hinted", "_dynamic")
PATIENCE = 2.0  # seconds that a computing target goes on without calling the library


def put(comm, win, at, a, b, n):
    """Put, and flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Put(a, peer, at)
        win.Flush(peer)
    return now() - start


def get(comm, win, at, a, b, n):
    """Get, and flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Get(a, peer, at)
        win.Flush(peer)
    return now() - start


def get_waiting(comm, win, at, a, b, n):
    """Get from a rank that waits in a barrier."""
    start = begin(comm)
    for _ in range(0 if comm.rank else n):
        win.Get(a, 1, at)
        win.Flush(1)
    comm.Barrier()
    return now() - start


def accumulate(comm, win, at, a, b, n):
    """Accumulate, and flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Accumulate(a, peer, at)
        win.Flush(peer)
    return now() - start


def get_accumulate(comm, win, at, a, b, n):
    """Get_accumulate, and flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Get_accumulate(a, b, peer, at)
        win.Flush(peer)
    return now() - start


def fetch_and_op(comm, win, at, a, b, n):
    """Increment a counter, and flush."""
    one, old = np.ones(1, np.int64), np.empty(1, np.int64)
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Fetch_and_op(one, old, peer, at)
        win.Flush(peer)
    return now() - start


def compare_and_swap(comm, win, at, a, b, n):
    """A swap that succeeds, and a flush."""
    zero, old = np.zeros(1, np.int64), np.empty(1, np.int64)
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Compare_and_swap(zero, zero, old, peer, at)
        win.Flush(peer)
    return now() - start


def rput(comm, win, at, a, b, n):
    """Rput, Wait and a flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Rput(a, peer, at).Wait()
        win.Flush(peer)
    return now() - start


def rget(comm, win, at, a, b, n):
    """Rget and Wait."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Rget(a, peer, at).Wait()
    return now() - start


def raccumulate(comm, win, at, a, b, n):
    """Raccumulate, Wait and a flush."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Raccumulate(a, peer, at).Wait()
        win.Flush(peer)
    return now() - start


def rget_accumulate(comm, win, at, a, b, n):
    """Rget_accumulate and Wait."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Rget_accumulate(a, b, peer, at).Wait()
    return now() - start


def flushes(comm, win, at, a, b, n):
    """A put with each of the other three flushes, and Sync."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Put(a, peer, at)
        win.Flush_local(peer)
        win.Put(a, peer, at)
        win.Flush_local_all()
        win.Put(a, peer, at)
        win.Flush_all()
        win.Sync()
    return now() - start


def fetch_busy(comm, win, at, a, b, n):
    """Increment the counter of a rank that computes and makes no call."""
    counter = np.frombuffer(win.tomemory(), np.int64)
    one, old = np.ones(1, np.int64), np.empty(1, np.int64)
    start = begin(comm)
    while comm.rank and counter[0] < n and now() - start < PATIENCE:
        pass
    for _ in range(0 if comm.rank else n):
        win.Fetch_and_op(one, old, 1, at)
        win.Flush(1)
    return now() - start


def epoch_shared(comm, win, at, a, b, n):
    """A put under a shared lock."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Lock(peer, MPI.LOCK_SHARED)
        win.Put(a, peer, at)
        win.Unlock(peer)
    return now() - start


def epoch_exclusive(comm, win, at, a, b, n):
    """A put under an exclusive lock."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Lock(peer)
        win.Put(a, peer, at)
        win.Unlock(peer)
    return now() - start


def epoch_contended(comm, win, at, a, b, n):
    """A put under the one exclusive lock that all ranks want."""
    start = begin(comm)
    for _ in range(n):
        win.Lock(0)
        win.Put(a, 0, at)
        win.Unlock(0)
    return now() - start


def epoch_all(comm, win, at, a, b, n):
    """A put under Lock_all."""
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Lock_all()
        win.Put(a, peer, at)
        win.Unlock_all()
    return now() - start


def epoch_fence(comm, win, at, a, b, n):
    """A put and a fence."""
    win.Fence()
    peer, start = 1 - comm.rank, begin(comm)
    for _ in range(n):
        win.Put(a, peer, at)
        win.Fence()
    return now() - start


def epoch_post(comm, win, at, a, b, n):
    """Post, Start, a put, Complete, and then Wait and Test in turn."""
    everyone = comm.Get_group()
    other = everyone.Excl([comm.rank])
    peer, start = 1 - comm.rank, begin(comm)
    for step in range(n):
        win.Post(other)
        win.Start(other)
        win.Put(a, peer, at)
        win.Complete()
        while not (win.Test() if step & 1 else win.Wait()):
            pass
    seconds = now() - start
    other.Free()
    everyone.Free()
    return seconds


def epoch_life(comm, win, at, a, b, n):
    """Make and free a window of each flavour that compiles."""
    start = begin(comm)
    for _ in range(n):
        MPI.Win.Allocate(a.nbytes, 8, comm=comm).Free()
        MPI.Win.Allocate_shared(a.nbytes, 8, comm=comm).Free()
        MPI.Win.Create(a, 8, comm=comm).Free()
    return now() - start


def loop_of(name: str) -> Callable | None:
    """The loop of a row's name, if it is one of these."""
    stem = next((name.removesuffix(end) for end in FLAVORS if name.endswith(end)), name)
    loop = globals().get(stem)
    return loop if getattr(loop, "__module__", None) == __name__ else None


def _make(comm, name: str, memory: np.ndarray) -> tuple:
    if name.endswith("_dynamic"):
        win = MPI.Win.Create_dynamic(comm=comm)
        win.Attach(memory)
        return win, comm.allgather(memory.ctypes.data)[1 - comm.rank]
    if not name.endswith(FLAVORS):
        return MPI.Win.Allocate(memory.nbytes, 8, comm=comm), 0
    info = MPI.Info.Create({"accumulate_ops": "same_op_no_op"} if name.endswith("_hinted") else {})
    win = MPI.Win.Create(memory, 8, info, comm)
    info.Free()
    return win, 0


def kernel(name: str, loop: Callable) -> Callable:
    """The kernel `(comm, a, b, memory, n)` that makes a row's window, and runs its loop."""

    def run(comm, a, b, memory, n):
        win, at = _make(comm, name, memory)
        win.Lock_all()
        win.Put(a, (comm.rank + 1) % comm.size, at)  # zeroes and maps the pages
        win.Flush_all()
        if name.startswith("epoch"):
            win.Unlock_all()
            comm.Barrier()
        seconds = loop(comm, win, at, a, b, n)
        if not name.startswith("epoch"):
            win.Unlock_all()
        win.Free()
        return seconds

    return run
