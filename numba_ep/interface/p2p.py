"""The point-to-point chapter of `Comm`, for buffers."""

from __future__ import annotations

from typing import Any

from numba_ep.interface.base import CommBase
from numba_ep.interface.message import IMPROBE, MPROBE, Message
from numba_ep.interface.request import Prequest, Request
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.handles import method, wrap
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG
from numba_ep.p2p.completion import WAITS
from numba_ep.p2p.probes import probe
from numba_ep.p2p.transfers import exchange, ireceive, isend, receive, replace, send
from numba_ep.passthrough.functions import declare, declare_forms
from numba_ep.state.requests import BUFFERED, HELD, SYNCHRONOUS

_SEND, _ISEND, _SEND_INIT = declare_forms("Send")
_SSEND, _ISSEND, _SSEND_INIT = declare_forms("Ssend", SYNCHRONOUS)
_BSEND, _IBSEND, _BSEND_INIT = declare_forms("Bsend", BUFFERED)
_RSEND, _IRSEND, _RSEND_INIT = declare_forms("Rsend")
_RECV, _IRECV, _RECV_INIT = declare_forms("Recv")
_SENDRECV, _ISENDRECV = declare("Sendrecv"), declare("Isendrecv", HELD)
_REPLACE, _IREPLACE = declare("Sendrecv_replace"), declare("Isendrecv_replace", HELD)
_PROBE, _IPROBE = declare("Probe", WAITS), declare("Iprobe")


class PointToPoint(CommBase):
    """Sends, receives and probes."""

    __slots__ = ()

    @method
    def Send(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Send a buffer, and return once it may be reused."""
        send(self._word, _SEND, buf, dest, tag)

    @method
    def Isend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        """Start a `Send`."""
        return wrap(Request, isend(self._word, _ISEND, buf, dest, tag))

    @method
    def Send_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        """Make a persistent request for `Send`."""
        return wrap(Prequest, isend(self._word, _SEND_INIT, buf, dest, tag))

    @method
    def Ssend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Send a buffer, and return once a receive has matched it."""
        send(self._word, _SSEND, buf, dest, tag)

    @method
    def Issend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        """Start a `Ssend`."""
        return wrap(Request, isend(self._word, _ISSEND, buf, dest, tag))

    @method
    def Ssend_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        """Make a persistent request for `Ssend`."""
        return wrap(Prequest, isend(self._word, _SSEND_INIT, buf, dest, tag))

    @method
    def Bsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Send a copy of a buffer, and return at once."""
        send(self._word, _BSEND, buf, dest, tag)

    @method
    def Ibsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        """Start a `Bsend`."""
        return wrap(Request, isend(self._word, _IBSEND, buf, dest, tag))

    @method
    def Bsend_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        """Make a persistent request for `Bsend`."""
        return wrap(Prequest, isend(self._word, _BSEND_INIT, buf, dest, tag))

    @method
    def Rsend(self, buf: Any, dest: int, tag: int = 0) -> None:
        """Send a buffer to a receive that is posted already."""
        send(self._word, _RSEND, buf, dest, tag)

    @method
    def Irsend(self, buf: Any, dest: int, tag: int = 0) -> Request:
        """Start a `Rsend`."""
        return wrap(Request, isend(self._word, _IRSEND, buf, dest, tag))

    @method
    def Rsend_init(self, buf: Any, dest: int, tag: int = 0) -> Prequest:
        """Make a persistent request for `Rsend`."""
        return wrap(Prequest, isend(self._word, _RSEND_INIT, buf, dest, tag))

    @method
    def Recv(
        self,
        buf: Any,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> None:
        """Receive into a buffer."""
        receive(self._word, _RECV, buf, source, tag, status_address(status))

    @method
    def Irecv(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Request:
        """Start a `Recv`."""
        return wrap(Request, ireceive(self._word, _IRECV, buf, source, tag))

    @method
    def Recv_init(self, buf: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> Prequest:
        """Make a persistent request for `Recv`."""
        return wrap(Prequest, ireceive(self._word, _RECV_INIT, buf, source, tag))

    @method
    def Sendrecv(
        self, sendbuf: Any, dest: int, sendtag: int = 0, recvbuf: Any = None,
        source: int = ANY_SOURCE, recvtag: int = ANY_TAG, status: Status | None = None,
    ) -> None:  # fmt: skip
        """Send one buffer while receiving into another."""
        address = status_address(status)
        exchange(self._word, _SENDRECV, sendbuf, dest, sendtag, recvbuf, source, recvtag, address)

    @method
    def Isendrecv(
        self, sendbuf: Any, dest: int, sendtag: int = 0, recvbuf: Any = None,
        source: int = ANY_SOURCE, recvtag: int = ANY_TAG,
    ) -> Request:  # fmt: skip
        """Start a `Sendrecv`."""
        word = exchange(self._word, _ISENDRECV, sendbuf, dest, sendtag, recvbuf, source, recvtag, 0)
        return wrap(Request, word)

    @method
    def Sendrecv_replace(
        self, buf: Any, dest: int, sendtag: int = 0, source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG, status: Status | None = None,
    ) -> None:  # fmt: skip
        """Send a buffer, and receive into it."""
        replace(self._word, _REPLACE, buf, dest, sendtag, source, recvtag, status_address(status))

    @method
    def Isendrecv_replace(
        self, buf: Any, dest: int, sendtag: int = 0, source: int = ANY_SOURCE,
        recvtag: int = ANY_TAG,
    ) -> Request:  # fmt: skip
        """Start a `Sendrecv_replace`."""
        return wrap(Request, replace(self._word, _IREPLACE, buf, dest, sendtag, source, recvtag, 0))

    @method
    def Probe(
        self,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> bool:
        """Wait until a matching message has come."""
        return probe(self._word, _PROBE, source, tag, status_address(status)) != 0

    @method
    def Iprobe(
        self,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> bool:
        """Tell whether a matching message has come."""
        return probe(self._word, _IPROBE, source, tag, status_address(status)) != 0

    @method
    def Mprobe(
        self,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message:
        """Wait for a matching message, and claim it so that no other receive can take it."""
        return wrap(Message, probe(self._word, MPROBE, source, tag, status_address(status)))

    @method
    def Improbe(
        self,
        source: int = ANY_SOURCE,
        tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message | None:
        """Claim a matching message, if one has come."""
        word = self._claim(source, tag, status)
        return wrap(Message, word) if word else None

    @method
    def _claim(self, source: int, tag: int, status: Status | None) -> int:
        return probe(self._word, IMPROBE, source, tag, status_address(status))
