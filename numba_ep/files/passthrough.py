"""Handles for the files that mpi4py has opened. Each call on one is the library's own."""

from __future__ import annotations

import threading

from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.datatypes import load_datatypes
from numba_ep.files.state import File, find_file, free_file, new_file

_WRAP = errors.call("File")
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
