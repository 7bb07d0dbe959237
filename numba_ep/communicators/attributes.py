"""What Python keeps for an endpoint's communicator: its attributes, its hints and its name.

A communicator that has any is marked, so that a compiled `Dup` or `Free` of another takes no GIL.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numba_ep.engine.comms import enter
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native


@dataclass(eq=False)
class Key:
    """A key value. Its functions take the handle of a communicator and the attribute."""

    #: Returns the duplicate's attribute, or NotImplemented.
    copy: Callable[[int, Any], Any]
    delete: Callable[[int, Any], object]


@dataclass
class Notes:
    """All of it, for one communicator."""

    attributes: dict[Key, Any] = field(default_factory=dict)
    hints: dict[str, str] = field(default_factory=dict)
    name: str = ""


_notes: dict[int, Notes] = {}


@native
def mark(word: int, call: int) -> int:
    """Note that Python keeps something for a communicator. Return the id of its context."""
    comm = enter(word, call)
    comm.has_notes = True
    return comm.id


def notes_of(word: int, call: int) -> Notes:
    """Return the notes of a communicator."""
    is_first = not mark(word, call)
    return _notes.setdefault(word, Notes(name="MPI_COMM_WORLD" if is_first else ""))


def delete_attribute(word: int, key: Key) -> None:
    """Delete an attribute through its key's function, if the communicator has it."""
    attributes = _notes[word].attributes
    if key in attributes:
        key.delete(word, attributes[key])
        attributes.pop(key, None)


@callback
def copy_attributes(old: int, new: int, call: int) -> int:
    """Give a duplicate the attributes that their keys copy."""
    for key, value in list(_notes[old].attributes.items()):
        if (copy := key.copy(old, value)) is not NotImplemented:
            notes_of(new, call).attributes[key] = copy
    return 0


@callback
def delete_attributes(word: int) -> int:
    """Delete all attributes of a communicator, the latest first."""
    while attributes := _notes[word].attributes:
        delete_attribute(word, next(reversed(attributes)))
    return 0


@callback
def forget_notes(word: int) -> int:
    """Drop the notes of a communicator, with no call to any key's function."""
    _notes.pop(word, None)
    return 0
