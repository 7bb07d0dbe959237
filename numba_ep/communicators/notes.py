"""What Python keeps for one rank's communicator or window: attributes, hints and a name."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mpi4py import MPI

from numba_ep import errors


@dataclass(eq=False)
class Key:
    """A key value. Its functions take the handle of the attribute's owner, and the attribute."""

    keyval: int
    delete: Callable[[int, Any], object]
    #: Returns the duplicate's attribute, or NotImplemented.
    copy: Callable[[int, Any], Any] = lambda word, value: NotImplemented


def call_key(function: Callable[[int, Any], Any], word: int, value: Any) -> Any:
    """Call a key's function. As in mpi4py, its exception is printed and becomes an MPI error."""
    try:
        return function(word, value)
    except MPI.Exception:
        raise
    except Exception as error:
        traceback.print_exc()
        text = f"the function of a key value raised {error!r}"
        raise errors.Exception(MPI.ERR_OTHER, text) from error


@dataclass
class Notes:
    """All of it, for one handle."""

    word: int
    name: str = ""
    hints: dict[str, str] = field(default_factory=dict)
    attributes: dict[Key, Any] = field(default_factory=dict)

    def set(self, key: Key, value: Any) -> None:
        """Set an attribute, after deleting any that it replaces."""
        self.delete(key)
        self.attributes[key] = value

    def delete(self, key: Key) -> None:
        """Delete an attribute, if it is set, even if its key's function raises."""
        if key in self.attributes:
            try:
                call_key(key.delete, self.word, self.attributes[key])
            finally:
                self.attributes.pop(key, None)

    def delete_all(self) -> None:
        """Delete all attributes, the latest first."""
        while self.attributes:
            self.delete(next(reversed(self.attributes)))


@dataclass
class Keys:
    """The key values of one class."""

    owner: str
    live: dict[int, Key] = field(default_factory=dict)

    def find(self, name: str, keyval: int, notes: Notes | None = None) -> Key:
        """Return a key for the call `name`. A freed one lasts while `notes` has its attribute."""
        if keyval in self.live:
            return self.live[keyval]
        for key in notes.attributes if notes else ():
            if key.keyval == keyval:
                return key
        text = f"{name}: {keyval} is not a key value from numba_ep's {self.owner}.Create_keyval"
        raise errors.Exception(MPI.ERR_KEYVAL, text)
