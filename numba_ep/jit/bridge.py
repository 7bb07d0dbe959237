"""Calls from Python to native functions, through one compiled routine.

It follows a `Plan`: it converts the arguments, gives up the GIL where the function asks for that,
and converts the result or the exception. So Python's side compiles nothing per call or per dtype.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import operator
import sys
from typing import Annotated, Any

import numpy as np
from numba.core import types

from numba_ep.jit.build import compiling
from numba_ep.jit.callers import begin_call, end_call, this_caller
from numba_ep.jit.cpython import (
    BUILTINS,
    PyObject,
    as_integer,
    clear_error,
    decref,
    error_is_set,
    from_integer,
    incref,
    new_reference,
    vectorcall,
)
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
    c_function,
    compare_exchange,
    exchange,
    load_relaxed,
    primitive,
    relax,
    store_relaxed,
    uninitialised,
)
from numba_ep.jit.records import (
    OWN_LINE,
    WORD,
    Atomic,
    Inline,
    Int64s,
    Record,
    permanent,
    singleton,
)
from numba_ep.jit.system import (
    allocate,
    drop_gil,
    free,
    new_meminfo,
    owned_memory,
    release_meminfo,
    take_gil,
)

MAX_ARGUMENTS = 12
#: What the native form of a conversion returns for an object that it leaves to the Python form.
DECLINED = -(2**63) + 1
# What an argument's object becomes. A CONSTANT has no object.
CONSTANT, INTEGER, HANDLE, RECORD, OBJECT = range(5)
# What a result becomes, apart from those: a bool, or what a second native makes of it.
EQUAL, UNEQUAL, CONVERTED = range(5, 8)
#: Where a handle keeps its word, as a Python integer: in its only slot.
WORD_OFFSET = object.__basicsize__
_BATON_SPINS = 400  # some microseconds: about what sleeping for the GIL would cost
_METH_FASTCALL = 0x80
_new_instance = c_function("PyType_GenericAlloc", wide=True)


class Scratch(Record):
    """Room in which a marshaller builds its record, and what to release after the call."""

    python_object: int
    meminfo: int
    #: Set by the marshaller if the argument is so large that to copy it is not brief.
    is_large: int
    #: What the Python form of a conversion returned.
    converted: int
    room: Annotated[Int64s, Inline(160)]


class Argument(Record):
    """How one argument of a native is made."""

    kind: int
    #: The word of a CONSTANT. For a RECORD, the address of its marshaller.
    value: int
    #: Which of the caller's objects it is made from, and which other one its conversion takes.
    source: int
    other: int
    #: The forms of its conversion, or 0: a native `(object, other, scratch) -> word or DECLINED`,
    #: and a Python function of `arity` objects, whose result takes the object's place.
    convert: int
    python: int
    arity: int
    #: A Python function that returns an integer for an object that is none, or raises.
    complain: int


class Plan(Record):
    """How to call one native with Python's objects."""

    #: The native's slot, which the tracer may change at any time.
    slot: Int64s
    arity: int
    nogil: int
    brief: int
    keeps: int
    result: int
    #: The object of a CONSTANT result, the class of a HANDLE, the native for a CONVERTED one, or
    #: the number to compare it with.
    result_value: int
    arguments: Annotated[Argument, Inline(MAX_ARGUMENTS)]


class _Frame(Outcome):
    words: Annotated[Int64s, Inline(MAX_ARGUMENTS)]
    #: How many of `scratch` are in use.
    used: int
    is_large: int
    scratch: Annotated[Scratch, Inline(MAX_ARGUMENTS)]


class _Pair(Record):
    objects: Annotated[Int64s, Inline(2)]


class _Dropped(Record):
    next: int
    python_object: int


class _Bridge(Record):
    #: The metaclass of handles, which `handles` sets.
    handle_metaclass: int
    #: False on free-threaded Python, where a baton would only make threads take turns.
    uses_baton: int
    #: Set while a thread that came back from native code has the GIL. Only a hint.
    baton: Annotated[Atomic, OWN_LINE]
    #: Python objects that native code let go of, which wait for a thread that has the GIL.
    dropped: Annotated[Atomic, OWN_LINE]


BRIDGE = singleton(_Bridge, "bridge")
BRIDGE.uses_baton = getattr(sys, "_is_gil_enabled", lambda: True)()
#: The objects whose addresses are in plans.
_kept: list[Any] = []


def kept(value: Any) -> int:
    """Return the address of an object, which lives for ever from now on."""
    _kept.append(value)
    return id(value)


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
        node.next = load_relaxed(BRIDGE.dropped)
        if compare_exchange(BRIDGE.dropped, node.next, node.address):
            return


@native
def share_object(python_object: int) -> int:
    """Return a meminfo that keeps a Python object alive, and can be released without the GIL."""
    meminfo = new_meminfo(8, c_entry(_drop))
    Int64s(owned_memory(meminfo))[0] = python_object
    incref(python_object)
    return meminfo


@native
def _collect_dropped() -> None:
    node = _Dropped(exchange(BRIDGE.dropped, 0))
    while node:
        following = node.next
        decref(node.python_object)
        free(node)
        node = _Dropped(following)


@native(inline=True)
def _return_to_python(thread: int) -> None:
    # A thread that finds the GIL taken sleeps, though a sibling is about to drop it in its
    # next call. Spinning until it has done so saves the kernel's wake-up on every message.
    for _ in range(_BATON_SPINS if BRIDGE.uses_baton else 0):
        if not load_relaxed(BRIDGE.baton) and not exchange(BRIDGE.baton, 1):
            break
        relax()
    take_gil(thread)


@native(inline=True)
def handle_word(handle: int) -> int:
    """Return the word of one of our handles, or DECLINED for any other object."""
    if PyObject(PyObject(handle).type).type != BRIDGE.handle_metaclass:
        return DECLINED
    number = Int64s(handle + WORD_OFFSET)[0]
    return as_integer(number) if number else DECLINED


@native
def _call_python(function: int, first: int, second: int, count: int) -> int:
    objects = uninitialised(_Pair).objects
    objects[0] = first
    objects[1] = second
    return vectorcall(function, objects, count, 0)


@native
def _unusual_integer(argument: Argument, given: int) -> int:
    clear_error()
    number = _call_python(argument.complain, given, 0, 1)
    if not number:
        return -1
    word = as_integer(number)
    decref(number)
    return word


@native(inline=True)
def _integer(argument: Argument, given: int) -> int:
    word = as_integer(given)
    return _unusual_integer(argument, given) if word == -1 and error_is_set() else word


@native(inline=True)
def _convert(frame: _Frame, plan: Plan, argument: Argument, objects: Int64s) -> bool:
    """Put an argument's word in `frame.result`. Return False if that raised."""
    given = objects[argument.source]
    scratch = frame.scratch[frame.used]
    frame.used += 1
    scratch.python_object = scratch.meminfo = scratch.converted = scratch.is_large = 0
    if argument.convert:
        if not attempt(frame, argument.convert, given, objects[argument.other], scratch):
            return False
        if frame.result != DECLINED:
            return True
    if argument.python:
        given = _call_python(argument.python, given, objects[argument.other], argument.arity)
        scratch.converted = given
        if not given:
            return False
    if argument.kind == RECORD:
        ok = attempt(frame, argument.value, given, scratch, plan.keeps)
        frame.is_large |= scratch.is_large
        return ok and frame.result != 0
    frame.result = given if argument.kind == OBJECT else _integer(argument, given)
    return frame.result != -1 or not error_is_set()


@native(inline=True)
def _fill_arguments(frame: _Frame, plan: Plan, objects: Int64s) -> bool:
    for i in range(plan.arity):
        argument = plan.arguments[i]
        word = DECLINED
        if argument.kind == CONSTANT:
            word = argument.value
        elif argument.kind == HANDLE:
            word = handle_word(objects[argument.source])
        elif argument.kind == OBJECT and not argument.python:
            word = objects[argument.source]
        elif argument.kind == INTEGER and not argument.python:
            word = _integer(argument, objects[argument.source])
            if word == -1 and error_is_set():
                return False
        if word == DECLINED:
            if not _convert(frame, plan, argument, objects):
                return False
            word = frame.result
        frame.words[i] = word
    return True


@native(inline=True)
def _result(frame: _Frame, plan: Plan) -> int:
    """Return a new reference to what the caller gets, or 0 with Python's error set."""
    if plan.result == CONSTANT:
        return new_reference(plan.result_value)
    if plan.result == INTEGER:
        return from_integer(frame.result)
    if plan.result == EQUAL or plan.result == UNEQUAL:
        holds = (frame.result == plan.result_value) == (plan.result == EQUAL)
        return new_reference(BUILTINS.true if holds else BUILTINS.false)
    if plan.result == HANDLE:
        handle = _new_instance(plan.result_value, 0)
        if handle:
            Int64s(handle + WORD_OFFSET)[0] = from_integer(frame.result)
        return handle
    if plan.result == CONVERTED and not attempt(frame, plan.result_value, frame.result):
        return _set_error(frame)
    return frame.result


@native
def follow(plan: Plan, objects: Int64s) -> int:
    """Call a native as planned. Return a new reference, or 0 with Python's error set."""
    frame = uninitialised(_Frame)
    w = frame.words
    frame.status = frame.used = frame.is_large = 0
    ok = _fill_arguments(frame, plan, objects)
    if ok:
        thread = 0
        if plan.nogil and (frame.is_large or not plan.brief):
            thread = drop_gil()
            if BRIDGE.uses_baton:
                store_relaxed(BRIDGE.baton, 0)
        caller = this_caller()
        state = begin_call(caller)
        ok = attempt(
            frame, plan.slot[0],
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
        )  # fmt: skip
        end_call(caller, state)
        if thread:
            _return_to_python(thread)
    for i in range(frame.used):
        scratch = frame.scratch[i]
        if scratch.meminfo:
            release_meminfo(scratch.meminfo)
        if scratch.python_object:
            decref(scratch.python_object)
        if scratch.converted:
            decref(scratch.converted)
    if load_relaxed(BRIDGE.dropped):
        _collect_dropped()
    if ok:
        return _result(frame, plan)
    return _set_error(frame) if frame.status else 0


@native
def _call_from_python(address: int, objects: Int64s, count: int) -> int:
    plan = Plan(as_integer(address))
    return follow(plan, objects) if count == plan.arity else 0


@native
def builtin_address() -> int:
    """Return the C function behind the builtin of every native."""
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


def _as_integer(what: str, value: Any) -> int:
    if isinstance(value, np.bool_):
        return int(value)
    if not hasattr(value, "__index__"):
        cure = "; divide with //, or use int()" if isinstance(value, float | np.floating) else ""
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}{cure}")
    return operator.index(value)


def complaint(what: str) -> int:
    """Return an `Argument.complain` that calls the argument `what`."""
    return kept(functools.partial(_as_integer, what))


def fill_plan(plan: Plan, function: Native) -> None:
    """Plan a call that takes each argument from the object at its own position."""
    function.address()
    plan.slot, plan.arity = Int64s(ctypes.addressof(function.slot)), len(function.hints) - 1
    plan.nogil, plan.brief, plan.keeps = function.nogil, function.brief, bool(function.keeps)
    plan.result = OBJECT if function.hints[-1] is PyObject else INTEGER
    names = inspect.signature(function.function).parameters
    for index, (name, hint) in enumerate(zip(names, function.hints)):
        argument = plan.arguments[index]
        argument.source = argument.other = index
        if hint in MARSHALLERS:
            argument.kind, argument.value = RECORD, MARSHALLERS[hint].from_python.address()
        else:
            argument.kind = OBJECT if hint is PyObject else INTEGER
            argument.complain = complaint(name)


def _make_builtin(function: Native) -> Any:
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    plan = permanent(Plan)
    with compiling():
        fill_plan(plan, function)
        definition = ctypes.addressof(_method())
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(definition, plan.address, None)


Native.make_builtin = _make_builtin
