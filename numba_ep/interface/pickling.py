"""How the lowercase calls carry objects: as mpi4py's pickles, in messages of bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from numba_ep.jit.system import free_memory

#: What mpi4py's `irecv` makes room for, if it is given no buffer.
_LIBRARY_ROOM = 1 << 15


def dumps(item: Any) -> bytes:
    """Return the message for an object."""
    return MPI.pickle.dumps(item)


def loads(data: Any) -> Any:
    """Return the object in a message. An empty one, as from PROC_NULL, holds None."""
    return MPI.pickle.loads(data) if len(data) else None


class Letter(np.ndarray[Any, Any]):
    """The buffer of a receive that GROWS: the address and the size of what came."""

    def __new__(cls) -> Letter:
        letter = super().__new__(cls, 2, np.int64)
        letter.fill(0)
        return letter

    def open(self) -> Any:
        """Return the object."""
        return loads(MPI.buffer.fromaddress(self.item(0), self.item(1)))

    def __del__(self, free_memory: Any = free_memory) -> None:
        if self.base is None:
            free_memory(self.item(0))


class Outcome(NamedTuple):
    """Takes the place of a buffer in a `Grequest`, whose object is not pickled."""

    item: Any


def library_room(buf: Any) -> Any:
    """Return the buffer for a pass-through `irecv`, given a buffer, a size or None."""
    if buf is None or isinstance(buf, int | np.integer):
        return bytearray(_LIBRARY_ROOM if buf is None else buf)
    return MPI.buffer(buf)


def open_received(room: Any, status: MPI.Status) -> Any:
    """Return the object that a complete `irecv` got, or None if `room` is."""
    if isinstance(room, Outcome):
        return room.item
    if room is None or status.Is_cancelled():
        return None
    return room.open() if isinstance(room, Letter) else loads(room[: status.count])
