"""Calls from compiled code into Python, which take the GIL. Exceptions come back through them.

They use the C API directly: ctypes would swallow a Ctrl-C that strikes on entry to the function.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba.core import cgutils, types

from numba_ep.jit.primitives import as_word, primitive
from numba_ep.jit.records import POINTER, WORD, symbol_address

_FAILED = -(2**63)
_raised: dict[int, BaseException] = {}
binding.add_symbol("numba_ep.raised", id(_raised))
#: Numba makes each exception twice, first only to check its type. These await the second time.
_tried: dict[int, BaseException] = {}
_functions = []
F = TypeVar("F", bound=Callable[..., Any])


def take_stashed() -> BaseException:
    """Return the exception that this thread has stashed, or else a worker thread's."""
    thread = threading.get_ident()
    return _raised.pop(thread) if thread in _raised else _raised.popitem()[1]


class Reraise(Exception):
    """Compiled code raises this class, and Python gets the exception of the failed callback."""

    def __new__(cls, *args: Any) -> Any:
        if args:  # Python asks again, as the first answer was not an instance
            return args[0]
        thread = threading.get_ident()
        if thread in _tried and thread not in _raised:
            return _tried.pop(thread)
        _tried[thread] = take_stashed()
        return _tried[thread]


def stash_exception(api: Any, builder: Any) -> None:
    """Emit the taking of Python's current exception, for `take_stashed`. Hold the GIL."""

    def call(name: str, result: ir.Type, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    cells = [cgutils.alloca_once(builder, api.pyobj) for _ in range(3)]
    api.err_fetch(*cells)
    call("PyErr_NormalizeException", ir.VoidType(), *cells)
    kind, error, traceback = (builder.load(cell) for cell in cells)
    with builder.if_then(cgutils.is_not_null(builder, traceback)):
        call("PyException_SetTraceback", cgutils.int32_t, error, traceback)
    thread = api.long_from_ulonglong(call("PyThread_get_thread_ident", WORD))
    api.dict_setitem(symbol_address(builder, "numba_ep.raised"), thread, error)
    for value in (kind, error, traceback, thread):
        api.decref(value)


def _caller(context: Any, module: ir.Module, arity: int) -> ir.Function:
    """Return this module's function that calls a Python function with `arity` integers."""
    kind = ir.FunctionType(WORD, [POINTER] + [WORD] * arity)
    function = cgutils.get_or_insert_function(module, kind, f"numba_ep.call_python.{arity}")
    if not function.is_declaration:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    api = context.get_python_api(builder)
    word = cgutils.alloca_once_value(builder, WORD(_FAILED))
    gil = api.gil_ensure()
    numbers = [api.long_from_longlong(arg) for arg in function.args[1:]]
    result = api.call_function_objargs(function.args[0], numbers)
    with builder.if_else(cgutils.is_null(builder, result)) as (failed, succeeded):
        with failed:
            stash_exception(api, builder)
        with succeeded:
            builder.store(api.long_as_longlong(result), word)
    for value in (result, *numbers):
        api.decref(value)
    api.gil_release(gil)
    builder.ret(builder.load(word))
    return function


def register_callback(function: Callable[..., int]) -> Callable[..., Any]:
    """Give a function of integers a symbol, and return what emits a call to it."""
    symbol = f"{function.__module__}.{function.__name__}"
    binding.add_symbol(symbol, id(function))
    _functions.append(function)

    def emit(context: Any, builder: Any, kinds: Any, *args: Any) -> Any:
        values = [symbol_address(builder, symbol), *(as_word(builder, arg) for arg in args)]
        result = builder.call(_caller(context, builder.module, len(args)), values)
        with builder.if_then(builder.icmp_signed("==", result, WORD(_FAILED)), likely=False):
            context.call_conv.return_user_exc(builder, Reraise)
        return result

    return emit


def object_at(address: int) -> Any:
    """Return the Python object whose `id` native code has kept, along with a reference."""
    return ctypes.cast(address, ctypes.py_object).value


def callback(function: F) -> F:
    """Make a Python function from integers to an integer, for native code to call."""
    return primitive(types.int64)(register_callback(function))
