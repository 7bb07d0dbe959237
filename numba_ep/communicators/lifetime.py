"""A team's first communicator, and the end of any communicator."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.arguments.groups import drop_all_groups
from numba_ep.communicators.attributes import delete_attributes, forget_notes
from numba_ep.engine.comms import COMMS, enter, find_comm, new_comm, new_context
from numba_ep.engine.teams import CREATE
from numba_ep.errors import call, check_mpi, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, load_relaxed, stack
from numba_ep.jit.records import NULL, Int64s
from numba_ep.jit.system import free
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough import communicators as library
from numba_ep.passthrough.comms import forget_comm
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import give_back, record_at
from numba_ep.state.rankmaps import finish_rank_map, new_rank_map, release_rank_map

_FREE, _ABORT = call("Free"), call("Abort")
_PREDEFINED = problem(
    MPI.ERR_COMM,
    "a team's first communicator ends with the team, and COMM_WORLD and COMM_SELF never",
)


@native(nogil=True)
def make_first_comms(team: Team) -> None:
    """Give each local endpoint its communicator of the whole team, whose context has id 0."""
    if not team.count:
        return
    ranks = new_rank_map(team.size)
    for rank in range(team.size):
        ranks.rows[rank].endpoint = rank
    finish_rank_map(ranks, team.peers, team.processes)
    context = new_context(ranks, NULL, team.count)
    for index in range(team.count):
        endpoint = team.endpoints[index]
        team.comms[index] = new_comm(endpoint, context, 0, endpoint.id, CREATE).word


@native
def drop_comm(comm: Comm) -> None:
    """Make a communicator's handle null. The last of a process frees what they share."""
    context = comm.context
    if comm.has_notes:
        forget_notes(comm.word)
    comm.team = NULL
    free(comm.neighbours)
    give_back(COMMS, comm)
    if fetch_add(context.references, -1) == 1:
        release_rank_map(context.group)
        release_rank_map(context.remote)
        release_rank_map(context.both)
        free(load_relaxed(context.board))
        free(context)


@native(nogil=True)
def drop_all_comms(team: Team) -> None:
    """Free the communicators and the groups that a team that has stopped still has."""
    for index in range(1, load_acquire(COMMS.used) + 1):
        comm = Comm(record_at(COMMS, Comm.SIZE, index).address)
        if comm.team == team:
            drop_comm(comm)
    drop_all_groups(team)


@native(nogil=True)
def free_comm(word: int, if_possible: bool) -> None:
    """`Free`. It waits for nobody: requests need only the id, which is never used again."""
    if if_possible and not find_comm(word):
        return
    comm = enter(word, _FREE)
    if (
        comm.handle in (HANDLES.comm_world, HANDLES.comm_self)
        if comm.is_passthrough
        else not comm.id
    ):
        if not if_possible:
            fail(comm, _PREDEFINED)
    elif comm.is_passthrough:
        handle = stack(Int64s)
        handle[0] = comm.handle
        check_mpi(comm, library.comm_free(handle))
        forget_comm(word)  # the library tells us late if it has work pending, and never after Idup
    else:
        if comm.has_notes:
            delete_attributes(word)
        drop_comm(comm)


@native
def abort(word: int, code: int) -> None:
    """`Abort`."""
    comm = enter(word, _ABORT)
    check_mpi(comm, library.abort(comm.handle if comm.is_passthrough else HANDLES.comm_world, code))
