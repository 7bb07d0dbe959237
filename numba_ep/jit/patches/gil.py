"""Ranks run compiled functions without the GIL.

Changes: the wrapper through which Python calls a nopython function drops the GIL around the call.

For: every caller of a function that takes a communicator, a window or a team. For any other
function, a caller that has an endpoint in a process of several, which is asked at each call.

Assumes: a wrapper with `release_gil` makes one `_GilManager`, after it has unboxed the arguments,
and calls its `emit_cleanup` before it touches Python again.
"""

from __future__ import annotations

from typing import Any

from numba.core import callwrapper, cgutils, types

from numba_ep.jit.patches.contract import replaces, require
from numba_ep.jit.patches.threads import emit_has_siblings


def drop_gil_around_call(c: Any) -> None:
    """While unboxing an argument, make the wrapper drop the GIL for every caller."""
    c.builder.asks_thread = False


@replaces(callwrapper.PyCallWrapper, "build_wrapper")
def _build_wrapper(
    original: Any, self: Any, api: Any, builder: Any, closure: Any, args: Any, kws: Any
) -> None:
    takes_objects = not self.fndesc.native or types.pyobject in self.fndesc.argtypes
    if self.release_gil or takes_objects or self.context.aot_mode:  # which runs without numba_ep
        original(self, api, builder, closure, args, kws)
        return
    self.release_gil = builder.asks_thread = True
    builder.has_gil_manager = False
    original(self, api, builder, closure, args, kws)
    require(builder.has_gil_manager, "a wrapper drops the GIL through a _GilManager")


@replaces(callwrapper._GilManager, "__init__")
def _drop(original: Any, self: Any, builder: Any, api: Any, argman: Any) -> None:
    builder.has_gil_manager, self.saved = True, None
    if not getattr(builder, "asks_thread", False):
        original(self, builder, api, argman)
        return
    self.saved = cgutils.alloca_once_value(builder, api.voidptr(None))
    with builder.if_then(emit_has_siblings(builder)):
        original(self, builder, api, argman)
        builder.store(self.thread_state, self.saved)


@replaces(callwrapper._GilManager, "emit_cleanup")
def _take_back(original: Any, self: Any) -> None:
    if self.saved is None:
        original(self)
        return
    thread = self.builder.load(self.saved)
    with self.builder.if_then(cgutils.is_not_null(self.builder, thread)):
        self.api.restore_thread(thread)
    self.argman.emit_cleanup()
