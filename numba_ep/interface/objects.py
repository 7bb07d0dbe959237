"""The lowercase collectives. From Python they carry pickles; `scalars` has their compiled forms."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.arguments import collective as calls
from numba_ep.collectives.entry import any_collective, collective, shadow_of
from numba_ep.communicators.queries import degrees_of, peer_count_of
from numba_ep.interface import scalars
from numba_ep.interface.base import CommBase, or_mpi4py
from numba_ep.interface.movement import Movement
from numba_ep.interface.op import SUM
from numba_ep.interface.p2p_objects import PointToPointObjects
from numba_ep.interface.pickling import dumps, loads
from numba_ep.interface.scalars import is_root
from numba_ep.jit.handles import compiled_as, wrap
from numba_ep.passthrough.comms import forget_comm

_TAG = 2**30
#: A pickle up to this size travels with its length, in one collective.
_HEAD_BYTES = 120
_KINDS = {
    "bcast": calls.BCAST, "gather": calls.GATHER, "scatter": calls.SCATTER,
    "allgather": calls.ALLGATHER, "alltoall": calls.ALLTOALL,
    "neighbor_allgather": calls.NEIGHBOR_ALLGATHER, "neighbor_alltoall": calls.NEIGHBOR_ALLTOALL,
}  # fmt: skip
_CALLS = {name: errors.call(name, kind << calls.KIND_SHIFT) for name, kind in _KINDS.items()}


def _move(
    comm: CommBase, name: str, items: Sequence[Any], incoming: int, root: int = 0
) -> list[Any]:
    """Do a collective on the lengths of the pickles, then its vector form on the pickles."""
    pickles = [*map(dumps, items)]
    lengths, found = np.array([*map(len, pickles)], np.int64), np.zeros(incoming, np.int64)
    collective(comm._word, _CALLS[name], lengths, found, root, 0)
    sent, received = b"".join(pickles), np.empty(found.sum(), np.uint8)
    any_collective(
        comm._word, _CALLS[name] | calls.VECTOR, sent if "gather" in name else (sent, lengths),
        received if name == "scatter" else (received, found), root, 0, None,
    )  # fmt: skip
    return [loads(received[end - size : end]) for size, end in zip(found, found.cumsum())]


def _each(name: str, items: Any, count: int) -> list[Any]:
    items = [None] * count if items is None else list(items)
    if len(items) != count:
        raise errors.BadValue(MPI.ERR_ARG, f"{name}: expected {count} items, not {len(items)}")
    return items


def _broadcast(comm: CommBase, obj: Any, root: int) -> Any:
    data = dumps(obj) if is_root(comm, root) else b""
    head = np.zeros(8 + _HEAD_BYTES, np.uint8)
    head.data[: 8 + min(len(data), _HEAD_BYTES)] = len(data).to_bytes(8) + data[:_HEAD_BYTES]
    collective(comm._word, _CALLS["bcast"], None, head, root, 0)
    size = int.from_bytes(head.data[:8])
    if size <= _HEAD_BYTES and root >= 0 and not comm.is_inter:
        return loads(head.data[8 : 8 + size])
    whole = data or np.empty(size, np.uint8)
    collective(comm._word, _CALLS["bcast"], None, whole, root, 0)
    return loads(whole) if root >= 0 else None


@contextlib.contextmanager
def _shadow(comm: CommBase, call: int) -> Iterator[PointToPointObjects]:
    word = shadow_of(comm._word, call)
    try:
        yield wrap(PointToPointObjects, word)
    finally:
        forget_comm(word)


def _reduce_to_first(comm: CommBase, call: int, value: Any, op: Any) -> Any:
    """Reduce over a binomial tree, in the order of the ranks."""
    rank, size, step = comm.rank, comm.size, 1
    with _shadow(comm, call) as shadow:
        value = loads(dumps(value)) if not rank & 1 else value  # the operation may change it
        while step < size and not rank & step:
            if rank + step < size:
                value = op(value, shadow.recv(None, rank + step, _TAG))
            step *= 2
        if rank:
            shadow.send(value, rank - step, _TAG)
    return value


def _prefix(comm: CommBase, call: int, value: Any, op: Any) -> list[Any]:
    """Return the reduction over the ranks before this one, in a list that is empty on rank 0."""
    rank, size, step = comm.rank, comm.size, 1
    prefix: list[Any] = []
    with _shadow(comm, call) as shadow:
        while step < size:
            if (other := rank ^ step) < size:
                mine = dumps(value)
                theirs = shadow.sendrecv(mine, other, _TAG, None, other, _TAG)
                if other < rank:
                    prefix = [functools.reduce(op, prefix, loads(theirs))]
                value = op(*map(loads, (theirs, mine) if other < rank else (mine, theirs)))
            step *= 2
    return prefix


class ObjectCollectives(Movement):
    """The lowercase collectives of every communicator. Each rank gets its own copies."""

    __slots__ = ()
    barrier = Movement.Barrier

    @compiled_as(scalars.bcast)
    @or_mpi4py
    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return the root's object."""
        return _broadcast(self, obj, root)

    @compiled_as(scalars.gather)
    @or_mpi4py
    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return the objects of all ranks on the root, and None elsewhere."""
        incoming = peer_count_of(self._word) if is_root(self, root) else 0
        return _move(self, "gather", [sendobj] if root >= 0 else [], incoming, root) or None

    @or_mpi4py
    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of the root's sequence."""
        items = _each("scatter", sendobj, peer_count_of(self._word)) if is_root(self, root) else []
        return _move(self, "scatter", items, 1, root)[0]

    @compiled_as(scalars.allgather)
    @or_mpi4py
    def allgather(self, sendobj: Any) -> list[Any]:
        """Return the objects of all ranks."""
        return _move(self, "allgather", [sendobj], peer_count_of(self._word))

    @or_mpi4py
    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send item i to rank i, and return what each rank has sent."""
        peers = peer_count_of(self._word)
        return _move(self, "alltoall", _each("alltoall", sendobj, peers), peers)

    @compiled_as(scalars.reduce)
    @or_mpi4py
    def reduce(self, sendobj: Any, op: Callable[[Any, Any], Any] = SUM, root: int = 0) -> Any:
        """Return the combination of all ranks' objects on the root, and None elsewhere."""
        if self.is_inter or not 0 <= root < self.size:  # which `gather` refuses
            items = self.gather(sendobj, root)
            return items and functools.reduce(op, items)
        value = _reduce_to_first(self, scalars.REDUCE_CALL, sendobj, op)
        if root and self.rank in (0, root):
            with _shadow(self, scalars.REDUCE_CALL) as shadow:
                value = shadow.recv(None, 0, _TAG) if self.rank else shadow.send(value, root, _TAG)  # type: ignore[func-returns-value]
        return value if self.rank == root else None

    @compiled_as(scalars.allreduce)
    @or_mpi4py
    def allreduce(self, sendobj: Any, op: Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the combination of all ranks' objects."""
        if self.is_inter:
            return functools.reduce(op, self.allgather(sendobj))
        return _broadcast(self, _reduce_to_first(self, scalars.ALLREDUCE_CALL, sendobj, op), 0)


class ObjectScans(CommBase):
    """The lowercase prefix reductions."""

    __slots__ = ()

    @compiled_as(scalars.scan)
    @or_mpi4py
    def scan(self, sendobj: Any, op: Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the combination of the objects of the ranks up to this one."""
        prefix = _prefix(self, scalars.SCAN_CALL, sendobj, op)
        return functools.reduce(op, [*prefix, loads(dumps(sendobj))])

    @compiled_as(scalars.exscan)
    @or_mpi4py
    def exscan(self, sendobj: Any, op: Callable[[Any, Any], Any] = SUM) -> Any:
        """Return the combination of the objects of the ranks before this one; None on rank 0."""
        return next(iter(_prefix(self, scalars.EXSCAN_CALL, sendobj, op)), None)


class NeighborObjects(CommBase):
    """The lowercase collectives along the edges of a topology."""

    __slots__ = ()

    @or_mpi4py
    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        """Send an object to every neighbour, and return what each has sent."""
        return _move(self, "neighbor_allgather", [sendobj], degrees_of(self._word, False))

    @or_mpi4py
    def neighbor_alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send an item to each neighbour, and return what each has sent."""
        items = _each("neighbor_alltoall", sendobj, degrees_of(self._word, True))
        return _move(self, "neighbor_alltoall", items, degrees_of(self._word, False))
