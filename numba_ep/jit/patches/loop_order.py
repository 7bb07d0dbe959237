"""Nothing is moved into, out of or across a loop that may call us.

Changes: such a loop is not fused with another, no statement changes places with it, and a number
such as `COMM_WORLD.rank` that is read before a loop is not read again inside. Numba allows these
because it takes a call to write nothing but its arguments, whereas a `Wait` or a `Fence` can write
any memory.

For: loops and statements that may reach numba_ep.

Assumes: these three functions decide every such move.
"""

from __future__ import annotations

from typing import Any

from numba.core import types
from numba.parfors import parfor

from numba_ep.jit.patches.contract import replaces
from numba_ep.jit.patches.reach import reaches, type_of


@replaces(parfor, "try_fuse")
def _try_fuse(
    original: Any, equiv_set: Any, parfor1: Any, parfor2: Any, metadata: Any, func_ir: Any,
    typemap: Any,
) -> Any:  # fmt: skip
    if reaches(parfor1) or reaches(parfor2):
        reason = "- fusion failed: a loop may communicate through numba_ep"
        return None, parfor.FusionReport(parfor1.id, parfor2.id, reason)
    return original(equiv_set, parfor1, parfor2, metadata, func_ir, typemap)


@replaces(parfor, "_can_reorder_stmts")
def _can_reorder(
    original: Any, stmt: Any, next_stmt: Any, func_ir: Any, call_table: Any, alias_map: Any,
    arg_aliases: Any,
) -> bool:  # fmt: skip
    allowed = original(stmt, next_stmt, func_ir, call_table, alias_map, arg_aliases)
    return allowed and not reaches(stmt) and not reaches(next_stmt)


@replaces(parfor, "_get_saved_call_nodes")
def _copy_definitions(
    original: Any, fname: Any, saved_globals: Any, saved_getattrs: Any, block_defs: Any,
    rename_dict: Any,
) -> Any:  # fmt: skip
    is_number = fname in saved_getattrs and isinstance(type_of(fname), types.Number | types.Boolean)
    if is_number and reaches(saved_getattrs[fname]):
        return []
    return original(fname, saved_globals, saved_getattrs, block_defs, rename_dict)
