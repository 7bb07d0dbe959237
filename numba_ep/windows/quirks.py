"""What the MPI library's windows may be trusted with.

Each limit here stands for a wrong result that a library has given. The runtime's own messages and
kernels do what is left out.
"""

from __future__ import annotations

import os
import re
from typing import Annotated

import numpy as np
from mpi4py import MPI

from numba_ep.jit.native import native
from numba_ep.jit.records import Inline, Int64s, Record, singleton
from numba_ep.kernels.elements import ELEMENTS
from numba_ep.kernels.reductions import OPERATIONS

IS_OPEN_MPI = MPI.get_vendor()[0] == "Open MPI"
#: How many regions a process attaches to one dynamic window. Open MPI takes 32 or 64. Others
#: take any number, but each is checked against all before it.
MOST_ATTACHMENTS = 32 if IS_OPEN_MPI else 1024
#: Open MPI keeps regions as whole pages, and loses track of those that share one.
ATTACHMENT_GRAIN = os.sysconf("SC_PAGE_SIZE") if IS_OPEN_MPI else 1


class _Quirks(Record):
    #: For each element, a bit for each operation that the library's accumulates get right.
    operations: Annotated[Int64s, Inline(256)]
    #: A `Put` up to this size may still be on its way to another machine after the flush.
    hasty_bytes: int


def _trusted_operations(dtype: np.dtype[np.generic]) -> list[str]:
    if dtype.kind not in "iufc" or dtype.char in "egG":
        return []
    names = ["REPLACE", "NO_OP"]
    if dtype.itemsize >= 4 or not IS_OPEN_MPI:  # its vector code saturates small integers
        names += ["SUM", "PROD"]
    if dtype.kind == "i":  # libraries compare unsigned integers as signed ones, and drop NaN
        names += ["MAX", "MIN"]
    if dtype.kind in "iu" and not IS_OPEN_MPI:  # its short ones are wrong
        names += ["LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR"]
    return names


def _may_use_libfabric() -> bool:
    """MPICH and its offspring hand libfabric a small `Put`, and never learn when it has arrived."""
    device = re.search(r"MPICH Device:\s*(\w+):(\w+)", MPI.Get_library_version())
    if IS_OPEN_MPI or (device and device[1] == "ch3"):
        return False
    module = os.environ.get("MPIR_CVAR_CH4_NETMOD") or (device[2] if device else "")
    return module != "ucx"


QUIRKS = singleton(_Quirks, "window_quirks")
QUIRKS.hasty_bytes = 16 << 10 if _may_use_libfabric() else 0
for _element, _dtype in enumerate(ELEMENTS):
    QUIRKS.operations[_element] = sum(1 << OPERATIONS.index(n) for n in _trusted_operations(_dtype))


@native(inline=True)
def library_applies(op: int, element: int) -> bool:
    """Tell whether the library's accumulates may be given an operation on an element."""
    return (QUIRKS.operations[element] >> op) & 1 != 0
