"""The body of a loop that may call us is compiled as an ordinary function is.

Changes: nothing is hoisted out of it, and its arrays are not marked `noalias`. Both assume that no
call writes an array that it was not given, nor reads one after it has returned. The body also gets
`cache.STAMP`, by which `loop_launch` knows it.

For: loops that may reach numba_ep.

Assumes: `_create_gufunc_for_parfor_body` calls `hoist` once, before it compiles anything, and sets
`noalias` only without `has_aliases`.
"""

from __future__ import annotations

from typing import Any

from numba.parfors import parfor_lowering

from numba_ep.jit import cache
from numba_ep.jit.patches.contract import replaces, require
from numba_ep.jit.patches.reach import body_reaches

#: Holds the loop whose call of `hoist` is next, if that is to do nothing.
_unhoisted: list[Any] = []


@replaces(parfor_lowering, "_create_gufunc_for_parfor_body")
def _compile_body(
    original: Any, lowerer: Any, parfor: Any, typemap: Any, typingctx: Any, targetctx: Any,
    flags: Any, locals: Any, has_aliases: Any, index_var_typ: Any, races: Any,
) -> Any:  # fmt: skip
    before = lowerer, parfor, typemap, typingctx, targetctx, flags, locals
    if not body_reaches(parfor):
        return original(*before, has_aliases, index_var_typ, races)
    _unhoisted.append(parfor)
    try:
        body, *others = original(*before, True, index_var_typ, races)
        require(not _unhoisted, "a loop's body goes through parfor_lowering.hoist")
    finally:
        _unhoisted.clear()
    require(not body.fndesc.noalias, "a loop with aliases is not marked noalias")
    body.library._reload_init.add(cache.STAMP)
    return body, *others


@replaces(parfor_lowering, "hoist")
def _hoist(
    original: Any, parfor_params: Any, loop_body: Any, typemap: Any, wrapped_blocks: Any
) -> Any:
    if not _unhoisted:
        return original(parfor_params, loop_body, typemap, wrapped_blocks)
    _unhoisted.clear()
    return [], []
