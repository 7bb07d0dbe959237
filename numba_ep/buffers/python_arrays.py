"""Reads the memory of Python's arrays and other buffers, from their C structures."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.buffer import (
    AT_BOTTOM,
    IN_PLACE,
    IS_NONE,
    READ_ONLY,
    Buffer,
    set_axes,
    set_buffer,
    set_bytes,
)
from numba_ep.jit.bridge import Scratch
from numba_ep.jit.cpython import (
    BUILTINS,
    PyObject,
    bytes_data,
    call_one,
    clear_error,
    is_subtype,
    new_pair,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, stack
from numba_ep.jit.records import (
    Inline,
    Int8,
    Int8s,
    Int32,
    Int64s,
    Record,
    singleton,
)
from numba_ep.kernels.elements import element_of, signature_of

_WRITEABLE = 0x400  # NPY_ARRAY_WRITEABLE
_STRIDES_AND_FORMAT = 0x1C  # PyBUF_RECORDS_RO
_CODES = 128
_SIGNED, _UNSIGNED_BYTE = ord("i"), ord("B")
_bytes_size = c_function("PyBytes_Size", wide=True)
_dict_item = c_function("PyDict_GetItem", wide=True)
_has_buffer = c_function("PyObject_CheckBuffer")
_new_memoryview = c_function("PyMemoryView_FromObject", wide=True)
_get_buffer, _release_buffer = map(c_function, ("PyObject_GetBuffer", "PyBuffer_Release"))


class _Descriptor(PyObject):
    """The start of NumPy's `PyArray_Descr`."""

    scalar_type: int
    kind: Int8
    code: Int8


class Array(PyObject):
    """The start of NumPy's `PyArrayObject`, which is part of its stable ABI."""

    data: int
    ndim: Int32
    shape: Int64s
    strides: Int64s
    base: int
    dtype: _Descriptor
    flags: Int32


class _View(Record):
    """`Py_buffer`."""

    data: int
    exporter: int
    nbytes: int
    itemsize: int
    is_read_only: Int32
    ndim: Int32
    format: Int8s
    shape: int
    strides: int
    others: Annotated[Int64s, Inline(2)]


class _Dtype(Record):
    itemsize: int
    element: int
    signature: int
    descriptor: int


class _Objects(Record):
    """The addresses of Python objects."""

    in_place: int
    bottom: int
    ndarray: int
    dtypes: int
    plain_data: int
    #: NumPy's own dtypes, by their character, which is also their format in a `Py_buffer`.
    by_code: Annotated[_Dtype, Inline(_CODES)]


#: For each other dtype that has been seen, an array that holds its `_Dtype`.
_dtypes: dict[np.dtype[Any], np.ndarray[Any, Any]] = {}


def _on_memory_of(data: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(memoryview(data))
    except TypeError:
        if not hasattr(data, "__dlpack__"):
            raise
    return np.from_dlpack(data)


def _plain_data(data: Any) -> np.ndarray[Any, Any]:
    """Return an array, of a dtype that is known from now on, on the memory of any buffer."""
    if isinstance(data, int | float | complex | np.generic):
        array = np.array(data)
        array.flags.writeable = False
    elif isinstance(data, np.ndarray):
        array = np.asarray(data)
    else:
        try:
            array = _on_memory_of(data)
        except (TypeError, RuntimeError):
            raise errors.BadType(
                MPI.ERR_BUFFER,
                f"a {type(data).__name__} is not a buffer in host memory: pass a NumPy array, "
                "or use the lowercase method to send any object",
            ) from None
    dtype = array.dtype
    if dtype.hasobject:
        raise errors.BadType(
            MPI.ERR_TYPE, f"dtype {dtype} holds Python objects: use the lowercase method"
        )
    if dtype not in _dtypes:
        _dtypes.setdefault(
            dtype, np.array([dtype.itemsize, element_of(dtype), signature_of(dtype)])
        )
    return array


_OBJECTS = singleton(_Objects, "array_objects")
_OBJECTS.in_place, _OBJECTS.bottom = id(MPI.IN_PLACE), id(MPI.BOTTOM)
_OBJECTS.ndarray, _OBJECTS.dtypes, _OBJECTS.plain_data = (
    id(np.ndarray),
    id(_dtypes),
    id(_plain_data),
)
for _dtype in map(np.dtype, "?bBhHiIlLqQefdgFDG"):
    _known = _OBJECTS.by_code[ord(_dtype.char)]
    _known.itemsize, _known.element = _dtype.itemsize, element_of(_dtype)
    _known.signature, _known.descriptor = signature_of(_dtype), id(_dtype)


@native
def keep_object(scratch: Scratch, new: int) -> int:
    """Take over a new reference, which may be null, until the call is over. Return it, or 0."""
    if new:
        earlier = scratch.python_object
        scratch.python_object = new_pair(earlier, new) if earlier else new
    return new if scratch.python_object else 0


@native(inline=True)
def is_array(python_object: int) -> bool:
    """Tell whether an object is an ndarray, and of no subclass."""
    return PyObject(python_object).type == _OBJECTS.ndarray


@native(inline=True)
def integer_bytes(python_object: int) -> int:
    """Return 8 or 4 if an object is a 1-D array of signed integers of that size, else 0."""
    array = Array(python_object)
    if array.type != _OBJECTS.ndarray or array.ndim != 1 or array.dtype.kind != _SIGNED:
        return 0
    known = _OBJECTS.by_code[array.dtype.code & (_CODES - 1)]
    return known.itemsize if known.descriptor == array.dtype.address and known.itemsize >= 4 else 0


@native(inline=True)
def _set_array(buffer: Buffer, data: int, dtype: _Dtype, is_read_only: bool) -> None:
    set_buffer(buffer, data, 0, dtype.itemsize, dtype.element)
    buffer.signature = dtype.signature
    buffer.flags = READ_ONLY if is_read_only else 0


@native(inline=True)
def read_array(buffer: Buffer, array: Array) -> bool:
    """Describe an array, unless its dtype is not known yet. This sets no error."""
    dtype = _OBJECTS.by_code[array.dtype.code & (_CODES - 1)]
    if dtype.descriptor != array.dtype.address:
        known = _dict_item(_OBJECTS.dtypes, array.dtype)
        if not known:
            return False
        dtype = _Dtype(Array(known).data)
    _set_array(buffer, array.data, dtype, not array.flags & _WRITEABLE)
    if array.ndim == 1 and array.strides[0] == dtype.itemsize:
        buffer.nbytes = array.shape[0] * dtype.itemsize
    else:
        set_axes(buffer, array.ndim, array.shape.address, array.strides.address)
    return True


@native
def _read_memoryview(buffer: Buffer, memory: int) -> bool:
    """Likewise, unless its format is more than one character."""
    view = stack(_View)
    if _get_buffer(memory, view, _STRIDES_AND_FORMAT):
        clear_error()
        return False
    dtype = _OBJECTS.by_code[view.format[0] & (_CODES - 1)]
    is_plain = dtype.itemsize != 0 and dtype.itemsize == view.itemsize and not view.format[1]
    if is_plain:
        _set_array(buffer, view.data, dtype, view.is_read_only != 0)
        set_axes(buffer, view.ndim, view.shape, view.strides)
    _release_buffer(view)
    return is_plain


@native
def read_other_data(buffer: Buffer, data: int, scratch: Scratch) -> int:
    """Describe anything but a plain array. Return the object that keeps its memory, or 0."""
    if data == BUILTINS.none or data == _OBJECTS.in_place or data == _OBJECTS.bottom:
        set_bytes(buffer, 0, 0)
        buffer.flags = IS_NONE if data == BUILTINS.none else IN_PLACE
        if data == _OBJECTS.bottom:
            buffer.flags = AT_BOTTOM
        return data
    if PyObject(data).type == BUILTINS.bytes:  # as every pickle is, which this spares a memoryview
        _set_array(buffer, bytes_data(data), _OBJECTS.by_code[_UNSIGNED_BYTE], True)
        buffer.nbytes = _bytes_size(data)
        return data
    if is_subtype(PyObject(data).type, _OBJECTS.ndarray):
        if read_array(buffer, Array(data)):
            return data
    elif _has_buffer(data):
        memory = keep_object(
            scratch, _new_memoryview(data)
        )  # which also stops a bytearray from growing
        if not memory:
            clear_error()
        elif _read_memoryview(buffer, memory):
            return memory
    array = keep_object(scratch, call_one(_OBJECTS.plain_data, data))
    return array if array and read_array(buffer, Array(array)) else 0
