"""Numba keeps the stores that only a window or a persistent request reads, and `team[i]`.

Changes: an array that is stored into counts as visible outside the function, so that its stores
are neither removed nor forwarded to later loads. An indexing that calls us is kept even if its
result is not used, since `team[i]` makes an endpoint current.

For: functions that may reach numba_ep, and before typing, when nobody knows, all functions. The
temporary arrays of Numba's own loops, which no call is given, are still removed.

Assumes: dead code removal keeps every store into a member of `arg_aliases`, and every assignment
to a member of `lives`.
"""

from __future__ import annotations

from typing import Any

from numba.core import ir, ir_utils, types
from numba.parfors.parfor import Parfor

from numba_ep.jit.patches.contract import extends
from numba_ep.jit.patches.reach import function_reaches, reaches, statements

_SIZES = ("shape", "size", "ndim", "dtype")


def _stored_array(statement: Any) -> Any:
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return statement.target
    if isinstance(statement, ir.Assign) and getattr(statement.value, "op", "") == "inplace_binop":
        return statement.value.lhs
    return None


def _temporaries(code: Any, typemap: Any) -> set[str]:
    """Return the arrays that Numba made for its loops, and that are only ever indexed."""
    loops = [loop for block in code.blocks.values() for loop in block.find_insts(Parfor)]
    made = {
        id(statement): statement.target.name
        for loop in loops
        for statement in loop.init_block.find_insts(ir.Assign)
        if getattr(statement.value, "op", "") == "call"
    }
    private = set(made.values())
    for statement in statements(code.blocks.values()):
        used = [variable.name for variable in statement.list_vars()]
        value = getattr(statement, "value", None)
        if isinstance(statement, ir.SetItem | ir.StaticSetItem) or id(statement) in made:
            used.remove(statement.target.name)
        elif isinstance(statement, ir.Assign) and isinstance(value, ir.Expr):
            is_item = isinstance(typemap.get(statement.target.name), types.Number | types.Boolean)
            reads_item = value.op in ("getitem", "static_getitem") and is_item
            if reads_item or (value.op == "getattr" and value.attr in _SIZES):
                used.remove(value.value.name)
        private.difference_update(used)
    return private


class _Visible(set[str]):
    """The arrays of a function whose stores must stay, found once for each analysis of aliases."""

    analysis: Any = None

    def find(self, code: Any, typemap: Any, analysis: Any) -> None:
        if analysis is self.analysis:
            return
        may_reach = typemap is None or function_reaches(code)  # which may compile others
        self.clear()
        if may_reach:
            stored = filter(None, map(_stored_array, statements(code.blocks.values())))
            names = {array.name for array in stored}
            self.update(name for name in names if not ir_utils.is_immutable_type(name, typemap))
            self.difference_update(_temporaries(code, typemap) if typemap else ())
        self.analysis = analysis


_visible = _Visible()


@extends(ir_utils, "alias_analysis_extensions", ir.SetItem, ir.StaticSetItem, ir.Assign)
def _keep_store(
    statement: Any, args: Any, typemap: Any, code: Any, aliases: Any, escaping: Any
) -> None:
    array = _stored_array(statement)
    if array is not None and isinstance(escaping, set):  # lowering asks only for the aliases
        _visible.find(code, typemap, escaping)
        if array.name in _visible:
            escaping.add(array.name)


@extends(ir_utils, "remove_dead_extensions", ir.Assign)
def _keep_indexing(
    statement: Any, lives: Any, lives_and_aliases: Any, escaping: Any, aliases: Any, code: Any,
    typemap: Any,
) -> Any:  # fmt: skip
    is_indexing = getattr(statement.value, "op", "") in ("getitem", "static_getitem")
    if is_indexing and statement.target.name not in lives:
        if typemap is None or (function_reaches(code) and reaches(statement)):
            lives.add(statement.target.name)
    return statement
