"""A window's `Notes` and its demand for progress, which end with it however it is freed."""

from __future__ import annotations

from numba_ep.communicators.notes import Notes
from numba_ep.engine import background
from numba_ep.errors import call
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.passthrough.window_handles import NOTES
from numba_ep.state.windows import enter_window

_CALL = call("Win")


@native
def mark_noted(word: int) -> None:
    """Have `forget` called for a window."""
    enter_window(word, _CALL).is_noted = True


def notes_of(word: int) -> Notes:
    """Return a window's notes."""
    mark_noted(word)
    return NOTES.setdefault(word, Notes(word))


@callback
def demand_progress(word: int) -> int:
    """Have the progress thread look for work often, for as long as a window lasts."""
    notes_of(word)
    background.demand(("window", word))
    return 0


@callback
def delete_attributes(word: int) -> int:
    """Delete a window's attributes."""
    NOTES[word].delete_all()
    return 0


@callback
def forget(word: int) -> int:
    """Drop the notes of a window that is freed."""
    del NOTES[word]
    background.withdraw(("window", word))
    return 0
