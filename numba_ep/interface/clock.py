"""`Wtime` and `Wtick` are mpi4py's own. This lets compiled code call them."""

from __future__ import annotations

from typing import Any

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
