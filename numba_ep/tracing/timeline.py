"""The job's one file. Processes add to it in turn, and it is valid JSON after each addition.

They agree through locks on two of its bytes, and never through MPI, which may have failed.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import mmap
import os
import shutil
import struct
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from numba_ep.tracing import chrome

#: Whoever writes holds the first. Every process of a job shares the second until it exits.
_TURN, _PRESENCE = 0, 1
_END = b"\n]}\n"


class Timeline:
    """A file in the Chrome trace format, with a folder of spools beside it while the job runs."""

    def __init__(self, path: Path) -> None:
        self.spools = path.with_name(f"{path.name}.parts")
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)

    def _lock(self, byte: int, kind: int, command: int = fcntl.F_OFD_SETLKW) -> None:
        # Unlike those of `lockf`, these locks stay when other code of the process closes the file.
        fcntl.fcntl(self._descriptor, command, struct.pack("hhqqq", kind, os.SEEK_SET, byte, 1, 0))

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        self._lock(_TURN, fcntl.F_WRLCK)
        try:
            yield
        finally:
            self._lock(_TURN, fcntl.F_UNLCK)

    def _is_in_use(self) -> bool:
        """In our turn, tell whether a job is running. If none is, we hold `_PRESENCE` alone."""
        try:
            self._lock(_PRESENCE, fcntl.F_WRLCK, fcntl.F_OFD_SETLK)
        except (BlockingIOError, PermissionError):
            return True
        return False

    def join(self) -> None:
        """Take part in the job. Its first process clears what an earlier job has left."""
        with self._turn():
            if not self._is_in_use():
                shutil.rmtree(self.spools, ignore_errors=True)
                head = f'{{"origin_ns": {time.time_ns()}, "displayTimeUnit": "ns",\n'
                os.ftruncate(self._descriptor, 0)
                os.pwrite(self._descriptor, f'{head}"traceEvents": ['.encode() + _END, 0)
            self._lock(_PRESENCE, fcntl.F_RDLCK)

    def new_spool(self, nbytes: int) -> tuple[Path, mmap.mmap]:
        """Return a new file of zeros, and its memory."""
        path = self.spools / uuid.uuid4().hex
        with self._turn():
            self.spools.mkdir(exist_ok=True)
            with path.open("w+b") as file:
                os.posix_fallocate(file.fileno(), 0, nbytes)  # or a full disk would be a SIGBUS
                return path, mmap.mmap(file.fileno(), nbytes)

    def gather(self, spools: list[Path] | None = None) -> None:
        """Move these spools into the file, unless that has been done; by default all of them."""
        with self._turn():
            self._move(sorted(self.spools.glob("*")) if spools is None else spools, time.time_ns())

    def recover(self) -> None:
        """Gather what a job has left that was killed, and close the file."""
        try:
            if self.spools.exists():
                with self._turn():
                    spools = [] if self._is_in_use() else sorted(self.spools.glob("*"))
                    self._move(spools, max(map(chrome.last_moment, spools), default=0))
        finally:
            os.close(self._descriptor)

    def _move(self, spools: list[Path], present: int) -> None:
        for spool in filter(Path.exists, spools):
            self._append(spool, present)
            spool.unlink()
        with contextlib.suppress(OSError):  # others are still writing
            self.spools.rmdir()

    def _append(self, spool: Path, present: int) -> None:
        with open(self._descriptor, "r+b", closefd=False) as file:
            file.seek(0)
            origin = json.loads(file.readline().rstrip(b",\n") + b"}")["origin_ns"]
            file.seek(-len(_END) - 1, os.SEEK_END)
            separator = "\n" if file.read(1) == b"[" else ",\n"
            for event in chrome.events_of(spool, origin, present):
                file.write((separator + json.dumps(event)).encode())
                separator = ",\n"
            file.write(_END)
