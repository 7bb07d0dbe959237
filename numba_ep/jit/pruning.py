"""Lets Numba drop its counting of references to a view, such as `a[k]`, that a method is given.

Those two atomic operations are a fifth of a small `Isend`. Numba removes the pair if every way from
one to the other either gets there or is marked as raising an exception. It marks a `raise`
statement, but not the return with a callee's exception, so that is done here.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import imputils, types


def marked_key(key: Any) -> Any:
    """Return the key of the implementation that `register_marked` adds."""
    return __name__, key


def register_marked(key: Any) -> None:
    """Add an implementation that is the one under `key`, with its exceptions marked."""

    @imputils.lower_builtin(marked_key(key), types.VarArg(types.Any))
    def _lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        function = builder.function
        known = len(function.blocks)
        result = context.get_function(key, sig)(builder, args)
        # In a function that is inlined early, the mark would outlive the return that it is for.
        if "alwaysinline" not in function.attributes:
            for block in function.blocks[known:]:
                if isinstance(block.terminator, ir.Ret):
                    _mark(block, context.call_conv._get_excinfo_argument(function))
        return result


def _mark(block: Any, exception: Any) -> None:
    builder = ir.IRBuilder(block)
    builder.position_before(block.terminator)
    # The mark has to be on a store, and LLVM would remove a plain one that changes nothing.
    store = builder.store_atomic(builder.load(exception), exception, "monotonic", 8)
    store.set_metadata("numba_exception_output", builder.module.add_metadata([ir.IntType(1)(1)]))
