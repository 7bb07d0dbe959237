"""Gives back what one rank has of a window, once no other rank can use it."""

from __future__ import annotations

from numba_ep.communicators.lifetime import drop_comm
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free
from numba_ep.jit.views import count_references
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import give_back, record_at
from numba_ep.windows.notes import forget
from numba_ep.windows.regions import detach_all
from numba_ep.windows.state import WINDOWS, Window


@native
def drop_window(win: Window) -> None:
    """Make a window's handle null. Arrays over its memory keep that alive."""
    word = win.word
    is_noted = win.is_noted
    guard = win.targets[win.rank].guard
    if guard:
        detach_all(guard)
    if win.comm:
        drop_comm(win.comm)
    count_references(win.segment, False)
    count_references(win.array, False)
    free(win.targets)
    free(win.started)
    free(win.mailbox)
    win.team = NULL
    give_back(WINDOWS, win)
    if is_noted:
        forget(word)


@native(nogil=True)
def drop_all_windows(team: Team) -> None:
    """Free the windows that a team that has stopped still has. It waits for nobody."""
    for index in range(1, load_acquire(WINDOWS.used) + 1):
        win = Window(record_at(WINDOWS, Window.SIZE, index).address)
        if win.team == team:
            drop_window(win)
