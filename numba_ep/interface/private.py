"""The private functions of mpi4py.MPI that take its objects, as other packages call them."""

from __future__ import annotations

import itertools
import threading
from typing import Any

from mpi4py import MPI

from numba_ep.interface.attributes import companion
from numba_ep.interface.errhandlers import Errhandler
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.p2p.transfers import TAG_UB

#: By class and handle: the objects whose addresses were given out.
_addressed: dict[tuple[type, int], Any] = {}


def _library(value: Any, call: str) -> Any:
    if isinstance(value, RawHandles):
        return value._for_library(call)
    return getattr(value, "_library", value) if isinstance(value, Errhandler) else value


def _sizeof(arg: Any) -> int:
    cls = arg if isinstance(arg, type) else type(arg)
    if issubclass(cls, Errhandler):
        return MPI._sizeof(MPI.Errhandler)
    return MPI._sizeof(getattr(cls, "_library_class", arg))


def _handleof(arg: Any) -> int:
    return MPI._handleof(_library(arg, "_handleof"))


def _addressof(arg: Any) -> int:
    if (library := _library(arg, "_addressof")) is not arg:
        library = _addressed.setdefault((type(library), library.handle), library)
    return MPI._addressof(library)


def _comm_lock_table(comm: Any) -> dict[Any, Any]:
    if isinstance(comm, MPI.Comm) or comm._library is not None:
        return MPI._comm_lock_table(_library(comm, "_comm_lock"))
    return companion(comm, _new_table)[0]


def _new_table(comm: Any) -> tuple[Any, ...]:
    return ({},)


def _comm_lock(comm: Any, key: Any = None) -> Any:
    return _comm_lock_table(comm).setdefault(key, threading.Lock())


def _new_context(comm: Any) -> tuple[Any, ...]:
    """Return a duplicate and its tags; for two groups, also this one, and whether it is first."""
    if not comm.is_inter:
        return comm.Split(0, comm.rank), itertools.count()
    merged = comm.Merge()
    is_first = merged.rank == comm.rank
    local = merged.Split(is_first, comm.rank)
    merged.Free()
    return comm.Split(0, comm.rank), itertools.count(), local, is_first


def _commctx_intra(comm: Any) -> tuple[Any, ...]:
    duplicate, tags, *others = companion(comm, _new_context)
    return duplicate, next(tags) % TAG_UB, *others


_commctx_inter = _commctx_intra
