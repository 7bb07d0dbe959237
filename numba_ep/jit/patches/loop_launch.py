"""We run the parallel loops that may communicate, and those that endpoints launch.

Changes: where Numba would hand a loop to its threading layer, the code first describes it in a
`Loop` and offers that to one of two natives. An exception in the body of a loop that they take is
stored for them, and raised after the loop, where Numba would lose it.

For: loops with `cache.STAMP`, wherever they are launched. Any other loop, also of a parallel ufunc,
if its thread has an endpoint in a process of several, or is in a loop of ours already. But none
before the process makes a team or has a loop that is seen to call us.

Assumes: a loop is launched by one call of the kernel that `build_gufunc_kernel` made, with the
arguments of a gufunc, of which Numba leaves the last null. The first operand of a `prange` loop is
its schedule, which has a row of first and last indices for each chunk.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, compiler_lock, types
from numba.np.ufunc import parallel, wrappers
from numba.parfors import parfor_lowering

from numba_ep.jit import cache, loans, streams
from numba_ep.jit.native import NATIVES, Outcome, emit_indirect_call, load_status, store_outcome
from numba_ep.jit.patches.contract import replaces, require
from numba_ep.jit.patches.thread_ids import uses_numbas_own
from numba_ep.jit.patches.threads import THREADS, emit_field, emit_has_siblings, emit_has_value
from numba_ep.jit.primitives import allocate_on_stack, as_word
from numba_ep.jit.records import POINTER, WORD, Int64s, PointerType, Record, store_field

_KERNEL = ir.FunctionType(ir.VoidType(), [POINTER] * 4)


class Loop(Record):
    """One launch of a parallel loop."""

    #: A C function `(operands, sizes, steps, outcome)`, which runs `sizes[0]` rows.
    function: int
    operands: Int64s
    sizes: Int64s
    #: The bytes from one row of each operand to the next.
    steps: Int64s
    operand_count: int
    size_count: int
    #: The number of nested indices in a row of the schedule. A ufunc has no schedule, and 0.
    depth: int
    #: Which of `streams.GENERATORS` the body draws from, as bits.
    draws: int
    #: For a `prange` loop that may communicate, as `Borrower.loan`.
    loan: Int64s
    #: Likewise the number of operands that are teams, then their handles.
    teams: Int64s


class Runners:
    """What the layers above provide. Each native takes a `Loop`, and returns whether it ran it."""

    computing: Any
    communicating: Any
    team_type: Any


class _Demand:
    """The runners that compiled loops may call, and whether any loop can be ours yet."""

    runners: set[str] = set()  # noqa: RUF012
    has_begun = False


def _load_runners() -> None:
    # In this order, since the blocks of a loop that communicates offer the loops nested in them.
    for name in ("computing", "communicating"):
        if name in _Demand.runners:
            setattr(THREADS, f"run_{name}", getattr(Runners, name).own_address())
    _Demand.has_begun = True


def take_loops() -> None:
    """Begin to run loops. A program that only imports us never pays for compiling the runners."""
    if not _Demand.has_begun:
        with compiler_lock.global_compiler_lock._lock:  # which the functions below are called under
            _load_runners()


def _demand(runner: str, at_once: bool = False) -> None:
    _Demand.runners.add(runner)
    if at_once or _Demand.has_begun:
        _load_runners()


def load_computing() -> None:
    """Note a loop that only computes. Users' caches name these three, which loading them calls."""
    _demand("computing")


def load_opaque() -> None:
    """Note a loop that could call us only through code that the compiler does not see."""
    _demand("communicating")


def load_communicating() -> None:
    """Note a loop that calls us."""
    _demand("communicating", at_once=True)


class _Kernel(NamedTuple):
    """What is known of a loop when it is compiled."""

    name: str
    function: str
    fields: dict[str, int]
    communicates: bool
    is_ours: bool


#: For each `prange` loop that is being lowered, its kernels.
_launching: list[list[_Kernel]] = []


def _emit_runner(builder: Any, kernel: _Kernel) -> Any:
    return emit_field(builder, "run_communicating" if kernel.communicates else "run_computing")


def _emit_offer(context: Any, builder: Any, kernel: _Kernel, values: Any, **fields: Any) -> Any:
    """Emit the offer of a loop to its runner. Return the runner's status, and whether it ran."""
    function = builder.module.globals.get(kernel.function)
    fields["function"] = function or ir.Function(builder.module, _KERNEL, kernel.function)
    fields |= dict(zip(("operands", "sizes", "steps"), values))
    fields |= {name: WORD(number) for name, number in kernel.fields.items()}
    loop = allocate_on_stack(builder, Loop)
    for name, field in Loop.layout()[0].items():
        word = as_word(builder, fields.get(name, WORD(0)))
        value = builder.inttoptr(word, POINTER) if field.record else word
        store_field(builder, PointerType(Loop), loop, name, value)
    status, ran = emit_indirect_call(context, builder, _emit_runner(builder, kernel), [loop])
    return status, cgutils.is_not_null(builder, ran)


def _emit_is_wanted(builder: Any, kernel: _Kernel) -> Any:
    if kernel.communicates:
        return cgutils.is_not_null(builder, _emit_runner(builder, kernel))
    if not kernel.is_ours:
        return cgutils.false_bit
    return builder.or_(emit_has_siblings(builder), emit_has_value(builder, "block_key"))


def _wrap_ufunc(context: Any, kernel: _Kernel, numbas: Any) -> Any:
    """Return a kernel that offers the loop of a ufunc, and else calls Numba's."""
    library = context.codegen().create_library("numba_ep.ufunc")
    module = library.create_ir_module("numba_ep.ufunc")
    function = ir.Function(module, _KERNEL, f"numba_ep{kernel.name}")
    builder = ir.IRBuilder(function.append_basic_block())
    with builder.if_then(_emit_is_wanted(builder, kernel)):
        status, ran = _emit_offer(context, builder, kernel, function.args)
        with builder.if_then(builder.and_(status.is_ok, ran)):
            builder.ret_void()
    builder.call(ir.Function(module, _KERNEL, kernel.name), function.args)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(numbas.library)
    return numbas._replace(library=library, name=function.name)


@replaces(parallel, "build_gufunc_kernel")
def _build_kernel(
    original: Any, library: Any, ctx: Any, info: Any, sig: Any, inner_ndim: Any
) -> Any:
    numbas = original(library, ctx, info, sig, inner_ndim)
    communicates, module = cache.is_stamped(library), library._final_module
    draws = streams.drawn_by(module)
    if not communicates:
        load = load_computing
    elif any(each.name.removesuffix(".slot") in NATIVES for each in module.global_variables):
        load = load_communicating
    else:
        load, draws = load_opaque, draws | streams.EVERY_GENERATOR
    load()
    numbas.library._reload_init.add(load)
    fields = {
        "operand_count": len(sig.args) + (not isinstance(sig.return_type, types.NoneType)),
        "size_count": inner_ndim + 1,
        "draws": draws,
    }
    kernel = _Kernel(numbas.name, info.name, fields, communicates, not uses_numbas_own(module))
    if not _launching:
        return _wrap_ufunc(ctx, kernel, numbas)
    _launching[-1].append(kernel)
    return numbas


def _emit_table(builder: Any, words: list[Any]) -> Any:
    table = cgutils.pack_array(builder, [WORD(len(words)), *words])
    return cgutils.alloca_once_value(builder, table)


def _emit_holdings(lowerer: Any, operands: list[str]) -> dict[str, Any]:
    """Emit a loop's `loan`, which begins with an outer loop's keeper, and its `teams`."""
    context, builder, typemap = lowerer.context, lowerer.builder, lowerer.fndesc.typemap
    owners = [loans.borrowed_owner.emit(context, builder)]  # type: ignore[attr-defined]
    for name in operands:
        if isinstance(typemap.get(name), types.Array | types.BaseTuple):
            found = context.nrt.get_meminfos(builder, typemap[name], lowerer.loadvar(name))
            owners += [builder.ptrtoint(meminfo, WORD) for _, meminfo in found]
    teams = [lowerer.loadvar(name) for name in operands if typemap.get(name) == Runners.team_type]
    return {"loan": _emit_table(builder, owners), "teams": _emit_table(builder, teams)}


@replaces(parfor_lowering, "call_parallel_gufunc")
def _launch(
    original: Any, lowerer: Any, cres: Any, gu_signature: Any, outer_sig: Any, expr_args: Any,
    expr_arg_types: Any, loop_ranges: Any, redvars: Any, reddict: Any, redarrdict: Any,
    init_block: Any, index_var_typ: Any, races: Any, exp_name_to_tuple_var: Any,
) -> None:  # fmt: skip
    context, builder = lowerer.context, lowerer.builder
    operands = {exp_name_to_tuple_var.get(name, (name,))[0] for name in expr_args[1:]} - races
    outcome = allocate_on_stack(builder, Outcome)
    kernels: list[_Kernel] = []
    launches = []

    def call(callee: Any, values: Any, *others: Any, **options: Any) -> Any:
        if not kernels or callee.name != kernels[0].name:
            return ir.IRBuilder.call(builder, callee, values, *others, **options)
        launches.append(callee)
        is_done = cgutils.alloca_once_value(builder, cgutils.false_bit)
        cgutils.memset(builder, outcome, WORD(Outcome.SIZE), 0)
        with builder.if_then(_emit_is_wanted(builder, kernels[0])):
            fields = {"depth": WORD(len(loop_ranges))}
            if kernels[0].communicates:
                fields |= _emit_holdings(lowerer, sorted(operands))
            status, ran = _emit_offer(context, builder, kernels[0], values, **fields)
            store_outcome(builder, outcome, status, WORD(0))
            builder.store(builder.or_(status.is_error, ran), is_done)
        with builder.if_then(builder.not_(builder.load(is_done))):
            return ir.IRBuilder.call(builder, callee, values)

    builder.call = call
    _launching.append(kernels)
    try:
        original(
            lowerer, cres, gu_signature, outer_sig, expr_args, expr_arg_types, loop_ranges, redvars,
            reddict, redarrdict, init_block, index_var_typ, races, exp_name_to_tuple_var,
        )  # fmt: skip
    finally:
        _launching.pop()
        del builder.call
    require(len(kernels) == len(launches) == 1, "a parallel loop is one call of one kernel")
    # Only now, when Numba has freed the schedule and restored the chunk size.
    status = load_status(context, builder, outcome)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


@replaces(wrappers._GufuncWrapper, "gen_loop_body")
def _run_row(original: Any, self: Any, builder: Any, pyapi: Any, func: Any, args: Any) -> Any:
    if not self.is_parfors:
        return original(self, builder, pyapi, func, args)
    status, _ = self.call_conv.call_function(
        builder, func, self.signature.return_type, self.signature.args, args
    )
    outcome = builder.function.args[3]
    with builder.if_then(status.is_error, likely=False):
        with builder.if_else(cgutils.is_null(builder, outcome)) as (on_numbas_thread, on_ours):
            with on_numbas_thread:
                gil = pyapi.gil_ensure()
                self.call_conv.raise_error(builder, pyapi, status)
                pyapi.gil_release(gil)
            with on_ours:
                store_outcome(builder, outcome, status, WORD(0))
    return status.code, status.is_error
