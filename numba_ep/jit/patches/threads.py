"""What patched code reads when it runs, to learn which kind of thread it is on. It is no patch."""

from __future__ import annotations

import ctypes
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from numba_ep.jit.primitives import c_symbol, emit_c_call
from numba_ep.jit.records import WORD, PointerType, Record, load_field, singleton, symbol_address
from numba_ep.jit.system import new_thread_key

_GET_VALUE = c_symbol("pthread_getspecific", ctypes.pythonapi)


class Threads(Record):
    """The layers above fill it in."""

    #: Whether the process has more than one endpoint.
    several: int
    #: The key under which each thread keeps its current endpoint.
    current_key: int
    #: The key under which a thread that is in one of our loops keeps its thread id plus 1.
    block_key: int
    #: The natives that run a `Loop` that only computes, and one that may communicate.
    run_computing: int
    run_communicating: int
    #: The functions of Numba's threading layer, once that is loaded.
    get_num_threads: int
    set_num_threads: int
    get_parallel_chunksize: int
    set_parallel_chunksize: int


THREADS = singleton(Threads, "threads")
THREADS.block_key = new_thread_key()


def emit_field(builder: ir.IRBuilder, name: str) -> Any:
    """Emit a field of `THREADS`."""
    address = symbol_address(builder, THREADS.__dict__["symbol"])
    return load_field(builder, PointerType(Threads), address, name)


def emit_has_value(builder: ir.IRBuilder, key: str) -> Any:
    """Emit whether this thread keeps something under one of the keys of `THREADS`."""
    value = emit_c_call(builder, _GET_VALUE, WORD, [emit_field(builder, key)])
    return cgutils.is_not_null(builder, value)


def emit_has_siblings(builder: ir.IRBuilder) -> Any:
    """Emit whether this thread has an endpoint, in a process that has several."""
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with builder.if_then(cgutils.is_not_null(builder, emit_field(builder, "several"))):
        builder.store(emit_has_value(builder, "current_key"), answer)
    return builder.load(answer)
