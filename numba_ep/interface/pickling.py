"""How the lowercase calls carry objects from Python: as pickles, in messages of bytes.

An object that holds large arrays travels as a *parcel*: their memory is sent from where it is, and
the receiver's arrays are made on the memory of the message, so they are copied once. A parcel is
still a pickle, which calls `unpack_parcel`, so that any `pickle.loads` can read it.
"""

from __future__ import annotations

import pickle
import struct
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from numba_ep.jit.cpython import BUILTINS, PyObject, call_one, decref, new_bytes, new_reference
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function
from numba_ep.jit.records import Record, singleton
from numba_ep.jit.shapes import conversion
from numba_ep.jit.system import free, free_memory
from numba_ep.libmpi import PROC_NULL
from numba_ep.p2p.letters import Letter, discard

#: What mpi4py's `irecv` makes room for, if it is given no buffer.
_LIBRARY_ROOM = 1 << 15
#: An array of this size makes its object a parcel.
LARGE = 64 << 10
#: From this size on, to describe a parcel's pieces with a datatype is quicker than to join them.
_SCATTERED = 512 << 10
_ALIGNMENT = 64
_CALL = pickle.PROTO + b"\5" + pickle.GLOBAL + f"{__name__}\nunpack_parcel\n".encode()
_FILLER = (pickle.NONE + pickle.POP) * 5
#: With the size of the contents after it, this is `_ALIGNMENT` bytes.
_FRONT = _CALL + _FILLER + pickle.BYTEARRAY8
assert len(_FRONT) + 8 == _ALIGNMENT
_BACK = pickle.TUPLE1 + pickle.REDUCE + pickle.STOP
_WITHOUT_ARRAYS = frozenset((type(None), bool, int, float, complex, str, bytes))
_SETTINGS_AT = object.__basicsize__
_SETTINGS_BYTES = MPI.Pickle.__basicsize__ - _SETTINGS_AT
_differ = c_function("memcmp")
_dumps, _loads, _standard = MPI.pickle.dumps, MPI.pickle.loads, MPI.Pickle()


class _Objects(Record):
    """The addresses of Python objects."""

    pickler: int
    standard: int
    loads: int
    open_large: int


_OBJECTS = singleton(_Objects, "pickling_objects")


@native
def is_standard() -> bool:
    """Tell whether `MPI.pickle` is as it starts, and not set to use dill, say."""
    return not _differ(
        _OBJECTS.pickler + _SETTINGS_AT, _OBJECTS.standard + _SETTINGS_AT, _SETTINGS_BYTES
    )


class _Pieces(MPI.Datatype):
    """A datatype over the memory of some buffers, which it keeps alive."""

    pieces: list[Any]

    def __del__(self) -> None:
        self.free()


def _parcel(data: bytes, arrays: list[pickle.PickleBuffer], may_refer: bool) -> Any:
    parts = [data, *(array.raw() for array in arrays)]
    pieces: list[Any] = []
    for part in (struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)), *parts):
        pieces += part, bytes(-len(part) % _ALIGNMENT)
    size = sum(map(len, pieces))
    pieces = [_FRONT + size.to_bytes(8, "little"), *filter(len, pieces), _BACK]
    if not may_refer or not _SCATTERED <= size < 2**31:  # not every library has larger blocks
        return b"".join(pieces)
    lengths, addresses = [*map(len, pieces)], [*map(MPI.Get_address, pieces)]
    datatype = _Pieces(MPI.BYTE.Create_hindexed(lengths, addresses).Commit())
    datatype.pieces = pieces
    return MPI.BOTTOM, 1, datatype


def unpack_parcel(contents: Any) -> Any:
    """Return the object in the contents of a parcel. Its large arrays use their memory."""
    contents = memoryview(contents)
    (count,) = struct.unpack_from("q", contents)
    parts, end = [], 8 * (count + 1)
    for size in struct.unpack_from(f"{count}q", contents, 8):
        start = end + -end % _ALIGNMENT
        parts.append(contents[start : (end := start + size)])
    return pickle.loads(parts[0], buffers=parts[1:])


class _LargeArrays(list[pickle.PickleBuffer]):
    __slots__ = ()

    def is_small(self, array: pickle.PickleBuffer) -> bool:
        """Tell whether an array belongs in the pickle, or else keep it."""
        if len(array.raw()) < LARGE:
            return True
        self.append(array)
        return False


def dumps(item: Any, may_refer: bool = False) -> Any:
    """Return the message for an object: bytes, or else a buffer that may refer to its arrays."""
    if type(item) in _WITHOUT_ARRAYS or not is_standard():
        return _dumps(item)
    large = _LargeArrays()
    data = pickle.dumps(item, 5, buffer_callback=large.is_small)
    return _parcel(data, large, may_refer) if large else data


@conversion()
def pickled(item: Any, dest: int) -> Any:
    """Return the message for an object that stays as it is until the send is complete."""
    return None if dest == PROC_NULL else dumps(item, True)


@conversion()
def snapshot(item: Any, dest: int) -> Any:
    """Return the message for an object that may change at once."""
    return None if dest == PROC_NULL else dumps(item)


def loads(data: Any) -> Any:
    """Return the object in a message. An empty one, as from PROC_NULL, holds None."""
    data = memoryview(data)
    if data[: len(_FRONT)] == _FRONT:
        return unpack_parcel(data[_ALIGNMENT:])
    return _loads(data) if len(data) else None


class _Allocation:
    def __init__(self, block: int, address: int, size: int) -> None:
        self.block = block
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}

    def __del__(self, free_memory: Any = free_memory) -> None:
        free_memory(self.block)


def adopt_memory(block: int, address: int, size: int) -> Any:
    """Return bytes within a block of native memory, which is freed when nothing uses them."""
    return np.asarray(_Allocation(block, address, size))


def _open_large(letter: bytes) -> Any:
    address, size = struct.unpack("2q", letter)
    return loads(adopt_memory(address, address, size))


@native
def call_on_bytes(function: int, address: int, size: int) -> int:
    """Return what a Python function makes of a copy of some bytes, or 0."""
    data = new_bytes(address, size)
    result = call_one(function, data) if data else 0
    decref(data)
    return result


@native
def unpickle(address: int, size: int) -> int:
    """`loads`, for a message that is not `LARGE`. Return a new reference, or 0."""
    return call_on_bytes(_OBJECTS.loads, address, size) if size else new_reference(BUILTINS.none)


@native
def _take_object(letter: Letter) -> PyObject:
    if letter.size >= LARGE:
        result = call_on_bytes(_OBJECTS.open_large, letter.address, Letter.SIZE)
    else:
        result = unpickle(letter.data, letter.size)
        free(letter.data)
    letter.data = letter.size = 0
    return PyObject(result)


@native
def open_letter(letter: Letter) -> PyObject:
    """Return the object in a letter, which is then gone."""
    result = _take_object(letter)
    discard(letter)
    return result


_mailbox_data = c_function("PyByteArray_AsString", wide=True)


@native(nogil=False)
def open_mailbox(mailbox: PyObject) -> PyObject:
    """Return the object that has come to a `Mailbox`, or None."""
    return _take_object(Letter(_mailbox_data(mailbox)))


class Mailbox(bytearray):
    """The `Letter` of a nonblocking receive, which the request keeps alive."""

    __slots__ = ()

    def __del__(self, empty: bytes = bytes(Letter.SIZE), free_memory: Any = free_memory) -> None:
        if self != empty:
            free_memory(struct.unpack("2q", self)[0])


class Outcome(NamedTuple):
    """Takes the place of a buffer in a `Grequest`, whose object is not pickled."""

    item: Any


#: The classes of the buffers that `new_room` makes for the library.
LIBRARY_ROOMS = frozenset((bytearray, MPI.buffer))


def new_room(is_passthrough: int, buf: Any) -> Any:
    """Return the buffer for an `irecv`. Only the library needs `buf`, a buffer or a size."""
    if not is_passthrough:
        return Mailbox(_LETTER_BYTES)
    if buf is None or isinstance(buf, int | np.integer):
        return bytearray(_LIBRARY_ROOM if buf is None else buf)
    return MPI.buffer(buf)


def open_received(request: Any, status: Any) -> Any:
    """Take the object that a complete `irecv` got. For any other request, return None."""
    room, request._room = request._room, None
    if type(room) is Mailbox:
        return open_mailbox(room)
    if isinstance(room, Outcome):
        return room.item
    if room is None or status.Is_cancelled() or not status.count:
        return None
    return _loads(room[: status.count])


_LETTER_BYTES = Letter.SIZE
_OBJECTS.pickler, _OBJECTS.standard = id(MPI.pickle), id(_standard)
_OBJECTS.loads, _OBJECTS.open_large = id(_loads), id(_open_large)
