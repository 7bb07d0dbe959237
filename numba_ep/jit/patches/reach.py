"""Tells the other patches whether a statement or a loop may reach numba_ep.

A statement does if it has one of our types, or if its code would link in a library that carries
`cache.STAMP`. To find that out, it is lowered into a module that is thrown away. That sees through
every kind of callee that Numba has or will have, to any depth, with no list of them here.

Changes: notes which compilation each pass belongs to, as Numba's helpers are not told.

For: all functions. Only those with parallel loops or dead stores are ever examined.

Assumes: every pass runs through `_runPass`, under the compiler's lock; a typed statement can be
lowered alone; a callee is linked through `add_linking_library`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from numba.core import compiler_lock, compiler_machinery, funcdesc, ir, lowering, types
from numba.parfors.parfor import Parfor

from numba_ep.jit import cache
from numba_ep.jit.patches.contract import replaces

_BUILT_IN = (
    types.Number, types.Boolean, types.NoneType, types.Array, types.SliceType, types.DTypeSpec,
    types.RangeType, types.RangeIteratorType, types.Pair, types.Module, types.Function,
    types.StringLiteral,
)  # fmt: skip
_LIBRARIES = ("builtins", "math", "cmath", "numpy", "numba", "operator", "_operator", "random")
_CALLING = (
    "call", "getattr", "getitem", "static_getitem", "binop", "inplace_binop", "unary", "getiter",
    "iternext", "exhaust_iter",
)  # fmt: skip
#: The state of each compilation that is under way, the innermost last.
_states: list[Any] = []
_trial_numbers = itertools.count()


class Ours:
    """Marks the Numba types of this package."""


@replaces(compiler_machinery.PassManager, "_runPass")
def _run_pass(original: Any, self: Any, index: Any, pss: Any, internal_state: Any) -> Any:
    with compiler_lock.global_compiler_lock._lock:  # not the outer one, which events would time
        _states.append(internal_state)
        try:
            return original(self, index, pss, internal_state)
        finally:
            _states.pop()


class _Links:
    """Stands in for a code library, and keeps only what it would inherit."""

    def __init__(self, codegen: Any) -> None:
        self.codegen, self._reload_init = codegen, set[Any]()
        self.create_ir_module = codegen._create_empty_module

    def add_linking_library(self, library: Any) -> None:
        if cache.is_stamped(library):
            self._reload_init.add(cache.STAMP)

    def add_ir_module(self, module: Any) -> None:
        pass


class _Trial(lowering.Lower):
    """Lowers single statements, whose operands are undefined."""

    _disable_sroa_like_opt = True

    def _find_singly_assigned_variable(self) -> None:
        self._singly_assigned_vars, self._blk_local_varmap = set[str](), dict[str, Any]()


def _links_stamp(state: Any, statement: Any) -> bool:
    name, links = f"trial{next(_trial_numbers)}", _Links(state.targetctx.codegen())
    description = funcdesc.PythonFunctionDescriptor(
        True, __name__, name, name, "", state.typemap, types.none, state.calltypes, (), (),
        argtypes=(),
    )  # fmt: skip
    with state.targetctx.push_code_library(links):
        trial = _Trial(state.targetctx, links, description, state.func_ir, metadata={})
        trial.loc = statement.loc
        trial.emit_environment_object()
        trial.setup_function(description)
        trial.pre_lower()
        for variable in statement.list_vars():
            trial._alloca_var(variable.name, state.typemap[variable.name])
        trial.lower_inst(statement)
    return cache.STAMP in links._reload_init


def _is_built_in(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(_is_built_in, kind))
    if isinstance(kind, types.Function):
        key = kind.typing_key
        module = getattr(key, "__module__", None) or type(key).__module__
        return module.partition(".")[0] in _LIBRARIES and not hasattr(key, "_dispatcher")
    return isinstance(kind, _BUILT_IN) and kind.is_internal


def _examine(state: Any, statement: Any) -> bool:
    kinds = [state.typemap.get(variable.name) for variable in statement.list_vars()]
    if any(isinstance(kind, Ours | types.RecursiveCall) for kind in kinds):
        return True
    operation = getattr(getattr(statement, "value", None), "op", None)
    if isinstance(statement, ir.Assign):
        if operation not in _CALLING:
            return False
        if operation == "getattr" and isinstance(type_of(statement.target.name), types.Callable):
            return False  # the call of the method decides
    elif not isinstance(statement, ir.SetItem | ir.StaticSetItem | ir.SetAttr | ir.DelItem):
        return False
    # An array can be given attributes by others. Numba's analysis leaves unused `shape`s of tuples,
    # which cannot be lowered.
    is_extensible = operation == "getattr" and statement.value.attr != "shape"
    if not is_extensible and all(map(_is_built_in, kinds)):
        return False
    try:
        return _links_stamp(state, statement)
    except Exception:  # it cannot be lowered alone, so nothing is known
        return True


def statements(blocks: Iterable[Any]) -> Iterator[Any]:
    """Yield the statements of blocks, with those of a parallel loop in the loop's place."""
    for block in blocks:
        for statement in block.body:
            if isinstance(statement, Parfor):
                yield from statements([statement.init_block, *statement.loop_body.values()])
            else:
                yield statement


def reaches(statement: Any) -> bool:
    """Tell whether a statement or a loop of the function that is being compiled may call us."""
    if isinstance(statement, Parfor):
        return any(map(reaches, statements([statement.init_block, *statement.loop_body.values()])))
    state = _states[-1]
    known = state.setdefault("reaching_numba_ep", {})
    if id(statement) not in known:
        known[id(statement)] = statement, _examine(state, statement)  # which keeps the id its own
    return known[id(statement)][1]


def body_reaches(loop: Any) -> bool:
    """As `reaches`, without what runs before the first iteration."""
    return any(map(reaches, statements(loop.loop_body.values())))


def function_reaches(code: Any) -> bool:
    """Tell whether anything in a function's IR may call us. Before typing, nobody knows."""
    if not _states or _states[-1].func_ir is not code or _states[-1].calltypes is None:
        return True
    return any(map(reaches, statements(code.blocks.values())))


def type_of(name: str) -> Any:
    """Return the type of a variable of the function that is being compiled."""
    return _states[-1].typemap[name]
