"""The MPI library that mpi4py loaded: its functions, handles and constants, for native code.

Integer constants are compiled in, so the library's identity is part of every cache key. Handles
change from run to run, so they are read from `HANDLES`.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Annotated, Any

import mpi4py
from mpi4py import MPI

from numba_ep.jit import cache
from numba_ep.jit.primitives import c_address, c_function, c_symbol
from numba_ep.jit.records import Inline, Int32s, Record, singleton

#: Where the dynamic linker looks for mpi4py's calls, in order. A preloaded profiler comes first.
_SCOPES = ctypes.CDLL(None), ctypes.CDLL(MPI.__file__)
#: The size of a communicator, a request and so on: 4 in MPICH, 8 in Open MPI.
HANDLE_BYTES = MPI._sizeof(MPI.Comm)
STATUS_BYTES = MPI._sizeof(MPI.Status)
ANY_SOURCE, ANY_TAG, PROC_NULL = MPI.ANY_SOURCE, MPI.ANY_TAG, MPI.PROC_NULL
UNDEFINED = MPI.UNDEFINED
cache.SALT.append((MPI.Get_library_version(), mpi4py.__version__, HANDLE_BYTES, MPI.ANY_SOURCE))


def _scope(name: str) -> ctypes.CDLL:
    return _SCOPES[0] if hasattr(_SCOPES[0], f"MPI_{name}") else _SCOPES[1]


def function(name: str) -> Any:
    """Declare `MPI_<name>` for native code. It takes words and returns the error code."""
    return c_function(f"MPI_{name}", _scope(name))


def symbol(name: str) -> str:
    """Return the symbol under which compiled code finds `MPI_<name>`."""
    return c_symbol(f"MPI_{name}", _scope(name))


def function_address(name: str) -> int:
    """Return the address of `MPI_<name>` for `call_c`, or 0 if the library lacks it."""
    return c_address(f"MPI_{name}", _scope(name)) if hasattr(_scope(name), f"MPI_{name}") else 0


def handle_of(value: Any) -> int:
    """Return an mpi4py object's handle, as C leaves it in a zeroed word."""
    return int(value.handle) % 2 ** (8 * HANDLE_BYTES)


def from_handle(cls: Any, handle: int) -> Any:
    """Return the mpi4py object for a word that `handle_of` or C gave."""
    return cls.fromhandle(ctypes.c_int32(handle).value % 2**64 if HANDLE_BYTES == 4 else handle)


class Status(Record):
    """Room for an `MPI_Status`. Its public fields are at the indices below."""

    fields: Annotated[Int32s, Inline(8)]


def _status_index(name: str) -> int:
    status = MPI.Status()
    setattr(status, name, 12345)
    fields = Status(MPI._addressof(status)).fields
    return next(index for index in range(STATUS_BYTES // 4) if fields[index] == 12345)


SOURCE, TAG, ERROR = map(_status_index, ("source", "tag", "error"))


def copy_status(address: int) -> MPI.Status:
    """Return a new `Status` with the contents of the `MPI_Status` at `address`."""
    status = MPI.Status()
    ctypes.memmove(MPI._addressof(status), address, STATUS_BYTES)
    return status


class _Handles(Record):
    byte: int
    comm_null: int
    comm_self: int
    comm_world: int
    world_group: int
    world_rank: int
    world_size: int
    request_null: int
    info_null: int
    in_place: int


HANDLES = singleton(_Handles, "handles")
HANDLES.byte = handle_of(MPI.BYTE)
HANDLES.comm_null = handle_of(MPI.COMM_NULL)
HANDLES.request_null = handle_of(MPI.REQUEST_NULL)
HANDLES.info_null = handle_of(MPI.INFO_NULL)
HANDLES.in_place = ctypes.c_int64(int(MPI.IN_PLACE)).value
HANDLES.comm_self = handle_of(MPI.COMM_SELF)
HANDLES.comm_world = handle_of(MPI.COMM_WORLD)


@functools.cache
def load_world() -> None:
    """Fill in what `HANDLES` has about COMM_WORLD's group, which needs MPI to have started."""
    HANDLES.world_group = handle_of(MPI.COMM_WORLD.Get_group())
    HANDLES.world_rank, HANDLES.world_size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
