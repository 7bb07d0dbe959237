"""Point-to-point calls on a pass-through communicator. Their buffers are checked already."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer
from numba_ep.engine.requests import new_request, release
from numba_ep.errors import Site, check_mpi, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.jit.records import Int32s, Int64s
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.invocation import (
    INT_MAX,
    Invocation,
    address_of,
    begin,
    count_of,
    end,
    last_argument,
    type_of,
)
from numba_ep.state.comms import Comm
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import POLLED, Request

_TOO_WIDE = problem(MPI.ERR_ARG, "rank {0} or tag {1} does not fit in a C int")


@native(inline=True)
def _check_ints(site: Site, rank: int, tag: int) -> None:
    if abs(rank) > INT_MAX or abs(tag) > INT_MAX:
        fail(site, _TOO_WIDE, rank, tag)


@native
def pass_transfer(
    comm: Comm, number: int, buffer: Buffer, writing: bool, peer: int, tag: int, status: int
) -> int:
    """A send or a receive, in any mode and form."""
    _check_ints(comm, peer, tag)
    call = stack(Invocation)
    begin(call, comm, number)
    count = count_of(call, buffer, buffer.nbytes)
    code = call_c(
        call.function.entry, address_of(call, buffer, writing), count, type_of(buffer), peer, tag,
        comm.handle, last_argument(call, status),
    )  # fmt: skip
    return end(call, code)


@native
def pass_exchange(
    comm: Comm, number: int, sent: Buffer, dest: int, sendtag: int, received: Buffer, source: int,
    recvtag: int, status: int,
) -> int:  # fmt: skip
    """`Sendrecv` and its kin. With one buffer for both, it is the `replace` form."""
    _check_ints(comm, dest, sendtag)
    _check_ints(comm, source, recvtag)
    call = stack(Invocation)
    begin(call, comm, number)
    count = count_of(call, received, received.nbytes)
    sent_count = count_of(call, sent, sent.nbytes)
    data = address_of(call, received, True)
    last = last_argument(call, status)
    if sent == received:
        code = call_c(
            call.function.entry, data, count, type_of(received), dest, sendtag, source, recvtag,
            comm.handle, last,
        )  # fmt: skip
    else:
        code = call_c(
            call.function.entry, address_of(call, sent, False), sent_count, type_of(sent), dest,
            sendtag, data, count, type_of(received), source, recvtag, comm.handle, last,
        )  # fmt: skip
    return end(call, code)


@native
def pass_probe(
    comm: Comm, number: int, waits: bool, claims: bool, source: int, tag: int, status: int
) -> int:
    """A probe. Return 0 if nothing was found, else the message if it `claims` one, or 1."""
    _check_ints(comm, source, tag)
    call = stack(Invocation)
    begin(call, comm, number)
    flag = stack(Int32s)
    flag[0] = True
    status = last_argument(call, status)
    second = call.handle.address if claims else status
    if waits:
        code = call_c(call.function.entry, source, tag, comm.handle, second, status)
    else:
        code = call_c(call.function.entry, source, tag, comm.handle, flag, second, status)
    check_mpi(comm, code)
    if not flag[0] or not claims:
        return flag[0] != 0
    lock(PASSTHROUGH.lock)
    message = new_request(PASSTHROUGH, comm, POLLED, 0)
    unlock(PASSTHROUGH.lock)
    message.mpi = call.handle[0]
    return message.word


@native
def pass_matched(message: Request, site: Site, buffer: Buffer, status: int) -> int:
    """Receive a message that a probe has claimed."""
    call = stack(Invocation)
    begin(call, site, site.call)
    count = count_of(call, buffer, buffer.nbytes)
    handle = stack(Int64s)
    handle[0] = message.mpi
    lock(PASSTHROUGH.lock)
    release(message)
    unlock(PASSTHROUGH.lock)
    code = call_c(
        call.function.entry, address_of(call, buffer, True), count, type_of(buffer), handle,
        last_argument(call, status),
    )  # fmt: skip
    return end(call, code)
