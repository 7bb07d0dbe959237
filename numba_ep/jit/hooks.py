"""Changes to how Numba compiles users' functions. Each applies only to code that uses numba_ep."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

from llvmlite import ir as llvm
from numba.core import cgutils, ir, ir_utils, types
from numba.np.ufunc import wrappers
from numba.parfors import parfor_lowering

from numba_ep.jit import cache, loans
from numba_ep.jit.callbacks import stash_exception
from numba_ep.jit.native import load_status, store_outcome
from numba_ep.jit.primitives import allocate_on_stack, c_symbol, emit_c_call, primitive
from numba_ep.jit.records import WORD

_THREAD_STATE = c_symbol("PyGILState_GetThisThreadState", ctypes.pythonapi)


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


@primitive(types.none)
def keep_thread_state(context: Any, builder: Any, kinds: Any) -> None:
    """Give this thread a lasting Python state, without which `objmode` loses its exceptions."""
    state = emit_c_call(builder, _THREAD_STATE, WORD, [])
    with builder.if_then(cgutils.is_null(builder, state), likely=False):
        api = context.get_python_api(builder)
        api.gil_ensure()
        api.save_thread()


@primitive(types.none)
def keep_exception(context: Any, builder: Any, kinds: Any, outcome: Any) -> None:
    """`keep_exception(outcome)`: make its exception the one that `take_stashed` gives next."""
    context = context.subtarget(enable_nrt=True)  # so that the exception's memory is freed
    api = context.get_python_api(builder)
    gil = api.gil_ensure()
    context.call_conv.raise_error(builder, api, load_status(context, builder, outcome))
    stash_exception(api, builder)
    api.gil_release(gil)


class LoopWatch(NamedTuple):
    """The records and the natives that surround a parallel loop."""

    crew_class: Any
    #: An `Outcome` and more, for each chunk.
    shift_class: Any
    #: The launching thread calls `begin(crew, chunks, threads, first index, last index)`, then
    #: `enlist(crew, word)` for each operand of the type `team`, and at last `end(crew)`.
    begin: Any
    team: Any
    enlist: Any
    end: Any
    #: A chunk's thread calls `enter(shift, crew)` and `leave(shift)`. The exception of a chunk
    #: goes only to `leave`, where Numba would lose it.
    enter: Any
    leave: Any


def _emit_loan(lowerer: Any, operands: list[str], tuples: dict[str, Any]) -> Any:
    """Emit the address of a `Borrower.loan`: the loop's meminfos, and an outer loop's keeper."""
    context, builder, typemap = lowerer.context, lowerer.builder, lowerer.fndesc.typemap
    words = [loans.borrowed_owner.emit(context, builder)]  # type: ignore[attr-defined]
    for name in dict.fromkeys(tuples.get(name, (name,))[0] for name in operands[1:]):
        if isinstance(typemap.get(name), types.Array | types.BaseTuple):
            found = context.nrt.get_meminfos(builder, typemap[name], lowerer.loadvar(name))
            words += [builder.ptrtoint(meminfo, WORD) for _, meminfo in found]
    table = cgutils.pack_array(builder, [WORD(len(words)), *words])
    return builder.ptrtoint(cgutils.alloca_once_value(builder, table), WORD)


def _loan_of(builder: Any, watch: LoopWatch, crew: Any) -> Any:
    """Emit the place of the loan's address, which follows the crew."""
    return builder.bitcast(builder.gep(crew, [WORD(watch.crew_class.SIZE)]), WORD.as_pointer())


def watch_parallel_loops(watch: LoopWatch) -> None:
    """Surround each parallel loop whose body calls us, or has an operand of ours."""
    launch, run_chunk = parfor_lowering.call_parallel_gufunc, wrappers._GufuncWrapper.gen_loop_body
    borrowing: Any = loans.begin_borrowing, loans.end_borrowing

    def launch_watched(lowerer: Any, body: Any, shapes: Any, sig: Any, *args: Any) -> None:
        teams = [name for name in args[0] if lowerer.fndesc.typemap.get(name) == watch.team]
        body.library._ensure_finalized()  # which gathers the stamps of what it calls
        if any(map(_is_ours, sig.args)):
            body.library._reload_init.add(cache.STAMP)
        if cache.STAMP not in body.library._reload_init:
            return launch(lowerer, body, shapes, sig, *args)
        context, builder = lowerer.context, lowerer.builder
        crew = allocate_on_stack(builder, watch.crew_class, 2)
        builder.store(_emit_loan(lowerer, args[0], args[-1]), _loan_of(builder, watch, crew))
        for worker_side in (watch.enter, watch.leave, *borrowing):  # a chunk has no way to fail
            worker_side.emit_address(context, builder)  # so load them now
        sizes: list[Any] = []

        def call(callee: Any, values: Any, **options: Any) -> Any:
            if callee.name == "get_sched_size":
                threads, _, first, last = values
                sizes[:] = threads, builder.load(first), builder.load(last)
            if callee.name.startswith(".kernel."):
                watch.begin.emit(context, builder, crew, builder.load(values[1]), *sizes)
                for name in teams:
                    watch.enlist.emit(context, builder, crew, lowerer.loadvar(name))
                values = [*values[:3], crew]  # the last word is spare, and reaches every chunk
            return llvm.IRBuilder.call(builder, callee, values, **options)

        builder.call = call
        try:
            launch(lowerer, body, shapes, sig, *args)
        finally:
            del builder.call
        watch.end.emit(context, builder, crew)
        return None

    def run_chunk_watched(self: Any, builder: Any, api: Any, function: Any, args: Any) -> Any:
        if not self.is_parfors or cache.STAMP not in self.library._reload_init:
            return run_chunk(self, builder, api, function, args)
        crew, shift = builder.function.args[3], allocate_on_stack(builder, watch.shift_class)
        borrower = allocate_on_stack(builder, loans.Borrower)
        loan = builder.load(_loan_of(builder, watch, crew))
        borrowing[0].emit_loaded(self.context, builder, borrower, loan)
        watch.enter.emit_loaded(self.context, builder, shift, crew)
        status, _ = self.call_conv.call_function(
            builder, function, self.signature.return_type, self.signature.args, args
        )
        store_outcome(builder, shift, status, WORD(0))
        watch.leave.emit_loaded(self.context, builder, shift)
        borrowing[1].emit_loaded(self.context, builder, borrower)
        return status.code, cgutils.false_bit  # the other chunks of this thread are counted too

    parfor_lowering.call_parallel_gufunc = launch_watched
    wrappers._GufuncWrapper.gen_loop_body = run_chunk_watched
