"""The point-to-point chapter of `Comm`, for objects. `values` has the compiled forms."""

from __future__ import annotations

import warnings
from numbers import Number
from typing import Any

import numpy as np

from numba_ep.interface import values
from numba_ep.interface.message import Message
from numba_ep.interface.p2p import PointToPoint
from numba_ep.interface.pickling import new_room, open_letter, pickled, snapshot
from numba_ep.interface.request import Request
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.bridge import DECLINED, Scratch
from numba_ep.jit.cpython import BUILTINS, PyObject, as_integer, clear_error, error_is_set
from numba_ep.jit.handles import compiled_as, wrap
from numba_ep.jit.native import native
from numba_ep.jit.shapes import conversion
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG
from numba_ep.p2p.letters import RECV_CALL, SENDRECV_CALL, exchange_letters, receive_letter
from numba_ep.p2p.transfers import ireceive, isend, send
from numba_ep.passthrough.comms import library_handle
from numba_ep.passthrough.functions import declare
from numba_ep.state.requests import BUFFERED, GROWS, HELD, SYNCHRONOUS

_SEND, _SSEND, _BSEND, _ISEND, _ISSEND, _IBSEND, _IRECV = (
    declare(name, options, name.capitalize())
    for name, options in {
        "send": 0, "ssend": SYNCHRONOUS, "bsend": BUFFERED,
        "isend": HELD, "issend": HELD | SYNCHRONOUS, "ibsend": HELD | BUFFERED, "irecv": HELD,
    }.items()
)  # fmt: skip


@native
def source_in(source: int, buf: int, scratch: Scratch) -> int:
    """The native form of `_source`."""
    is_usual = buf == BUILTINS.none and PyObject(source).type == BUILTINS.integer
    number = as_integer(source) if is_usual else DECLINED
    if number == -1 and error_is_set():
        clear_error()
        return DECLINED
    return number


@conversion(source_in)
def _source(source: int, buf: Any) -> int:
    """Warn of a buffer, as mpi4py does. A number or a tuple is what compiled code needs there."""
    if buf is not None and not isinstance(buf, Number | np.generic | tuple):
        warnings.warn("recv needs no buffer, and `buf` is deprecated", stacklevel=2)
    return source


class PointToPointObjects(PointToPoint):
    """The lowercase sends, receives and probes. The receiver gets a copy of the object."""

    __slots__ = ()

    @compiled_as(values.sender(_SEND))
    def send(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Send` an object. Compiled code can send a number or a tuple of numbers."""
        send(self._word, _SEND, pickled(obj, dest), dest, tag)

    @compiled_as(values.sender(_SSEND))
    def ssend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Ssend` an object."""
        send(self._word, _SSEND, pickled(obj, dest), dest, tag)

    @compiled_as(values.sender(_BSEND))
    def bsend(self, obj: Any, dest: int, tag: int = 0) -> None:
        """`Bsend` an object."""
        send(self._word, _BSEND, pickled(obj, dest), dest, tag)

    def isend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `send`."""
        return wrap(Request, isend(self._word, _ISEND, snapshot(obj, dest), dest, tag))

    def issend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start an `ssend`."""
        return wrap(Request, isend(self._word, _ISSEND, snapshot(obj, dest), dest, tag))

    def ibsend(self, obj: Any, dest: int, tag: int = 0) -> Request:
        """Start a `bsend`."""
        return wrap(Request, isend(self._word, _IBSEND, snapshot(obj, dest), dest, tag))

    @compiled_as(values.recv)
    def recv(
        self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Any:  # fmt: skip
        """Receive an object of any size. Only compiled code needs `buf`, a value of its type."""
        address = status_address(status)
        return open_letter(
            receive_letter(self._word, RECV_CALL, _source(source, buf), tag, address)
        )

    def _irecv(self, call: int, room: Any, source: int, tag: int) -> Request:
        return wrap(Request, ireceive(self._word, call, room, source, tag))

    def irecv(self, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Start a `recv`. Only a pass-through communicator needs `buf`, for more than 32 KiB."""
        is_passthrough = library_handle(self._word)
        room = new_room(is_passthrough, buf)
        request = self._irecv(_IRECV if is_passthrough else _IRECV | GROWS, room, source, tag)
        request._room = room
        return request

    @compiled_as(values.sendrecv)
    def sendrecv(
        self, sendobj: Any, dest: int, sendtag: int = 0, recvbuf: Any = None,
        source: int = ANY_SOURCE, recvtag: int = ANY_TAG, status: Status | None = None,
    ) -> Any:  # fmt: skip
        """Send one object while receiving another."""
        letter = exchange_letters(
            self._word, SENDRECV_CALL, pickled(sendobj, dest), dest, sendtag,
            _source(source, recvbuf), recvtag, status_address(status),
        )  # fmt: skip
        return open_letter(letter)

    probe, iprobe = PointToPoint.Probe, PointToPoint.Iprobe

    def mprobe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message:
        """`Mprobe`, for an object."""
        if library_handle(self._word):
            return Message.probe(self, source, tag, status)
        return self.Mprobe(source, tag, status)

    def improbe(
        self, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Status | None = None
    ) -> Message | None:
        """`Improbe`, for an object."""
        return Message.iprobe(self, source, tag, status)
