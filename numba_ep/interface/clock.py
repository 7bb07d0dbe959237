"""`Wtime`, `Wtick` and `Get_processor_name` are mpi4py's own. This lets compiled code call them."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI
from numba import types
from numba.extending import overload

from numba_ep import libmpi


def _compile(name: str) -> None:
    function = types.ExternalFunction(libmpi.symbol(name), types.float64())

    @overload(getattr(MPI, name))
    def _call() -> Any:
        return lambda: function()


_compile("Wtime")
_compile("Wtick")
_get_name = libmpi.function("Get_processor_name")


@overload(MPI.Get_processor_name)
def _compile_processor_name() -> Any:
    def processor_name() -> str:
        text, length = np.zeros(MPI.MAX_PROCESSOR_NAME, np.uint8), np.zeros(1, np.int32)
        _get_name(text.ctypes.data, length.ctypes.data)
        return "".join([chr(byte) for byte in text[: length[0]]])

    return processor_name
