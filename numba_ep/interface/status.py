"""`Status` is mpi4py's own class. This gives it its compiled form."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI
from numba.extending import overload

from numba_ep import libmpi
from numba_ep.jit.bridge import DECLINED, Scratch
from numba_ep.jit.cells import CellType, cell_address_function, cell_maker, make_assignable
from numba_ep.jit.cpython import BUILTINS, PyObject
from numba_ep.jit.explanations import explain_attributes_of
from numba_ep.jit.handles import compile_methods, method
from numba_ep.jit.native import native
from numba_ep.jit.records import Int64s, singleton
from numba_ep.jit.shapes import conversion
from numba_ep.libmpi import ERROR, SOURCE, TAG
from numba_ep.p2p import statuses

Status = MPI.Status
BYTE = MPI.BYTE


def _offset_in(status: MPI.Status) -> int:
    return MPI._addressof(status) - id(status)


_OFFSET = _offset_in(Status())
_CLASS = singleton(Int64s, "status_class")
_CLASS[0] = id(Status)


@native(inline=True)
def status_in(status: int, unused: int, scratch: Scratch) -> int:
    """The native form of `status_address`."""
    if status == BUILTINS.none:
        return 0
    return status + _OFFSET if PyObject(status).type == _CLASS[0] else DECLINED


@conversion(status_in)
def _address(status: MPI.Status | None) -> int:
    if status is None:
        return 0
    if not isinstance(status, MPI.Status):
        raise TypeError(f"status must be a Status or None, not {type(status).__name__}")
    return MPI._addressof(status)


status_type = CellType("numba_ep.Status", MPI.Status, _address, libmpi.copy_status)
#: The address of a status, or 0 for None.
status_address = cell_address_function(_address)
_new_status = cell_maker(status_type)


@overload(MPI.Status)
def _construct() -> Any:
    def construct() -> Any:
        status = _new_status()
        statuses.empty_status(status_address(status))
        return status

    return construct


class _CompiledStatus:
    @method
    def Get_source(self) -> int:
        return libmpi.Status(status_address(self)).fields[SOURCE]

    @method
    def Get_tag(self) -> int:
        return libmpi.Status(status_address(self)).fields[TAG]

    @method
    def Get_error(self) -> int:
        return libmpi.Status(status_address(self)).fields[ERROR]

    @method
    def Set_source(self, source: int) -> None:
        libmpi.Status(status_address(self)).fields[SOURCE] = source

    @method
    def Set_tag(self, tag: int) -> None:
        libmpi.Status(status_address(self)).fields[TAG] = tag

    @method
    def Set_error(self, error: int) -> None:
        libmpi.Status(status_address(self)).fields[ERROR] = error

    @method
    def Get_count(self, datatype: Any = BYTE) -> int:
        return statuses.count_in(status_address(self), datatype._word)

    @method
    def Get_elements(self, datatype: Any) -> int:
        return statuses.elements_in(status_address(self), datatype._word)

    @method
    def Set_elements(self, datatype: Any, count: int) -> None:
        statuses.set_elements(status_address(self), datatype._word, count)

    @method
    def Is_cancelled(self) -> bool:
        return statuses.is_cancelled(status_address(self))

    @method
    def Set_cancelled(self, flag: bool) -> None:
        statuses.set_cancelled(status_address(self), flag)

    @property
    @method
    def count(self) -> int:
        return self.Get_count()

    source, tag, error = property(Get_source), property(Get_tag), property(Get_error)
    cancelled = property(Is_cancelled)


compile_methods(status_type, _CompiledStatus)
explain_attributes_of(type(status_type), "Status", (Status,))
make_assignable(source=SOURCE, tag=TAG, error=ERROR)
