"""A window's group, and the groups that `Post` and `Start` are given."""

from __future__ import annotations

from numba_ep.arguments.groups import positions
from numba_ep.communicators.groups import group_of, subgroup_of
from numba_ep.errors import call
from numba_ep.jit.native import native
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.passthrough.windows import pass_window_group
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.windows import Window, enter_window

_GET_GROUP = call("Win.Get_group")


@native
def window_group(word: int) -> int:
    """`Get_group`."""
    win = enter_window(word, _GET_GROUP)
    if win.library.passthrough:
        return pass_window_group(win, _GET_GROUP)
    win.comm.call = _GET_GROUP
    return group_of(win.comm, False)


@native
def ranks_in_window(win: Window, word: int, count: Int64s) -> Int64s:
    """Return, for `free`, the window's rank for each member of a group. Set `count[0]`."""
    win.comm.call = win.call
    members = subgroup_of(win.comm, word).ranks
    table = positions(win.comm.context.group, win.team.size)
    ranks = Int64s(allocate(8 * members.size))
    for i in range(members.size):
        ranks[i] = table[endpoint_at(members.rows, i)] - 1
    count[0] = members.size
    free(table)
    return ranks
