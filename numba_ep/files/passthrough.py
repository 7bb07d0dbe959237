"""The files that mpi4py has opened: their handles, and their reads and writes."""

from __future__ import annotations

import threading

from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.buffer import DERIVED, Buffer, narrow
from numba_ep.buffers.datatypes import load_datatypes
from numba_ep.errors import fail, problem
from numba_ep.files.state import (
    AT_OFFSET,
    BEGINS,
    ENDS,
    WRITES,
    File,
    find_file,
    free_file,
    new_file,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.passthrough.invocation import (
    Invocation,
    address_of,
    begin,
    count_of,
    end,
    last_argument,
    type_of,
)

_WRAP = errors.call("File")
_STRIDED_SPLIT = problem(
    MPI.ERR_BUFFER, "on mpi4py's own file, a split collective needs a contiguous array"
)
#: mpi4py's object for each handle.
WRAPPED: dict[int, MPI.File] = {}
_guard = threading.Lock()


def word_of(library: MPI.File) -> int:
    """Return the handle for one of mpi4py's files."""
    load_datatypes()
    with _guard:
        forget_closed()
        for word, known in WRAPPED.items():
            if known == library:
                WRAPPED[word] = library
                return word
        if not library:
            return 0
        file = File(int(new_file(_WRAP)))
        file.is_passthrough, file.handle, file.rank = True, library.handle, -1
        WRAPPED[file.word] = library
        return file.word


def forget_closed() -> None:
    """Make null the handles of the files that have been closed."""
    for word, library in [*WRAPPED.items()]:
        if not library and WRAPPED.pop(word, None) is not None:
            free_file(find_file(word, _WRAP))


@native
def pass_file_access(file: File, number: int, offset: int, buffer: Buffer, status: int) -> int:
    """Any read or write. Return its request, or 0 if it is blocking."""
    writing = number & WRITES != 0
    narrow(file, buffer, not writing)
    invocation = stack(Invocation)
    begin(invocation, file, number)
    if buffer.layout and not buffer.flags & DERIVED and number & (BEGINS | ENDS):
        fail(file, _STRIDED_SPLIT)
    entry = invocation.function.entry
    count = count_of(invocation, buffer, buffer.nbytes)
    data = address_of(invocation, buffer, not writing)
    last = last_argument(invocation, status)
    if number & ENDS:
        code = call_c(entry, file.handle, data, last)
    elif number & AT_OFFSET:
        code = call_c(entry, file.handle, offset, data, count, type_of(buffer), last)
    else:
        code = call_c(entry, file.handle, data, count, type_of(buffer), last)
    return end(invocation, code)
