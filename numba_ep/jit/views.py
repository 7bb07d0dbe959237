"""Arrays over native memory, which keep it alive through its meminfo, in Python and compiled."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np
from numba import from_dtype
from numba.core import types
from numba.np.arrayobj import populate_array

from numba_ep.jit.native import native
from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import WORD
from numba_ep.jit.system import add_reference, release_meminfo


@native
def count_references(owner: int, more: bool) -> None:
    """Count one more reference to a meminfo, or one less. 0 is no meminfo."""
    if more:
        add_reference(owner)
    elif owner:
        release_meminfo(owner)


def array_viewer(dtype: np.dtype[Any], *, writable: bool) -> Any:
    """Return a function `(owner, address, length)` that makes a 1-D array of this dtype."""

    def view(owner: int, address: int, length: int) -> np.ndarray[Any, Any]:
        memory = (ctypes.c_char * (length * dtype.itemsize)).from_address(address)
        count_references(owner, True)
        weakref.finalize(memory, count_references, owner, False).atexit = False  # type: ignore[misc]
        return np.frombuffer(memory if writable else memoryview(memory).toreadonly(), dtype)

    def array_type(*args: Any) -> Any:
        return types.Array(from_dtype(dtype), 1, "C", readonly=not writable)

    def emit(context: Any, builder: Any, kinds: Any, owner: Any, address: Any, length: Any) -> Any:
        array, size = context.make_array(array_type())(context, builder), WORD(dtype.itemsize)
        populate_array(
            array, data=builder.inttoptr(address, array.data.type), shape=[length], strides=[size],
            itemsize=size, meminfo=builder.inttoptr(owner, array.meminfo.type),
        )  # fmt: skip
        context.nrt.incref(builder, array_type(), array._getvalue())
        return array._getvalue()

    return primitive(array_type, view)(emit)
