"""`Message`: one that a matched probe has claimed."""

from __future__ import annotations

from typing import Any, Self

from mpi4py import MPI

from numba_ep.interface.base import CommBase
from numba_ep.interface.pickling import new_room, open_letter
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.interface.request import Request
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.handles import (
    compile_methods,
    method,
    new_word_type,
    wrap,
)
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG
from numba_ep.p2p.completion import WAITS
from numba_ep.p2p.control import request_from_int, request_to_int
from numba_ep.p2p.letters import receive_claimed_letter
from numba_ep.p2p.probes import (
    CLAIMS,
    NO_PROC,
    claim_nothing,
    drop_nothing,
    is_library_message,
    live_message,
    probe,
    receive_message,
)
from numba_ep.passthrough.comms import library_handle
from numba_ep.passthrough.functions import declare
from numba_ep.state.requests import GROWS, HELD

MPROBE, IMPROBE = declare("Mprobe", WAITS | CLAIMS), declare("Improbe", CLAIMS)
_RECV, _IRECV = declare("Message.Recv", 0, "Mrecv"), declare("Message.Irecv", HELD, "Imrecv")


def _word_of(message: Any) -> int:
    if isinstance(message, Message):
        return message._word
    if message in (MPI.MESSAGE_NULL, MPI.MESSAGE_NO_PROC):
        return NO_PROC if message else 0
    raise TypeError(f"expected one of numba_ep's messages, not {message!r}")


class Message(RawHandles):
    """A message that only this handle can receive. Receiving makes it null."""

    __slots__ = ("_nbytes",)
    _library_class = MPI.Message
    #: The size of its pickle, if a lowercase probe found it on a pass-through communicator.
    _nbytes: int | None

    def __new__(cls, message: Message | None = None) -> Self:
        word = 0 if message is None else _word_of(message)
        self = wrap(cls, claim_nothing() if word == NO_PROC else word)
        self._nbytes = getattr(message, "_nbytes", None)
        return self

    @property
    def _library(self) -> MPI.Message | None:
        return MPI.MESSAGE_NO_PROC if self == MESSAGE_NO_PROC else None

    @method
    def __bool__(self) -> bool:
        return live_message(self._word) != 0

    @classmethod
    @method
    def Probe(
        cls, comm: CommBase, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message:  # fmt: skip
        """Wait for a matching message, and claim it."""
        return wrap(Message, probe(comm._word, MPROBE, source, tag, status_address(status)))

    @classmethod
    @method
    def Iprobe(
        cls, comm: CommBase, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message | None:  # fmt: skip
        """Claim a matching message, if one has come."""
        word = probe(comm._word, IMPROBE, source, tag, status_address(status))
        return wrap(Message, word) if word else None

    @method
    def Recv(self, buf: Any, status: Status | None = None) -> None:
        """Receive it into a buffer."""
        receive_message(self._word, _RECV, buf, status_address(status))

    @method
    def Irecv(self, buf: Any) -> Request:
        """Start a `Recv`."""
        return wrap(Request, receive_message(self._word, _IRECV, buf, 0))

    @classmethod
    def _measured(cls, claim: Any, comm: CommBase, source: int, tag: int, status: Any) -> Any:
        if not library_handle(comm._word):
            return claim(comm, source, tag, status)
        status = Status() if status is None else status
        message = claim(comm, source, tag, status)
        if message is not None:
            message._nbytes = status.count
        return message

    @classmethod
    def probe(
        cls, comm: CommBase, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message:  # fmt: skip
        """`Probe`, for an object."""
        return cls._measured(cls.Probe, comm, source, tag, status)

    @classmethod
    def iprobe(
        cls, comm: CommBase, source: int = ANY_SOURCE, tag: int = ANY_TAG,
        status: Status | None = None,
    ) -> Message | None:  # fmt: skip
        """`Iprobe`, for an object."""
        return cls._measured(cls.Iprobe, comm, source, tag, status)

    def irecv(self) -> Request:
        """Start a `recv`."""
        is_passthrough = is_library_message(self._word)
        room = new_room(is_passthrough, getattr(self, "_nbytes", None) if is_passthrough else None)
        call = _IRECV if is_passthrough else _IRECV | GROWS
        request = wrap(Request, receive_message(self._word, call, room, 0))
        request._room = room
        return request

    def recv(self, status: Status | None = None) -> Any:
        """Receive it as an object."""
        return self.irecv().wait(status) if is_library_message(self._word) else self._recv(status)

    def _recv(self, status: Status | None) -> Any:
        return open_letter(receive_claimed_letter(self._word, _RECV, status_address(status)))

    def free(self) -> None:
        """Null a message from PROC_NULL. Any other ends by being received."""
        drop_nothing(self._word)

    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the message in this process."""
        return live_message(self._word) if self._word < 0 else request_to_int(self._word)

    @classmethod
    def fromint(cls, arg: int) -> Message:
        """Return the message for what `toint` gave."""
        return wrap(Message, claim_nothing() if arg == NO_PROC else request_from_int(arg))


Message.numba_type = new_word_type(
    "Message", (Message, MPI.Message), _word_of, Message._from_word, live=live_message,
    is_stable=lambda word: word <= 0,
)  # fmt: skip
compile_methods(Message.numba_type, Message)
MESSAGE_NULL, MESSAGE_NO_PROC = Message(), wrap(Message, NO_PROC)
