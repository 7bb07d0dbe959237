"""`Comm` and its subclasses, put together from the chapters."""

from __future__ import annotations

from typing import Any

from numba_ep.communicators import queries
from numba_ep.interface.base import CommBase, word_of
from numba_ep.interface.buffering import Buffering
from numba_ep.interface.movement import NeighborMovement
from numba_ep.interface.objects import NeighborObjects, ObjectCollectives, ObjectScans
from numba_ep.interface.p2p_objects import PointToPointObjects
from numba_ep.interface.reductions import Reductions, Scans
from numba_ep.interface.typed_blocks import NeighborTypedBlocks, TypedBlocks
from numba_ep.jit.handles import compile_methods, wrap


class Comm(
    PointToPointObjects,
    Buffering,
    ObjectCollectives,
    Reductions,
    TypedBlocks,
):
    """One endpoint's communicator. `Comm(mpi_comm)` wraps one of mpi4py's."""

    __slots__ = ()

    def __new__(cls, comm: Any = None) -> Any:
        word = 0 if comm is None else word_of(comm)
        return wrap(_class_of(word) if cls is Comm else cls, word)


class Intracomm(Comm, Scans, ObjectScans):
    """A communicator within one group."""

    __slots__ = ()


class Topocomm(Intracomm, NeighborMovement, NeighborObjects, NeighborTypedBlocks):
    """An intracommunicator with a topology."""

    __slots__ = ()


class Intercomm(Comm):
    """A communicator between two groups."""

    __slots__ = ()


def _class_of(word: int) -> type[Comm]:
    if not queries.live_comm(word):
        return Comm
    return Intercomm if queries.is_inter(word) else Intracomm


CommBase._class_of = _class_of
compile_methods(CommBase.numba_type, Topocomm, Intercomm)
COMM_NULL = Comm()
