"""`Win`: making a window, its memory, and what is known about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.communicators.notes import Key, Keys
from numba_ep.interface.base import comm_word
from numba_ep.interface.comm import COMM_SELF
from numba_ep.interface.errhandlers import Handled
from numba_ep.interface.group import Group
from numba_ep.interface.win_access import Accesses, Synchronisation
from numba_ep.jit.exporting import export_buffers
from numba_ep.jit.handles import compile_methods, compiled_as, method, new_word_type, wrap
from numba_ep.jit.views import array_viewer
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough import window_handles
from numba_ep.state.windows import ALLOCATED, CREATED, DYNAMIC, SHARED, Memory, Window
from numba_ep.windows import queries, regions
from numba_ep.windows.lifetime import ITEMWISE, NO_LOCKS, free_window, make_window
from numba_ep.windows.members import window_group
from numba_ep.windows.notes import notes_of

_CALLS = {
    CREATED: errors.call("Win.Create"),
    ALLOCATED: errors.call("Win.Allocate"),
    SHARED: errors.call("Win.Allocate_shared"),
    DYNAMIC: errors.call("Win.Create_dynamic"),
}
_CREATE = _CALLS[CREATED]
_FREE, _TOMEMORY, _ATTRS = map(errors.call, ("Win.Free", "Win.tomemory", "Win.attrs"))
#: The standard's hints and their defaults.
_HINTS = {
    "no_locks": "false",
    "accumulate_ordering": "rar,raw,war,waw",
    "accumulate_ops": "same_op_no_op",
    "same_size": "false",
    "same_disp_unit": "false",
    "alloc_shared_noncontig": "false",
}
_EFFECTS = {
    ("no_locks", "true"): NO_LOCKS,
    ("accumulate_ops", "same_op"): ITEMWISE,
    ("accumulate_ops", "same_op_no_op"): ITEMWISE,
}
_view_bytes = array_viewer(np.dtype(np.uint8), writable=True)
_keys = Keys("Win")


def _word_of(win: Any) -> int:
    if isinstance(win, Win):
        return win._word
    if isinstance(win, MPI.Win):
        return window_handles.word_of(win)
    raise TypeError(f"expected a window, not {type(win).__name__}")


def _null_info_word(info: MPI.Info) -> int:
    if info != MPI.INFO_NULL:
        raise TypeError("compiled code takes no Info but INFO_NULL: make the window in Python")
    return 0


def _hints_in(info: MPI.Info) -> dict[str, str]:
    return {key: info[key] for key in _HINTS if key in info}


def _compiled_maker(flavor: int) -> Callable[..., Any]:
    """Return what chooses the compiled form of `Allocate` or `Allocate_shared`."""
    call = _CALLS[flavor]

    def make(
        cls: Any, size: Any, disp_unit: Any = 1, info: Any = None, comm: Any = COMM_SELF
    ) -> Any:
        word = make_window(comm._word, call, flavor, None, size, disp_unit, HANDLES.info_null, 0)
        return wrap(Win, word)

    return lambda *args, **keywords: make


def _compiled_create(
    cls: Any, memory: Any, disp_unit: Any = 1, info: Any = None, comm: Any = COMM_SELF
) -> Any:
    word = make_window(comm._word, _CREATE, CREATED, memory, 0, disp_unit, HANDLES.info_null, 0)
    return wrap(Win, word)


def _compiled_tomemory(self: Any) -> Any:
    own = Memory(queries.own_memory(self._word, _TOMEMORY))
    return _view_bytes(own.owner, own.base, own.size)


def _compiled_shared_query(self: Any, rank: Any) -> Any:
    target = Memory(queries.shared_memory(self._word, rank))
    return _view_bytes(target.owner, target.base, target.size), target.unit


class Win(Accesses, Synchronisation, Handled):
    """Memory that other ranks can access. `Win(mpi_win)` wraps one of mpi4py's windows."""

    __slots__ = ()
    _library_class = MPI.Win

    def __new__(cls, win: Any = None) -> Self:
        return wrap(cls, 0 if win is None else _word_of(win))

    @property
    def _library(self) -> MPI.Win | None:
        """mpi4py's object if this is a pass-through window, else None."""
        return window_handles.WRAPPED.get(self._word)

    @method
    def __bool__(self) -> bool:
        return queries.live_window(self._word) != 0

    @classmethod
    def _make(cls, flavor: int, memory: Any, size: int, unit: int, info: Any, comm: Any) -> Win:
        info = MPI.INFO_NULL if info is None else info
        hints = _hints_in(info)
        word = make_window(
            comm_word(comm), _CALLS[flavor], flavor, None if memory is MPI.BOTTOM else memory, size,
            unit, libmpi.handle_of(info), sum(_EFFECTS.get(hint, 0) for hint in hints.items()),
        )  # fmt: skip
        notes_of(word).hints = hints
        return wrap(cls, word)

    @classmethod
    @compiled_as(lambda *args, **keywords: _compiled_create)
    def Create(
        cls, memory: Any, disp_unit: int = 1, info: Any = None, comm: Any = COMM_SELF
    ) -> Win:
        """Make a window over each rank's own array, which may be None. It is collective."""
        return cls._make(CREATED, memory, 0, disp_unit, info, comm)

    @classmethod
    @compiled_as(_compiled_maker(ALLOCATED))
    def Allocate(
        cls, size: int, disp_unit: int = 1, info: Any = None, comm: Any = COMM_SELF
    ) -> Win:
        """Make a window with `size` new bytes on this rank. It is collective."""
        return cls._make(ALLOCATED, None, size, disp_unit, info, comm)

    @classmethod
    @compiled_as(_compiled_maker(SHARED))
    def Allocate_shared(
        cls, size: int, disp_unit: int = 1, info: Any = None, comm: Any = COMM_SELF
    ) -> Win:
        """As `Allocate`, in one block that all ranks can address."""
        return cls._make(SHARED, None, size, disp_unit, info, comm)

    @classmethod
    def Create_dynamic(cls, info: Any = None, comm: Any = COMM_SELF) -> Win:
        """Make a window to which memory is attached later. Its displacements are addresses."""
        return cls._make(DYNAMIC, None, 0, 1, info, comm)

    def Attach(self, memory: Any) -> None:
        """Let other ranks access an array through this dynamic window."""
        self._library.Attach(memory) if self._library else regions.attach(self._word, memory)

    def Detach(self, memory: Any) -> None:
        """Undo `Attach`."""
        self._library.Detach(memory) if self._library else regions.detach(self._word, memory)

    @method
    def Free(self) -> None:
        """End the window. It is collective."""
        free_window(self._word, _FREE)

    @method
    def free(self) -> None:
        """`Free`, unless it is null."""
        if queries.live_window(self._word):
            free_window(self._word, _FREE)

    @compiled_as(lambda self: _compiled_tomemory)
    def tomemory(self) -> MPI.buffer:
        """Return this rank's memory, for `np.frombuffer`."""
        memory = _compiled_tomemory(self)
        # NumPy gives an empty array an address of its own.
        return MPI.buffer(memory) if memory.size else MPI.buffer.fromaddress(self.attrs[0], 0)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.tomemory())

    @compiled_as(lambda self, rank: _compiled_shared_query)
    def Shared_query(self, rank: int) -> tuple[MPI.buffer, int]:
        """Return a rank's memory, which is empty if this one cannot address it, and its unit."""
        memory, unit = _compiled_shared_query(self, rank)
        return MPI.buffer(memory), unit

    @property
    @method
    def attrs(self) -> tuple[int, int, int]:
        """The address of this rank's memory, its size and its `disp_unit`."""
        own = Memory(queries.own_memory(self._word, _ATTRS))
        return own.base, own.size, own.unit

    @property
    @method
    def flavor(self) -> int:
        """How it was made: one of the `WIN_FLAVOR_*`."""
        return Window(queries.window_at(self._word)).flavor

    @property
    @method
    def model(self) -> int:
        """Its memory model, which between endpoints is `WIN_UNIFIED`."""
        return Window(queries.window_at(self._word)).model

    @method
    def Get_group(self) -> Group:
        """Return the group of its ranks."""
        return wrap(Group, window_group(self._word))

    group = property(Get_group)

    @property
    @method
    def group_size(self) -> int:
        """The number of its ranks."""
        return Window(queries.window_at(self._word)).size

    @property
    @method
    def group_rank(self) -> int:
        """This endpoint's rank in it."""
        return Window(queries.window_at(self._word)).rank

    @method
    def toint(self) -> int:
        """Return an integer that stands for it in this process."""
        return queries.short_handle(self._word)

    @classmethod
    @method
    def fromint(cls, arg: int) -> Win:
        """Return the window for which `toint` gave this."""
        return wrap(Win, queries.long_handle(arg))

    def Get_info(self) -> MPI.Info:
        """Return a new `Info` with the hints."""
        if self._library:
            return self._library.Get_info()
        return MPI.Info.Create({**_HINTS, **notes_of(self._word).hints})

    def Set_info(self, info: MPI.Info) -> None:
        """Change hints."""
        if self._library:
            self._library.Set_info(info)
        notes_of(self._word).hints.update(_hints_in(info))

    def Get_name(self) -> str:
        """Return the name that this rank has given it."""
        if not self:
            return "MPI_WIN_NULL"
        return self._library.Get_name() if self._library else notes_of(self._word).name

    def Set_name(self, name: str) -> None:
        """Give it a name."""
        if self._library:
            self._library.Set_name(name)
        notes_of(self._word).name = name[: MPI.MAX_OBJECT_NAME - 1]

    info, name = property(Get_info, Set_info), property(Get_name, Set_name)

    @classmethod
    def Create_keyval(
        cls, copy_fn: Any = None, delete_fn: Any = None, nopython: bool = False
    ) -> int:
        """Make a key for attributes. `delete_fn(win, keyval, value)` is called as one goes."""

        def delete(word: int, value: Any) -> None:
            if delete_fn is not None:
                delete_fn(wrap(Win, word), keyval, value)

        keyval = MPI.Win.Create_keyval()
        _keys.live[keyval] = Key(keyval, delete)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Free a key, and return `KEYVAL_INVALID`. Attributes that have it stay until deleted."""
        del _keys.live[_keys.find("Win.Free_keyval", keyval).keyval]
        return MPI.KEYVAL_INVALID  # the library keeps the number, so that no later key gets it

    def Get_attr(self, keyval: int) -> Any:
        """Return an attribute, or None if it is not set."""
        keys = MPI.WIN_BASE, MPI.WIN_SIZE, MPI.WIN_DISP_UNIT, MPI.WIN_CREATE_FLAVOR, MPI.WIN_MODEL
        if keyval in keys:
            return (*self.attrs, self.flavor, self.model)[keys.index(keyval)]
        notes = notes_of(self._word)
        return notes.attributes.get(_keys.find("Win.Get_attr", keyval, notes))

    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute, after deleting any that it replaces."""
        notes_of(self._word).set(_keys.find("Win.Set_attr", keyval), attrval)

    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        notes = notes_of(self._word)
        notes.delete(_keys.find("Win.Delete_attr", keyval, notes))

    def _site(self, name: str) -> errors.Site:
        return errors.Site(queries.window_at(self._word))


Win.numba_type = new_word_type(
    "Win", (Win, MPI.Win), _word_of, Win._from_word, live=queries.live_window, drops_gil=True
)
compile_methods(Win.numba_type, Win)
export_buffers(Win)
# So that compiled code can give `comm` by position, after INFO_NULL.
new_word_type("Info", (MPI.Info,), _null_info_word, lambda word: MPI.INFO_NULL)
WIN_NULL = Win()
