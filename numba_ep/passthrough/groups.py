"""Groups of pass-through communicators, from the library's and back."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.groups import Group, new_group
from numba_ep.errors import Site, check_mpi, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.primitives import items_from, stack
from numba_ep.jit.records import Int32s, Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough.comms import PASSTHROUGH
from numba_ep.state.comms import Comm
from numba_ep.state.rankmaps import endpoint_at, new_rank_map, release_rank_map

group_size, group_translate_ranks, group_incl, group_free = (
    libmpi.function(f"Group_{name}") for name in ("size", "translate_ranks", "incl", "free")
)
_comm_group, _comm_remote_group = map(libmpi.function, ("Comm_group", "Comm_remote_group"))

_OTHER_JOB = problem(MPI.ERR_GROUP, "the group has processes of another job: use mpi4py for it")


@native
def from_library(handle: int, call: int) -> int:
    """Return a group with the ranks of one of the library's."""
    like = stack(Group)
    like.call, like.rank = call, -1
    like.team, like.owner, like.universe = PASSTHROUGH.team, HANDLES.world_rank, HANDLES.world_size
    found = stack(Int32s)
    check_mpi(like, group_size(handle, found))
    size = found[0]
    numbers = Int32s(allocate(8 * size))
    for rank in range(size):
        numbers[rank] = rank
    translated = items_from(numbers, size)
    code = group_translate_ranks(handle, size, numbers, HANDLES.world_group, translated)
    ranks = new_rank_map(size)
    lowest = 0
    for rank in range(size):
        ranks.rows[rank].endpoint = translated[rank]
        lowest = min(lowest, translated[rank])
    free(numbers)
    if code or lowest < 0:
        release_rank_map(ranks)
        check_mpi(like, code)
        fail(like, _OTHER_JOB)
    return new_group(like, ranks, call)


@native
def library_group(site: Site, group: Group) -> int:
    """Return a handle of the library's for a pass-through group, which the caller frees."""
    size = group.ranks.size
    numbers = Int32s(allocate(4 * size))
    for rank in range(size):
        numbers[rank] = endpoint_at(group.ranks.rows, rank)
    handle = stack(Int64s)
    code = group_incl(HANDLES.world_group, size, numbers, handle)
    free(numbers)
    check_mpi(site, code)
    return handle[0]


@native
def pass_group_of(comm: Comm, remote: bool) -> int:
    """Return the local or the remote group of a communicator."""
    handle = stack(Int64s)
    if remote:
        check_mpi(comm, _comm_remote_group(comm.handle, handle))
    else:
        check_mpi(comm, _comm_group(comm.handle, handle))
    word = from_library(handle[0], comm.call)
    group_free(handle)
    return word
