"""`Split` and the calls that come down to it: one allgather, then a sort once per process."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.arguments.groups import Group, rank_in
from numba_ep.collectives.entry import allgather_within, broadcast_within
from numba_ep.collectives.routes import ask_library
from numba_ep.communicators.contexts import (
    ASIDE,
    View,
    context_for,
    everybody,
    offset_of,
    propose_id,
    set_view,
    shared_context,
    side_of,
)
from numba_ep.communicators.groups import subgroup_of
from numba_ep.communicators.queries import require_intra
from numba_ep.engine.comms import enter, new_comm
from numba_ep.errors import call, fail, problem
from numba_ep.jit.native import c_entry, function_address, native
from numba_ep.jit.primitives import c_function, stack
from numba_ep.jit.records import NULL, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.ranks import Row
from numba_ep.libmpi import UNDEFINED
from numba_ep.p2p.transfers import BAD_TAG, TAG_UB
from numba_ep.passthrough.communicators import (
    NO_TAG,
    pass_create,
    pass_split,
    pass_split_type,
)
from numba_ep.state import roles
from numba_ep.state.comms import Comm, RankMap
from numba_ep.state.endpoints import Peer
from numba_ep.state.rankmaps import endpoint_at, finish_rank_map, hold_rank_map, new_rank_map

_SPLIT, _SPLIT_TYPE, _CREATE, _CREATE_GROUP = map(
    call, ("Split", "Split_type", "Create", "Create_group")
)
_SHARED = MPI.COMM_TYPE_SHARED
_GUIDED, _UNGUIDED = MPI.COMM_TYPE_HW_GUIDED, MPI.COMM_TYPE_HW_UNGUIDED
_RESOURCE_GUIDED = MPI.COMM_TYPE_RESOURCE_GUIDED
_BAD_COLOR = problem(MPI.ERR_ARG, "color {0} is negative, and not UNDEFINED")
_BAD_TYPE = problem(MPI.ERR_ARG, "{0} is not a split type")
_sort = c_function("qsort")


class Wish(Record):
    """What one rank asks for."""

    color: int
    key: int
    id: int


class _Member(Record):
    key: int
    rank: int


class _Split(Record):
    comm: Comm
    color: int
    #: The wishes of the local group, and of the remote one.
    ours: Wish
    theirs: Wish


@native
def _compare(left: _Member, right: _Member) -> int:
    before = left.key < right.key or (left.key == right.key and left.rank < right.rank)
    return -1 if before else 1


@native(nogil=True)
def split_map(
    rows: Row, wishes: Wish, size: int, color: int, peers: Peer, processes: int
) -> RankMap:
    """Return the map of those ranks that have a colour, by key and then by rank."""
    members = _Member(allocate(size * _Member.SIZE))
    count = 0
    for rank in range(size):
        if wishes[rank].color == color:
            members[count].key = wishes[rank].key
            members[count].rank = rank
            count += 1
    _sort(members, count, _Member.SIZE, c_entry(_compare))
    ranks = new_rank_map(count)
    for rank in range(count):
        ranks.rows[rank].endpoint = endpoint_at(rows, members[rank].rank)
    free(members)
    finish_rank_map(ranks, peers, processes)
    return ranks


@native
def _build(job: _Split) -> int:
    comm = job.comm
    team = comm.team
    rows = comm.context.group.rows
    group = split_map(rows, job.ours, comm.size, job.color, team.peers, team.processes)
    remote = RankMap(0)
    if comm.is_inter:
        size = comm.peer_count
        remote = split_map(comm.peers, job.theirs, size, job.color, team.peers, team.processes)
    return context_for(team, group, remote)


@native
def _first_id(wishes: Wish, size: int, color: int) -> int:
    """Return what the first rank of a colour proposes, or 0 if no rank has it."""
    for rank in range(size):
        if wishes[rank].color == color:
            return wishes[rank].id
    return 0


@native
def split_within(comm: Comm, color: int, key: int) -> Comm:
    """Split endpoints, as a part of the call in progress. Return the communicator, or NULL."""
    mine = stack(Wish)
    mine.color, mine.key, mine.id = color, key, propose_id(comm)
    ranks = everybody(comm, stack(View))
    wishes = Wish(allocate(ranks.size * Wish.SIZE))
    allgather_within(ranks, mine.address, Wish.SIZE, wishes.address)
    comm.collectives.sequence = ranks.collectives.sequence
    job = stack(_Split)
    job.comm, job.color = comm, color
    job.ours = wishes[offset_of(comm)]
    job.theirs = wishes[comm.size if comm.is_inter and not offset_of(comm) else 0]
    new = Comm(0)
    if color != UNDEFINED and _first_id(job.theirs, comm.peer_count, color):
        rank = 0
        for other in range(comm.size):
            wish = job.ours[other]
            rank += wish.color == color and (
                wish.key < key or (wish.key == key and other < comm.rank)
            )
        id = _first_id(wishes, ranks.size, color)
        context = shared_context(comm, id, side_of(comm), function_address(_build), job.address)
        new = ask_library(new_comm(comm.endpoint, context, id, rank, comm.call))
    free(wishes)
    return new


@native
def _split_word(comm: Comm, color: int, key: int) -> int:
    new = split_within(comm, color, key)
    return new.word if new else 0


@native(nogil=True)
def split(word: Annotated[roles.Comm, _SPLIT], color: int, key: int) -> int:
    """`Split`."""
    comm = enter(word, _SPLIT)
    if color < 0 and color != UNDEFINED:
        fail(comm, _BAD_COLOR, color)
    if comm.is_passthrough:
        return pass_split(comm, color, key)
    return _split_word(comm, color, key)


@native(nogil=True)
def split_type(word: Annotated[roles.Comm, _SPLIT_TYPE], kind: int, key: int, info: int) -> int:
    """`Split_type`. Of the hardware, endpoints know only who shares their memory."""
    comm = enter(word, _SPLIT_TYPE)
    if comm.is_passthrough:
        return pass_split_type(comm, kind, key, info)
    color = UNDEFINED
    if kind == _SHARED:
        color = 0
        while not comm.team.peers[color].inbox:
            color += 1
    elif kind not in (UNDEFINED, _GUIDED, _UNGUIDED, _RESOURCE_GUIDED):
        fail(comm, _BAD_TYPE, kind)
    return _split_word(comm, color, key)


@native(nogil=True)
def create(word: Annotated[roles.Comm, _CREATE], group_word: int) -> int:
    """`Create`. The ranks of an intracommunicator may give different groups, if disjoint."""
    comm = enter(word, _CREATE)
    group = subgroup_of(comm, group_word)
    if comm.is_passthrough:
        return pass_create(comm, group, NO_TAG)
    rank = rank_in(group.ranks, comm.endpoint.id)
    color = UNDEFINED
    if rank != UNDEFINED:
        color = 0 if comm.is_inter else endpoint_at(group.ranks.rows, 0)
    return _split_word(comm, color, rank)


@native
def _adopt_group(group: Group) -> int:
    return context_for(group.team, hold_rank_map(group.ranks), NULL)


@native(nogil=True)
def create_group(word: Annotated[roles.Comm, _CREATE_GROUP], group_word: int, tag: int) -> int:
    """`Create_group`, in which only the members take part."""
    comm = enter(word, _CREATE_GROUP)
    require_intra(comm)
    group = subgroup_of(comm, group_word)
    if not 0 <= tag <= TAG_UB:
        fail(comm, BAD_TAG, tag)
    if comm.is_passthrough:
        return pass_create(comm, group, tag)
    rank = rank_in(group.ranks, comm.endpoint.id)
    if rank == UNDEFINED:
        return 0
    members = stack(View)
    set_view(members, comm, group.ranks, rank)
    members.id |= ASIDE
    members.collectives.sequence = tag
    id = stack(Int64s)
    id[0] = propose_id(comm)
    broadcast_within(members, id.address, 8, 0)
    context = shared_context(comm, id[0], 0, function_address(_adopt_group), group.address)
    return ask_library(new_comm(comm.endpoint, context, id[0], rank, comm.call)).word
