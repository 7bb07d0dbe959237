"""Fills in the library's `MPI_Status`, which is what `Status` is here too. Address 0 ignores."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.buffers.buffer import without_padding
from numba_ep.buffers.datatypes import existing_datatype
from numba_ep.errors import Site, call, error_code
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import Int64s
from numba_ep.kernels.tags import decode_match, encode_match
from numba_ep.libmpi import (
    ANY_SOURCE,
    ANY_TAG,
    ERROR,
    HANDLES,
    PROC_NULL,
    SOURCE,
    STATUS_BYTES,
    TAG,
    UNDEFINED,
    Status,
)
from numba_ep.state.inboxes import Envelope
from numba_ep.state.requests import CANCELLED, POLLED, RAISED, RECEIVE, REPORTS, Request

_set_elements, _get_elements = map(libmpi.function, ("Status_set_elements_x", "Get_elements_x"))
_set_cancelled, _test_cancelled = map(libmpi.function, ("Status_set_cancelled", "Test_cancelled"))
_STATUS = call("Status")
_type_size = libmpi.function("Type_size_x")
_ERR_OTHER = MPI.ERR_OTHER


@native
def fill_status(status: int, match: int, nbytes: int, cancelled: bool) -> None:
    """Set every field but the error."""
    fields = Status(status).fields
    source, tag = decode_match(match)
    fields[SOURCE] = source
    fields[TAG] = tag
    _set_elements(status, HANDLES.byte, nbytes)
    _set_cancelled(status, cancelled)


@native
def report_message(envelope: Envelope, status: int) -> None:
    """Describe the message of an envelope."""
    fill_status(status, envelope.match, without_padding(envelope.nbytes, envelope.signature), False)


@native(inline=True)
def empty_status(status: int) -> None:
    """Describe no message."""
    if status:
        fill_status(status, encode_match(ANY_SOURCE, ANY_TAG), 0, False)
        Status(status).fields[ERROR] = 0


@native(inline=True)
def no_process() -> int:
    """Return the match word of what comes from PROC_NULL."""
    return encode_match(PROC_NULL, ANY_TAG)


@native
def report(request: Request, status: int) -> None:
    """Describe what a complete request did."""
    if request.kind == POLLED and request.flags & REPORTS:
        copy_bytes(status, request.envelope.address, STATUS_BYTES)
    elif request.flags & CANCELLED:
        fill_status(status, encode_match(ANY_SOURCE, ANY_TAG), 0, True)
    elif request.kind == RECEIVE or request.flags & REPORTS:
        report_message(request.envelope, status)
    else:
        empty_status(status)


@native
def report_error(request: Request, status: int) -> None:
    """Give a status the error code of a complete request, which may be SUCCESS."""
    code = error_code(request.problem, request.values[0]) if request.problem else 0
    Status(status).fields[ERROR] = _ERR_OTHER if request.flags & RAISED else code


@native
def _handle_of(datatype: int) -> int:
    site = stack(Site)
    site.call = _STATUS
    site.rank = -1
    return existing_datatype(site, datatype).handle


@native
def elements_in(status: int, datatype: int) -> int:
    """`Status.Get_elements`."""
    count = stack(Int64s)
    _get_elements(status, _handle_of(datatype), count)
    return count[0]


@native
def bytes_in(status: int) -> int:
    """Return the size of the message that a status describes."""
    nbytes = stack(Int64s)
    _get_elements(status, HANDLES.byte, nbytes)
    return nbytes[0]


@native
def count_in(status: int, datatype: int) -> int:
    """`Status.Get_count`."""
    nbytes = bytes_in(status)
    size = stack(Int64s)
    _type_size(_handle_of(datatype), size)
    if not size[0]:
        return UNDEFINED if nbytes else 0
    return UNDEFINED if nbytes % size[0] else nbytes // size[0]


@native
def set_elements(status: int, datatype: int, count: int) -> None:
    """`Status.Set_elements`."""
    _set_elements(status, _handle_of(datatype), count)


@native
def is_cancelled(status: int) -> bool:
    """`Status.Is_cancelled`."""
    flag = stack(Int64s)
    _test_cancelled(status, flag)
    return flag[0] != 0


@native
def set_cancelled(status: int, flag: bool) -> None:
    """`Status.Set_cancelled`."""
    _set_cancelled(status, flag)
