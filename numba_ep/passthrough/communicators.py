"""Makes, compares and frees pass-through communicators, with the library's own functions.

Each function that makes one returns our handle for it, or 0 if it is null.
"""

from __future__ import annotations

from numba_ep import libmpi
from numba_ep.arguments.groups import Group
from numba_ep.buffers.buffer import Words
from numba_ep.engine.comms import blank_comm
from numba_ep.errors import Site, check_mpi
from numba_ep.jit.callers import step_aside
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.jit.records import NULL, Int32s, Int64s
from numba_ep.jit.system import allocate, free
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough.comms import adopt_comm, forget_comm
from numba_ep.passthrough.functions import declare, function_of
from numba_ep.passthrough.groups import group_free, library_group
from numba_ep.passthrough.invocation import adopt_request
from numba_ep.state.comms import Comm

IDUP = declare("Idup", 0, "Comm_idup_with_info", large=False)
#: In place of a tag: the call is `Create`, not `Create_group`.
NO_TAG = -1

_HANDLE_OFFSET = Comm.layout()[0]["handle"].offset
_dup, _dup_with_info, _idup, _free, _compare = (
    libmpi.function(f"Comm_{name}") for name in ("dup", "dup_with_info", "idup", "free", "compare")
)
_split, _split_type, _create, _create_group = (
    libmpi.function(f"Comm_{name}") for name in ("split", "split_type", "create", "create_group")
)
_intercomm_create, _intercomm_merge, _cart_create, _cart_sub, _cart_map = map(
    libmpi.function, ("Intercomm_create", "Intercomm_merge", "Cart_create", "Cart_sub", "Cart_map")
)


@native
def c_ints(words: Words) -> Int32s:
    """Return a sequence as C's integers, for `free`."""
    numbers = Int32s(allocate(4 * words.length))
    for i in range(words.length):
        numbers[i] = words.items[i]
    return numbers


@native
def _adopted(comm: Comm, code: int, made: Int64s) -> int:
    check_mpi(comm, code)
    return adopt_comm(made[0])


@native
def pass_dup(comm: Comm, info: int) -> int:
    """`Dup`. `info` is the library's handle of the hints, or 0."""
    step_aside()
    made = stack(Int64s)
    code = _dup_with_info(comm.handle, info, made) if info else _dup(comm.handle, made)
    return _adopted(comm, code, made)


@native
def pass_begin_idup(comm: Comm) -> Comm:
    """Return the duplicate of an `Idup`, which lacks its library handle."""
    new = blank_comm(comm.endpoint, IDUP)
    new.is_passthrough, new.is_inter = True, comm.is_inter
    new.rank, new.size, new.peer_count = comm.rank, comm.size, comm.peer_count
    return new


@native
def pass_start_idup(comm: Comm, new: Comm, info: int) -> int:
    """Return the request that gives the duplicate its library handle."""
    site = stack(Site)
    site.call, site.rank = IDUP, comm.rank
    request = stack(Int64s)
    made = new.address + _HANDLE_OFFSET
    if info:
        code = call_c(function_of(site).entry, comm.handle, info, made, request)
    else:
        code = _idup(comm.handle, made, request)
    check_mpi(site, code)
    return adopt_request(site, request[0], NULL)


@native
def pass_split(comm: Comm, color: int, key: int) -> int:
    """`Split`."""
    step_aside()
    made = stack(Int64s)
    return _adopted(comm, _split(comm.handle, color, key, made), made)


@native
def pass_split_type(comm: Comm, kind: int, key: int, info: int) -> int:
    """`Split_type`."""
    step_aside()
    made = stack(Int64s)
    code = _split_type(comm.handle, kind, key, info or HANDLES.info_null, made)
    return _adopted(comm, code, made)


@native
def pass_create(comm: Comm, group: Group, tag: int) -> int:
    """`Create_group`; or with NO_TAG, `Create`."""
    step_aside()
    members = stack(Int64s)
    members[0] = library_group(comm, group)
    made = stack(Int64s)
    if tag == NO_TAG:
        code = _create(comm.handle, members[0], made)
    else:
        code = _create_group(comm.handle, members[0], tag, made)
    group_free(members)
    return _adopted(comm, code, made)


@native
def pass_create_intercomm(comm: Comm, leader: int, peer: Comm, other: int, tag: int) -> int:
    """`Create_intercomm`. The peer communicator may be NULL."""
    step_aside()
    through = peer.handle if peer and peer.is_passthrough else HANDLES.comm_null
    made = stack(Int64s)
    return _adopted(comm, _intercomm_create(comm.handle, leader, through, other, tag, made), made)


@native
def pass_merge(comm: Comm, high: int) -> int:
    """`Merge`."""
    step_aside()
    made = stack(Int64s)
    return _adopted(comm, _intercomm_merge(comm.handle, high, made), made)


@native
def pass_create_cart(comm: Comm, dims: Words, periods: Words, reorder: int) -> int:
    """`Create_cart`."""
    step_aside()
    sizes, flags, made = c_ints(dims), c_ints(periods), stack(Int64s)
    code = _cart_create(comm.handle, dims.length, sizes, flags, reorder, made)
    free(sizes)
    free(flags)
    return _adopted(comm, code, made)


@native
def pass_cart_map(comm: Comm, dims: Words, periods: Words) -> int:
    """`Cart_map`, which returns a rank."""
    sizes, flags, rank = c_ints(dims), c_ints(periods), stack(Int32s)
    code = _cart_map(comm.handle, dims.length, sizes, flags, rank)
    free(sizes)
    free(flags)
    check_mpi(comm, code)
    return rank[0]


@native
def pass_sub(comm: Comm, remain: Words) -> int:
    """`Sub`."""
    step_aside()
    flags, made = c_ints(remain), stack(Int64s)
    code = _cart_sub(comm.handle, flags, made)
    free(flags)
    return _adopted(comm, code, made)


@native
def pass_compare(first: Comm, second: Comm) -> int:
    """`Compare`, which returns IDENT or its kin."""
    result = stack(Int32s)
    check_mpi(first, _compare(first.handle, second.handle, result))
    return result[0]


@native
def pass_free(comm: Comm) -> bool:
    """`Free`. Return False, and do nothing, for a predefined communicator."""
    step_aside()
    if comm.handle == HANDLES.comm_world or comm.handle == HANDLES.comm_self:
        return False
    word, handle = comm.word, stack(Int64s)
    handle[0] = comm.handle
    check_mpi(comm, _free(handle))
    forget_comm(word)  # the library tells us late if it has work pending, and never after Idup
    return True
