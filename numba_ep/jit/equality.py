"""`==` and `!=` of two handles from Python, with no Python frame if they are of one kind."""

from __future__ import annotations

import sys
from typing import Annotated, Any

from numba_ep.jit.bridge import DECLINED, handle_word, kept
from numba_ep.jit.cpython import BUILTINS, PyObject, as_integer, decref, new_reference, vectorcall
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import c_function, uninitialised
from numba_ep.jit.records import Inline, Int64s, Record, singleton

_attribute = c_function("PyObject_GetAttr", wide=True)


class _Objects(Record):
    """The addresses of Python objects."""

    name: int
    compare: int


class _Arguments(Record):
    items: Annotated[Int64s, Inline(3)]


def _compare(handle: Any, other: Any, is_equal: bool) -> Any:
    kind = handle.numba_type
    if not isinstance(other, kind.classes):
        return NotImplemented
    if kind.live and not handle._live_address:  # left until now, so importing compiles nothing
        kind.classes[0]._live_address = kind.live.address()
    live = kind.live or int
    try:
        return (live(handle._word) == live(kind.to_word(other))) == is_equal
    except TypeError:  # one of mpi4py's that has no word
        return not is_equal


_OBJECTS = singleton(_Objects, "equality_objects")
_OBJECTS.name, _OBJECTS.compare = kept(sys.intern("_live_address")), id(_compare)


@native(inline=True)
def _liveness(handle: PyObject) -> int:
    number = _attribute(handle.type, _OBJECTS.name)
    address = as_integer(number)
    decref(number)
    return address


@native
def compare(handle: PyObject, other: PyObject, is_equal: bool) -> PyObject:
    """Tell whether two objects are equal, or whether they differ. Stale handles are all null."""
    first, second = handle_word(handle.address), handle_word(other.address)
    live = _liveness(handle) if first != DECLINED and second != DECLINED else 0
    if live and (handle.type == other.type or live == _liveness(other)):
        holds = (call_native(live, first) == call_native(live, second)) == is_equal
        return PyObject(new_reference(BUILTINS.true if holds else BUILTINS.false))
    arguments = uninitialised(_Arguments).items
    arguments[0], arguments[1] = handle.address, other.address
    arguments[2] = BUILTINS.true if is_equal else BUILTINS.false
    return PyObject(vectorcall(_OBJECTS.compare, arguments, 3, 0))
