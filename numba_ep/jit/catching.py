"""Catches the exceptions of compiled code: for Python to look at, or to turn into a number.

Numba's own `except` can neither look at an exception nor raise it again.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import cgutils, types

from numba_ep.jit.callbacks import register_callback, stash_exception, take_stashed
from numba_ep.jit.native import load_status
from numba_ep.jit.primitives import c_symbol, emit_c_call, primitive
from numba_ep.jit.records import WORD

_PAIR = types.UniTuple(types.int64, 2)
_THREAD_STATE = c_symbol("PyGILState_GetThisThreadState", ctypes.pythonapi)


def _emit_stashing(context: Any, builder: Any, status: Any) -> None:
    context = context.subtarget(enable_nrt=True)  # which frees the exception's memory
    api = context.get_python_api(builder)
    gil = api.gil_ensure()
    context.call_conv.raise_error(builder, api, status)
    stash_exception(api, builder)
    api.gil_release(gil)


@primitive(types.none)
def keep_exception(context: Any, builder: Any, kinds: Any, outcome: Any) -> None:
    """`keep_exception(outcome)`: make its exception the one that `take_stashed` gives next."""
    _emit_stashing(context, builder, load_status(context, builder, outcome))


@primitive(types.none)
def keep_thread_state(context: Any, builder: Any, kinds: Any) -> None:
    """Give this thread a lasting Python state, without which `objmode` loses its exceptions."""
    state = emit_c_call(builder, _THREAD_STATE, WORD, [])
    with builder.if_then(cgutils.is_null(builder, state), likely=False):
        api = context.get_python_api(builder)
        api.gil_ensure()
        api.save_thread()


def catching(
    code_of: Callable[[BaseException], int],
) -> Callable[[Callable[..., int]], Callable[..., tuple[int, int]]]:
    """Return a decorator for functions that return an integer, and that allocate nothing.

    The new function returns `(0, result)`, or `(code_of(exception), 0)`. `code_of` may raise.
    """

    def code_of_stashed() -> int:
        return code_of(take_stashed())

    code_of_stashed.__name__ = f"catching.{code_of.__module__}.{code_of.__name__}"
    emit_code = register_callback(code_of_stashed)

    def decorate(function: Callable[..., int]) -> Callable[..., tuple[int, int]]:
        compiled = njit(_nrt=False, forceinline=True, no_cpython_wrapper=True)(function)

        def interpreted(*args: Any) -> tuple[int, int]:
            try:
                return 0, function(*args)
            except BaseException as error:
                return code_of(error), 0

        def result_type(*kinds: Any) -> Any:
            compiled.compile(types.int64(*map(types.unliteral, kinds)))
            return _PAIR

        def emit(context: Any, builder: Any, kinds: Any, *values: Any) -> Any:
            callee = compiled.overloads[tuple(map(types.unliteral, kinds))]
            context.add_linking_libs([callee.library])
            status, result = context.call_internal_no_propagate(
                builder, callee.fndesc, callee.signature, values
            )
            code = cgutils.alloca_once_value(builder, WORD(0))
            with cgutils.if_unlikely(builder, status.is_error):
                _emit_stashing(context, builder, status)
                builder.store(emit_code(context, builder, ()), code)
            return context.make_tuple(builder, _PAIR, [builder.load(code), result])

        return primitive(result_type, interpreted)(emit)

    return decorate
