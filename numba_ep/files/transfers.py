"""One rank's own reads and writes, as calls of the library on contiguous pieces."""

from __future__ import annotations

import errno

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.buffers.buffer import narrow
from numba_ep.buffers.datatypes import ENDLESS
from numba_ep.buffers.spans import Span, address_at, pack, run_at, set_part, unpack
from numba_ep.errors import Site, fail, problem
from numba_ep.files.state import (
    AT_OFFSET,
    ORDERED,
    SHARED,
    WRITES,
    Access,
    File,
    end_turn,
    take_turn,
)
from numba_ep.files.views import PADDED, position_at
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, call_c, stack
from numba_ep.jit.records import Int32s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.libmpi import HANDLES, Status
from numba_ep.p2p.statuses import bytes_in
from numba_ep.passthrough.functions import declare
from numba_ep.passthrough.invocation import Invocation, address_of, begin, count_of, end, type_of

_read_at, _write_at = map(libmpi.function, ("File_read_at", "File_write_at"))
_get_size = libmpi.function("File_get_size")
_errno_location = c_function("__errno_location", wide=True)
_CONVERTED_READ, _CONVERTED_WRITE = declare("File_read_at"), declare("File_write_at")
_MOST_AT_ONCE = 1 << 30
#: Strided memory is staged, and a view with small gaps is read, in pieces that stay in the cache.
_PIECE_BYTES = 1 << 20
#: To read this much more costs about as much as one more system call.
_SIEVE_GAP_BYTES = 8 << 10
_RDONLY, _WRONLY, _SEQUENTIAL = MPI.MODE_RDONLY, MPI.MODE_WRONLY, MPI.MODE_SEQUENTIAL
_ENOSPC, _EDQUOT = errno.ENOSPC, errno.EDQUOT
_ERR_IO, _ERR_NO_SPACE, _ERR_QUOTA = MPI.ERR_IO, MPI.ERR_NO_SPACE, MPI.ERR_QUOTA

_FAILED = problem(None, "could not read or write the file: {0:mpi}")
_READ_ONLY = problem(MPI.ERR_READ_ONLY, "the file was opened with MODE_RDONLY")
_WRITE_ONLY = problem(MPI.ERR_ACCESS, "the file was opened with MODE_WRONLY")
IS_SEQUENTIAL = problem(
    MPI.ERR_UNSUPPORTED_OPERATION,
    "a file opened with MODE_SEQUENTIAL takes only the shared and the ordered calls",
)
_BAD_OFFSET = problem(MPI.ERR_ARG, "the offset {0} is negative, or beyond any file")
_PART_OF_ETYPE = problem(MPI.ERR_IO, "{0} bytes are no whole number of etypes of {1} bytes")
_EMPTY_VIEW = problem(MPI.ERR_IO, "{0} bytes cannot be written, as the view's filetype is empty")


class _Progress(Record):
    """How far a transfer has come, and the error code that stopped it."""

    moved: int
    code: int


@native
def check_access(access: Access) -> None:
    """Refuse an access that is not valid, and settle where it starts, unless that is shared."""
    file = access.file
    buffer = access.buffer
    writing = access.call & WRITES != 0
    narrow(access, buffer, not writing)
    if file.mode & (_RDONLY if writing else _WRONLY):
        fail(access, _READ_ONLY if writing else _WRITE_ONLY)
    if file.mode & _SEQUENTIAL and not access.call & (SHARED | ORDERED):
        fail(access, IS_SEQUENTIAL)
    if not access.call & (AT_OFFSET | SHARED | ORDERED):
        access.offset = file.pointer
    if not 0 <= access.offset < ENDLESS // file.etype_size:
        fail(access, _BAD_OFFSET, access.offset)
    if buffer.signature < 0:
        fail(access, PADDED)
    if buffer.nbytes % file.etype_size:
        fail(access, _PART_OF_ETYPE, buffer.nbytes, file.etype_size)
    if writing and buffer.nbytes and not file.view.nbytes:
        fail(access, _EMPTY_VIEW, buffer.nbytes)


@native(inline=True)
def _write_error(code: int, number: int) -> int:
    """The libraries report a full disk as any other failure, or only by a short count."""
    if number == _ENOSPC or number == _EDQUOT:
        return _ERR_NO_SPACE if number == _ENOSPC else _ERR_QUOTA
    return code or _ERR_IO


@native
def move_piece(file: File, offset: int, data: int, nbytes: int, writing: bool) -> int:
    """Move contiguous bytes. Return how many, which is fewer at the file's end; or minus a code."""
    status = stack(Status)
    number = Int32s(_errno_location())
    done = 0
    while done < nbytes:
        size = min(nbytes - done, _MOST_AT_ONCE)
        take_turn()
        number[0] = 0
        if writing:
            code = _write_at(file.handle, offset + done, data + done, size, HANDLES.byte, status)
        else:
            code = _read_at(file.handle, offset + done, data + done, size, HANDLES.byte, status)
        reason = number[0]
        end_turn()
        moved = 0 if code else bytes_in(status.address)
        if writing and not 0 < moved <= size:
            return -_write_error(code, reason)
        if code or not 0 <= moved <= size:
            return -(code or _ERR_IO)
        if not moved:
            break
        done += moved
    return done


@native
def fail_transfer(site: Site, code: int) -> None:
    """Raise the error of `move_piece`."""
    fail(site, _FAILED, code)


@native
def readable_bytes(access: Access) -> int:
    """Return how many bytes of an access to an ascending view lie before the file's end."""
    file = access.file
    size = stack(Int64s)
    take_turn()
    code = _get_size(file.handle, size)
    end_turn()
    if code:
        fail_transfer(access, code)
    start = access.offset * file.etype_size
    stop = max(min(start + access.buffer.nbytes, file.view.nbytes), start)
    return position_at(file.view, size[0], start, stop) - start


@native
def _sieve(file: File, position: int, data: int, nbytes: int) -> int:
    """Read many runs at once, with their gaps. Return as `move_piece`, or 0 if it does not pay."""
    view = file.view
    start = address_at(view, position)
    count = position_at(view, start + _PIECE_BYTES, position, position + nbytes) - position
    reach = address_at(view, position + count - 1) + 1 - start
    runs = count // run_at(view, position)
    if runs < 2 or reach - count > runs * _SIEVE_GAP_BYTES:
        return 0
    image = allocate(reach)
    found = move_piece(file, start, image, reach, False)
    if found > 0:
        found = position_at(view, start + found, position, position + count) - position
        copy = stack(Span)
        set_part(copy, view, position, found)
        copy.data += image - start
        pack(data, copy, 0, found)
    free(image)
    return found


@native
def _move_flat(
    progress: _Progress, file: File, position: int, data: int, nbytes: int, writing: bool
) -> int:
    """Move contiguous memory through the view. Return the bytes that were moved."""
    view = file.view
    may_sieve = not writing and file.is_ascending != 0
    done = 0
    while done < nbytes and position + done < view.nbytes:
        size = min(run_at(view, position + done), nbytes - done)
        moved = 0
        if may_sieve and size < min(nbytes - done, _SIEVE_GAP_BYTES * 4):
            moved = _sieve(file, position + done, data + done, nbytes - done)
            may_sieve = moved != 0
            size = moved or size
        moved = moved or move_piece(
            file, address_at(view, position + done), data + done, size, writing
        )
        if moved < 0:
            progress.code = -moved
            break
        done += moved
        if moved < size:
            break
    if writing and done < nbytes and not progress.code:  # past the largest offset
        progress.code = _ERR_IO
    progress.moved += done
    return done


@native
def _convert(access: Access, writing: bool) -> None:
    call = stack(Invocation)
    begin(call, access, _CONVERTED_WRITE if writing else _CONVERTED_READ)
    buffer = access.buffer
    count = count_of(call, buffer, buffer.nbytes)
    data = address_of(call, buffer, not writing)
    number = Int32s(_errno_location())
    take_turn()
    number[0] = 0
    code = call_c(
        call.function.entry, access.file.handle, access.offset, data, count, type_of(buffer),
        call.status,
    )  # fmt: skip
    reason = number[0]
    end_turn()
    end(call, 0)
    if writing and (code or reason == _ENOSPC or reason == _EDQUOT):
        fail_transfer(access, _write_error(code, reason))
    if code:
        fail_transfer(access, code)
    access.moved = buffer.nbytes if writing else min(bytes_in(call.status.address), buffer.nbytes)


@native(nogil=True)
def transfer(access: Access) -> None:
    """Carry out a checked access, with no regard to other ranks."""
    file = access.file
    buffer = access.buffer
    writing = access.call & WRITES != 0
    if file.converts:
        _convert(access, writing)
        return
    position = access.offset * file.etype_size
    progress = stack(_Progress)
    if not buffer.layout:
        _move_flat(progress, file, position, buffer.data, buffer.nbytes, writing)
    else:
        staging = allocate(min(buffer.nbytes, _PIECE_BYTES))
        while progress.moved < buffer.nbytes:
            done = progress.moved
            size = min(buffer.nbytes - done, _PIECE_BYTES)
            if writing:
                pack(staging, buffer, done, size)
            moved = _move_flat(progress, file, position + done, staging, size, writing)
            if not writing:
                unpack(buffer, done, staging, moved)
            if moved < size:
                break
        free(staging)
    access.moved = progress.moved
    if progress.code:
        fail_transfer(access, progress.code)
