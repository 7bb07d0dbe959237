"""`Attach_buffer` and its kin. An endpoint's `Bsend` makes its own room, so it needs none of them.

A thread that has no current endpoint reaches the MPI library's, which pass-through calls use.
"""

from __future__ import annotations

import threading
from typing import Any

from mpi4py import MPI

from numba_ep.communicators.queries import live_comm
from numba_ep.engine.current import current_word
from numba_ep.errors import BadBuffer, call
from numba_ep.interface.base import CommBase
from numba_ep.interface.request import Grequest, Request
from numba_ep.p2p.control import flush_buffered

_FLUSH = call("Flush_buffer")
#: What is attached, only to hand it back: by communicator, or by the negative of an endpoint's.
_attached: dict[int, Any] = {}


def _flush_later(flush: Any) -> Request:
    request = Grequest.Start()

    def work() -> None:
        try:
            flush()
        finally:
            request.Complete()

    threading.Thread(target=work, daemon=True).start()
    return request


def _attach(key: int, buf: Any) -> None:
    if buf is not None and buf is not MPI.BUFFER_AUTOMATIC and memoryview(buf).readonly:
        raise BadBuffer(MPI.ERR_BUFFER, "Attach_buffer: the buffer is read-only")
    _attached[key] = buf


def Attach_buffer(buf: Any) -> None:
    """Provide room for buffered sends."""
    if word := current_word():
        _attach(-word, buf)
    else:
        MPI.Attach_buffer(buf)


def Detach_buffer() -> Any:
    """Wait until the buffered sends are delivered, and return what was attached."""
    word = current_word()
    if -word not in _attached:
        return MPI.Detach_buffer()
    flush_buffered(word, _FLUSH)
    return _attached.pop(-word)


def Flush_buffer() -> None:
    """Wait until the buffered sends are delivered."""
    if word := current_word():
        flush_buffered(word, _FLUSH)
    else:
        MPI.Flush_buffer()


def Iflush_buffer() -> Request:
    """Start a `Flush_buffer`."""
    word = current_word()
    return _flush_later((lambda: flush_buffered(word, _FLUSH)) if word else MPI.Flush_buffer)


class Buffering(CommBase):
    """The same calls for one communicator."""

    __slots__ = ()

    def Attach_buffer(self, buf: Any) -> None:
        """Provide room for this communicator's buffered sends."""
        if self._library:
            self._library.Attach_buffer(buf)
        else:
            _attach(live_comm(self._word), buf)

    def Detach_buffer(self) -> Any:
        """Wait until the buffered sends are delivered, and return what was attached."""
        if self._library:
            return self._library.Detach_buffer()
        self.Flush_buffer()
        return _attached.pop(live_comm(self._word), None)

    def Flush_buffer(self) -> None:
        """Wait until the buffered sends are delivered."""
        if self._library:
            self._library.Flush_buffer()
        else:
            flush_buffered(self._word, _FLUSH)

    def Iflush_buffer(self) -> Request:
        """Start a `Flush_buffer`."""
        return _flush_later(self.Flush_buffer)
