"""Python's objects as native code sees them. Everything here needs the GIL."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function
from numba_ep.jit.records import Inline, Int8s, Int64s, Record, singleton

_HEADER_BYTES = object.__basicsize__
_TUPLE_BYTES = tuple.__basicsize__
as_integer = c_function("PyLong_AsLongLong", wide=True)
from_integer = c_function("PyLong_FromLongLong", wide=True)
error_is_set = c_function("PyErr_Occurred", wide=True)
clear_error = c_function("PyErr_Clear")
incref = c_function("Py_IncRef")
decref = c_function("Py_DecRef")
#: `vectorcall(function, arguments, count, names of the keywords or 0)`.
vectorcall = c_function("PyObject_Vectorcall", wide=True)
#: `new_bytes(address or 0, size)`.
new_bytes = c_function("PyBytes_FromStringAndSize", wide=True)
bytes_data = c_function("PyBytes_AsString", wide=True)
call_one = c_function("PyObject_CallOneArg", wide=True)
is_subtype = c_function("PyType_IsSubtype")
new_list = c_function("PyList_New", wide=True)
_new_tuple = c_function("PyTuple_New", wide=True)


class PyObject(Record):
    """Any object. A native borrows one that it takes, and returns a new reference or NULL."""

    counts: Annotated[Int8s, Inline(_HEADER_BYTES - 8)]
    type: int


class _Sequence(PyObject):
    length: int
    #: Of a list. A tuple's follow its fixed part.
    items: Int64s


class _Builtins(Record):
    none: int
    true: int
    false: int
    integer: int
    bytes: int
    list: int
    tuple: int


#: The addresses of some objects and classes.
BUILTINS = singleton(_Builtins, "builtins")
BUILTINS.none, BUILTINS.true, BUILTINS.false = id(None), id(True), id(False)
BUILTINS.integer, BUILTINS.list, BUILTINS.tuple = id(int), id(list), id(tuple)
BUILTINS.bytes = id(bytes)


@native(inline=True)
def sequence_length(sequence: int) -> int:
    """Return the length of a list or a tuple, or -1 for an object of any other class."""
    kind = PyObject(sequence).type
    return _Sequence(sequence).length if kind == BUILTINS.list or kind == BUILTINS.tuple else -1


@native(inline=True)
def sequence_items(sequence: int) -> Int64s:
    """Return the items of a list or a tuple."""
    if PyObject(sequence).type == BUILTINS.list:
        return _Sequence(sequence).items
    return Int64s(sequence + _TUPLE_BYTES)


@native(inline=True)
def new_pair(first: int, second: int) -> int:
    """Return a tuple that takes over two references, or 0."""
    pair = _new_tuple(2)
    if pair:
        sequence_items(pair)[0] = first
        sequence_items(pair)[1] = second
    return pair


@native(inline=True)
def new_reference(python_object: int) -> int:
    """Count one more reference to an object, and return it."""
    incref(python_object)
    return python_object
