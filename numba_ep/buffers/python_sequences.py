"""Reads Python's numbers, datatypes and sequences of those, from their C structures.

Any other object first becomes one of them, in Python. A reader that returns False has set Python's
error.
"""

from __future__ import annotations

import operator
from typing import Annotated, Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.buffer import (
    Buffer,
    Words,
)
from numba_ep.buffers.datatypes import datatype_of, datatype_word, filed_word, known_word
from numba_ep.buffers.python_arrays import Array, integer_bytes, keep_object
from numba_ep.buffers.specifications import (
    DATATYPE,
    DATATYPES,
    NOTHING,
    NUMBER,
    NUMBERS,
    PAIR,
    TUPLE,
    Item,
)
from numba_ep.jit.bridge import Scratch
from numba_ep.jit.cpython import (
    BUILTINS,
    PyObject,
    as_integer,
    bytes_data,
    call_one,
    decref,
    error_is_set,
    is_subtype,
    new_bytes,
    sequence_items,
    sequence_length,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, items_from
from numba_ep.jit.records import (
    INLINE,
    NULL,
    Inline,
    Int32s,
    Int64s,
    Record,
    singleton,
)
from numba_ep.libmpi import HANDLE_BYTES

_SPARE_WORDS = 64
_HANDLE_OFFSET = MPI._addressof(MPI.BYTE) - id(MPI.BYTE)
_is_index, _is_sequence = map(c_function, ("PyIndex_Check", "PySequence_Check"))


class _Objects(Record):
    """The addresses of Python objects."""

    datatype: int
    plain_item: int
    plain_numbers: int
    word_of: int


class Room(Record):
    """How a `Scratch` is used."""

    buffer: Annotated[Buffer, INLINE]
    used: int
    spare: Annotated[Int64s, Inline(_SPARE_WORDS)]


def _plain_numbers(values: Any) -> list[int]:
    return [*map(operator.index, values)]


def _plain_item(item: Any) -> Any:
    """Return a datatype, an integer, a tuple or a list that means the same as an item."""
    if isinstance(item, str):
        return datatype_of(datatype_word(item))
    if getattr(item, "ndim", None) == 0:
        return operator.index(item)
    if not hasattr(item, "__iter__") and not hasattr(item, "__getitem__"):
        raise errors.BadType(
            MPI.ERR_ARG, f"expected a count, a sequence of counts or a datatype, not {item!r}"
        )
    return tuple(item) if isinstance(item, tuple) else list(item)


def _word_of(datatype: Any) -> int:
    return filed_word(datatype) if isinstance(datatype, MPI.Datatype) else datatype_word(datatype)


assert Scratch.layout()[0]["room"].offset + Room.SIZE <= Scratch.SIZE
_OBJECTS = singleton(_Objects, "sequence_objects")
_OBJECTS.datatype, _OBJECTS.word_of = id(MPI.Datatype), id(_word_of)
_OBJECTS.plain_item, _OBJECTS.plain_numbers = id(_plain_item), id(_plain_numbers)


@native
def plain_sequence(sequence: int, scratch: Scratch) -> int:
    """Return a list or a tuple for an instance of a subclass of those, or 0."""
    return keep_object(scratch, call_one(_OBJECTS.plain_item, sequence))


@native(inline=True)
def _obtain_words(scratch: Scratch, count: int) -> Int64s:
    """Return room for words that lasts until the call is over, or NULL."""
    room = Room(scratch.room.address)
    if room.used + count <= _SPARE_WORDS:
        room.used += count
        return items_from(room.spare, room.used - count)
    memory = keep_object(scratch, new_bytes(0, 8 * count))
    return Int64s(bytes_data(memory)) if memory else NULL


@native(inline=True)
def _is_number(python_object: int) -> bool:
    if PyObject(python_object).type == BUILTINS.integer:
        return True
    return _is_index(python_object) != 0 and not _is_sequence(python_object)  # as an array is both


@native(inline=True)
def _word_of_datatype(python_object: int) -> int:
    """Return a datatype's word, or -1."""
    if PyObject(python_object).type == _OBJECTS.datatype:
        place = python_object + _HANDLE_OFFSET
        handle = Int32s(place)[0] & 0xFFFFFFFF if HANDLE_BYTES == 4 else Int64s(place)[0]
        word = known_word(handle) if handle else 0
        if word:
            return word
    number = call_one(_OBJECTS.word_of, python_object)
    word = as_integer(number) if number else -1
    decref(number)
    return word


@native
def _read_list(words: Words, sequence: int, of_datatypes: bool, scratch: Scratch) -> bool:
    words.length = sequence_length(sequence)
    words.items = _obtain_words(scratch, words.length)
    if not words.items:
        return False
    for i in range(words.length):
        if i >= sequence_length(
            sequence
        ):  # converting an item has run Python code, which shortened it
            words.length = i
            break
        item = sequence_items(sequence)[i]
        words.items[i] = _word_of_datatype(item) if of_datatypes else as_integer(item)
        if words.items[i] == -1 and error_is_set():
            return False
    return True


@native
def _read_integer_array(words: Words, array: Array, scratch: Scratch) -> bool:
    is_wide = integer_bytes(array.address) == 8
    stride = array.strides[0]
    words.length = array.shape[0]
    if is_wide and stride == 8:
        words.items = Int64s(array.data)
        return True
    words.items = _obtain_words(scratch, words.length)
    if not words.items:
        return False
    for i in range(words.length):
        place = array.data + i * stride
        words.items[i] = Int64s(place)[0] if is_wide else Int32s(place)[0]
    return True


@native(inline=True)
def _is_datatype(python_object: int) -> bool:
    kind = PyObject(python_object).type
    if kind == _OBJECTS.datatype or kind == BUILTINS.integer:
        return kind == _OBJECTS.datatype
    return is_subtype(kind, _OBJECTS.datatype) != 0


@native
def read_item(item: Item, python_object: int, may_be_pair: bool, scratch: Scratch) -> bool:
    """Describe an item of a specification. The halves of a PAIR are left in `items`."""
    while True:
        if _is_datatype(python_object):
            item.kind = DATATYPE
            item.word = _word_of_datatype(python_object)
            return item.word >= 0
        if python_object == BUILTINS.none:
            item.kind = NOTHING
            return True
        if sequence_length(python_object) >= 0:
            break
        if _is_number(python_object):
            item.kind = NUMBER
            item.word = as_integer(python_object)
            return item.word != -1 or not error_is_set()
        if integer_bytes(python_object):
            item.kind = NUMBERS
            return _read_integer_array(item, Array(python_object), scratch)
        python_object = keep_object(scratch, call_one(_OBJECTS.plain_item, python_object))
        if not python_object:
            return False
    sequence = python_object
    items = sequence_items(sequence)
    item.kind = TUPLE if PyObject(sequence).type == BUILTINS.tuple else NUMBERS
    if sequence_length(sequence) and _is_datatype(items[0]):
        item.kind = DATATYPES
    elif may_be_pair and sequence_length(sequence) == 2:
        if not _is_number(items[0]) or not _is_number(items[1]):
            item.kind = PAIR
            item.items = items
            return True
    return _read_list(item, sequence, item.kind == DATATYPES, scratch)


@native
def words_from_python(sequence: int, scratch: Scratch, keep: int) -> int:
    """Return the address of a `Words`, or 0 with Python's error set."""
    room = Room(scratch.room.address)
    room.used = 0
    words = room.buffer.counts
    words.length = -1
    if sequence == BUILTINS.none:
        return words.address
    if integer_bytes(sequence):
        return words.address if _read_integer_array(words, Array(sequence), scratch) else 0
    if sequence_length(sequence) < 0:
        sequence = keep_object(scratch, call_one(_OBJECTS.plain_numbers, sequence))
    return words.address if sequence and _read_list(words, sequence, False, scratch) else 0
