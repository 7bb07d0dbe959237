"""What Python keeps for a window, which ends with it however it is freed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numba_ep.engine import background
from numba_ep.errors import call
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.windows.state import enter_window

_NOTES = call("Win")


@dataclass
class Notes:
    """One rank's name, hints and attributes."""

    name: str = ""
    hints: dict[str, str] = field(default_factory=dict)
    #: By key: the value, and what to call when it is deleted.
    attributes: dict[int, tuple[Any, Callable[[], Any]]] = field(default_factory=dict)

    def delete_attribute(self, key: int) -> None:
        """Delete an attribute, if it is set and its function does not raise."""
        if key in self.attributes:
            self.attributes[key][1]()
            del self.attributes[key]


_notes: dict[int, Notes] = {}


@native
def mark_noted(word: int) -> None:
    """Have `forget` called for a window."""
    enter_window(word, _NOTES).is_noted = True


def notes_of(word: int) -> Notes:
    """Return a window's notes."""
    mark_noted(word)
    return _notes.setdefault(word, Notes())


@callback
def demand_progress(word: int) -> int:
    """Have the progress thread run for as long as a window lasts."""
    notes_of(word)
    background.demand(("window", word))
    return 0


@callback
def delete_attributes(word: int) -> int:
    """Delete a window's attributes, the newest first."""
    notes = _notes[word]
    for key in reversed(list(notes.attributes)):
        notes.delete_attribute(key)
    return 0


@callback
def forget(word: int) -> int:
    """Drop the notes of a window that is freed."""
    del _notes[word]
    background.withdraw(("window", word))
    return 0
