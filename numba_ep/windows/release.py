"""Gives back what one rank has of a window, once no other rank can use it."""

from __future__ import annotations

from numba_ep.communicators.lifetime import drop_comm
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free
from numba_ep.jit.views import count_references
from numba_ep.passthrough.unflushed import EVERY_RANK, finish_stages, take_stages
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import record_at, retire
from numba_ep.state.windows import DYNAMIC, WINDOWS, Window, discard_window
from numba_ep.windows.backing import close_all_backings
from numba_ep.windows.notes import forget
from numba_ep.windows.regions import drop_regions


@native
def drop_window(win: Window) -> None:
    """Make a window's handle null. Arrays over its memory keep that alive."""
    word = abs(win.word)
    is_noted = win.is_noted
    finish_stages(take_stages(win, EVERY_RANK))
    if win.flavor == DYNAMIC:
        drop_regions(win)
    if win.comm:
        drop_comm(win.comm)
    count_references(win.as_target.segment, False)
    count_references(win.as_target.array, False)
    free(win.as_origin.started)
    free(win.as_target.mailbox)
    free(win.as_target.fetched)
    win.team = NULL
    discard_window(win)
    if is_noted:
        forget(word)


@native
def expire_windows(team: Team) -> int:
    """Make the handles of a team's windows null, and return how many were not."""
    count = 0
    for index in range(1, load_acquire(WINDOWS.used) + 1):
        win = Window(record_at(WINDOWS, Window.SIZE, index).address)
        if win.team == team:
            count += retire(win)
    return count


@native(nogil=True)
def drop_all_windows(team: Team) -> None:
    """Free the windows that a team that has stopped still has. All its processes must call it."""
    close_all_backings(team.address)
    for index in range(1, load_acquire(WINDOWS.used) + 1):
        win = Window(record_at(WINDOWS, Window.SIZE, index).address)
        if win.team == team:
            drop_window(win)
