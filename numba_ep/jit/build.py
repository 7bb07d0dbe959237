"""Compiles native functions, a unit at a time, and loads the object code.

Numba types and lowers each function alone. LLVM then optimises a unit once, which is several
times quicker than `njit`, where each caller optimises all its callees again.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llvmlite import binding
from numba import njit
from numba.core import (
    compiler,
    compiler_lock,
    config,
    funcdesc,
    ir,
    lowering,
    postproc,
    registry,
    rewrites,
    targetconfig,
    typed_passes,
    untyped_passes,
)

F = TypeVar("F", bound=Callable[..., Any])


def _codegen() -> Any:
    return registry.cpu_target.target_context.codegen()


@dataclass
class Lowered:
    """One function as LLVM IR. It stands in for Numba's code library while that is made."""

    text: str = ""
    libraries: list[Any] = field(default_factory=list)
    callees: dict[Any, None] = field(default_factory=dict)

    def create_ir_module(self, name: str) -> Any:
        return _codegen()._create_empty_module(name)

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def add_linking_library(self, library: Any) -> None:
        self.libraries.append(library)


class _Lower(lowering.Lower):
    def emit_environment_object(self) -> None:
        """Native code has no Python constants, so it needs no environment."""


class _ForOtherThreads:
    """A setting that is on, except for the thread that has made this."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __bool__(self) -> bool:
        return threading.get_ident() != self._thread


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold Numba's compiler, with the settings that native code needs whatever the user's are."""
    with compiler_lock.global_compiler_lock:
        saved = config.DISABLE_JIT, config.BOUNDSCHECK
        # Other threads' `@njit` reads the first of these without the lock.
        config.DISABLE_JIT, config.BOUNDSCHECK = saved[0] and _ForOtherThreads(), None
        try:
            yield
        finally:
            config.DISABLE_JIT, config.BOUNDSCHECK = saved


def kernel(function: F) -> F:
    """`njit`, also under `NUMBA_DISABLE_JIT`, where native code still has to call the function."""
    with compiling():
        return njit(function, nogil=True, no_cfunc_wrapper=True)


def _loosen_constants(code: Any) -> None:
    """Let a variable that starts as a global constant change. It saves the slow SSA passes."""
    for block in code.blocks.values():
        for step in list(block.find_insts(ir.Assign)):
            if isinstance(step.value, ir.Global | ir.FreeVar) and not step.target.is_temp:
                constant = block.scope.make_temp(step.loc)
                place = next(i for i, other in enumerate(block.body) if other is step)
                block.body.insert(place, ir.Assign(step.value, constant, step.loc))
                step.value = constant


@functools.cache
def _lower(native: Any) -> Lowered:
    typing, base = registry.cpu_target.typing_context, registry.cpu_target.target_context
    flags = compiler.Flags()
    flags.nrt, flags.error_model = native.raises_with_values, "numpy"
    state = compiler.Compiler(typing, base, None, (), None, flags, {}).state
    context, result = state.targetctx, Lowered()
    context.get_env_manager = lambda *args, **options: None  # raising boxes only integers
    inherited = flags.copy()
    inherited.nrt = True  # kernels take arrays, which Numba compiles only with its runtime
    with targetconfig.ConfigStack().enter(inherited):
        code = state.func_ir = compiler.run_frontend(native.function)
        state.func_id, state.args = code.func_id, native.signature.args
        if native.raises_with_values:
            rewrites.rewrite_registry.apply("before-inference", state)
            untyped_passes.RewriteDynamicRaises().run_pass(state)
        _loosen_constants(code)
        postproc.PostProcessor(code).run()
        kinds, _, calls, _ = typed_passes.type_inference_stage(
            typing, context, code, state.args, native.signature.return_type
        )
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, kinds, native.signature.return_type, calls,
            mangler=lambda *args, **options: native.symbol, inline=native.inline, noalias=False,
            abi_tags=[],
        )  # fmt: skip
        with context.push_code_library(result):
            _Lower(context, result, description, code, metadata={}).lower()
    return result


def compile_unit(exported: list[Any]) -> tuple[list[str], bytes]:
    """Return the symbols that these natives need from other units, and their object code."""
    codegen = _codegen()
    module = binding.parse_assembly(str(codegen._create_empty_module("unit")))
    included, needed, libraries = list(exported), dict[str, None](), {}
    for native in included:  # grows as it goes
        lowered = _lower(native)
        module.link_in(binding.parse_assembly(lowered.text))
        libraries.update(dict.fromkeys(lowered.libraries))
        for callee in lowered.callees:
            if callee.copied and callee not in included:
                included.append(callee)
            elif callee not in included:
                needed[callee.symbol] = None
    for library in libraries:
        module.link_in(library._get_module_for_linking(), preserve=True)
    public = {native.symbol for native in exported}
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in public:
            value.linkage = "internal"
    module.verify()
    passes, pass_builder = codegen._module_pass_manager(opt=3, loop_vectorize=True)
    passes.run(module, pass_builder)
    binding.initialize_native_asmparser()  # for the spin hint
    return list(needed), codegen._tm.emit_object(module)


@functools.cache
def _engine() -> Any:
    context = registry.cpu_target.target_context
    context.refresh()  # starts Numba's runtime, whose symbols the code may use
    return context.codegen()._engine._ee


def load_unit(code: bytes, symbols: list[str]) -> list[int]:
    """Link object code into the process, and return the addresses of `symbols`."""
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return [engine.get_function_address(symbol) for symbol in symbols]
