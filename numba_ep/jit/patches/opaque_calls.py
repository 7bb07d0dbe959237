"""A call whose target the compiler cannot see counts as one that may reach numba_ep.

Changes: a function gets `cache.STAMP` if it has an `objmode` block, or calls through a pointer
that is not known to lead to C code or to compiled code without the stamp. So does the call of a
cfunc that draws random numbers, which a sibling that helps would take from its own stream.

For: all functions for the CPU. It matters only to the parallel loops that call them.

Assumes: `lower_call` lowers every call, and these types are all the ways to call what is not
linked in.
"""

from __future__ import annotations

import ctypes
from typing import Any

from llvmlite import binding
from numba.core import ccallback, cpu, ir, ir_utils, lowering, types

from numba_ep.jit import cache, streams
from numba_ep.jit.patches.contract import replaces

_dladdr = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
    ("dladdr", ctypes.pythonapi)
)


def _is_in_shared_object(address: int) -> bool:
    return bool(_dladdr(address, (ctypes.c_void_p * 4)()))


def _constant(code: Any, variable: Any) -> Any:
    """Return the value of a global, a closure's variable or an attribute of one, or else None."""
    definition = ir_utils.guard(ir_utils.get_definition, code, variable)
    if isinstance(definition, ir.Global | ir.FreeVar | ir.Const):
        return definition.value
    if isinstance(definition, ir.Expr) and definition.op == "getattr":
        return getattr(_constant(code, definition.value), definition.attr, None)
    return None


def _is_opaque(lowerer: Any, callee: Any) -> bool:
    kind = lowerer.typeof(callee.name)
    if isinstance(kind, types.ExternalFunction):
        if address := binding.address_of_symbol(kind.symbol):
            return not _is_in_shared_object(address)
        return bool(lowerer.context.codegen()._engine.is_symbol_defined(kind.symbol))
    if isinstance(kind, types.ExternalFunctionPointer):
        value = _constant(lowerer.func_ir, callee)
        return value is None or not _is_in_shared_object(kind.get_pointer(value))
    if isinstance(kind, types.FunctionType):
        value = _constant(lowerer.func_ir, callee)
        if not isinstance(value, ccallback.CFunc) or cache.is_stamped(value._library):
            return True
        return streams.drawn_by(value._library._final_module) != 0
    return isinstance(kind, types.ObjModeDispatcher)


@replaces(lowering.Lower, "lower_call")
def _lower_call(original: Any, self: Any, resty: Any, expr: Any) -> Any:
    is_users = hasattr(self.library, "_reload_init")  # and not a native
    if is_users and isinstance(self.context, cpu.CPUContext) and _is_opaque(self, expr.func):
        self.library._reload_init.add(cache.STAMP)
    return original(self, resty, expr)
