"""Describes the buffers and sequences that Python code passes.

An ndarray is read natively, from its C structure. Anything else first becomes one, in Python.
"""

from __future__ import annotations

import operator
from typing import Annotated, Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.buffer import (
    ABSENT,
    IN_PLACE,
    IS_NONE,
    READ_ONLY,
    SPECIFIED,
    Buffer,
    Words,
    set_axes,
    set_buffer,
    set_bytes,
    set_datatype,
)
from numba_ep.jit.bridge import Scratch, share_object
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function
from numba_ep.jit.records import INLINE, Inline, Int8s, Int32, Int64s, Record, singleton
from numba_ep.kernels.elements import datatype_word, element_of, signature_of

_WRITEABLE = 0x400  # NPY_ARRAY_WRITEABLE
_BRIEF_BYTES = 4096
_HEADER_BYTES = object.__basicsize__
_call = c_function("PyObject_CallOneArg", wide=True)
_dict_item = c_function("PyDict_GetItem", wide=True)
_tuple_item = c_function("PyTuple_GetItem", wide=True)


class _Array(Record):
    """The start of NumPy's `PyArrayObject`, which is part of its stable ABI."""

    counts: Annotated[Int8s, Inline(_HEADER_BYTES - 8)]
    type: int
    data: int
    ndim: Int32
    shape: Int64s
    strides: Int64s
    base: int
    dtype: int
    flags: Int32


class _Dtype(Record):
    itemsize: int
    element: int
    signature: int


class _Given(Record):
    """The numbers of a specification."""

    flags: int
    datatype: int
    count: int
    displacement: int
    counts: Annotated[Words, INLINE]
    displacements: Annotated[Words, INLINE]


class _Objects(Record):
    """The addresses of Python objects."""

    ndarray: int
    none: int
    in_place: int
    dtypes: int
    normalise: int
    to_words: int


#: For each dtype that has been seen, an array that holds its `_Dtype`.
_dtypes: dict[np.dtype[Any], np.ndarray[Any, Any]] = {}
_EMPTY = np.empty(0, np.uint8)


def _to_array(data: Any) -> np.ndarray[Any, Any]:
    if not isinstance(data, np.ndarray | np.generic):
        try:
            data = memoryview(data)
        except TypeError:
            raise errors.BadType(
                MPI.ERR_BUFFER,
                f"a {type(data).__name__} is not a buffer in host memory: pass a NumPy array, "
                "or use the lowercase method to send any object",
            ) from None
    array = np.asarray(memoryview(data) if isinstance(data, np.number | np.bool_) else data)
    if array.dtype not in _dtypes:
        dtype = array.dtype
        if dtype.hasobject:
            raise errors.BadType(
                MPI.ERR_TYPE, f"dtype {dtype} holds Python objects: use the lowercase method"
            )
        _dtypes.setdefault(
            dtype, np.array([dtype.itemsize, element_of(dtype), signature_of(dtype)])
        )
    return array


def to_words(values: Any) -> np.ndarray[Any, Any]:
    """Return a sequence of integers as an array of words."""
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu":
        return np.ascontiguousarray(values, np.int64)
    return np.array([*map(operator.index, values)], np.int64)


def _split(spec: list[Any] | tuple[Any, ...]) -> tuple[Any, Any, Any, Any]:
    """Return the data, the counts, the displacements and the datatype."""
    if not 2 <= len(spec) <= 4:
        raise errors.BadValue(
            MPI.ERR_ARG, f"a buffer specification has 2 to 4 items, not {len(spec)}"
        )
    if len(spec) == 4:
        return tuple(spec)
    data, counts, datatype = (*spec, None)[:3]
    if len(spec) == 2 and isinstance(counts, MPI.Datatype | str):
        return data, None, None, counts
    if isinstance(counts, tuple) and len(counts) == 2:
        return data, counts[0], counts[1], datatype
    return data, counts, None, datatype


def _normalise(spec: Any) -> tuple[Any, ...]:
    """Return an array, the words of a `_Given`, and whatever those point to."""
    if not isinstance(spec, list | tuple):
        return _to_array(spec), None
    data, counts, displacements, datatype = _split(spec)
    flags = SPECIFIED | (IS_NONE if data is None else IN_PLACE if data is MPI.IN_PLACE else 0)
    words = [
        flags,
        -1 if datatype is None else datatype_word(datatype),
        ABSENT,
        ABSENT,
        0,
        -1,
        0,
        -1,
    ]
    kept = []
    for index, numbers in enumerate((counts, displacements)):
        if isinstance(numbers, int) or getattr(numbers, "ndim", None) == 0:
            words[2 + index] = operator.index(numbers)
        elif numbers is not None:
            kept.append(to_words(numbers))
            words[4 + 2 * index : 6 + 2 * index] = kept[-1].ctypes.data, len(kept[-1])
    return _to_array(_EMPTY if flags != SPECIFIED else data), np.array(words, np.int64), kept


_OBJECTS = singleton(_Objects, "objects")
_OBJECTS.ndarray, _OBJECTS.none, _OBJECTS.in_place = id(np.ndarray), id(None), id(MPI.IN_PLACE)
_OBJECTS.dtypes, _OBJECTS.normalise, _OBJECTS.to_words = id(_dtypes), id(_normalise), id(to_words)


@native
def _apply(buffer: Buffer, given: _Given) -> None:
    buffer.flags |= given.flags
    buffer.datatype = -1
    buffer.count = given.count
    buffer.displacement = given.displacement
    buffer.counts.items = given.counts.items
    buffer.counts.length = given.counts.length
    buffer.displacements.items = given.displacements.items
    buffer.displacements.length = given.displacements.length
    if given.datatype >= 0:
        set_datatype(buffer, given.datatype)


@native
def buffer_from_python(spec: int, scratch: Scratch, keep: int) -> int:
    """Return the address of a `Buffer`, or 0 with Python's error set."""
    buffer = Buffer(scratch.room.address)
    if spec == _OBJECTS.none or spec == _OBJECTS.in_place:
        set_bytes(buffer, 0, 0)
        buffer.flags = IS_NONE if spec == _OBJECTS.none else IN_PLACE
        return buffer.address
    array = _Array(spec)
    given = _OBJECTS.none
    known = _dict_item(_OBJECTS.dtypes, array.dtype) if array.type == _OBJECTS.ndarray else 0
    if not known:
        scratch.python_object = _call(_OBJECTS.normalise, spec)
        if not scratch.python_object:
            return 0
        array = _Array(_tuple_item(scratch.python_object, 0))
        given = _tuple_item(scratch.python_object, 1)
        known = _dict_item(_OBJECTS.dtypes, array.dtype)
    dtype = _Dtype(_Array(known).data)
    set_buffer(buffer, array.data, 0, dtype.itemsize, dtype.element)
    buffer.signature = dtype.signature
    buffer.flags = 0 if array.flags & _WRITEABLE else READ_ONLY
    set_axes(buffer, array.ndim, array.shape.address, array.strides.address)
    if given != _OBJECTS.none:
        _apply(buffer, _Given(_Array(given).data))
    scratch.is_large = buffer.nbytes > _BRIEF_BYTES
    if keep:
        buffer.owner = scratch.meminfo = share_object(array.address)
    return buffer.address


@native
def words_from_python(sequence: int, scratch: Scratch, keep: int) -> int:
    """Return the address of a `Words`, or 0 with Python's error set."""
    words = Words(scratch.room.address)
    words.length = -1
    if sequence != _OBJECTS.none:
        scratch.python_object = _call(_OBJECTS.to_words, sequence)
        if not scratch.python_object:
            return 0
        words.items = Int64s(_Array(scratch.python_object).data)
        words.length = _Array(scratch.python_object).shape[0]
    return words.address
