"""The `Notes` of endpoints' communicators, which follow a `Dup` and end with a `Free`.

A communicator that has any is marked, so that a compiled `Dup` or `Free` of another takes no GIL.
"""

from __future__ import annotations

from numba_ep.communicators.notes import Notes, call_key
from numba_ep.communicators.queries import live_comm
from numba_ep.engine.comms import enter
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.state.comms import Comm

_notes: dict[int, Notes] = {}


@native
def mark(word: int, call: int) -> int:
    """Note that Python keeps something for a communicator, and return its address."""
    comm = enter(word, call)
    comm.has_notes = True
    return comm.address


def notes_of(word: int, call: int) -> Notes:
    """Return the notes of a communicator."""
    if notes := _notes.get(live_comm(word)):
        return notes
    comm = Comm(mark(word, call))
    if comm.word not in _notes:
        is_self = comm.word == comm.endpoint.comm_self
        name = "MPI_COMM_SELF" if is_self else "" if comm.id else "MPI_COMM_WORLD"
        _notes.setdefault(comm.word, Notes(comm.word, name))
    return _notes[comm.word]


@callback
def copy_attributes(old: int, new: int, call: int) -> int:
    """Give a duplicate the attributes that their keys copy."""
    for key, value in list(_notes[old].attributes.items()):
        if (copy := call_key(key.copy, old, value)) is not NotImplemented:
            notes_of(new, call).attributes[key] = copy
    return 0


@callback
def delete_attributes(word: int) -> int:
    """Delete all attributes of a communicator."""
    _notes[word].delete_all()
    return 0


@callback
def forget_notes(word: int) -> int:
    """Drop the notes of a communicator, with no call to any key's function."""
    _notes.pop(word, None)
    return 0
