"""The chapter of `Comm` on attributes, hints and names. It is for Python only."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.communicators.attributes import notes_of
from numba_ep.communicators.notes import Key, Keys, Notes
from numba_ep.interface.base import CommBase, or_mpi4py, word_of
from numba_ep.p2p.transfers import TAG_UB
from numba_ep.passthrough.comms import library_handle

_LIBRARY_KEYS = MPI.IO, MPI.WTIME_IS_GLOBAL, MPI.UNIVERSE_SIZE, MPI.APPNUM, MPI.LASTUSEDCODE
#: The library numbers them, so that one key value serves endpoints and pass-through communicators.
_keys = Keys("Comm")
_GET_ATTR = errors.call("Get_attr")
_companion_keys: dict[Any, Key] = {}


def _free_companions(word: int, items: tuple[Any, ...]) -> None:
    for item in items:
        if isinstance(item, CommBase):
            item.free()  # type: ignore[attr-defined]


def companion(comm: Any, make: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
    """Return `make(comm)`, called once for each communicator, whose `Free` frees those in it."""
    key = _companion_keys.setdefault(make, Key(MPI.KEYVAL_INVALID, _free_companions))
    attributes = notes_of(comm._word, _GET_ATTR).attributes
    return attributes.get(key) or attributes.setdefault(key, make(comm))


class Attributes(CommBase):
    """Each endpoint has its own attributes, hints and name."""

    __slots__ = ()

    def __repr__(self) -> str:
        kind = type(self).__name__
        try:
            if not self:
                return f"<{kind}: null>"
            name = f" {self.name!r}" if self.name else ""
            where = "pass-through" if self._library else f"{self.local_size} in this process"
            return f"<{kind}{name}: rank {self.rank} of {self.size}, {where}>"
        except MPI.Exception:  # its team has failed, or this thread has no endpoint
            return f"<{kind}: not usable here>"

    def _notes(self, name: str) -> Notes:
        return notes_of(self._word, errors.call(name))

    @classmethod
    def Create_keyval(
        cls, copy_fn: Callable[[Any, int, Any], Any] | bool | None = None,
        delete_fn: Callable[[Any, int, Any], None] | None = None, nopython: bool = False,
    ) -> int:  # fmt: skip
        """Return a new key value. With `copy_fn=True`, a duplicate gets the same attribute."""

        def copy(word: int, value: Any) -> Any:
            if callable(copy_fn):
                return copy_fn(CommBase._from_word(word), keyval, value)
            return value if copy_fn else NotImplemented

        def delete(word: int, value: Any) -> None:
            if delete_fn is not None:
                delete_fn(CommBase._from_word(word), keyval, value)

        keyval = MPI.Comm.Create_keyval(
            lambda comm, _, value: copy(word_of(comm), value),
            delete_fn and (lambda comm, _, value: delete(word_of(comm), value)),
            nopython,
        )
        _keys.live[keyval] = Key(keyval, delete, copy)
        return keyval

    @classmethod
    def Free_keyval(cls, keyval: int) -> int:
        """Free a key value, and return KEYVAL_INVALID. Attributes that have it stay."""
        _keys.live.pop(keyval, None)
        return MPI.Comm.Free_keyval(keyval)

    def Get_attr(self, keyval: int) -> Any:
        """Return an attribute, or None."""
        if library_handle(self._word):
            return self._library.Get_attr(keyval)
        notes = notes_of(self._word, _GET_ATTR)
        if keyval == MPI.TAG_UB:
            return TAG_UB
        if keyval in _LIBRARY_KEYS:
            return MPI.COMM_WORLD.Get_attr(keyval)
        return notes.attributes.get(_keys.find("Get_attr", keyval, notes))

    @or_mpi4py
    def Set_attr(self, keyval: int, attrval: Any) -> None:
        """Set an attribute. One that it replaces is deleted."""
        self._notes("Set_attr").set(_keys.find("Set_attr", keyval), attrval)

    @or_mpi4py
    def Delete_attr(self, keyval: int) -> None:
        """Delete an attribute."""
        notes = self._notes("Delete_attr")
        notes.delete(_keys.find("Delete_attr", keyval, notes))

    @or_mpi4py
    def Get_info(self) -> MPI.Info:
        """Return a new `Info` with the hints."""
        return MPI.Info.Create(self._notes("Get_info").hints)

    @or_mpi4py
    def Set_info(self, info: MPI.Info) -> None:
        """Add hints, which endpoints only store."""
        self._notes("Set_info").hints.update(info.items())

    @or_mpi4py
    def Get_name(self) -> str:
        """Return the name."""
        return self._notes("Get_name").name if self else "MPI_COMM_NULL"

    @or_mpi4py
    def Set_name(self, name: str) -> None:
        """Set the name."""
        self._notes("Set_name").name = name[: MPI.MAX_OBJECT_NAME - 1]

    info, name = property(Get_info, Set_info), property(Get_name, Set_name)
