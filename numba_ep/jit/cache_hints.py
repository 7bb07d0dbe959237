"""Telling the processor what to keep in its caches, and what to store past them."""

from __future__ import annotations

import platform
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import POINTER, WORD

_LINE = ir.VectorType(WORD, 8).as_pointer()
_INT = ir.IntType(32)


@primitive(types.none)
def prefetch(context: Any, builder: Any, kinds: Any, address: Any) -> None:
    """Ask for the cache line of any address, ahead of a load."""
    kind = ir.FunctionType(ir.VoidType(), [POINTER, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    to_read, into_every_cache, is_data = _INT(0), _INT(3), _INT(1)
    builder.call(function, [builder.inttoptr(address, POINTER), to_read, into_every_cache, is_data])


@primitive(types.none)
def stream_line(context: Any, builder: Any, kinds: Any, target: Any, source: Any) -> None:
    """`stream_line(target, source)`: copy 64 bytes to an address that is a multiple of 64."""
    line = builder.load(builder.inttoptr(source, _LINE), align=1)
    store = builder.store(line, builder.inttoptr(target, _LINE), align=64)
    store.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))


@primitive(types.none)
def finish_stores(context: Any, builder: Any, kinds: Any) -> None:
    """Wait for all earlier stores. On x86, a release alone does not order those that stream."""
    if platform.machine() == "x86_64":
        builder.asm(ir.FunctionType(ir.VoidType(), []), "mfence", "~{memory}", [], side_effect=True)
    else:
        builder.fence("seq_cst")
