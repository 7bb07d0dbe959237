"""An open file as one rank's native code sees it, and one read or write of it."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer
from numba_ep.buffers.spans import Span
from numba_ep.engine.comms import find_comm
from numba_ep.engine.library import may_call
from numba_ep.errors import Site, call, fail_call, problem
from numba_ep.jit.callers import confine_to
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, zero_bytes
from numba_ep.jit.records import INLINE, Inline, Int64s, Record, singleton
from numba_ep.jit.system import drop_gil, holds_gil, take_gil
from numba_ep.state.pools import CAPACITY, find, find_short, give_back, new_pool, take

FILES = new_pool("files")
# The options of a call, beside HELD for the nonblocking ones.
WRITES, AT_OFFSET, SHARED, ORDERED, COLLECTIVE, BEGINS, ENDS = (256 << i for i in range(7))
_NULL = problem(MPI.ERR_FILE, "the file is null, or has been closed")
_TOO_MANY = problem(MPI.ERR_NO_MEM, "no room for another file; a process can have {0}")
_FILE = call("File")
_WRONG_THREAD = problem(
    MPI.ERR_OTHER,
    "the MPI library does the I/O, and at its thread level only the main thread may do that; "
    "leave mpi4py.rc.thread_level at 'multiple'",
)
_lock_mutex, _try_mutex, _unlock_mutex = (
    c_function(f"pthread_mutex_{name}") for name in ("lock", "trylock", "unlock")
)


class File(Site):
    """One rank's handle of a file, or a pass-through file, which has only `handle`."""

    #: The library's file, which is a pointer in every library.
    handle: int
    is_passthrough: int
    #: The handle of the file's own communicator.
    comm: int
    mode: int
    is_atomic: int
    #: Whether the data representation is not the native one. The library then applies the view.
    converts: int
    #: The view. Its addresses are offsets in the file, and a *position* counts its bytes.
    view: Annotated[Span, INLINE]
    #: Whether later positions always lie later in the file, as the standard demands for writing.
    is_ascending: int
    etype_size: int
    #: The rank's own file pointer, in etypes.
    pointer: int
    #: The options of the split collective that has begun, or 0; and the bytes that it moved.
    split: int
    split_bytes: int


class Access(Site):
    """One read or write."""

    file: File
    buffer: Buffer
    #: Where it starts, in etypes.
    offset: int
    #: The bytes that have been read or written.
    moved: int
    #: Of a nonblocking collective: the request that tells whether any rank failed, and its words.
    request: int
    verdict: Int64s


class _Mutex(Record):
    """A `pthread_mutex_t`, which starts zeroed."""

    words: Annotated[Int64s, Inline(8)]


_LIBRARY = singleton(_Mutex, "file_mutex")


@native(nogil=True)
def take_turn() -> None:
    """Wait until no other thread is in the library's file functions, which are not thread-safe."""
    if not may_call():
        fail_call(_FILE, -1, _WRONG_THREAD)
    if _try_mutex(_LIBRARY):
        thread = drop_gil() if holds_gil() else 0  # the thread whose turn it is may need that
        _lock_mutex(_LIBRARY)
        if thread:
            take_gil(thread)


@native
def end_turn() -> None:
    """Let the next thread call them."""
    _unlock_mutex(_LIBRARY)


@native
def live_file(handle: int) -> int:
    """Return a file's handle, or 0 if it is stale."""
    return handle if find(FILES, File.SIZE, handle) else 0


@native
def file_from_int(short: int) -> int:
    """Return a file's handle, given its low bits, or 0."""
    return find_short(FILES, File.SIZE, short)


@native
def find_file(handle: int, call: int) -> File:
    """Begin a call: return its file, which is also the `Site` of its errors."""
    file = File(find(FILES, File.SIZE, handle).address)
    if not file:
        fail_call(call, -1, _NULL)
    file.call = call
    comm = find_comm(file.comm)
    confine_to(comm.team.word if comm else 0)
    return file


@native
def new_file(call: int) -> File:
    """Return a file that has a handle and nothing else."""
    file = File(take(FILES, File.SIZE).address)
    if not file:
        fail_call(call, -1, _TOO_MANY, CAPACITY)
    word = file.word
    zero_bytes(file.address, File.SIZE)
    file.word = word
    return file


@native
def free_file(file: File) -> None:
    """Make a file's handle null."""
    give_back(FILES, file)
