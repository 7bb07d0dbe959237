"""What a window knows without asking any other rank."""

from __future__ import annotations

from numba_ep.errors import call
from numba_ep.jit.native import native
from numba_ep.passthrough.windows import pass_shared_query
from numba_ep.state.pools import SHORT_MASK, find_short
from numba_ep.state.windows import WINDOWS, Window, enter_window, find_window, is_target

_QUERY, _SHARED_QUERY = call("Win"), call("Win.Shared_query")


@native
def live_window(word: int) -> int:
    """Return a window's handle, or 0 if it is stale."""
    return word if find_window(word) else 0


@native
def short_handle(word: int) -> int:
    """`toint`."""
    win = find_window(word)
    if win and win.team:
        win.team.is_exported = True
    return live_window(word) & SHORT_MASK


@native
def long_handle(short: int) -> int:
    """`fromint`."""
    return find_short(WINDOWS, Window.SIZE, short)


@native
def window_at(word: int) -> int:
    """Return the address of a `Window`."""
    return enter_window(word, _QUERY).address


@native
def own_memory(word: int, call: int) -> int:
    """Return the address of this rank's `Memory`."""
    win = enter_window(word, call)
    return win.targets[win.rank].address


@native
def shared_memory(word: int, rank: int) -> int:
    """`Shared_query`: return the address of a `Memory`, which is empty for a remote rank."""
    win = enter_window(word, _SHARED_QUERY)
    answer = win.answer
    is_rank = is_target(win, rank)
    if win.library.passthrough:
        return pass_shared_query(win, rank).address
    if not is_rank:  # the first that has memory
        rank = 0
        for each in range(win.size - 1, -1, -1):
            if win.targets[each].size:
                rank = each
    if win.targets[rank].guard:
        return win.targets[rank].address
    answer.unit = win.targets[rank].unit
    return answer.address
