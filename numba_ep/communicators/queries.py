"""What a communicator knows without asking any other rank."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.engine.comms import COMMS, SELF, WORLD, enter, find_comm
from numba_ep.errors import NO_TOPOLOGY, call, fail, problem
from numba_ep.jit.native import native
from numba_ep.libmpi import UNDEFINED
from numba_ep.state.comms import Comm, RankMap
from numba_ep.state.pools import SHORT_MASK, find_short
from numba_ep.state.rankmaps import local_rank_at, process_index_at, process_size

_RANK, _SIZE, _IS_INTER = call("Get_rank"), call("Get_size"), call("Is_inter")
_PROCESS, _LOCAL_RANK, _LOCAL_SIZE = call("process"), call("local_rank"), call("local_size")
_RANK_MAP, _DEGREES = call("rank_map"), call("degrees")
_REMOTE_SIZE, _TOPOLOGY = call("Get_remote_size"), call("Get_topology")
_NEEDS_INTRA = problem(MPI.ERR_COMM, "this is an intercommunicator; Merge gives one of one group")
_NEEDS_INTER = problem(MPI.ERR_COMM, "this is not an intercommunicator")
_NO_MAP = problem(
    MPI.ERR_COMM, "a pass-through communicator has no rank map; each rank is a process"
)


@native
def live_comm(word: int) -> int:
    """Return a communicator's own handle, or 0 if it is stale."""
    comm = find_comm(word)
    return comm.word if comm else 0


@native
def comm_address(word: int, call: int) -> int:
    """Return the address of a communicator's record."""
    return enter(word, call).address


@native
def predefined_word(word: int) -> int:
    """Return WORLD or SELF if that is what a communicator is to its endpoint, or else 0."""
    comm = enter(word, _RANK)
    if comm.word == comm.endpoint.comm_self:
        return SELF
    return 0 if comm.id else WORLD


@native
def rank_of(word: int) -> int:
    """`Get_rank`."""
    return enter(word, _RANK).rank


@native
def size_of(word: int) -> int:
    """`Get_size`."""
    return enter(word, _SIZE).size


@native
def is_inter(word: int) -> bool:
    """`Is_inter`."""
    return enter(word, _IS_INTER).is_inter != 0


@native
def process_of(word: int) -> int:
    """The rank of the endpoint's process in the parent."""
    comm = enter(word, _PROCESS)
    return comm.rank if comm.is_passthrough else comm.team.process


@native
def local_rank_of(word: int) -> int:
    """The endpoint's index among the communicator's endpoints in its process."""
    comm = enter(word, _LOCAL_RANK)
    return 0 if comm.is_passthrough else local_rank_at(comm.context.group.rows, comm.rank)


@native(inline=True)
def local_size(comm: Comm) -> int:
    """Return the number of ranks that an endpoint's group has in this process."""
    group = comm.context.group
    return process_size(group, process_index_at(group.rows, comm.rank))


@native
def local_size_of(word: int) -> int:
    """The number of the communicator's endpoints in this process."""
    comm = enter(word, _LOCAL_SIZE)
    return 1 if comm.is_passthrough else local_size(comm)


@native
def rank_map_of(word: int) -> int:
    """Return the address of the `RankMap` of the ranks that messages go to."""
    comm = enter(word, _RANK_MAP)
    if comm.is_passthrough:
        fail(comm, _NO_MAP)
    ranks: RankMap = comm.context.remote if comm.is_inter else comm.context.group
    return ranks.address


@native
def peer_count_of(word: int) -> int:
    """Return the number of ranks that messages can go to."""
    return enter(word, _SIZE).peer_count


@native
def degrees_of(word: int, outgoing: bool) -> int:
    """Return the number of a rank's outgoing or incoming edges."""
    comm = enter(word, _DEGREES)
    if not comm.neighbours:
        fail(comm, NO_TOPOLOGY)
    return comm.neighbours.destination_count if outgoing else comm.neighbours.source_count


@native
def require_intra(comm: Comm) -> None:
    """Raise on an intercommunicator."""
    if comm.is_inter:
        fail(comm, _NEEDS_INTRA)


@native
def require_inter(comm: Comm) -> None:
    """Raise on an intracommunicator."""
    if not comm.is_inter:
        fail(comm, _NEEDS_INTER)


@native
def remote_size_of(word: int) -> int:
    """`Get_remote_size`."""
    comm = enter(word, _REMOTE_SIZE)
    require_inter(comm)
    return comm.peer_count


@native
def is_passthrough(word: int) -> bool:
    """Tell whether a communicator is the library's."""
    return enter(word, _SIZE).is_passthrough != 0


@native
def topology_of(word: int) -> int:
    """`Get_topology`."""
    edges = enter(word, _TOPOLOGY).neighbours
    return edges.kind if edges else UNDEFINED


@native
def comm_to_int(word: int) -> int:
    """`toint`."""
    comm = find_comm(word)
    if comm:
        comm.team.is_exported = True
    return live_comm(word) & SHORT_MASK


@native
def comm_from_int(short: int) -> int:
    """`fromint`."""
    return find_short(COMMS, Comm.SIZE, short)
