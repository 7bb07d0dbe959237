"""Operations as native code sees them: predefined ones by their code, users' by a handle."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.errors import BadValue, Site, fail, problem
from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import copy_bytes
from numba_ep.jit.records import Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.reductions import (
    OPERATION_CODES,
    UNDEFINED,
    reducer,
    reducer_key,
    reducer_uses_numpy,
)

NULL_OP = problem(MPI.ERR_OP, "the operation is null, or has been freed", BadValue)


class Reduction(Record):
    """One operation on one kind of item."""

    #: A predefined operation's reducer; or a user's native `(key, in, inout, nbytes, datatype)`.
    function: int
    key: int
    itemsize: int
    #: The operation's code, which for all users' is `OPERATION_CODES`.
    code: int
    commutative: int
    #: For a user's: the word of the datatype that it is told, and the meminfo that keeps it alive.
    datatype: int
    owner: int
    #: If its datatype has gaps: a native `(reduction, in, inout, nbytes)` that calls the function
    #: on unpacked items, or else 0. Then the datatype's layout, first byte and extent.
    spread: int
    layout: int
    first: int
    extent: int


@native(inline=True)
def set_predefined(
    reduction: Reduction, site: Site, code: int, element: int, itemsize: int
) -> None:
    """Describe a predefined operation, or raise if the element lacks it. Hold no lock."""
    reduction.function = reducer(code, element)
    if not reduction.function:
        fail(site, UNDEFINED if code else NULL_OP, code, element)
    reduction.key = reducer_key(code, element)
    reduction.itemsize = itemsize
    reduction.code = code
    reduction.commutative = True


@native(inline=True)
def may_run_python(reduction: Reduction) -> bool:
    """Tell whether an operation must not run under a lock. All ranks give the same answer."""
    return reduction.code == OPERATION_CODES or reducer_uses_numpy(reduction.key)


@native
def combine_for_user(reduction: Reduction, out: int, left: int, right: int, nbytes: int) -> None:
    """As `combine`, with a function that updates its right operand."""
    inout = allocate(nbytes) if out == left else out
    if inout != right:
        copy_bytes(inout, right, nbytes)
    if reduction.spread:
        call_native(reduction.spread, reduction, left, inout, nbytes)
    else:
        call_native(reduction.function, reduction.key, left, inout, nbytes, reduction.datatype)
    if inout != out:
        copy_bytes(out, inout, nbytes)
        free(inout)


@native(inline=True)
def combine(reduction: Reduction, out: int, left: int, right: int, nbytes: int) -> None:
    """`out = left op right`, on contiguous memory. `out` may be either operand."""
    if reduction.code != OPERATION_CODES:
        count = nbytes >> 3 if reduction.itemsize == 8 else nbytes // reduction.itemsize
        call_native(reduction.function, out, left, right, count, reduction.key)
    elif nbytes:
        combine_for_user(reduction, out, left, right, nbytes)
