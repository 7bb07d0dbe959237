"""A team's first communicator, and the end of any communicator of endpoints."""

from __future__ import annotations

from numba_ep.engine.comms import COMMS, new_comm, new_context
from numba_ep.engine.pools import give_back, record_at
from numba_ep.engine.rankmaps import finish_rank_map, new_rank_map, release_rank_map
from numba_ep.engine.state import Comm, Team
from numba_ep.engine.teams import CREATE
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, load_relaxed
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free


@native(nogil=True)
def make_first_comms(team: Team) -> None:
    """Give each local endpoint its communicator of the whole team, whose context has id 0."""
    if not team.count:
        return
    ranks = new_rank_map(team.size)
    for rank in range(team.size):
        ranks.rows[rank].endpoint = rank
    finish_rank_map(ranks, team.peers, team.processes)
    context = new_context(0, ranks, NULL, team.count)
    for index in range(team.count):
        endpoint = team.endpoints[index]
        team.comms[index] = new_comm(endpoint, context, endpoint.id, CREATE).word


@native
def drop_comm(comm: Comm) -> None:
    """Make a communicator's handle null. The last of a process frees what they share."""
    context = comm.context
    comm.team = NULL
    free(comm.neighbours)
    give_back(COMMS, comm)
    if fetch_add(context.references, -1) == 1:
        release_rank_map(context.group)
        release_rank_map(context.remote)
        free(load_relaxed(context.board))
        free(context.topology)
        free(context)


@native(nogil=True)
def drop_all_comms(team: Team) -> None:
    """Free the communicators that a team that has stopped still has."""
    for index in range(1, load_acquire(COMMS.used) + 1):
        comm = Comm(record_at(COMMS, Comm.SIZE, index).address)
        if comm.team == team:
            drop_comm(comm)
