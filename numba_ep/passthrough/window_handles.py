"""Gives each pass-through window one `Window` record, which lasts until it is freed."""

from __future__ import annotations

import functools
import threading
from typing import Any

from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.buffers.datatypes import load_datatypes
from numba_ep.jit.callbacks import callback
from numba_ep.jit.callers import step_aside
from numba_ep.jit.native import native
from numba_ep.jit.views import count_references
from numba_ep.passthrough.comms import mpi_comm_of
from numba_ep.passthrough.unflushed import EVERY_RANK, finish_stages, take_stages
from numba_ep.state.comms import Comm
from numba_ep.state.windows import (
    ALLOCATED,
    CREATED,
    DYNAMIC,
    Memory,
    Window,
    blank_window,
    discard_window,
    find_window,
)

_WRAP = errors.call("Win")
_guard = threading.RLock()
#: mpi4py's object for each record, which holds the memory that was attached through it.
WRAPPED: dict[int, MPI.Win] = {}
#: What Python keeps for a window of any kind, by handle. The layers above fill it.
NOTES: dict[int, Any] = {}


@native
def drop_passthrough(word: int) -> None:
    """Make the handle of a pass-through window null."""
    win = find_window(word)
    finish_stages(take_stages(win, EVERY_RANK))
    count_references(win.as_target.array, False)
    discard_window(win)


def _on_free(mpi_win: MPI.Win, keyval: int, word: int) -> None:
    del WRAPPED[word]
    NOTES.pop(word, None)
    drop_passthrough(word)


@functools.cache
def _keyval() -> int:
    load_datatypes()
    libmpi.load_world()
    return MPI.Win.Create_keyval(delete_fn=_on_free)


def word_of(mpi_win: MPI.Win) -> int:
    """Return the handle for one of mpi4py's windows."""
    if not mpi_win:
        return 0
    with _guard:
        word = mpi_win.Get_attr(_keyval())
        if word is None:
            address = blank_window(_WRAP, mpi_win.group_rank, mpi_win.group_size, mpi_win.flavor)
            win = Window(int(address))
            win.library.passthrough, win.model = libmpi.handle_of(mpi_win), mpi_win.model
            own = win.targets[win.rank]
            own.base, own.size, own.unit = mpi_win.attrs
            word = win.word
            WRAPPED[word] = mpi_win
            mpi_win.Set_attr(_keyval(), word)
    return word


@callback
def _make(comm_word: int, flavor: int, base: int, size: int, unit: int, hints: int) -> int:
    """Have the library make a window, and return our handle."""
    comm, info = mpi_comm_of(comm_word), libmpi.from_handle(MPI.Info, hints)
    if flavor == CREATED:
        return word_of(MPI.Win.Create(MPI.buffer.fromaddress(base, size), unit, info, comm))
    if flavor == DYNAMIC:
        return word_of(MPI.Win.Create_dynamic(info, comm))
    allocate = MPI.Win.Allocate if flavor == ALLOCATED else MPI.Win.Allocate_shared
    return word_of(allocate(size, unit, info, comm))


@native
def pass_make_window(comm: Comm, flavor: int, own: Memory, info: int) -> int:
    """Make a window of the library's, which keeps this rank's memory alive."""
    step_aside()
    win = find_window(_make(comm.word, flavor, own.base, own.size, own.unit, info))
    win.as_target.array = win.targets[win.rank].owner = own.owner
    count_references(own.owner, True)
    return win.word


@callback
def pass_free_window(word: int) -> int:
    """Have the library free a window."""
    WRAPPED[word].Free()
    return 0
