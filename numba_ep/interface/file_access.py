"""The reads and writes of `File`."""

from __future__ import annotations

from typing import Any

from numba_ep.files.access import access_file
from numba_ep.files.state import AT_OFFSET, BEGINS, COLLECTIVE, ENDS, ORDERED, SHARED, WRITES
from numba_ep.interface.request import Request
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.handles import Handle, method, wrap
from numba_ep.passthrough.functions import declare
from numba_ep.state.requests import HELD


def _declare(name: str, options: int) -> int:
    return declare(name, options, f"File_{name.lower()}")


def _declare_split(name: str, options: int) -> tuple[int, int]:
    return _declare(f"{name}_begin", options | BEGINS), _declare(f"{name}_end", options | ENDS)


_READ = _declare("Read", 0)
_IREAD = _declare("Iread", HELD)
_READ_AT = _declare("Read_at", AT_OFFSET)
_IREAD_AT = _declare("Iread_at", AT_OFFSET | HELD)
_READ_SHARED = _declare("Read_shared", SHARED)
_IREAD_SHARED = _declare("Iread_shared", SHARED | HELD)
_READ_ALL = _declare("Read_all", COLLECTIVE)
_IREAD_ALL = _declare("Iread_all", COLLECTIVE | HELD)
_READ_ALL_BEGIN, _READ_ALL_END = _declare_split("Read_all", COLLECTIVE)
_READ_AT_ALL = _declare("Read_at_all", AT_OFFSET | COLLECTIVE)
_IREAD_AT_ALL = _declare("Iread_at_all", AT_OFFSET | COLLECTIVE | HELD)
_READ_AT_ALL_BEGIN, _READ_AT_ALL_END = _declare_split("Read_at_all", AT_OFFSET | COLLECTIVE)
_READ_ORDERED = _declare("Read_ordered", ORDERED | COLLECTIVE)
_READ_ORDERED_BEGIN, _READ_ORDERED_END = _declare_split("Read_ordered", ORDERED | COLLECTIVE)
_WRITE = _declare("Write", WRITES)
_IWRITE = _declare("Iwrite", WRITES | HELD)
_WRITE_AT = _declare("Write_at", WRITES | AT_OFFSET)
_IWRITE_AT = _declare("Iwrite_at", WRITES | AT_OFFSET | HELD)
_WRITE_SHARED = _declare("Write_shared", WRITES | SHARED)
_IWRITE_SHARED = _declare("Iwrite_shared", WRITES | SHARED | HELD)
_WRITE_ALL = _declare("Write_all", WRITES | COLLECTIVE)
_IWRITE_ALL = _declare("Iwrite_all", WRITES | COLLECTIVE | HELD)
_WRITE_ALL_BEGIN, _WRITE_ALL_END = _declare_split("Write_all", WRITES | COLLECTIVE)
_WRITE_AT_ALL = _declare("Write_at_all", WRITES | AT_OFFSET | COLLECTIVE)
_IWRITE_AT_ALL = _declare("Iwrite_at_all", WRITES | AT_OFFSET | COLLECTIVE | HELD)
_WRITE_AT_ALL_BEGIN, _WRITE_AT_ALL_END = _declare_split(
    "Write_at_all", WRITES | AT_OFFSET | COLLECTIVE
)
_WRITE_ORDERED = _declare("Write_ordered", WRITES | ORDERED | COLLECTIVE)
_WRITE_ORDERED_BEGIN, _WRITE_ORDERED_END = _declare_split(
    "Write_ordered", WRITES | ORDERED | COLLECTIVE
)


class Reads(Handle):
    """Every way to read a file."""

    __slots__ = ()

    @method
    def Read(self, buf: Any, status: Status | None = None) -> None:
        """Read at this rank's own file pointer, and move that on."""
        access_file(self._word, _READ, 0, buf, status_address(status))

    @method
    def Iread(self, buf: Any) -> Request:
        """Start `Read`."""
        return wrap(Request, access_file(self._word, _IREAD, 0, buf, 0))

    @method
    def Read_at(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Read at an offset, which counts the view's etypes."""
        access_file(self._word, _READ_AT, offset, buf, status_address(status))

    @method
    def Iread_at(self, offset: int, buf: Any) -> Request:
        """Start `Read_at`."""
        return wrap(Request, access_file(self._word, _IREAD_AT, offset, buf, 0))

    @method
    def Read_shared(self, buf: Any, status: Status | None = None) -> None:
        """Read at the shared file pointer, and move that on."""
        access_file(self._word, _READ_SHARED, 0, buf, status_address(status))

    @method
    def Iread_shared(self, buf: Any) -> Request:
        """Start `Read_shared`."""
        return wrap(Request, access_file(self._word, _IREAD_SHARED, 0, buf, 0))

    @method
    def Read_all(self, buf: Any, status: Status | None = None) -> None:
        """`Read`, as a collective call."""
        access_file(self._word, _READ_ALL, 0, buf, status_address(status))

    @method
    def Iread_all(self, buf: Any) -> Request:
        """Start `Read_all`."""
        return wrap(Request, access_file(self._word, _IREAD_ALL, 0, buf, 0))

    @method
    def Read_all_begin(self, buf: Any) -> None:
        """Begin `Read_all`."""
        access_file(self._word, _READ_ALL_BEGIN, 0, buf, 0)

    @method
    def Read_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Read_all_begin` began."""
        access_file(self._word, _READ_ALL_END, 0, buf, status_address(status))

    @method
    def Read_at_all(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """`Read_at`, as a collective call."""
        access_file(self._word, _READ_AT_ALL, offset, buf, status_address(status))

    @method
    def Iread_at_all(self, offset: int, buf: Any) -> Request:
        """Start `Read_at_all`."""
        return wrap(Request, access_file(self._word, _IREAD_AT_ALL, offset, buf, 0))

    @method
    def Read_at_all_begin(self, offset: int, buf: Any) -> None:
        """Begin `Read_at_all`."""
        access_file(self._word, _READ_AT_ALL_BEGIN, offset, buf, 0)

    @method
    def Read_at_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Read_at_all_begin` began."""
        access_file(self._word, _READ_AT_ALL_END, 0, buf, status_address(status))

    @method
    def Read_ordered(self, buf: Any, status: Status | None = None) -> None:
        """Read at the shared file pointer, in the order of the ranks. It is collective."""
        access_file(self._word, _READ_ORDERED, 0, buf, status_address(status))

    @method
    def Read_ordered_begin(self, buf: Any) -> None:
        """Begin `Read_ordered`."""
        access_file(self._word, _READ_ORDERED_BEGIN, 0, buf, 0)

    @method
    def Read_ordered_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Read_ordered_begin` began."""
        access_file(self._word, _READ_ORDERED_END, 0, buf, status_address(status))


class Writes(Handle):
    """Every way to write a file."""

    __slots__ = ()

    @method
    def Write(self, buf: Any, status: Status | None = None) -> None:
        """Write at this rank's own file pointer, and move that on."""
        access_file(self._word, _WRITE, 0, buf, status_address(status))

    @method
    def Iwrite(self, buf: Any) -> Request:
        """Start `Write`."""
        return wrap(Request, access_file(self._word, _IWRITE, 0, buf, 0))

    @method
    def Write_at(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """Write at an offset, which counts the view's etypes."""
        access_file(self._word, _WRITE_AT, offset, buf, status_address(status))

    @method
    def Iwrite_at(self, offset: int, buf: Any) -> Request:
        """Start `Write_at`."""
        return wrap(Request, access_file(self._word, _IWRITE_AT, offset, buf, 0))

    @method
    def Write_shared(self, buf: Any, status: Status | None = None) -> None:
        """Write at the shared file pointer, and move that on."""
        access_file(self._word, _WRITE_SHARED, 0, buf, status_address(status))

    @method
    def Iwrite_shared(self, buf: Any) -> Request:
        """Start `Write_shared`."""
        return wrap(Request, access_file(self._word, _IWRITE_SHARED, 0, buf, 0))

    @method
    def Write_all(self, buf: Any, status: Status | None = None) -> None:
        """`Write`, as a collective call."""
        access_file(self._word, _WRITE_ALL, 0, buf, status_address(status))

    @method
    def Iwrite_all(self, buf: Any) -> Request:
        """Start `Write_all`."""
        return wrap(Request, access_file(self._word, _IWRITE_ALL, 0, buf, 0))

    @method
    def Write_all_begin(self, buf: Any) -> None:
        """Begin `Write_all`."""
        access_file(self._word, _WRITE_ALL_BEGIN, 0, buf, 0)

    @method
    def Write_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Write_all_begin` began."""
        access_file(self._word, _WRITE_ALL_END, 0, buf, status_address(status))

    @method
    def Write_at_all(self, offset: int, buf: Any, status: Status | None = None) -> None:
        """`Write_at`, as a collective call."""
        access_file(self._word, _WRITE_AT_ALL, offset, buf, status_address(status))

    @method
    def Iwrite_at_all(self, offset: int, buf: Any) -> Request:
        """Start `Write_at_all`."""
        return wrap(Request, access_file(self._word, _IWRITE_AT_ALL, offset, buf, 0))

    @method
    def Write_at_all_begin(self, offset: int, buf: Any) -> None:
        """Begin `Write_at_all`."""
        access_file(self._word, _WRITE_AT_ALL_BEGIN, offset, buf, 0)

    @method
    def Write_at_all_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Write_at_all_begin` began."""
        access_file(self._word, _WRITE_AT_ALL_END, 0, buf, status_address(status))

    @method
    def Write_ordered(self, buf: Any, status: Status | None = None) -> None:
        """Write at the shared file pointer, in the order of the ranks. It is collective."""
        access_file(self._word, _WRITE_ORDERED, 0, buf, status_address(status))

    @method
    def Write_ordered_begin(self, buf: Any) -> None:
        """Begin `Write_ordered`."""
        access_file(self._word, _WRITE_ORDERED_BEGIN, 0, buf, 0)

    @method
    def Write_ordered_end(self, buf: Any, status: Status | None = None) -> None:
        """End what `Write_ordered_begin` began."""
        access_file(self._word, _WRITE_ORDERED_END, 0, buf, status_address(status))
