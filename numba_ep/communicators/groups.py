"""The groups of a communicator, and those within it."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.arguments.groups import Group, count_common, enter_group, new_group
from numba_ep.communicators.queries import require_inter
from numba_ep.engine.comms import enter
from numba_ep.errors import call, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.passthrough.groups import pass_group_of
from numba_ep.state.comms import Comm
from numba_ep.state.rankmaps import hold_rank_map

_GET, _GET_REMOTE = call("Get_group"), call("Get_remote_group")
_OUTSIDERS = problem(MPI.ERR_GROUP, "{0} of the group's {1} ranks are not in the communicator")


@native
def group_of(comm: Comm, remote: bool) -> int:
    """Return the local or the remote group of a communicator."""
    if comm.is_passthrough:
        return pass_group_of(comm, remote)
    like = stack(Group)
    like.team, like.owner, like.universe = comm.team, comm.endpoint.id, comm.team.size
    ranks = comm.context.remote if remote else comm.context.group
    return new_group(like, hold_rank_map(ranks), comm.call)


@native
def get_group(word: int, remote: bool) -> int:
    """`Get_group` and `Get_remote_group`."""
    comm = enter(word, _GET_REMOTE if remote else _GET)
    if remote:
        require_inter(comm)
    return group_of(comm, remote)


@native
def subgroup_of(comm: Comm, word: int) -> Group:
    """Return the group of a handle, or raise unless it is within the communicator's local group."""
    group = enter_group(word, comm.call)
    size = inside = group.ranks.size
    if group.team != comm.team:
        inside = 0
    elif not comm.is_passthrough:
        inside = count_common(comm.context.group, group.ranks, group.universe)
    if inside < size:
        fail(comm, _OUTSIDERS, size - inside, size)
    return group
