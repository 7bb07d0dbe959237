"""Makes builtins of the methods that are one call of a native, so that they cost no Python frame.

Each method starts as a `Builtin` that plans itself on its first call. One that has no shape then
gives its place in the class back to the plain function.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Annotated, Any

from numba_ep.jit import bridge
from numba_ep.jit.bridge import MAX_ARGUMENTS, Plan, complaint, fill_plan, follow, kept
from numba_ep.jit.build import compiling
from numba_ep.jit.cpython import PyObject, sequence_items, sequence_length, vectorcall
from numba_ep.jit.native import Native, c_entry, native, redirect
from numba_ep.jit.primitives import load_acquire, store_release, uninitialised
from numba_ep.jit.records import Atomic, Inline, Int64s, Record, permanent
from numba_ep.jit.shapes import Comparison, Converted, Result, Shape, shape_of, word_attribute

_COUNT_MASK = 2**63 - 1  # the top bit of a vectorcall's count is a flag
_FIELDS_AT = functools.partial.__basicsize__
#: The last of a call's objects is always None, which a body may pass as a constant.
_NONE_AT = MAX_ARGUMENTS
_NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class _Method(Plan):
    #: The Python function, which raises the error for a call that does not fit its parameters.
    function: int
    parameter_count: int
    names: Annotated[Int64s, Inline(MAX_ARGUMENTS)]
    #: 0 where a parameter has none.
    defaults: Annotated[Int64s, Inline(MAX_ARGUMENTS + 1)]


class _Fields(Record):
    """What a `Builtin` has beyond a `partial`."""

    #: While this is 0, a call goes to the `partial`.
    vectorcall: Atomic
    method: _Method


class _Objects(Record):
    items: Annotated[Int64s, Inline(MAX_ARGUMENTS + 1)]


@native(inline=True)
def _bind(method: _Method, objects: Int64s, given: Int64s, count: int, keywords: int) -> bool:
    """Give each parameter its object. Return False if the call does not fit."""
    if count > method.parameter_count:
        return False
    for i in range(method.parameter_count):
        objects[i] = given[i] if i < count else method.defaults[i]
    objects[_NONE_AT] = method.defaults[_NONE_AT]
    for k in range(sequence_length(keywords) if keywords else 0):
        name = sequence_items(keywords)[k]
        i = count
        while i < method.parameter_count and method.names[i] != name:  # both are interned
            i += 1
        if i == method.parameter_count:
            return False
        objects[i] = given[count + k]
    return count == method.parameter_count or _are_all_set(objects, count, method.parameter_count)


@native(inline=True)
def _are_all_set(objects: Int64s, start: int, end: int) -> bool:
    while start < end and objects[start]:
        start += 1
    return start == end


@native
def _call_method(builtin: int, given: Int64s, count: int, keywords: int) -> int:
    fields = _Fields(builtin + _FIELDS_AT)
    load_acquire(fields.vectorcall)  # pairs with the store in `activate`
    objects = uninitialised(_Objects).items
    if _bind(fields.method, objects, given, count & _COUNT_MASK, keywords):
        return follow(fields.method, objects)
    return vectorcall(fields.method.function, given, count, keywords)


@native
def activate(builtin: PyObject, method: int) -> None:
    """Have the calls of a `Builtin` follow a plan."""
    fields = _Fields(builtin.address + _FIELDS_AT)
    fields.method = _Method(method)
    store_release(fields.vectorcall, c_entry(_call_method))


class _Member(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basicsize", ctypes.c_int),
        ("itemsize", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def _api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _make_class() -> Any:
    """Return a `partial` that binds like a function, and whose call can be set for each object."""
    tp_descr_get, tp_members, ssize_t, read_only = 54, 72, 19, 1  # from Python's headers
    immutable, has_vectorcall, method_descriptor = 1 << 8, 1 << 11, 1 << 17
    get_slot = _api("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    members = (_Member * 2)(_Member(b"__vectorcalloffset__", ssize_t, _FIELDS_AT, read_only))
    slots = (_Slot * 3)(
        _Slot(tp_descr_get, get_slot(FunctionType, tp_descr_get)),
        _Slot(tp_members, ctypes.addressof(members)),
    )
    flags = immutable | has_vectorcall | method_descriptor
    spec = _Spec(b"numba_ep.Builtin", _FIELDS_AT + _Fields.SIZE, 0, flags, slots)
    kept((spec, members))
    make = _api("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return make(ctypes.addressof(spec), (functools.partial,))


Builtin = _make_class()


def _plan_argument(argument: bridge.Argument, given: Any, what: Callable[[int], str]) -> None:
    if given is None:
        argument.source = argument.other = _NONE_AT
    elif isinstance(given, int):
        argument.kind, argument.value = bridge.CONSTANT, given
    else:
        sources = given.sources if isinstance(given, Converted) else (given,)
        argument.source, argument.other = sources[0].index, sources[-1].index
        argument.complain = complaint(what(argument.source))
    if isinstance(given, Converted):
        argument.python, argument.arity = kept(given.python), len(given.sources)
        argument.convert = given.native.address() if given.native else 0
        if given.python is word_attribute:
            argument.kind = bridge.HANDLE


def _plan_result(plan: Plan, result: Any) -> None:
    if not isinstance(result, Result):
        plan.result, plan.result_value = bridge.CONSTANT, kept(result)
    elif isinstance(result.made_by, Comparison):
        plan.result = bridge.EQUAL if result.made_by.is_equal else bridge.UNEQUAL
        plan.result_value = result.made_by.value
    elif isinstance(result.made_by, Native):
        plan.result, plan.result_value = bridge.CONVERTED, result.made_by.address()
    elif result.made_by is not None:
        plan.result, plan.result_value = bridge.HANDLE, kept(result.made_by)


def _plan(function: Any, shape: Shape) -> _Method:
    method, code = permanent(_Method), function.__code__
    names, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    fill_plan(method, shape.function)
    method.function, method.parameter_count = kept(function), len(names)
    for index, name in enumerate(names):
        method.names[index] = kept(sys.intern(name))
    for index, default in enumerate(defaults, len(names) - len(defaults)):
        method.defaults[index] = kept(default)
    method.defaults[_NONE_AT] = id(None)
    bound = inspect.signature(shape.function.function).bind(*shape.arguments)
    bound.apply_defaults()
    for index, given in enumerate(bound.args):
        _plan_argument(method.arguments[index], given, lambda i: f"{code.co_name}: {names[i]}")
    if type(call := bound.arguments.get("call")) is int and shape.function.keeps is not True:
        method.keeps = (call & shape.function.keeps) != 0
    _plan_result(method, shape.result)
    return method


def _builtin(function: Any, wrap: Any, give_back: Callable[[], None]) -> Any:
    def first_call(*args: Any, **keywords: Any) -> Any:
        if (shape := shape_of(function, wrap)) is None:
            give_back()
            redirect(builtin, function)  # for its bound methods
        else:
            with compiling():
                activate(builtin, _plan(function, shape).address)
        return builtin(*args, **keywords)

    builtin: Any = functools.update_wrapper(Builtin(first_call), function)
    if sys.version_info >= (3, 14):  # without the GIL, threads would contend for its count
        _api("PyUnstable_Object_EnableDeferredRefcount", ctypes.c_int, ctypes.py_object)(builtin)
    return builtin


def make_builtin(cls: type, name: str, wrap: Any) -> None:
    """Replace a method, a class method or a read-only property of a class, if it is plain."""
    member = vars(cls)[name]
    is_property = type(member) is property and member.fset is None
    function = member.fget if is_property else member
    function = member.__func__ if type(member) is classmethod else function
    if type(function) is not FunctionType or function.__closure__:
        return
    if function.__code__.co_flags & _NOT_PLAIN or function.__code__.co_kwonlyargcount:
        return
    builtin = _builtin(function, wrap, functools.partial(setattr, cls, name, member))
    if is_property:
        setattr(cls, name, property(builtin, doc=member.__doc__))
    else:
        setattr(cls, name, builtin if member is function else classmethod(builtin))
