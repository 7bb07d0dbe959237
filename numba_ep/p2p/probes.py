"""Probes, and the messages that matched probes claim. A message's handle is its request's."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, narrow
from numba_ep.engine import matching
from numba_ep.engine.comms import enter
from numba_ep.engine.delivery import claim, hand_over
from numba_ep.engine.errands import leave
from numba_ep.engine.progress import has_work, progress
from numba_ep.engine.requests import attach, find_request, new_request
from numba_ep.engine.waiting import Waiter, found_nothing, pause
from numba_ep.errors import Site, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, stack
from numba_ep.jit.records import Atomic, Inline, Int64s, Record, singleton
from numba_ep.kernels.tags import encode_match
from numba_ep.libmpi import PROC_NULL
from numba_ep.p2p.completion import WAITS, finish
from numba_ep.p2p.statuses import fill_status, no_process, report_message
from numba_ep.p2p.transfers import NOBODY, next_envelope, pattern_mask, start_transfer
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.messages import pass_matched, pass_probe
from numba_ep.state import roles
from numba_ep.state.comms import Comm
from numba_ep.state.inboxes import EAGER
from numba_ep.state.locks import lock, unlock
from numba_ep.state.pools import expire, revive
from numba_ep.state.requests import GROWS, HELD, POLLED, RECEIVE, Request
from numba_ep.supervision.failure import acquire

#: The option of a matched probe.
CLAIMS = 2
#: The handle of `MESSAGE_NO_PROC`.
NO_PROC = -1
#: Each message that a probe claims from PROC_NULL has a lower handle of its own, so that it can
#: become null. So many of those that have been received are remembered.
_REMEMBERED = 4096
_NULL = problem(MPI.ERR_ARG, "the message is null, or has been received")


class _Nothings(Record):
    claimed: Atomic
    received: Annotated[Int64s, Inline(_REMEMBERED)]


_NOTHINGS = singleton(_Nothings, "messages_from_no_process")


@native
def claim_nothing() -> int:
    """Return a new message from PROC_NULL."""
    return NO_PROC - 1 - fetch_add(_NOTHINGS.claimed, 1)


@native
def drop_nothing(word: int) -> None:
    """Make a message from PROC_NULL null, unless it is the constant. Leave any other as it is."""
    if word < NO_PROC:
        _NOTHINGS.received[word & (_REMEMBERED - 1)] = word


@native
def _look(comm: Comm, call: int, match: int, mask: int, status: int) -> int:
    """Under the lock, find the first matching message, and return what `probe` does."""
    endpoint = comm.endpoint
    unexpected = endpoint.unexpected
    envelope = next_envelope(endpoint, endpoint.spins if call & WAITS else 0)
    is_whole = envelope.address != 0 and envelope.kind == EAGER and not call & CLAIMS
    if is_whole and matching.matches(comm.id, match, mask, envelope.context, envelope.match):
        if status:
            report_message(envelope, status)
        return 1  # it stays in the inbox, from where a receive takes it soonest
    message = matching.first_match(unexpected, comm.id, match, mask)
    if not message and has_work(endpoint) and progress(endpoint):
        message = matching.first_match(unexpected, comm.id, match, mask)
    if not message:
        return 0
    if status:
        report_message(message.envelope, status)
    if call & CLAIMS:
        claim(message)
        matching.append(comm.endpoint.claimed, message)
        message.rank, message.handler = comm.rank, comm.handler
    return message.word


@native(nogil=True)
def probe(
    word: roles.Comm,
    call: roles.Call,
    source: roles.Source,
    tag: roles.RecvTag,
    status: roles.Status,
) -> int:
    """Return 0 if there is no such message. Else not 0, and a message if the call CLAIMS."""
    comm = enter(word, call)
    if source == PROC_NULL:
        if status:
            fill_status(status, no_process(), 0, False)
        return claim_nothing() if call & CLAIMS else NO_PROC
    if comm.is_passthrough:
        return pass_probe(comm, call, call & WAITS != 0, call & CLAIMS != 0, source, tag, status)
    mask = pattern_mask(comm, source, tag)
    endpoint = comm.endpoint
    waiter = stack(Waiter)
    waiter.context = comm.id + 1
    waiter.match = encode_match(source, tag) | ~mask
    while True:
        acquire(endpoint, comm)
        found = _look(comm, call, waiter.match, mask, status)
        seen = endpoint.unexpected.appended
        leave(endpoint)
        if found:
            return found
        if not call & WAITS:
            found_nothing(endpoint, comm)
            return 0
        while endpoint.unexpected.appended == seen:  # a hint, which the lock then confirms
            pause(waiter, endpoint, comm)


@native
def live_message(word: int) -> int:
    """Return a message's handle, NO_PROC for any from PROC_NULL, or 0 if it is stale."""
    if word < 0:
        return 0 if _NOTHINGS.received[word & (_REMEMBERED - 1)] == word else NO_PROC
    return word if find_request(word) else 0


@native
def is_library_message(word: int) -> bool:
    """Tell whether a message came from a pass-through communicator."""
    return live_message(word) > 0 and find_request(word).kind == POLLED


@native
def _receive_nothing(site: Site) -> Request:
    lock(PASSTHROUGH.lock)
    request = new_request(PASSTHROUGH, site, RECEIVE, 0)
    request.peer = NOBODY
    start_transfer(request)
    unlock(PASSTHROUGH.lock)
    return request


@native(nogil=True, keeps=HELD)
def receive_message(
    word: roles.Request, call: roles.Call, buffer: Buffer, status: roles.Status
) -> int:
    """`Message.Recv` and `Message.Irecv`."""
    if not live_message(word):
        fail_call(call, -1, _NULL)
    site = stack(Site)
    site.call = call
    site.rank = -1
    if word > 0:
        site.rank, site.handler = find_request(word).rank, find_request(word).handler
    narrow(site, buffer, True)
    if word < 0:
        drop_nothing(word)
        request = _receive_nothing(site)
    else:
        message = find_request(word)
        if message.kind == POLLED:
            return pass_matched(message, site, buffer, status)
        endpoint = message.endpoint
        acquire(endpoint, site)
        request = new_request(endpoint, site, RECEIVE, call & (HELD | GROWS))
        request.order = 0
        attach(request, buffer)
        expire(message)  # the message is null from now on, though its data may still be coming
        revive(message)
        matching.remove(endpoint.claimed, message)
        hand_over(message, request)
        unlock(endpoint.lock)
    return request.word if call & HELD else finish(request, site, status)
