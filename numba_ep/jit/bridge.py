"""Calls from Python to native functions, through one compiled builtin.

It converts the arguments, gives up the GIL where the function asks for that, and converts the
result or the exception. So Python's side compiles nothing per call or per dtype.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Annotated, Any

from numba.core import types

from numba_ep.jit.build import compiling
from numba_ep.jit.native import (
    MARSHALLERS,
    Native,
    Outcome,
    attempt,
    c_entry,
    load_status,
    native,
)
from numba_ep.jit.primitives import (
    allocate_on_stack,
    c_function,
    compare_exchange,
    exchange,
    load_relaxed,
    primitive,
    relax,
    store_relaxed,
)
from numba_ep.jit.records import (
    OWN_LINE,
    WORD,
    Atomic,
    Inline,
    Int64s,
    PointerType,
    Record,
    singleton,
)
from numba_ep.jit.system import allocate, drop_gil, free, new_meminfo, release_meminfo, take_gil

MAX_ARGUMENTS = 12
_BATON_SPINS = 400  # some microseconds: about what sleeping for the GIL would cost
_METH_FASTCALL = 0x80
_as_integer = c_function("PyLong_AsLongLong", wide=True)
_from_integer = c_function("PyLong_FromLongLong", wide=True)
error_is_set = c_function("PyErr_Occurred", wide=True)
incref = c_function("Py_IncRef")
decref = c_function("Py_DecRef")


class Scratch(Record):
    """Room in which a marshaller builds its record, and what to release after the call."""

    python_object: int
    meminfo: int
    #: Set by the marshaller if the argument is so large that to copy it is not brief.
    is_large: int
    room: Annotated[Int64s, Inline(48)]


class _Target(Record):
    function: int
    arity: int
    nogil: int
    brief: int
    keeps: int
    marshallers: Annotated[Int64s, Inline(MAX_ARGUMENTS)]


class _Frame(Outcome):
    words: Annotated[Int64s, Inline(MAX_ARGUMENTS)]
    scratch: Annotated[Scratch, Inline(MAX_ARGUMENTS)]


class _MemInfo(Record):
    references: Atomic
    destructor: int
    destructor_argument: int
    data: Int64s


class _Dropped(Record):
    next: int
    python_object: int


class _Bridge(Record):
    #: Set while a thread that came back from native code has the GIL. Only a hint.
    baton: Annotated[Atomic, OWN_LINE]
    #: Python objects that native code let go of, which wait for a thread that has the GIL.
    dropped: Annotated[Atomic, OWN_LINE]


_BRIDGE = singleton(_Bridge, "bridge")


@primitive(PointerType(_Frame))
def _new_frame(context: Any, builder: Any, kinds: Any) -> Any:
    return allocate_on_stack(builder, _Frame)


@primitive(types.int64)
def _set_error(context: Any, builder: Any, kinds: Any, outcome: Any) -> Any:
    """Turn a native's exception into Python's, and return the null object."""
    context = context.subtarget(enable_nrt=True)  # so that the exception's memory is freed
    status = load_status(context, builder, outcome)
    context.call_conv.raise_error(builder, context.get_python_api(builder), status)
    return WORD(0)


@native
def _drop(data: Int64s, size: int, unused: int) -> None:
    node = _Dropped(allocate(_Dropped.SIZE))
    node.python_object = data[0]
    while True:
        node.next = load_relaxed(_BRIDGE.dropped)
        if compare_exchange(_BRIDGE.dropped, node.next, node.address):
            return


@native
def share_object(python_object: int) -> int:
    """Return a meminfo that keeps a Python object alive, and can be released without the GIL."""
    meminfo = new_meminfo(8, c_entry(_drop))
    _MemInfo(meminfo).data[0] = python_object
    incref(python_object)
    return meminfo


@native
def _collect_dropped() -> None:
    node = _Dropped(exchange(_BRIDGE.dropped, 0))
    while node:
        following = node.next
        decref(node.python_object)
        free(node)
        node = _Dropped(following)


@native(inline=True)
def _return_to_python(thread: int) -> None:
    # A thread that finds the GIL taken sleeps, though a sibling is about to drop it in its
    # next call. Spinning until it has done so saves the kernel's wake-up on every message.
    for _ in range(_BATON_SPINS):
        if not load_relaxed(_BRIDGE.baton) and not exchange(_BRIDGE.baton, 1):
            break
        relax()
    take_gil(thread)


@native
def _call_from_python(capsule: int, objects: Int64s, count: int) -> int:
    target = _Target(_as_integer(capsule))
    frame = _new_frame()
    w = frame.words
    frame.status = 0
    done = 0
    brief = target.brief != 0
    ok = count == target.arity
    while ok and done < count:
        scratch = frame.scratch[done]
        scratch.python_object = 0
        scratch.meminfo = 0
        scratch.is_large = False
        if target.marshallers[done]:
            ok = attempt(frame, target.marshallers[done], objects[done], scratch, target.keeps)
            w[done] = frame.result
            ok = ok and frame.result != 0
            brief = brief and not scratch.is_large
        else:
            w[done] = _as_integer(objects[done])
            ok = w[done] != -1 or not error_is_set()
        done += 1
    if ok:
        thread = 0
        if target.nogil and not brief:
            thread = drop_gil()
            store_relaxed(_BRIDGE.baton, 0)
        ok = attempt(
            frame, target.function,
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
        )  # fmt: skip
        if thread:
            _return_to_python(thread)
    for i in range(done):
        if frame.scratch[i].meminfo:
            release_meminfo(frame.scratch[i].meminfo)
        if frame.scratch[i].python_object:
            decref(frame.scratch[i].python_object)
    if load_relaxed(_BRIDGE.dropped):
        _collect_dropped()
    if ok:
        return _from_integer(frame.result)
    return _set_error(frame) if frame.status else 0


@native
def builtin_address() -> int:
    """Return the C function behind every builtin."""
    return c_entry(_call_from_python)


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _method() -> _MethodDef:
    result, exception = ctypes.c_int64(), ctypes.c_int64()
    call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    call(builtin_address.address())(ctypes.byref(result), ctypes.byref(exception))  # type: ignore[attr-defined]
    return _MethodDef(b"numba_ep", result.value, _METH_FASTCALL, None)


@functools.cache
def _target(function: Native) -> _Target:
    target = singleton(_Target, function.symbol)
    target.function, target.arity = function.address(), len(function.hints) - 1
    target.nogil, target.brief, target.keeps = function.nogil, function.brief, function.keeps
    for index, hint in enumerate(function.hints[:-1]):
        if hint in MARSHALLERS:
            target.marshallers[index] = MARSHALLERS[hint].from_python.address()
    return target


def _make_builtin(function: Native) -> Any:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    with compiling():
        definition, target = ctypes.addressof(_method()), _target(function)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(definition, target.address, None)


Native.make_builtin = _make_builtin
