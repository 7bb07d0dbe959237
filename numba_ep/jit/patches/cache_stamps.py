"""What a function's callees need on loading travels through the cache with the function.

Changes: an entry holds all that its library has gathered in `_reload_init`, and a library that
comes from the cache has it again. So `cache.STAMP` reaches a caller through any depth of cached
helpers and cfuncs, as it does through fresh ones.

For: every cached function of the process.

Assumes: a library inherits `_reload_init` from those that it links, and the loading of an entry
calls each member of its `reload_init`.
"""

from __future__ import annotations

from typing import Any

from numba.core import caching

from numba_ep.jit.patches.contract import replaces


@replaces(caching.CompileResultCacheImpl, "reduce")
def _reduce(original: Any, self: Any, cres: Any) -> Any:
    needed = dict.fromkeys([*(cres.reload_init or ()), *cres.library._reload_init])
    return original(self, cres._replace(reload_init=list(needed)))


@replaces(caching.CompileResultCacheImpl, "rebuild")
def _rebuild(original: Any, self: Any, target_context: Any, payload: Any) -> Any:
    result = original(self, target_context, payload)
    result.library._reload_init.update(result.reload_init or ())
    return result
