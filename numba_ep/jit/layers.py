"""Makes each of Numba's threading layers fit for endpoints, at the moment that Numba loads it."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from llvmlite import binding
from numba.core import config
from numba.np.ufunc import parallel

#: Takes the place of workqueue's `parallel_for`, which aborts the process if it is in use. A loop
#: that finds the pool taken runs on the thread that called it.
_ONE_LOOP_AT_A_TIME = """
@taken = internal global i32 0
define void @guarded(ptr %loop, ptr %args, ptr %sizes, ptr %steps, ptr %data,
                     i64 %dimensions, i64 %arrays, i64 %threads) {{
  %was = atomicrmw xchg ptr @taken, i32 1 acquire
  %busy = icmp ne i32 %was, 0
  br i1 %busy, label %alone, label %pool
alone:
  call void %loop(ptr %args, ptr %sizes, ptr %steps, ptr %data)
  ret void
pool:
  %original = inttoptr i64 {address} to ptr
  call void %original(ptr %loop, ptr %args, ptr %sizes, ptr %steps, ptr %data,
                      i64 %dimensions, i64 %arrays, i64 %threads)
  store atomic i32 0, ptr @taken release, align 4
  ret void
}}
"""
_TBB_CONTROL = "_ZN3tbb6detail2r16createERNS0_2d114global_controlE"
_kept: list[Any] = []


def _guard_workqueue(layer: Any) -> None:
    # An engine of its own, as Numba holds a lock here that must not precede the compiler's.
    context = binding.create_context()
    module = binding.parse_assembly(_ONE_LOOP_AT_A_TIME.format(address=layer.parallel_for), context)
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    binding.add_symbol("numba_parallel_for", engine.get_function_address("guarded"))
    _kept.append((context, engine.detach()))  # never freed: threads may use it while Python exits


def _widen_tbb() -> None:
    """Let tbb have as many threads as Numba reports. By itself it stops at the number of cores."""
    create = getattr(ctypes.CDLL("libtbb.so.12"), _TBB_CONTROL, None)
    if create and len(os.sched_getaffinity(0)) < config.NUMBA_NUM_THREADS:
        control = (ctypes.c_size_t * 3)(config.NUMBA_NUM_THREADS)  # of max_allowed_parallelism
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(control))  # tbb reads it until the very end
        create(control)


def _adapt(layer: Any) -> None:
    if layer.__name__.endswith("workqueue"):
        _guard_workqueue(layer)
    elif layer.__name__.endswith("tbbpool"):
        _widen_tbb()


def adapt_threading_layers() -> None:
    """Adapt the layer now or when it is loaded, and put tbb last: it promises no concurrency."""
    if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
        layers = config.THREADING_LAYER_PRIORITY
        config.THREADING_LAYER_PRIORITY = sorted(layers, key=lambda layer: layer == "tbb")
    if parallel._is_initialized:
        name = parallel._threading_layer
        _adapt(sys.modules[f"numba.np.ufunc.{name if name == 'workqueue' else f'{name}pool'}"])
        return
    load = parallel._load_threading_functions

    def load_adapted(layer: Any) -> None:
        load(layer)
        _adapt(layer)

    parallel._load_threading_functions = load_adapted
