"""Turns a function's exception into a number, in Python and in compiled code alike.

Numba's own `except` can neither look at an exception nor raise it again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import cgutils, types

from numba_ep.jit.callbacks import register_callback, stash_exception, take_stashed
from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import WORD

_PAIR = types.UniTuple(types.int64, 2)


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
                counting = context.subtarget(enable_nrt=True)  # which frees the exception's memory
                api = counting.get_python_api(builder)
                gil = api.gil_ensure()
                counting.call_conv.raise_error(builder, api, status)
                stash_exception(api, builder)
                api.gil_release(gil)
                builder.store(emit_code(context, builder, ()), code)
            return context.make_tuple(builder, _PAIR, [builder.load(code), result])

        return primitive(result_type, interpreted)(emit)

    return decorate
