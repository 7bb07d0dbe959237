"""`Create_intercomm` and `Merge`."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.arguments.groups import count_common
from numba_ep.buffers.buffer import Buffer, set_bytes
from numba_ep.collectives.entry import allgather_within, broadcast_within, shadow_of
from numba_ep.collectives.routes import ask_library
from numba_ep.communicators.contexts import (
    ASIDE,
    View,
    context_for,
    everybody,
    joined,
    offset_of,
    propose_id,
    shared_context,
    side_of,
)
from numba_ep.communicators.queries import require_inter, require_intra
from numba_ep.engine.comms import enter, find_comm, new_comm
from numba_ep.errors import call, fail, problem
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import NULL, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.ranks import Row
from numba_ep.p2p.transfers import BAD_TAG, TAG_UB, exchange
from numba_ep.passthrough.comms import forget_comm
from numba_ep.passthrough.communicators import (
    pass_create_intercomm,
    pass_merge,
)
from numba_ep.state import roles
from numba_ep.state.comms import Comm, RankMap
from numba_ep.state.rankmaps import finish_rank_map, hold_rank_map, new_rank_map, release_rank_map

_CREATE, _MERGE = call("Create_intercomm"), call("Merge")
_BAD_LEADER = problem(MPI.ERR_RANK, "the leader, {0}, is not one of the {1} ranks")
_BAD_PEER = problem(MPI.ERR_COMM, "the leader's peer communicator is null, or not its own")
_OVERLAP = problem(MPI.ERR_COMM, "the two groups have {0} ranks in common")


class _Report(Record):
    """What a leader tells the other leader, and then its group."""

    id: int
    size: int
    problem: int
    first_value: int
    second_value: int


class _Groups(Record):
    comm: Comm
    remote: RankMap


class _Vote(Record):
    id: int
    high: int


@native
def _swap(
    shadow: int, other: int, tag: int, mine: int, nbytes: int, theirs: int, room: int
) -> None:
    sent = uninitialised(Buffer)
    received = uninitialised(Buffer)
    set_bytes(sent, mine, nbytes)
    set_bytes(received, theirs, room)
    exchange(shadow, _CREATE, sent, other, tag, received, other, tag, 0)


@native
def _meet_leader(comm: Comm, peer: Comm, other: int, tag: int, report: _Report) -> RankMap:
    """Return the other group, as a map that is not finished. Or note a problem in the report."""
    if not peer or peer.endpoint != comm.endpoint:
        report.problem = _BAD_PEER
    elif not 0 <= other < peer.peer_count:
        report.problem, report.first_value, report.second_value = (
            _BAD_LEADER, other, peer.peer_count,
        )  # fmt: skip
    elif not 0 <= tag <= TAG_UB:
        report.problem, report.first_value = BAD_TAG, tag
    if report.problem:
        return NULL
    shadow = shadow_of(peer.word, _CREATE)
    find_comm(shadow).id = peer.id | ASIDE
    mine = stack(_Report)
    mine.id, mine.size = propose_id(comm), comm.size
    _swap(shadow, other, tag, mine.address, _Report.SIZE, report.address, _Report.SIZE)
    remote = new_rank_map(report.size)
    nbytes = comm.size * Row.SIZE
    _swap(
        shadow, other, tag, comm.peers.address, nbytes, remote.rows.address, remote.size * Row.SIZE
    )
    forget_comm(shadow)
    report.id = min(report.id, mine.id)
    report.first_value = count_common(comm.context.group, remote, comm.team.size)
    report.problem = _OVERLAP if report.first_value else 0
    return remote


@native
def _build_intercomm(groups: _Groups) -> int:
    team = groups.comm.team
    finish_rank_map(groups.remote, team.peers, team.processes)
    return context_for(team, hold_rank_map(groups.comm.context.group), hold_rank_map(groups.remote))


@native(nogil=True)
def create_intercomm(
    word: Annotated[roles.Comm, _CREATE], leader: int, peer_word: int, other: int, tag: int
) -> int:
    """`Create_intercomm`. The last three arguments count on the leader alone."""
    comm = enter(word, _CREATE)
    require_intra(comm)
    if not 0 <= leader < comm.size:
        fail(comm, _BAD_LEADER, leader, comm.size)
    peer = find_comm(peer_word)
    if comm.is_passthrough:
        return pass_create_intercomm(comm, leader, peer, other, tag)
    report = stack(_Report)
    groups = stack(_Groups)
    groups.comm = comm
    if comm.rank == leader:
        groups.remote = _meet_leader(comm, peer, other, tag, report)
    broadcast_within(comm, report.address, _Report.SIZE, leader)
    if report.problem:
        release_rank_map(groups.remote)
        fail(comm, report.problem, report.first_value, report.second_value)
    if comm.rank != leader:
        groups.remote = new_rank_map(report.size)
    broadcast_within(comm, groups.remote.rows.address, report.size * Row.SIZE, leader)
    build = function_address(_build_intercomm)
    context = shared_context(comm, report.id, side_of(comm), build, groups.address)
    release_rank_map(groups.remote)
    return new_comm(comm.endpoint, context, report.id, comm.rank, _CREATE).word


@native
def _build_local_first(comm: Comm) -> int:
    return context_for(comm.team, joined(comm.team, comm.context.group, comm.context.remote), NULL)


@native
def _build_remote_first(comm: Comm) -> int:
    return context_for(comm.team, joined(comm.team, comm.context.remote, comm.context.group), NULL)


@native(nogil=True)
def merge(word: Annotated[roles.Comm, _MERGE], high: int) -> int:
    """`Merge`. If both groups say the same, that whose rank 0 is first in the team comes first."""
    comm = enter(word, _MERGE)
    require_inter(comm)
    if comm.is_passthrough:
        return pass_merge(comm, high)
    mine = stack(_Vote)
    mine.id, mine.high = propose_id(comm), high != 0
    ranks = everybody(comm, stack(View))
    votes = _Vote(allocate(ranks.size * _Vote.SIZE))
    allgather_within(ranks, mine.address, _Vote.SIZE, votes.address)
    comm.collectives.sequence = ranks.collectives.sequence
    id = votes[0].id
    swapped = votes[0].high > votes[ranks.size - 1].high
    free(votes)
    if swapped == (offset_of(comm) != 0):
        build, rank = function_address(_build_local_first), comm.rank
    else:
        build, rank = function_address(_build_remote_first), comm.peer_count + comm.rank
    context = shared_context(comm, id, 0, build, comm.address)
    return ask_library(new_comm(comm.endpoint, context, id, rank, _MERGE)).word
