"""A rank's standard output and error, which reach the job's in whole lines."""

from __future__ import annotations

import contextlib
import io
import os
import select
import threading
import weakref
from typing import Any, TextIO

from numba_ep.launcher.timers import later

#: How long the flushed beginning of a line, such as a prompt, waits for its end.
_PATIENCE_SECONDS = 0.3
_LONGEST_LINE = 1 << 24
_all: weakref.WeakSet[_Lines] = weakref.WeakSet()


class _Lines(io.BufferedIOBase):
    """Writes to a file descriptor what ends in a newline, and keeps the rest."""

    #: Keeps the threads of the process out of each other's lines. A signal handler may print.
    lock = threading.RLock()

    def __init__(self, descriptor: int, name: str, tag: bytes, is_alone: bool) -> None:
        self._descriptor, self.name, self._tag, self._is_alone = descriptor, name, tag, is_alone
        self._kept = bytearray()
        self._is_begun = self._is_due = False
        _all.add(self)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        data = bytes(data)
        with self.lock:
            self._kept += data
            if b"\n" in data:
                self._is_due = False
                self._emit(self._kept.rindex(b"\n") + 1)
            elif len(self._kept) > _LONGEST_LINE:
                self.drain()
        return len(data)

    def flush(self) -> None:
        with self.lock:
            if self._is_alone or b"\r" in self._kept:  # a progress bar never ends its line
                self.drain()
            elif self._kept and not self._is_due:
                self._is_due = True
                _Lines.look_later()

    def close(self) -> None:
        self.drain()
        super().close()

    def drain(self) -> None:
        """Write all that is kept."""
        with self.lock:
            self._is_due = False
            self._emit(len(self._kept))

    def _emit(self, length: int) -> None:
        if not length:
            return
        text = bytes(self._kept[:length])
        del self._kept[:length]
        if self._tag:
            start = b"" if self._is_begun else self._tag
            text = start + text[:-1].replace(b"\n", b"\n" + self._tag) + text[-1:]
        self._is_begun = not text.endswith(b"\n")
        done = 0
        while done < len(text):
            # A pipe that several processes share keeps only so much of one write together.
            end = text.rfind(b"\n", done, done + select.PIPE_BUF) + 1 or len(text)
            try:
                done += os.write(self._descriptor, text[done:end])
            except BlockingIOError:
                select.select([], [self._descriptor], [])

    _is_awaited = False

    @classmethod
    def look_later(cls) -> None:
        """Have the lines that are due written in a moment."""

        def look() -> None:
            with cls.lock:
                cls._is_awaited = False
                for lines in [lines for lines in _all if lines._is_due]:
                    lines.drain()

        if not cls._is_awaited:
            cls._is_awaited = True
            later(_PATIENCE_SECONDS, look)


def whole_lines(stream: TextIO | None, tag: str, is_alone: bool) -> TextIO | None:
    """Return a rank's version of one of the process's streams. `is_alone` if it has no peers."""
    if stream is None:
        return None
    with _Lines.lock:
        lines: Any = _Lines(stream.fileno(), stream.name, tag.encode(), is_alone)
    own = io.TextIOWrapper(lines, stream.encoding, stream.errors, write_through=True)
    own.mode = "w"  # type: ignore[misc]
    return own


def drain() -> None:
    """Write every rank's unfinished line, and from now on do so at each flush."""
    with _Lines.lock:
        for lines in list(_all):
            lines._is_alone = True
            with contextlib.suppress(OSError):
                lines.drain()


def _after_fork() -> None:
    _Lines.lock = threading.RLock()
    for lines in _all:
        lines._kept.clear()
        lines._is_alone = True


os.register_at_fork(after_in_child=_after_fork)
