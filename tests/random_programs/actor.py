"""What one rank needs for a step: choices, buffers, delays, and ways to complete requests."""

import os
import random
import time
import zlib

import numpy as np

ORACLE = os.environ["RANDOM_PROGRAMS_SIDE"] == "oracle"
if ORACLE:
    from mpi4py import MPI
else:
    import numba_ep as MPI

KIB = 1024
THRESHOLDS = (0, 16, 16, 64, KIB, KIB, 4 * KIB, 16 * KIB, 32 * KIB, 64 * KIB, 200 * KIB)
LARGEST = 2048 * KIB
_BLANK = 111
_VALUES = np.random.default_rng(0).integers(0, 100, 4 * LARGEST, np.uint8)


class Actor:
    """One rank in one step.

    `shared` gives every rank of the communicator the same choices, as long as all draw alike.
    `own` is for those that concern one rank, and `free` for those that change no result.
    """

    def __init__(self, comm, side, seed, number, delays):
        self.comm, self.side, self.number, self.delays = comm, side, number, delays
        self.shared = random.Random(seed)
        self.own = random.Random(f"{seed} {side} {comm.rank}")
        self.free = random.Random(f"{seed} {side} {comm.rank} free")
        self.peers = comm.Get_remote_size() if comm.Is_inter() else comm.size
        self.dtype = np.dtype(self.shared.choice(["u1", "i4", "i8", "f8"]))
        self.notes = []
        self._stores = []

    def count(self, parts=1):
        """A number of elements such that it, or `parts` times it, is near a threshold."""
        choose = self.shared
        nbytes = LARGEST if choose.random() < 0.02 else choose.choice(THRESHOLDS)
        if nbytes == LARGEST or choose.random() < 0.4:
            nbytes //= parts
        if choose.random() < 0.2:
            nbytes = choose.randint(0, 2 * nbytes)
        return max(0, nbytes // self.dtype.itemsize + choose.choice([-1, 0, 0, 1]))

    def blank(self, count):
        """A buffer amid guard elements. On endpoints it is often a strided view."""
        shape = "plain" if ORACLE else self.free.choice(["plain"] * 4 + ["step", "back", "rows"])
        width = next((w for w in (64, 7, 5, 3, 2) if count % w == 0), 1)
        length, cut = {
            "plain": (count, lambda inner: inner),
            "step": (2 * count, lambda inner: inner[::2]),
            "back": (count, lambda inner: inner[::-1]),
            "rows": (count + count // width, lambda inner: inner.reshape(-1, width + 1)[:, :-1]),
        }[shape]
        store = np.full(length + 6, _BLANK, self.dtype)
        self._stores.append((store, cut))
        return cut(store[3:-3])

    def fill(self, buffer):
        start = self.own.randrange(KIB * KIB)
        values = _VALUES[start : start + buffer.size]
        if values.size < buffer.size:
            values = np.resize(values, buffer.size)
        buffer[...] = values.reshape(buffer.shape)
        return buffer

    def data(self, count):
        return self.fill(self.blank(count))

    def check_guards(self):
        for store, cut in self._stores:
            cut(store[3:-3])[...] = _BLANK
            assert (store == _BLANK).all(), "a call wrote outside its buffer"

    def dawdle(self):
        """Sometimes lets time pass: enough for the others to spin, to yield or to sleep."""
        if ORACLE or self.free.random() >= self.delays:
            return
        seconds = self.free.choice([0, 0, 1e-6, 1e-5, 1e-4, 4e-4, 1e-3, 3e-3, 6e-3])
        if seconds:
            time.sleep(seconds)
        else:
            os.sched_yield()

    def complete(self, requests):
        """Completes the requests in one of the many ways, and returns their statuses."""
        statuses = [MPI.Status() for _ in requests]
        ways = ["Waitall", "Testall", "Wait", "Test", "Get_status", "Waitsome", "Testsome"]
        ways += ["Waitany", "Testany"] * (len(requests) < 200)
        way = "Wait" if ORACLE else self.free.choice(ways)
        left = set(range(len(requests)))
        self.dawdle()
        if way == "Waitall":
            MPI.Request.Waitall(requests, statuses)
        elif way == "Testall":
            while not MPI.Request.Testall(requests, statuses):
                self.dawdle()
        elif way.endswith("some"):
            while left:
                found = []
                for index, status in zip(getattr(MPI.Request, way)(requests, found), found):
                    left.remove(index)
                    statuses[index] = status
        elif way.endswith("any"):
            while left:
                status = MPI.Status()
                answer = getattr(MPI.Request, way)(requests, status)
                index, done = answer if way == "Testany" else (answer, True)
                if done:
                    left.remove(index)
                    statuses[index] = status
        else:
            for index in self.free.sample(sorted(left), len(left)):
                request, status = requests[index], statuses[index]
                while way != "Wait" and not getattr(request, way)(status):
                    self.dawdle()
                if way != "Test":
                    request.Wait(status)
        return statuses


def digest(buffer):
    return zlib.crc32(np.ascontiguousarray(buffer))
