"""Lets native code call users' compiled functions."""

from __future__ import annotations

from typing import Any

from numba.core import types

from numba_ep.jit.primitives import as_word, primitive


def address_function(dispatcher: Any, arity: int) -> Any:
    """Return a function that gives the address of an njit function of words, for `call_native`."""
    words = (types.int64,) * arity
    dispatcher.compile(types.int64(*words))
    compiled = dispatcher.overloads[words]

    def address() -> int:
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)

    def emit(context: Any, builder: Any, kinds: Any) -> Any:
        context.add_linking_libs([compiled.library])
        return as_word(builder, context.declare_function(builder.module, compiled.fndesc))

    return primitive(types.int64, address)(emit)
