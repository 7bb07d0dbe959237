"""The entry for every read and write, and the requests of the nonblocking ones.

A nonblocking access does its I/O at once. The request of a collective one then waits only for the
ranks' verdict.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer
from numba_ep.engine.comms import enter
from numba_ep.engine.requests import find_request, new_request, set_problem
from numba_ep.errors import Site, call, fail, problem
from numba_ep.files.groups import RANK_BITS
from numba_ep.files.opening import OPEN_FILES
from numba_ep.files.passthrough import pass_file_access
from numba_ep.files.state import (
    AT_OFFSET,
    BEGINS,
    COLLECTIVE,
    ENDS,
    ORDERED,
    SHARED,
    WRITES,
    Access,
    find_file,
)
from numba_ep.files.transfers import check_access, transfer
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import copy_bytes, stack, zero_bytes
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.kernels.tags import encode_match
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG, Status
from numba_ep.p2p.completion import WAITS, complete_one
from numba_ep.p2p.statuses import fill_status
from numba_ep.state import roles
from numba_ep.state.locks import lock, unlock
from numba_ep.state.requests import BLOCK, DISPOSE, HELD, POLL, POLLED, REPORTS, Request

_WAIT, _TEST = call("Wait", WAITS), call("Test")
_SPLIT_KIND = WRITES | AT_OFFSET | ORDERED | COLLECTIVE
_NOT_BEGUN = problem(MPI.ERR_IO, "no split collective of this kind has begun")
_FAILED = problem(None, "it failed on rank {1}: {0:mpi}")


@callback
def _with_group(handle: int, access: int) -> int:
    file = OPEN_FILES[handle]
    with file.reporting():
        file.group.access(Access(access))
    return 0


@native(inline=True)
def _report(status: int, nbytes: int) -> None:
    if status:
        fill_status(status, encode_match(ANY_SOURCE, ANY_TAG), nbytes, False)


@native
def _drive(request: Request, action: int) -> int:
    """Its payload is the verdict, then the request that brings it."""
    words = Int64s(request.payload)
    if not words:
        return True
    if action == DISPOSE and not find_request(words[1]):  # or else that is still writing to it
        free(words)
    if action != POLL and action != BLOCK:
        return 0
    if not complete_one(words[1], _WAIT if action == BLOCK else _TEST, 0):
        return False
    if words[0]:
        set_problem(request, _FAILED, words[0] >> RANK_BITS, words[0] & ((1 << RANK_BITS) - 1))
    return True


@native
def _new_request(access: Access) -> int:
    endpoint = enter(access.file.comm, access.call).endpoint
    lock(endpoint.lock)
    request = new_request(endpoint, access, POLLED, REPORTS)
    unlock(endpoint.lock)
    request.driver = function_address(_drive)
    request.payload = access.verdict.address
    if access.verdict:
        access.verdict[1] = access.request
    zero_bytes(request.envelope.address, Status.SIZE)
    _report(request.envelope.address, access.moved)
    return request.word


@native(nogil=True, keeps=True)
def access_file(
    handle: roles.File, number: roles.Call, offset: int, buffer: Buffer, status: int
) -> int:
    """Any read or write. Return its request, or 0 if it is blocking."""
    file = find_file(handle, number)
    if file.is_passthrough:
        return pass_file_access(file, number, offset, buffer, status)
    if number & ENDS:
        if file.split != number & _SPLIT_KIND:
            fail(file, _NOT_BEGUN)
        file.split = 0
        _report(status, file.split_bytes)
        return 0
    access = stack(Access)
    copy_bytes(access.address, file.address, Site.SIZE)
    access.call = number
    access.file = file
    access.buffer = buffer
    access.offset = offset
    if number & HELD and number & COLLECTIVE:
        access.verdict = Int64s(allocate_zeroed(16))
    if number & (SHARED | COLLECTIVE) or file.is_atomic:
        _with_group(handle, access)
    else:
        check_access(access)
        transfer(access)
    if not number & (AT_OFFSET | SHARED | ORDERED):
        file.pointer += -(-access.moved // file.etype_size)
    if number & BEGINS:
        file.split = number & _SPLIT_KIND
        file.split_bytes = access.moved
    _report(status, access.moved)
    return _new_request(access) if number & HELD else 0
