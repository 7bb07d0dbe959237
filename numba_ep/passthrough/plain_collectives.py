"""A blocking pass-through collective on plain arrays, whose arguments need no preparing."""

from __future__ import annotations

from numba_ep.arguments.collective import BARRIER, BCAST, REDUCE, is_rooted, reduces
from numba_ep.buffers.buffer import Buffer
from numba_ep.buffers.datatypes import LIBRARY_TYPES
from numba_ep.errors import check_mpi
from numba_ep.jit.native import native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.passthrough.collectives import operation_handle
from numba_ep.passthrough.invocation import INT_MAX, Invocation, begin
from numba_ep.state.comms import Comm


@native(inline=True)
def pass_plainly(
    comm: Comm, number: int, kind: int, sent: int, received: int, like: Buffer, block: int,
    root: int, op: int,
) -> bool:  # fmt: skip
    """Call the library on two addresses, with blocks of `like`'s items. Return whether it could."""
    datatype = count = 0
    if kind != BARRIER:
        datatype = LIBRARY_TYPES.of_element[like.element]
        if not datatype or block > INT_MAX or (reduces(kind) and not op):
            return False
        count = block >> 3 if like.itemsize == 8 else block // like.itemsize
    invocation = stack(Invocation)
    begin(invocation, comm, number)
    entry, handle = invocation.function.entry, comm.handle
    if kind == BARRIER:
        code = call_c(entry, handle)
    elif kind == BCAST:
        code = call_c(entry, received, count, datatype, root, handle)
    elif kind == REDUCE:
        code = call_c(
            entry, sent, received, count, datatype, operation_handle(op, number), root, handle
        )
    elif reduces(kind):
        code = call_c(entry, sent, received, count, datatype, operation_handle(op, number), handle)
    elif is_rooted(kind):
        code = call_c(entry, sent, count, datatype, received, count, datatype, root, handle)
    else:
        code = call_c(entry, sent, count, datatype, received, count, datatype, handle)
    check_mpi(invocation, code)
    return True
