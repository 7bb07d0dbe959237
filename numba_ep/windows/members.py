"""A window's group, and the groups that `Post` and `Start` are given."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.groups import enter_group, positions
from numba_ep.communicators.groups import group_of, subgroup_of
from numba_ep.errors import call, check_mpi, fail, problem
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.passthrough.groups import from_library, group_free, library_group
from numba_ep.windows.library import NO_RANK, pass_call
from numba_ep.windows.state import Window, enter_window

_GET_GROUP = call("Win.Get_group")
_get_group = libmpi.function("Win_get_group")
_OF_ENDPOINTS = problem(
    MPI.ERR_GROUP, "the window is a pass-through one, but the group has endpoints"
)


@native
def window_group(word: int) -> int:
    """`Get_group`."""
    win = enter_window(word, _GET_GROUP)
    if not win.handle:
        win.comm.call = _GET_GROUP
        return group_of(win.comm, False)
    handle = stack(Int64s)
    check_mpi(win, _get_group(win.handle, handle))
    group = from_library(handle[0], _GET_GROUP)
    group_free(handle)
    return group


@native
def ranks_in_window(win: Window, word: int, count: Int64s) -> Int64s:
    """Return, for `free`, the window's rank for each member of a group. Set `count[0]`."""
    win.comm.call = win.call
    members = subgroup_of(win.comm, word).ranks
    table = positions(win.comm.context.group, win.team.size)
    ranks = Int64s(allocate(8 * members.size))
    for i in range(members.size):
        ranks[i] = table[members.rows[i].endpoint] - 1
    count[0] = members.size
    free(table)
    return ranks


@native
def pass_with_group(win: Window, number: int, word: int, assertion: int) -> None:
    """`Post` or `Start` on a pass-through window."""
    group = enter_group(word, number)
    if group.team and group.team != PASSTHROUGH.team:
        fail(win, _OF_ENDPOINTS)
    handle = stack(Int64s)
    handle[0] = library_group(win, group)
    outcome = stack(Outcome)
    entry = function_address(pass_call)
    succeeded = attempt(outcome, entry, win, number, NO_RANK, 2, handle[0], assertion, 0)
    if group.ranks.size:
        group_free(handle)
    if not succeeded:
        rethrow(outcome)
