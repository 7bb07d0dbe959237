"""`get_thread_id` works in the loops that we run.

Changes: inside one of those, it gives the index of the block of iterations, whichever thread runs
that. Numba's reductions index their partial results with it.

For: code that is compiled or loaded after the import. Outside our loops the answer is Numba's.

Assumes: `_load_threading_functions` registers the layer's functions before any code is linked to
them, and compiled code finds this one by its symbol.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from llvmlite import binding
from numba.core import registry
from numba.np.ufunc import parallel

from numba_ep.jit.patches.contract import replaces
from numba_ep.jit.patches.threads import THREADS
from numba_ep.jit.primitives import c_address

_SYMBOL = "get_thread_id"
_SOURCE = """
define i64 @thread_id() {{
  %get = inttoptr i64 {get_value} to i64 (i64)*
  %block = call i64 %get(i64 {key})
  %is_ours = icmp ne i64 %block, 0
  br i1 %is_ours, label %ours, label %numbas
ours:
  %id = sub i64 %block, 1
  ret i64 %id
numbas:
  %original = inttoptr i64 {original} to i32 ()*
  %narrow = call i32 %original()
  %wide = sext i32 %narrow to i64
  ret i64 %wide
}}
"""
_kept: list[Any] = []
#: The functions that were linked to Numba's own before the import.
_earlier: set[str] = set()


def _adapt(layer: Any) -> None:
    for name in ("num_threads", "parallel_chunksize"):
        for verb in ("get", "set"):
            setattr(THREADS, f"{verb}_{name}", getattr(layer, f"{verb}_{name}"))
    source = _SOURCE.format(
        get_value=c_address("pthread_getspecific"), key=THREADS.block_key,
        original=layer.get_thread_id,
    )  # fmt: skip
    # An engine of its own, as Numba holds a lock here that must not precede the compiler's.
    context = binding.create_context()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(source, context), machine)
    engine.finalize_object()
    address = engine.get_function_address("thread_id")
    _kept.append((context, engine.detach()))  # never freed: threads may use it while Python exits
    binding.add_symbol(_SYMBOL, address)
    parallel._get_thread_id = ctypes.CFUNCTYPE(ctypes.c_int)(address)


@replaces(parallel, "_load_threading_functions")
def _load_layer(original: Any, lib: Any) -> None:
    original(lib)
    _adapt(lib)


def uses_numbas_own(module: Any) -> bool:
    """Tell whether an LLVM module calls earlier code that would not see our thread ids."""
    return any(
        function.name in _earlier and f"@{_SYMBOL}(" in str(function)
        for function in (module.functions if _earlier else ())
    )


if parallel._is_initialized:
    _name = parallel.threading_layer()
    _adapt(sys.modules[f"numba.np.ufunc.{_name if _name == 'workqueue' else f'{_name}pool'}"])
    _earlier.update(registry.cpu_target.target_context.codegen()._engine._defined_symbols)
