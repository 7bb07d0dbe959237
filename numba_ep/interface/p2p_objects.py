"""The point-to-point chapter of `Comm`, for objects. These work from Python only."""

from __future__ import annotations

import warnings
from typing import Any

from numba_ep.interface.message import Message
from numba_ep.interface.p2p import PointToPoint
from numba_ep.interface.pickling import Letter, dumps, library_room
from numba_ep.interface.request import Request
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.handles import wrap
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG, PROC_NULL
from numba_ep.p2p.transfers import ireceive, isend, receive, send
from numba_ep.passthrough.comms import library_handle
from numba_ep.passthrough.functions import declare
from numba_ep.state.requests import BUFFERED, GROWS, HELD, SYNCHRONOUS

_SEND, _SSEND, _BSEND, _ISEND, _ISSEND, _IBSEND, _RECV, _IRECV = (
    declare(name, options, name.capitalize())
    for name, options in {
        "send": 0, "ssend": SYNCHRONOUS, "bsend": BUFFERED,
        "isend": HELD, "issend": HELD | SYNCHRONOUS, "ibsend": HELD | BUFFERED,
        "recv": 0, "irecv": HELD,
    }.items()
)  # fmt: skip


def _pickled(obj: Any, dest: int) -> bytes | None:
    return None if dest == PROC_NULL else dumps(obj)


class PointToPointObjects(PointToPoint):
    """The lowercase sends, receives and probes. The receiver gets a copy of the object."""

    __slots__ = ()

    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Send` an object."""
        send(self._word, _SEND, _pickled(obj, dest), dest, tag)

    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Ssend` an object."""
        send(self._word, _SSEND, _pickled(obj, dest), dest, tag)

    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Bsend` an object."""
        send(self._word, _BSEND, _pickled(obj, dest), dest, tag)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `send`."""
        return wrap(Request, isend(self._word, _ISEND, _pickled(obj, dest), dest, tag))

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start an `ssend`."""
        return wrap(Request, isend(self._word, _ISSEND, _pickled(obj, dest), dest, tag))

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `bsend`."""
        return wrap(Request, isend(self._word, _IBSEND, _pickled(obj, dest), dest, tag))

    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:  # fmt: skip
        """Receive an object of any size. `buf` is not needed."""
        if buf is not None:
            warnings.warn("recv needs no buffer, and `buf` is deprecated", stacklevel=2)
        if library_handle(self._word):
            return self.mprobe(source, tag).recv(status)
        letter = Letter()
        receive(self._word, _RECV | GROWS, letter, source, tag, status_address(status))
        return letter.open()

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Start a `recv`. Only a pass-through communicator needs `buf`, for more than 32 KiB."""
        if library_handle(self._word):
            room, call = library_room(buf), _IRECV
        else:
            room, call = Letter(), _IRECV | GROWS
        request = wrap(Request, ireceive(self._word, call, room, source, tag))
        request._room = room
        return request

    def sendrecv(
        self, sendobj: Any, dest: int, sendtag: int = 0, recvbuf: Any = None,
        source: int = ANY_SOURCE, recvtag: int = ANY_TAG, status: Status | None = None,
    ) -> Any:  # fmt: skip
        """Send one object while receiving another."""
        self.Iprobe(source, recvtag)  # refuses a bad source or tag before anything is sent
        request = self.isend(sendobj, dest, sendtag)
        received = self.recv(recvbuf, source, recvtag, status)
        request.Wait()
        return received

    probe, iprobe = PointToPoint.Probe, PointToPoint.Iprobe

    def mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        """`Mprobe`, for an object."""
        return Message.probe(self, source, tag, status)

    def improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        """`Improbe`, for an object."""
        return Message.iprobe(self, source, tag, status)
