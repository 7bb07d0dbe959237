"""`File`: opening one, its view, its pointers and what is known about it."""

from __future__ import annotations

import functools
import os
from typing import Any, Self

from mpi4py import MPI

from numba_ep import errors
from numba_ep.files import passthrough, state
from numba_ep.files.opening import OPEN_FILES, OpenFile, in_library
from numba_ep.interface.attributes import companion
from numba_ep.interface.base import or_mpi4py
from numba_ep.interface.comm import COMM_WORLD, Comm
from numba_ep.interface.errhandlers import Handled, inherited, reporting
from numba_ep.interface.file_access import Reads, Writes
from numba_ep.interface.group import Group
from numba_ep.interface.win import Win
from numba_ep.jit.handles import compile_methods, method, new_word_type, wrap
from numba_ep.state.pools import SHORT_MASK

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_SETTINGS_WITHOUT_RANK: dict[str, Any] = {}


def _word_of(file: Any) -> int:
    if isinstance(file, File):
        return file._word
    if isinstance(file, MPI.File):
        return passthrough.word_of(file)
    raise TypeError(f"expected a file, not {type(file).__name__}")


def _reported(function: Any) -> Any:
    """Give a method's errors to the file's handler; or, if it is pass-through, call mpi4py's."""

    @functools.wraps(function)
    def call(self: File, *args: Any, **keywords: Any) -> Any:
        with reporting(self):
            return function(self, *args, **keywords)

    return or_mpi4py(call)


def _new_settings(comm: Any) -> tuple[dict[str, Any]]:
    return ({},)


def _null_settings() -> dict[str, Any]:
    """Return what has been set on FILE_NULL, which is this rank's own if the thread has one."""
    return companion(COMM_WORLD, _new_settings)[0] if COMM_WORLD else _SETTINGS_WITHOUT_RANK


class File(Reads, Writes, Handled):
    """A file that a group of ranks has opened. `File(mpi_file)` wraps one of mpi4py's."""

    __slots__ = ()
    _library_class = MPI.File
    _standard_handler = MPI.ERRORS_RETURN

    def __new__(cls, file: Any = None) -> Self:
        return wrap(cls, 0 if file is None else _word_of(file))

    @property
    def _library(self) -> MPI.File | None:
        """mpi4py's object if this is a pass-through file, else None."""
        return passthrough.WRAPPED.get(self._word)

    def _site(self, name: str) -> state.File:
        return state.File(int(state.find_file(self._word, errors.call(name))))

    def _own_action(self) -> Any:
        return super()._own_action() if self else _null_settings().get("handler")

    def _set_action(self, action: Any) -> None:
        if self:
            super()._set_action(action)
        else:
            _null_settings()["handler"] = action

    def _open(self, name: str) -> OpenFile:
        return OPEN_FILES[self._site(name).word]

    @method
    def __bool__(self) -> bool:
        return state.live_file(self._word) != 0

    @classmethod
    def Open(
        cls, comm: Any, filename: Path, amode: int = MPI.MODE_RDONLY, info: MPI.Info = MPI.INFO_NULL
    ) -> Self:
        """Open a file on all ranks of a communicator. It is collective."""
        with reporting(FILE_NULL):
            opened = OpenFile(Comm(comm), filename, amode, info, Win.Allocate)
        self = wrap(cls, opened.file.word)
        self.Set_errhandler(inherited(FILE_NULL))
        opened.reporting = functools.partial(reporting, self)
        return self

    def Close(self) -> None:
        """Close the file, which makes every reference to it null. It is collective."""
        if self._library is None:
            with reporting(self):
                self._open("Close").close()
        else:
            self._library.Close()
            passthrough.forget_closed()

    def free(self) -> None:
        """`Close`, unless the file is null."""
        if self:
            self.Close()

    @classmethod
    def Delete(cls, filename: Path, info: MPI.Info = MPI.INFO_NULL) -> None:
        """Delete a file. One rank calls it."""
        where = f"File.Delete: could not delete {os.fsdecode(filename)!r}"
        with reporting(FILE_NULL):
            in_library(where, MPI.File.Delete, filename, info)

    @_reported
    def Set_size(self, size: int) -> None:
        """Cut the file to so many bytes, or extend it. It is collective."""
        self._open("Set_size").resize("Set_size", size)

    @_reported
    def Preallocate(self, size: int) -> None:
        """Reserve space on the disk for so many bytes. It is collective."""
        self._open("Preallocate").resize("Preallocate", size)

    def _ask(self, name: str, *args: Any) -> Any:
        file = self._open(name)
        return file.call(name, getattr(file.library, name), *args)

    @_reported
    def Get_size(self) -> int:
        """Return the size of the file in bytes."""
        return self._ask("Get_size")

    @_reported
    def Get_amode(self) -> int:
        """Return the mode in which the file was opened."""
        return self._site("Get_amode").mode

    def Get_group(self) -> Group:
        """Return the group of the ranks that opened the file."""
        if self._library is not None:
            return Group(self._library.Get_group())
        return self._open("Get_group").group.comm.Get_group()

    @property
    def group_size(self) -> int:
        """The number of ranks that opened the file."""
        library = self._library
        return self._open("group_size").group.comm.size if library is None else library.group_size

    @property
    def group_rank(self) -> int:
        """This rank's place among them."""
        library = self._library
        return self._site("group_rank").rank if library is None else library.group_rank

    @_reported
    def Set_info(self, info: MPI.Info) -> None:
        """Give the library hints. It is collective."""
        self._open("Set_info").set_info(info)

    @_reported
    def Get_info(self) -> MPI.Info:
        """Return the hints that the library uses."""
        return self._ask("Get_info")

    @_reported
    def Set_view(
        self, disp: int = 0, etype: MPI.Datatype = MPI.BYTE, filetype: MPI.Datatype | None = None,
        datarep: str = "native", info: MPI.Info = MPI.INFO_NULL,
    ) -> None:  # fmt: skip
        """Choose the part of the file that this rank sees, and rewind it. It is collective."""
        filetype = etype if filetype is None else filetype
        self._open("Set_view").set_view(disp, etype, filetype, datarep or "native", info)

    @_reported
    def Get_view(self) -> tuple[int, MPI.Datatype, MPI.Datatype, str]:
        """Return the displacement, the etype, the filetype and the data representation."""
        return self._open("Get_view").get_view()

    @_reported
    def Seek(self, offset: int, whence: int = MPI.SEEK_SET) -> None:
        """Move this rank's own file pointer, by etypes."""
        self._open("Seek").seek(offset, whence)

    @_reported
    def Get_position(self) -> int:
        """Return this rank's own file pointer, in etypes."""
        return self._site("Get_position").pointer

    @_reported
    def Get_byte_offset(self, offset: int) -> int:
        """Return where an offset in the view lies in the file."""
        return self._open("Get_byte_offset").byte_offset(offset)

    @_reported
    def Seek_shared(self, offset: int, whence: int = MPI.SEEK_SET) -> None:
        """Move the shared file pointer. It is collective."""
        self._open("Seek_shared").seek_shared(offset, whence)

    @_reported
    def Get_position_shared(self) -> int:
        """Return the shared file pointer, in etypes."""
        return self._open("Get_position_shared").group.update_pointer(0)

    @_reported
    def Get_type_extent(self, datatype: MPI.Datatype) -> int:
        """Return a datatype's extent in the file's data representation."""
        return self._ask("Get_type_extent", datatype)

    @_reported
    def Set_atomicity(self, flag: bool) -> None:
        """Say whether each read and write happens as a whole. It is collective."""
        self._open("Set_atomicity").set_atomicity(flag)

    @_reported
    def Get_atomicity(self) -> bool:
        """Tell whether the file is in atomic mode."""
        return bool(self._site("Get_atomicity").is_atomic)

    @_reported
    def Sync(self) -> None:
        """Bring all that the ranks have written to the disk. It is collective."""
        self._open("Sync").sync()

    size, amode, group = property(Get_size), property(Get_amode), property(Get_group)
    info, atomicity = property(Get_info, Set_info), property(Get_atomicity, Set_atomicity)

    @method
    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the file in this process."""
        return state.live_file(self._word) & SHORT_MASK

    @classmethod
    @method
    def fromint(cls, arg: int) -> File:
        """Return the file for what `toint` gave."""
        return wrap(File, state.file_from_int(arg))


File.numba_type = new_word_type(
    "File", (File, MPI.File), _word_of, File._from_word, live=state.live_file, drops_gil=True
)
compile_methods(File.numba_type, File)
FILE_NULL = File()
