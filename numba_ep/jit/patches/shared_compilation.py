"""The ranks' copies of a function share one compilation, but never each other's frozen globals.

Changes: a function takes over the code of another whose source, options and frozen values are equal
to its own. The key of a cached function covers its frozen values. Numba's serial numbers in symbols
start at random, as code that different processes cached may now meet in one.

For: programs under the launcher, which calls `key_caches`, and `share` if it has several endpoints.

Assumes: a dispatcher compiles through `_FunctionCompiler.compile`, under the compiler's lock; a
`CompileResult` can have further entry points; code depends on a dispatcher or a named tuple only
through what it contains; `Cache._index_key` is the whole key of an entry.
"""

from __future__ import annotations

import copy
import itertools
import secrets
import weakref
from collections.abc import Callable
from typing import Any

from numba.core import bytecode, caching, dispatcher, sigutils, targetconfig

from numba_ep.jit.frozen import Frozen, is_anonymous, is_neutral
from numba_ep.jit.patches.contract import replaces, require

_SERIAL_BITS = 48
#: The compilers that have a result, by its key. One lasts as long as its function.
_makers: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
#: What each Python function had frozen whenever it was compiled or loaded.
_digests: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def _describe(function: Any, args: Any) -> tuple[Frozen, tuple[str, ...]]:
    """Return what a function freezes now, and what else its callees froze when they compiled."""
    frozen, earlier = Frozen(function, args), set()
    for callee in {each.py_func for each in frozen.callees}:
        if digests := _digests.get(callee):
            earlier |= digests - {Frozen(callee).digest}
    _digests.setdefault(function, set()).add(frozen.digest)
    return frozen, tuple(sorted(earlier))


def _results(compiler: Any) -> dict[Any, tuple[Frozen, Any]]:
    return vars(compiler).setdefault("_shared_results", {})


def key_caches(rank: Callable[[], int]) -> None:
    """Make frozen values part of each cache key, and the calling `rank` for those that hide."""
    require(hasattr(bytecode.FunctionIdentity, "_unique_ids"), "symbols are numbered in one place")
    bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(_SERIAL_BITS))

    @replaces(caching.Cache, "_index_key")
    def _index_key(original: Any, self: Any, sig: Any, codegen: Any) -> Any:
        key = original(self, sig, codegen)
        if is_neutral(self._py_func.__module__):
            return key
        frozen, earlier = _describe(self._py_func, sigutils.normalize_signature(sig)[0])
        is_own = frozen.is_partial or frozen.runs_python or frozen.classes
        return *key, frozen.digest, earlier, rank() if is_own else None


def _taken_over(result: Any, args: Any) -> Any:
    """Return a result for these arguments, whose entry point can be retired without harm."""
    context, library, entry = result.target_context, result.library, None
    description = copy.copy(result.fndesc)
    own = dict(zip(result.signature.args, args))
    description.argtypes = tuple(own.get(kind, kind) for kind in description.argtypes)
    if result.entry_point is not None:  # a cfunc has none
        entry = context.get_executable(library, description, result.environment)
        context.insert_user_function(entry, description, [library])
    return result._replace(
        entry_point=entry, fndesc=description, signature=result.signature.replace(args=args),
        metadata={**result.metadata, "timers": {}},
    )  # fmt: skip


def _made_before(key: Any, frozen: Frozen) -> Any:
    """Return another function's result, unless it would return that rank's classes or functions."""
    if maker := _makers.get(key):
        theirs, result = _results(maker)[key]
        is_same = (theirs.callees, theirs.classes) == (frozen.callees, frozen.classes)
        if is_same or is_anonymous(result.signature.return_type):
            return result
    return None


def share() -> None:
    """From now on, compile equal functions once."""

    @replaces(dispatcher._FunctionCompiler, "compile")
    def _compile(original: Any, self: Any, args: Any, return_type: Any) -> Any:
        if is_neutral(self.py_func.__module__):
            return original(self, args, return_type)
        frozen, earlier = _describe(self.py_func, args)
        options = repr((sorted(self.targetoptions.items()), self.locals))
        how = type(self), options, self.pipeline_class, self.targetdescr, return_type
        key = frozen.key, earlier, how, _inherited_flags()
        if made := _made_before(key, frozen):
            return _taken_over(made, tuple(args))
        result = original(self, args, return_type)
        if not (frozen.runs_python or result.objectmode or result.lifted):
            _results(self)[key], _makers[key] = (frozen, result), self
        return result


def _inherited_flags() -> str:
    """Return the options of the caller that is being compiled, some of which a callee inherits."""
    flags = targetconfig.ConfigStack.top_or_none()
    return flags.get_mangle_string() if flags else ""
