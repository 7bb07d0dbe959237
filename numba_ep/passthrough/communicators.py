"""Making communicators and groups from pass-through ones, with the library's own functions."""

from __future__ import annotations

from numba_ep import libmpi
from numba_ep.buffers.buffer import Words
from numba_ep.engine.comms import find_comm
from numba_ep.errors import check_mpi
from numba_ep.jit.native import native
from numba_ep.jit.records import Int32s, Int64s
from numba_ep.jit.system import allocate
from numba_ep.passthrough.comms import adopt_comm
from numba_ep.state.comms import Comm

comm_dup, comm_dup_with_info, comm_idup, comm_free, comm_compare, comm_split, comm_split_type = (
    libmpi.function(f"Comm_{name}")
    for name in ("dup", "dup_with_info", "idup", "free", "compare", "split", "split_type")
)
comm_create, comm_create_group = map(libmpi.function, ("Comm_create", "Comm_create_group"))
intercomm_create, intercomm_merge, abort = map(
    libmpi.function, ("Intercomm_create", "Intercomm_merge", "Abort")
)
cart_create, cart_sub, cart_map, dims_create = map(
    libmpi.function, ("Cart_create", "Cart_sub", "Cart_map", "Dims_create")
)


@native
def adopted(comm: Comm, code: int, handle: Int64s) -> Comm:
    """Return what a function of the library has made from `comm`, or NULL, given its error code."""
    check_mpi(comm, code)
    return find_comm(adopt_comm(handle[0]))


@native(inline=True)
def word_or_null(comm: Comm) -> int:
    """Return our handle for a communicator, or 0 for NULL."""
    return comm.word if comm else 0


@native
def c_ints(words: Words) -> Int32s:
    """Return a sequence as C's integers, for `free`."""
    numbers = Int32s(allocate(4 * words.length))
    for i in range(words.length):
        numbers[i] = words.items[i]
    return numbers
