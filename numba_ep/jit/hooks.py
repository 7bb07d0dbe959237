"""Changes to how Numba compiles users' functions. Each applies only to code that uses numba_ep."""

from __future__ import annotations

from typing import Any

from llvmlite import ir as llvm
from numba.core import config, ir, ir_utils, types
from numba.np.ufunc import wrappers
from numba.parfors import parfor_lowering

from numba_ep.jit import cache
from numba_ep.jit.native import Outcome, store_outcome
from numba_ep.jit.primitives import allocate_on_stack
from numba_ep.jit.records import WORD


class Ours:
    """Marks the Numba types of this package."""


def drop_gil_around_call(c: Any) -> None:
    """While unboxing an argument, make the Python wrapper act as if the function had `nogil`."""

    def call(callee: Any, args: Any, **options: Any) -> Any:
        if "noinline" not in options.get("attrs", ()):  # which marks the wrapped function alone
            return llvm.IRBuilder.call(c.builder, callee, args, **options)
        gil = c.pyapi.gil_ensure()  # with nogil=True, the wrapper has let go already
        thread = c.pyapi.save_thread()
        status = llvm.IRBuilder.call(c.builder, callee, args, **options)
        c.pyapi.restore_thread(thread)
        c.pyapi.gil_release(gil)
        return status

    c.builder.call = call


def _is_ours(kind: Any) -> bool:
    return isinstance(kind.type if isinstance(kind, types.Optional) else kind, Ours)


def _keep_store(
    store: Any, args: Any, typemap: Any, code: Any, aliases: Any, escaping: Any
) -> None:
    """Numba drops a store that it sees nobody read, but a window or a persistent send reads it."""
    if not isinstance(escaping, set):  # the lowering of a parallel loop asks only for aliases
        return
    if typemap is None or any(map(_is_ours, typemap.values())):  # before typing, nobody knows
        escaping.add(store.target.name)


ir_utils.alias_analysis_extensions[ir.SetItem] = _keep_store
ir_utils.alias_analysis_extensions[ir.StaticSetItem] = _keep_store


def prefer_concurrent_threads() -> None:
    """Put tbb last among the threading layers: it does not promise to run threads side by side."""
    layers = config.THREADING_LAYER_PRIORITY
    config.THREADING_LAYER_PRIORITY = sorted(layers, key=lambda layer: layer == "tbb")


def watch_parallel_loops(crew_class: Any, begin: Any, enter: Any, leave: Any, end: Any) -> None:
    """Surround each parallel loop whose body calls us with these natives.

    The launching thread calls `begin(crew, chunks)` and `end(crew)`, which may raise. Around each
    chunk its thread calls `enter(crew)` and `leave(crew, outcome, what enter returned)`. The
    exception of a chunk goes only to `leave`, where Numba would lose it.
    """
    launch, run_chunk = parfor_lowering.call_parallel_gufunc, wrappers._GufuncWrapper.gen_loop_body

    def launch_watched(lowerer: Any, body: Any, *args: Any) -> None:
        if cache.STAMP not in body.library._reload_init:
            return launch(lowerer, body, *args)  # type: ignore[no-any-return]
        context, builder = lowerer.context, lowerer.builder
        crew = allocate_on_stack(builder, crew_class)
        for worker_side in (enter, leave):  # load them now, as a chunk has no way to fail
            worker_side.emit_address(context, builder)

        def call(callee: Any, values: Any, **options: Any) -> Any:
            if callee.name.startswith("__gufunc__."):
                begin.emit(context, builder, crew, builder.load(values[1]))
                values = [*values[:3], crew]  # the last word is spare, and reaches every chunk
            return llvm.IRBuilder.call(builder, callee, values, **options)

        builder.call = call
        try:
            launch(lowerer, body, *args)
        finally:
            del builder.call
        end.emit(context, builder, crew)
        return None

    def run_chunk_watched(self: Any, builder: Any, api: Any, function: Any, args: Any) -> Any:
        if not self.is_parfors or cache.STAMP not in self.library._reload_init:
            return run_chunk(self, builder, api, function, args)
        crew, outcome = builder.function.args[3], allocate_on_stack(builder, Outcome)
        outer = enter.emit_loaded(self.context, builder, crew)
        status, _ = self.call_conv.call_function(
            builder, function, self.signature.return_type, self.signature.args, args
        )
        store_outcome(builder, outcome, status, WORD(0))
        leave.emit_loaded(self.context, builder, crew, outcome, outer)
        return status.code, llvm.IntType(1)(0)

    parfor_lowering.call_parallel_gufunc = launch_watched
    wrappers._GufuncWrapper.gen_loop_body = run_chunk_watched
