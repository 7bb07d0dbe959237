"""Receives a message whose size the receiver does not know, such as a pickle."""

from __future__ import annotations

from numba_ep.buffers.buffer import Buffer, set_bytes
from numba_ep.engine.comms import enter
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import Record
from numba_ep.jit.system import allocate, allocate_zeroed, free
from numba_ep.libmpi import Status
from numba_ep.p2p.completion import WAITS, complete_one
from numba_ep.p2p.probes import CLAIMS, probe, receive_message
from numba_ep.p2p.statuses import bytes_in
from numba_ep.p2p.transfers import isend, pattern_mask, receive
from numba_ep.passthrough.functions import declare
from numba_ep.state import roles
from numba_ep.state.requests import GROWS, HELD

RECV_CALL, SENDRECV_CALL = declare("recv", 0, "Recv"), declare("sendrecv", 0, "Isend")
_MPROBE = declare("recv, in its probe", WAITS | CLAIMS, "Mprobe")
_MRECV = declare("recv, after its probe", 0, "Mrecv")


class Letter(Record):
    """What a receive that GROWS has for its buffer, and fills in. `data` is for `free`."""

    data: int
    size: int


@native
def discard(letter: Letter) -> None:
    """Free a letter and its data."""
    free(letter.data)
    free(letter)


@native
def _fill(letter: Letter, word: int, call: int, source: int, tag: int, status: int) -> None:
    buffer = uninitialised(Buffer)
    if enter(word, call).is_passthrough:
        found = stack(Status)
        message = probe(word, _MPROBE, source, tag, found.address)
        letter.size = bytes_in(found.address)
        letter.data = allocate(letter.size)
        set_bytes(buffer, letter.data, letter.size)
        receive_message(message, _MRECV, buffer, status)
    else:
        set_bytes(buffer, letter.address, Letter.SIZE)
        receive(word, call | GROWS, buffer, source, tag, status)


@native(nogil=True)
def receive_letter(
    word: roles.Comm, call: roles.Call, source: roles.Source, tag: roles.RecvTag,
    status: roles.Status,
) -> Letter:  # fmt: skip
    """A blocking receive. The letter is for `discard`, and is empty if it is from PROC_NULL."""
    letter = Letter(allocate_zeroed(Letter.SIZE))
    outcome = uninitialised(Outcome)
    if not attempt(outcome, function_address(_fill), letter, word, call, source, tag, status):
        discard(letter)
        rethrow(outcome)
    return letter


@native(nogil=True)
def receive_claimed_letter(word: roles.Request, call: roles.Call, status: roles.Status) -> Letter:
    """Likewise, for a message that an endpoint's probe has claimed."""
    letter, buffer = Letter(allocate_zeroed(Letter.SIZE)), uninitialised(Buffer)
    set_bytes(buffer, letter.address, Letter.SIZE)
    outcome = uninitialised(Outcome)
    if not attempt(outcome, function_address(receive_message), word, call | GROWS, buffer, status):
        discard(letter)
        rethrow(outcome)
    return letter


@native(nogil=True, keeps=True)
def exchange_letters(
    word: roles.Comm, call: roles.Call, sent: Buffer, dest: roles.Dest, sendtag: roles.SendTag,
    source: roles.Source, recvtag: roles.RecvTag, status: roles.Status,
) -> Letter:  # fmt: skip
    """Send a buffer while receiving a letter. The call passes through as `Isend`."""
    pattern_mask(enter(word, call), source, recvtag)  # which may raise, before anything is sent
    request = isend(word, call | HELD, sent, dest, sendtag)
    letter = receive_letter(word, call, source, recvtag, status)
    complete_one(request, call | WAITS, 0)
    return letter
