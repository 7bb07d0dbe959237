"""Replaces a method of one of mpi4py's classes, which refuse assignment."""

from __future__ import annotations

import ctypes
import gc
from typing import Any


def replace_method(cls: type, name: str, function: Any) -> None:
    """Do what `setattr(cls, name, function)` does to a class written in Python."""
    gc.get_referents(vars(cls))[0][name] = function
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
