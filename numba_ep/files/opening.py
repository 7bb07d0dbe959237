"""An open file's life and its settings, in Python."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.datatypes import datatype_word, load_datatypes
from numba_ep.files import views
from numba_ep.files.groups import Group, agree
from numba_ep.files.state import File, end_turn, find_file, free_file, new_file, take_turn
from numba_ep.files.transfers import IS_SEQUENTIAL

T = TypeVar("T")
_OPEN = errors.call("File.Open")
#: The modes that concern the group. One rank's own file of the library is opened without them.
_OF_GROUP = MPI.MODE_DELETE_ON_CLOSE | MPI.MODE_UNIQUE_OPEN | MPI.MODE_SEQUENTIAL | MPI.MODE_APPEND
#: Each file that `File.Open` has opened, by its handle.
OPEN_FILES: dict[int, OpenFile] = {}


def in_library(where: str, function: Callable[..., T], *args: Any) -> T:
    """Call one of mpi4py's functions on files, when it is this thread's turn."""
    take_turn()
    try:
        return function(*args)
    except MPI.Exception as error:
        raise errors.Exception(error.Get_error_class(), f"{where}: {error}") from None
    finally:
        end_turn()


def _hints(info: MPI.Info | None) -> MPI.Info:
    """Return the user's hints, with no data sieving: its locks do not keep out other threads."""
    hints = info.Dup() if info else MPI.Info.Create()
    hints["romio_ds_write"] = "disable"
    return hints


def _copy(datatype: MPI.Datatype) -> MPI.Datatype:
    return datatype if datatype.is_predefined else datatype.Dup().Commit()


def _open_own(comm: Any, filename: Any, mode: int, info: MPI.Info | None) -> MPI.File:
    """Open the library's file on every rank, or on none. Rank 0 is first, and creates it."""
    opened: list[MPI.File] = []

    def open_as(is_first: bool) -> None:
        if is_first != (comm.rank == 0):
            return
        where = f"File.Open on rank {comm.rank}: could not open {os.fsdecode(filename)!r}"
        if mode & MPI.MODE_RDWR and mode & MPI.MODE_SEQUENTIAL:
            raise errors.Exception(MPI.ERR_AMODE, f"{where}: MODE_SEQUENTIAL excludes MODE_RDWR")
        own_mode, hints = mode & ~_OF_GROUP & ~(0 if is_first else MPI.MODE_EXCL), _hints(info)
        try:
            opened.append(
                in_library(where, MPI.File.Open, MPI.COMM_SELF, filename, own_mode, hints)
            )
            opened[0].Set_errhandler(MPI.ERRORS_RETURN)
        finally:
            hints.Free()

    try:
        agree(comm, "File.Open", lambda: None, f"amode {mode}")
        agree(comm, "File.Open", lambda: open_as(True))
        agree(comm, "File.Open", lambda: open_as(False))
    except BaseException:
        for library in opened:
            in_library("File.Open", library.Close)
        raise
    return opened[0]


class OpenFile:
    """One rank's open file. `allocate_window(size, unit, info, comm)` is `Win.Allocate`."""

    #: Set by `File.Open`: returns a context manager that gives an error to the file's handler.
    reporting: Callable[[], Any]

    def __init__(
        self, comm: Any, filename: Any, mode: int, info: MPI.Info | None,
        allocate_window: Callable[..., Any],
    ) -> None:  # fmt: skip
        if comm.is_inter:
            raise errors.Exception(MPI.ERR_COMM, "File.Open: it takes no intercommunicator")
        load_datatypes()
        self.library, self._filename = _open_own(comm, filename, mode, info), filename
        comm = comm.Dup()
        self.file = file = File(int(new_file(_OPEN)))
        file.handle, file.mode = self.library.handle, mode
        file.comm, file.rank = comm._word, comm.rank
        self.group = Group(comm, allocate_window(0 if comm.rank else 8, 8, None, comm), file)
        self._view = 0, MPI.BYTE, MPI.BYTE, "native"
        views.set_view(file, 0, datatype_word(MPI.BYTE), datatype_word(MPI.BYTE))
        if mode & MPI.MODE_APPEND:
            file.pointer = self.call("File.Open", self.library.Get_size)
        self.group.on_first_rank("File.Open", lambda: self._set_shared(file.pointer))
        OPEN_FILES[file.word] = self

    def call(self, name: str, function: Callable[..., T], *args: Any) -> T:
        """Call a method of the library's file."""
        return in_library(f"{name} on rank {self.file.rank}", function, *args)

    def call_on_all(self, name: str, function: Callable[..., T], *args: Any) -> T:
        """Likewise, as a collective call."""
        return agree(self.group.comm, name, lambda: self.call(name, function, *args))

    def _error(self, name: str, error_class: int, text: str) -> errors.Exception:
        return errors.Exception(error_class, f"{name} on rank {self.file.rank}: {text}")

    def close(self) -> None:
        """`Close`. The file is closed even if that raises."""
        try:
            self.call_on_all("Close", self.library.Close)
            if self.file.mode & MPI.MODE_DELETE_ON_CLOSE:
                self.group.on_first_rank(
                    "Close", lambda: self.call("Close", MPI.File.Delete, self._filename)
                )
        finally:
            if not self.library:
                del OPEN_FILES[self.file.word]
                free_file(self.file)
                self._drop_view()
        self.group.free()

    def sync(self) -> None:
        """`Sync`."""
        is_read_only = self.file.mode & MPI.MODE_RDONLY
        self.call_on_all("Sync", (lambda: None) if is_read_only else self.library.Sync)

    def resize(self, name: str, size: int) -> None:
        """`Set_size` or `Preallocate`."""
        self.group.on_first_rank(
            name, lambda: self.call(name, getattr(self.library, name), size), f"size {size}"
        )

    def set_info(self, info: MPI.Info) -> None:
        """`Set_info`."""
        hints = _hints(info)
        try:
            self.call_on_all("Set_info", self.library.Set_info, hints)
        finally:
            hints.Free()

    def set_atomicity(self, flag: bool) -> None:
        """`Set_atomicity`."""
        agree(self.group.comm, "Set_atomicity", lambda: None, bool(flag))
        self.file.is_atomic = bool(flag)

    def _drop_view(self) -> None:
        for datatype in self._view[1:3]:
            datatype.free()

    def _take_view(
        self, displacement: int, etype: MPI.Datatype, filetype: MPI.Datatype, datarep: str,
        info: MPI.Info | None,
    ) -> None:  # fmt: skip
        file, converts = self.file, datarep != "native"
        if converts or file.converts or info:
            given = (displacement, etype, filetype) if converts else (0, MPI.BYTE, MPI.BYTE)
            hints = _hints(info)
            try:
                self.call("Set_view", self.library.Set_view, *given, datarep, hints)
            finally:
                hints.Free()
        self._drop_view()
        etype, filetype = _copy(etype), _copy(filetype)
        self._view, file.converts = (displacement, etype, filetype, datarep), converts
        views.set_view(file, displacement, datatype_word(etype), datatype_word(filetype))

    def set_view(
        self, displacement: int, etype: MPI.Datatype, filetype: MPI.Datatype, datarep: str,
        info: MPI.Info | None,
    ) -> None:  # fmt: skip
        """`Set_view`. If it is not valid on some rank, all keep the view that they had."""
        comm, file = self.group.comm, self.file
        if file.mode & MPI.MODE_SEQUENTIAL:
            agree(comm, "Set_view", lambda: None)
            if displacement == MPI.DISPLACEMENT_CURRENT:
                displacement = self.byte_offset(self.group.update_pointer(0))

        def check() -> None:
            find_file(file.word, errors.call("Set_view"))
            views.check_view(file, displacement, datatype_word(etype), datatype_word(filetype))

        def take() -> None:
            self._take_view(displacement, etype, filetype, datarep, info)
            if comm.rank == 0:
                self._set_shared(0)

        agree(comm, "Set_view", check, datarep)
        agree(comm, "Set_view", take)

    def get_view(self) -> tuple[int, MPI.Datatype, MPI.Datatype, str]:
        """`Get_view`."""
        displacement, etype, filetype, datarep = self._view
        return displacement, _copy(etype), _copy(filetype), datarep

    def byte_offset(self, offset: int) -> int:
        """`Get_byte_offset`."""
        if offset < 0:
            raise self._error("Get_byte_offset", MPI.ERR_ARG, f"the offset {offset} is negative")
        if self.file.converts:
            return self.call("Get_byte_offset", self.library.Get_byte_offset, offset)
        return views.byte_offset(self.file, offset * self.file.etype_size)

    def _end(self, name: str) -> int:
        if not self.file.converts:
            return views.etypes_before(self.file, self.call(name, self.library.Get_size))
        self.call(name, self.library.Seek, 0, MPI.SEEK_END)
        return self.call(name, self.library.Get_position)

    def _sought(self, name: str, offset: int, whence: int, current: Callable[[], int]) -> int:
        if self.file.mode & MPI.MODE_SEQUENTIAL:
            raise errors.exception(IS_SEQUENTIAL, errors.call(name), self.file.rank)
        origins = {MPI.SEEK_SET: int, MPI.SEEK_CUR: current, MPI.SEEK_END: lambda: self._end(name)}
        if whence not in origins:
            raise self._error(name, MPI.ERR_ARG, "whence is SEEK_SET, SEEK_CUR or SEEK_END")
        offset += origins[whence]()  # type: ignore[operator]
        if offset < 0:
            raise self._error(name, MPI.ERR_ARG, f"the position would be {offset}")
        return offset

    def seek(self, offset: int, whence: int) -> None:
        """`Seek`."""
        self.file.pointer = self._sought("Seek", offset, whence, lambda: self.file.pointer)

    def _set_shared(self, etypes: int) -> None:
        self.group.update_pointer(etypes, MPI.REPLACE)

    def seek_shared(self, offset: int, whence: int) -> None:
        """`Seek_shared`."""

        def seek() -> None:
            current = self.group.update_pointer
            self._set_shared(self._sought("Seek_shared", offset, whence, lambda: current(0)))

        self.group.on_first_rank("Seek_shared", seek, f"offset {offset} and whence {whence}")
