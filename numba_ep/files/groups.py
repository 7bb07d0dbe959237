"""What the ranks that have opened a file do together. A failure on one is raised on all."""

from __future__ import annotations

import contextlib
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.datatypes import ENDLESS
from numba_ep.files.state import BEGINS, COLLECTIVE, ORDERED, SHARED, WRITES, Access, File
from numba_ep.files.transfers import check_access, readable_bytes, transfer
from numba_ep.files.two_phase import transfer_together
from numba_ep.files.views import byte_offset
from numba_ep.state.requests import HELD

T = TypeVar("T")
#: Runs this long are written about as quickly one by one as after joining them.
_LONG_RUN_BYTES = 64 << 10
#: The ranks of a process take turns in the library, so more would only use more memory.
_AGGREGATORS_IN_PROCESS = 2
#: A verdict holds an error's class, with the rank that had it in these low bits.
RANK_BITS = 32


def _class_of(error: Exception) -> int:
    return error.Get_error_class() if isinstance(error, MPI.Exception) else MPI.ERR_ARG


def agree(comm: Any, name: str, action: Callable[[], T], same: object = None) -> T:
    """Return what `action` gives, once all ranks have done theirs. `same` must be equal on all."""
    failure = result = None
    try:
        result = action()
    except Exception as error:
        failure = error
    terms = zlib.crc32(repr((name, same)).encode())
    worst = np.array([comm.size - comm.rank if failure else 0, terms, -terms])
    comm.Allreduce(MPI.IN_PLACE, worst, MPI.MAX)
    if worst[0]:
        culprit = comm.size - int(worst[0])
        error_class, text = comm.bcast(failure and (_class_of(failure), str(failure)), culprit)
        raise failure or errors.Exception(
            error_class, f"{name} on rank {comm.rank}: it failed on rank {culprit} ({text})"
        )
    if worst[1] != -worst[2]:
        calls = sorted({*comm.allgather(name if same is None else f"{name} with {same}")})
        raise errors.Exception(
            MPI.ERR_NOT_SAME, f"{name} on rank {comm.rank}: the ranks call {' and '.join(calls)}"
        )
    return result  # type: ignore[return-value]


class Group:
    """One rank's part in the group of a file.

    The window holds the shared file pointer, on rank 0. In atomic mode, accesses take its lock.
    """

    def __init__(self, comm: Any, window: Any, file: File) -> None:
        self.comm, self.window, self.file = comm, window, file
        self._guard = threading.Lock()  # as a rank's threads share its epochs
        places = np.zeros(comm.size, np.int64)
        comm.Allgather(np.array([comm.local_rank], np.int64), places)
        self._aggregators = np.flatnonzero(places < _AGGREGATORS_IN_PROCESS)

    def free(self) -> None:
        """Free the window and the communicator. It is collective."""
        self.window.Free()
        self.comm.Free()

    def on_first_rank(self, name: str, action: Callable[[], object], same: object = None) -> None:
        """Have rank 0 do something after all ranks' earlier calls, and before their later ones."""
        agree(self.comm, name, lambda: None, same)
        agree(self.comm, name, action if self.comm.rank == 0 else lambda: None)

    @contextlib.contextmanager
    def _locked(self, lock_type: int) -> Iterator[None]:
        with self._guard:
            self.window.Lock(0, lock_type)
            try:
                yield
            finally:
                self.window.Unlock(0)

    def update_pointer(self, etypes: int, op: Any = MPI.SUM) -> int:
        """Move the shared file pointer, and return where it was."""
        operand, before = np.array([[etypes], [0]], np.int64)
        with self._locked(MPI.LOCK_EXCLUSIVE):
            self.window.Fetch_and_op(operand, before, 0, 0, op)
        return int(before[0])

    def _transfer(self, access: Access) -> None:
        if not self.file.is_atomic:
            transfer(access)
            return
        with self._locked(MPI.LOCK_EXCLUSIVE):
            unused = np.zeros(1, np.int64)
            self.window.Get(unused, 0)  # a library may put off taking a lock until it is needed
            self.window.Flush(0)
            transfer(access)

    def _alone(self, access: Access) -> None:
        check_access(access)
        if access.call & SHARED:
            access.offset = self.update_pointer(access.buffer.nbytes // self.file.etype_size)
        self._transfer(access)

    def _start_collective(self, access: Access) -> None:
        """Do this rank's part at once, waiting for nobody, and start to agree on the outcome."""
        try:
            self._alone(access)
        except MPI.Exception as error:
            access.verdict[0] = (error.Get_error_class() << RANK_BITS) | self.comm.rank
        verdict = [MPI.buffer.fromaddress(access.verdict.address, 8), MPI.INT64_T]
        access.request = self.comm.Iallreduce(MPI.IN_PLACE, verdict, MPI.MAX)._word

    def _check(self, access: Access) -> int:
        """Check this rank's part of a collective access, and return the bytes that it will move."""
        check_access(access)
        if access.call & BEGINS and self.file.split:
            raise errors.Exception(
                MPI.ERR_IO, f"{errors.call_name(access.call)}: a split collective has not ended yet"
            )
        if access.call & (WRITES | ORDERED) or not self._may_join():
            return access.buffer.nbytes
        return readable_bytes(access)

    def _may_join(self) -> bool:
        return bool(self.file.is_ascending and not self.file.converts and not self.file.is_atomic)

    def _take_places(self, access: Access, nbytes: int) -> None:
        """Give the ranks their offsets from the shared pointer on, in order."""
        etypes = np.zeros(self.comm.size, np.int64)
        self.comm.Allgather(np.array([nbytes // self.file.etype_size]), etypes)
        start = np.array([0 if self.comm.rank else self.update_pointer(int(etypes.sum()))])
        self.comm.Bcast(start, 0)
        access.offset = int(start[0] + etypes[: self.comm.rank].sum())

    def _joint_start(self, access: Access, nbytes: int) -> int | None:
        """Return the lowest offset if the ranks' runs are best joined first, or else None."""
        file, start, stop, is_short = self.file, ENDLESS, 0, False
        if nbytes:
            position = access.offset * file.etype_size
            start, stop = byte_offset(file, position), byte_offset(file, position + nbytes - 1) + 1
            layout = file.view.layout
            run = layout.unit // max(layout.block_count, 1) if layout else nbytes
            is_short = stop - start > nbytes and run < _LONG_RUN_BYTES
        ranges = np.zeros((self.comm.size, 4), np.int64)
        self.comm.Allgather(np.array([start, stop, is_short, self._may_join()], np.int64), ranges)
        starts, stops, are_short, may_join = ranges[ranges[:, 0].argsort()].T
        interleave = (starts[1:] < stops[:-1]).any()
        return int(starts[0]) if interleave and are_short.any() and may_join.all() else None

    def access(self, access: Access) -> None:
        """Carry out an access that concerns other ranks."""
        if not access.call & COLLECTIVE:
            self._alone(access)
            return
        if access.call & HELD:
            self._start_collective(access)
            return
        comm, name = self.comm, errors.call_name(access.call)
        nbytes = agree(comm, name, lambda: self._check(access))
        if access.call & ORDERED:
            self._take_places(access, nbytes)
        elif (start := self._joint_start(access, nbytes)) is not None:
            aggregators = self._aggregators
            agree(comm, name, lambda: transfer_together(comm, access, nbytes, start, aggregators))
            return
        agree(comm, name, lambda: self._transfer(access))
