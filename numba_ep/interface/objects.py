"""The lowercase collectives from Python. `values` and `scalars` have their compiled forms.

Each is one exchange of pickles. A reduction gathers the objects, and folds them where they are
needed. Among many ranks it does that in levels, so that no rank holds more than `_FEW` of them.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from mpi4py import MPI

from numba_ep.arguments.collective import ALLGATHER, BCAST, GATHER, SCATTER
from numba_ep.collectives import pickles
from numba_ep.collectives.pickles import check_count, exchange_pickles, outgoing, pickles_call
from numba_ep.collectives.strings import Strings
from numba_ep.communicators.queries import peer_count_of
from numba_ep.interface import scalars, values
from numba_ep.interface.attributes import companion
from numba_ep.interface.base import CommBase
from numba_ep.interface.movement import Movement
from numba_ep.interface.op import SUM
from numba_ep.interface.pickling import LARGE, adopt_memory, call_on_bytes, dumps, loads, unpickle
from numba_ep.jit.cpython import PyObject, decref, new_list, sequence_items
from numba_ep.jit.handles import compiled_as
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Int64s, singleton
from numba_ep.jit.system import free
from numba_ep.passthrough.comms import library_handle

Operation = Callable[[Any, Any], Any]
#: A power of two, which keeps the order in which objects are combined that of mpi4py.
_FEW = 8


class _Steps:
    """The calls of which a reduction is made, under its name."""

    def __init__(self, name: str) -> None:
        self.gather, self.allgather, self.bcast, self.scatter = (
            pickles_call(name, kind) for kind in (GATHER, ALLGATHER, BCAST, SCATTER)
        )


_REDUCE, _ALLREDUCE, _SCAN, _EXSCAN = map(_Steps, ("reduce", "allreduce", "scan", "exscan"))


def _open_large(address: bytes) -> list[Any]:
    strings = Strings(*struct.unpack("q", address))
    table = [strings.table[i] for i in range(2 * strings.count)]
    memory = adopt_memory(strings.address, strings.data, table[-2] + table[-1])
    return [loads(memory[start : start + size]) for start, size in zip(table[::2], table[1::2])]


_OPEN_LARGE = singleton(Int64s, "open_large_strings")
_OPEN_LARGE[0] = id(_open_large)


@native
def open_strings(strings: Strings) -> PyObject:
    """Return the list of the objects in some strings, which are then gone."""
    for i in range(strings.count):
        if strings.table[2 * i + 1] >= LARGE:
            address = stack(Int64s)
            address[0] = strings.address
            return PyObject(call_on_bytes(_OPEN_LARGE[0], address.address, 8))
    objects = new_list(strings.count)
    for i in range(strings.count if objects else 0):
        item = unpickle(strings.data + strings.table[2 * i], strings.table[2 * i + 1])
        sequence_items(objects)[i] = item
        if not item:
            decref(objects)
            objects = 0
            break
    free(strings)
    return PyObject(objects)


def _send_one(word: int, call: int, item: Any, root: int) -> Any:
    """Do a collective to which a rank gives one object or none. Return those that it gets."""
    message = dumps(item, True) if outgoing(word, call, root) else None
    return open_strings(exchange_pickles(word, call, message, root))


def _send_each(word: int, call: int, items: Any, root: int) -> Any:
    """The same, where a rank gives an object for each of the others, or none."""
    count = outgoing(word, call, root)
    messages = [*map(dumps, [None] * count if items is None else items)] if count else []
    if len(messages) != count:
        check_count(call, count, len(messages))
    sent = b"".join(messages), [*map(len, messages)]
    return open_strings(exchange_pickles(word, call, sent, root))


def _fold(op: Operation, items: list[Any]) -> Any:
    """Combine neighbours, then neighbouring pairs, and so on."""
    while len(items) > 2:
        items = [*map(op, items[::2], items[1::2]), *items[len(items) & ~1 :]]
    return op(*items) if len(items) == 2 else items[0]


def _split_levels(comm: Any) -> tuple[Any, Any]:
    """Return a rank's row of `_FEW` ranks, and the first ranks of all rows or else COMM_NULL."""
    row, place = divmod(comm.rank, _FEW)
    return comm.Split(row, place), comm.Split(MPI.UNDEFINED if place else 0, row)


def _fold_on_first(comm: Any, steps: _Steps, item: Any, op: Operation) -> Any:
    row, firsts = companion(comm, _split_levels) if comm.size > _FEW else (comm, None)
    items = _send_one(row._word, steps.gather, item, 0)
    item = _fold(op, items) if items else None
    return _fold_on_first(firsts, steps, item, op) if firsts else item


def _fold_on_all(comm: Any, steps: _Steps, item: Any, op: Operation) -> Any:
    word = comm._word
    if peer_count_of(word) <= 2 or comm.is_inter:
        return _fold(op, _send_one(word, steps.allgather, item, 0))
    return _send_one(word, steps.bcast, _fold_on_first(comm, steps, item, op), 0)[0]


def _running(op: Operation, items: list[Any]) -> list[Any]:
    """Return the combinations of the first one, two and so on. `op` gets copies to change."""
    return [*itertools.accumulate(items, lambda total, item: op(loads(dumps(total)), item))]


def _before(comm: Any, steps: _Steps, item: Any, op: Operation) -> list[Any]:
    """Return the combination of the ranks before this one, in a list that is empty on rank 0."""
    row, firsts = companion(comm, _split_levels) if comm.size > _FEW else (comm, None)
    totals = _running(op, _send_one(row._word, steps.gather, item, 0))
    earlier = _before(firsts, steps, totals[-1], op) if firsts else []
    prefixes = [earlier, *(_running(op, [*earlier, total])[-1:] for total in totals[:-1])]
    return _send_each(row._word, steps.scatter, prefixes, 0)[0]


class ObjectCollectives(Movement):
    """The lowercase collectives of every communicator. Each rank gets its own copies."""

    __slots__ = ()
    barrier = Movement.Barrier

    @compiled_as(values.bcast)
    def bcast(self, obj: Any, root: int = 0) -> Any:
        """Return the root's object."""
        if library_handle(self._word):
            return self._library.bcast(obj, root)
        items = _send_one(self._word, pickles.BCAST_CALL, obj, root)
        return items[0] if items else None

    @compiled_as(values.gather)
    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        """Return the objects of all ranks on the root, and None elsewhere."""
        if library_handle(self._word):
            return self._library.gather(sendobj, root)
        return _send_one(self._word, pickles.GATHER_CALL, sendobj, root) or None

    @compiled_as(values.scatter)
    def scatter(self, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
        """Return this rank's item of the root's sequence."""
        if library_handle(self._word):
            return self._library.scatter(sendobj, root)
        items = _send_each(self._word, pickles.SCATTER_CALL, sendobj, root)
        return items[0] if items else None

    @compiled_as(values.allgather)
    def allgather(self, sendobj: Any) -> list[Any]:
        """Return the objects of all ranks."""
        if library_handle(self._word):
            return self._library.allgather(sendobj)
        return _send_one(self._word, pickles.ALLGATHER_CALL, sendobj, 0)

    @compiled_as(values.alltoall)
    def alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send item i to rank i, and return what each rank has sent."""
        if library_handle(self._word):
            return self._library.alltoall(sendobj)
        return _send_each(self._word, pickles.ALLTOALL_CALL, sendobj, 0)

    @compiled_as(scalars.reduce)
    def reduce(self, sendobj: Any, op: Operation = SUM, root: int = 0) -> Any:
        """Return the combination of all ranks' objects on the root, and None elsewhere."""
        word = self._word
        if library_handle(word):
            return self._library.reduce(sendobj, op, root)
        if peer_count_of(word) <= _FEW or self.is_inter or not 0 <= root < self.size:
            items = _send_one(word, _REDUCE.gather, sendobj, root)
            return _fold(op, items) if items else None
        total = _fold_on_first(self, _REDUCE, sendobj, op)
        if root == 0:
            return total
        totals = [total if rank == root else None for rank in range(self.size)]
        return _send_each(word, _REDUCE.scatter, totals, 0)[0]

    @compiled_as(scalars.allreduce)
    def allreduce(self, sendobj: Any, op: Operation = SUM) -> Any:
        """Return the combination of all ranks' objects."""
        if library_handle(self._word):
            return self._library.allreduce(sendobj, op)
        return _fold_on_all(self, _ALLREDUCE, sendobj, op)


class ObjectScans(CommBase):
    """The lowercase prefix reductions."""

    __slots__ = ()

    @compiled_as(scalars.scan)
    def scan(self, sendobj: Any, op: Operation = SUM) -> Any:
        """Return the combination of the objects of the ranks up to this one."""
        if library_handle(self._word):
            return self._library.scan(sendobj, op)
        if self.size <= _FEW:
            return _fold(op, _send_one(self._word, _SCAN.allgather, sendobj, 0)[: self.rank + 1])
        return _fold(op, [*_before(self, _SCAN, sendobj, op), loads(dumps(sendobj))])

    @compiled_as(scalars.exscan)
    def exscan(self, sendobj: Any, op: Operation = SUM) -> Any:
        """Return the combination of the objects of the ranks before this one; None on rank 0."""
        if library_handle(self._word):
            return self._library.exscan(sendobj, op)
        if self.size <= _FEW:
            items = _send_one(self._word, _EXSCAN.allgather, sendobj, 0)[: self.rank]
        else:
            items = _before(self, _EXSCAN, sendobj, op)
        return _fold(op, items) if items else None


class NeighborObjects(CommBase):
    """The lowercase collectives along the edges of a topology."""

    __slots__ = ()

    def neighbor_allgather(self, sendobj: Any) -> list[Any]:
        """Send an object to every neighbour, and return what each has sent."""
        if library_handle(self._word):
            return self._library.neighbor_allgather(sendobj)
        return _send_one(self._word, pickles.NEIGHBOR_ALLGATHER_CALL, sendobj, 0)

    def neighbor_alltoall(self, sendobj: Sequence[Any]) -> list[Any]:
        """Send an item to each neighbour, and return what each has sent."""
        if library_handle(self._word):
            return self._library.neighbor_alltoall(sendobj)
        return _send_each(self._word, pickles.NEIGHBOR_ALLTOALL_CALL, sendobj, 0)
