"""What native code needs from Linux, libc, the interpreter and Numba's runtime."""

from __future__ import annotations

import ctypes
import platform
import sys
import time

from numba.core.runtime import _nrt_python

from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, fetch_add, stack, zero_bytes
from numba_ep.jit.records import Atomic, Atomic32, Record

#: The numbers of futex, gettid and membarrier.
_SYSTEM_CALLS = {"x86_64": (202, 186, 324), "aarch64": (98, 178, 283)}
if sys.platform != "linux" or platform.machine() not in _SYSTEM_CALLS:
    raise ImportError("numba_ep runs on Linux, on x86-64 and AArch64")
_FUTEX, _GETTID, _MEMBARRIER = _SYSTEM_CALLS[platform.machine()]
_MEMBARRIER_PRIVATE, _MEMBARRIER_REGISTER = 8, 16
_FUTEX_WAIT, _FUTEX_WAKE = 0, 1  # not the private forms, as other processes wake us too
_MONOTONIC = time.CLOCK_MONOTONIC
MICROSECOND, MILLISECOND, SECOND = 10**3, 10**6, 10**9


class _Runtime:
    """Numba's runtime functions, in the shape of a ctypes library."""

    def __getattr__(self, name: str) -> ctypes.c_void_p:
        return ctypes.c_void_p(_nrt_python.c_helpers[name])


free = c_function("free")
yield_core = c_function("sched_yield")
thread_id = c_function("pthread_self", wide=True)
get_thread_value = c_function("pthread_getspecific", wide=True)
set_thread_value = c_function("pthread_setspecific")
_own_state = c_function("PyGILState_GetThisThreadState", wide=True)
_running_state = c_function(
    "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet",
    wide=True,
)
drop_gil = c_function("PyEval_SaveThread", wide=True)
take_gil = c_function("PyEval_RestoreThread")
release_meminfo = c_function("MemInfo_release", _Runtime())
new_meminfo = c_function("MemInfo_alloc_dtor", _Runtime(), wide=True)
try_allocate = c_function("malloc", wide=True)
_calloc = c_function("calloc", wide=True)
_aligned_alloc = c_function("aligned_alloc", wide=True)
_syscall = c_function("syscall", wide=True)
_clock_gettime = c_function("clock_gettime")


def new_thread_key() -> int:
    """Return a key under which each thread can keep a word."""
    key = ctypes.c_uint()
    ctypes.pythonapi.pthread_key_create(ctypes.byref(key), None)
    return key.value


class MemInfo(Record):
    """The start of what Numba's runtime keeps for the memory of an array."""

    references: Atomic
    destructor: int
    destructor_argument: int
    data: int


class _Time(Record):
    seconds: int
    nanoseconds: int


@native(inline=True)
def holds_gil() -> bool:
    """As `PyGILState_Check`, which says yes to all threads once a subinterpreter has existed."""
    state = _running_state()
    return state != 0 and state == _own_state()


@native(inline=True)
def task_id() -> int:
    """Return Linux's number for this thread."""
    return _syscall(_GETTID)


@native
def fence_all_threads() -> None:
    """Make every thread of the process run a full fence, so that they need none themselves."""
    _syscall(_MEMBARRIER, _MEMBARRIER_REGISTER, 0, 0)
    _syscall(_MEMBARRIER, _MEMBARRIER_PRIVATE, 0, 0)


@native
def now() -> int:
    """Return the monotonic clock in nanoseconds."""
    moment = stack(_Time)
    _clock_gettime(_MONOTONIC, moment)
    return moment.seconds * SECOND + moment.nanoseconds


@native
def futex_wait(word: Atomic32, seen: int, nanoseconds: int) -> None:
    """Sleep until woken or for that long, unless `word` no longer holds `seen`."""
    limit = stack(_Time)
    limit.seconds = nanoseconds // SECOND
    limit.nanoseconds = nanoseconds % SECOND
    _syscall(_FUTEX, word, _FUTEX_WAIT, seen, limit)


@native
def futex_wake(word: Atomic32) -> None:
    """Wake all threads that sleep on `word`."""
    _syscall(_FUTEX, word, _FUTEX_WAKE, 2**31 - 1)


@native(raises_with_values=True)
def _checked(address: int) -> int:
    if not address:
        raise MemoryError("numba_ep could not allocate memory")
    return address


@native
def allocate(size: int) -> int:
    """Return the address of `size` bytes with any contents, for `free`."""
    return _checked(try_allocate(size + 1))


@native
def free_memory(address: int) -> None:
    """`free`, for Python."""
    free(address)


@native
def allocate_zeroed(size: int) -> int:
    """Return the address of `size` zero bytes, for `free`."""
    address = allocate(size)
    zero_bytes(address, size)
    return address


@native
def allocate_lines(size: int) -> int:
    """As `allocate_zeroed`, on cache lines that nothing else uses."""
    rounded = (size | 127) + 1
    address = _checked(_aligned_alloc(128, rounded))
    zero_bytes(address, rounded)
    return address


@native
def try_allocate_zeroed(size: int) -> int:
    """Return the address of `size` zero bytes that cost nothing until touched, or 0."""
    return _calloc(size, 1)


@native
def allocate_owned(size: int) -> int:
    """Return a meminfo with one reference to `size` bytes, which arrays can share."""
    return _checked(new_meminfo(size, 0))


@native
def release_owned(meminfo: int) -> None:
    """`release_meminfo`, for users' code."""
    release_meminfo(meminfo)


@native(inline=True)
def owned_memory(meminfo: int) -> int:
    """Return the address of a meminfo's memory."""
    return MemInfo(meminfo).data


@native(inline=True)
def add_reference(meminfo: int) -> None:
    """Count one more reference to a meminfo, for `release_meminfo`. 0 is no meminfo."""
    if meminfo:
        fetch_add(MemInfo(meminfo).references, 1)
