"""Gives a class with a `__buffer__` method the buffer protocol, as Python does from 3.12 on."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

#: Where `tp_as_buffer` lies in a type of Python 3.11. It points to `bf_getbuffer`.
_AS_BUFFER_OFFSET = 160
_GetBuffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
_get_buffer = _GetBuffer(("PyObject_GetBuffer", ctypes.pythonapi))


@_GetBuffer
def _forward(exporter: Any, view: int, flags: int) -> int:
    try:
        return _get_buffer(exporter.__buffer__(flags), view, flags)
    except Exception:  # which cannot pass through ctypes, so the caller gets a SystemError
        return -1


def export_buffers(cls: type) -> None:
    """Let `memoryview` and NumPy take the instances of a class, and of its later subclasses."""
    if sys.version_info < (3, 12):
        procedures = ctypes.c_size_t.from_address(id(cls) + _AS_BUFFER_OFFSET).value
        ctypes.c_void_p.from_address(procedures).value = ctypes.cast(
            _forward, ctypes.c_void_p
        ).value
