"""A user's buffer specification as native code sees it, and the checks on it.

A native function with a `Buffer` or `Words` parameter takes what users pass: `from_python` and
`from_compiled` fill the record. Filling never fails. `check` and `narrow` raise, naming the call.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.spans import MAX_AXES, Layout, Span, set_part, set_span
from numba_ep.errors import BadBuffer, BadValue, Site, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import INLINE, NULL, Int32, Int64s, Record
from numba_ep.kernels.elements import (
    C_ORDER,
    ELEMENT_SHIFT,
    EXTENT_SHIFT,
    FORTRAN_ORDER,
    INDEX_MASK,
    ORDER_MASK,
    SIZE_SHIFT,
    UINT8,
)

# A buffer's flags.
READ_ONLY = 1
IS_NONE = 2
IN_PLACE = 4
#: It came as a tuple, so `count`, `displacement`, `counts`, `displacements` and `datatype` are set.
SPECIFIED = 8
_TOO_DEEP = 16
#: Stands for a count or a displacement that was not given as one number.
ABSENT = -(2**63)

_READ_ONLY = problem(MPI.ERR_BUFFER, "the buffer to be written is read-only", BadBuffer)
_MISPLACED = problem(MPI.ERR_BUFFER, "IN_PLACE is not allowed for this buffer", BadValue)
_DEEP = problem(MPI.ERR_BUFFER, f"a strided view may have {MAX_AXES} separate axes; copy this one")
_NULL_TYPE = problem(MPI.ERR_TYPE, "the datatype is DATATYPE_NULL", BadValue)
_RAGGED = problem(
    MPI.ERR_COUNT,
    "the buffer's {0} bytes do not divide into {1} blocks of {2}-byte items",
    BadValue,
)
_OUTSIDE = problem(
    MPI.ERR_COUNT,
    "{0} blocks of count {1} at displacement {2} do not fit in the buffer's {3} items",
    BadValue,
)
_NOT_VECTOR = problem(MPI.ERR_COUNT, "this call takes one count, not a sequence", BadValue)


class Words(Record):
    """A sequence of integers or handles. Its length is -1 for None."""

    items: Int64s
    length: int


class Buffer(Span):
    """A whole array, and what the specification says about it."""

    flags: Int32
    #: The size of what counts and displacements count.
    itemsize: int
    element: int
    #: The word of the datatype that was given, or -1. From here on, valid only if `SPECIFIED`.
    datatype: int
    count: int
    displacement: int
    counts: Annotated[Words, INLINE]
    displacements: Annotated[Words, INLINE]
    room: Annotated[Layout, INLINE]


@native(inline=True)
def set_buffer(buffer: Buffer, data: int, count: int, itemsize: int, element: int) -> None:
    """Describe contiguous memory of the runtime's own."""
    set_span(buffer, data, count * itemsize)
    buffer.flags = 0
    buffer.itemsize = itemsize
    buffer.element = element


@native(inline=True)
def set_bytes(buffer: Buffer, data: int, nbytes: int) -> None:
    """Describe bytes of the runtime's own."""
    set_buffer(buffer, data, nbytes, 1, UINT8)


@native
def _order_of(ndim: int, shape: Int64s, strides: Int64s) -> int:
    long_axes = 0
    previous = 0
    ascending = True
    for i in range(ndim):
        if shape[i] > 1:
            long_axes += 1
            ascending = ascending and abs(strides[i]) > previous
            previous = abs(strides[i])
    if long_axes < 2:
        return 0
    return FORTRAN_ORDER if ascending else C_ORDER


@native
def set_axes(buffer: Buffer, ndim: int, shape_at: int, strides_at: int) -> None:
    """Find an array's size and order, and its layout if it is not contiguous."""
    shape = Int64s(shape_at)
    strides = Int64s(strides_at)
    order = _order_of(ndim, shape, strides)
    layout = buffer.room
    layout.unit = buffer.nbytes = buffer.itemsize
    layout.depth = 0
    for step in range(ndim):
        i = step if order == FORTRAN_ORDER else ndim - 1 - step
        buffer.nbytes *= shape[i]
        if shape[i] == 1:
            continue
        last = layout.axes[layout.depth - 1]
        if not layout.depth and strides[i] == layout.unit:
            layout.unit *= shape[i]
        elif layout.depth and strides[i] == last.extent * last.stride:
            last.extent *= shape[i]
        elif layout.depth == MAX_AXES:
            buffer.flags |= _TOO_DEEP
        else:
            last[1].extent = shape[i]
            last[1].stride = strides[i]
            layout.depth += 1
    buffer.layout = layout if layout.depth and buffer.nbytes else NULL
    buffer.signature |= order


@native
def set_datatype(buffer: Buffer, word: int) -> None:
    """Take the bytes as items of a datatype. The caller means it, so they match anything."""
    buffer.datatype = word
    buffer.itemsize = word >> EXTENT_SHIFT
    buffer.element = (word >> ELEMENT_SHIFT) & INDEX_MASK
    padded = (word >> SIZE_SHIFT) & INDEX_MASK != buffer.itemsize
    buffer.signature = -((word >> SIZE_SHIFT) << 2) if padded else 0


@native(inline=True)
def without_padding(nbytes: int, signature: int) -> int:
    """Return the bytes that MPI counts in a message, which leaves out a datatype's padding."""
    if signature >= 0:
        return nbytes
    return (
        nbytes
        // (-signature >> 2 >> (EXTENT_SHIFT - SIZE_SHIFT))
        * ((-signature >> 2) & INDEX_MASK)
    )


@native(inline=True)
def agree(signature: int, other: int) -> bool:
    """Tell whether data of one signature may land in a buffer of the other."""
    if signature == other:
        return True
    if (signature ^ other) & ORDER_MASK == ORDER_MASK:  # one is C order and the other Fortran
        return signature <= ORDER_MASK or other <= ORDER_MASK
    return signature <= ORDER_MASK or other <= ORDER_MASK or (signature ^ other) <= ORDER_MASK


@native
def check(site: Site, buffer: Buffer, writing: bool) -> None:
    """Refuse a buffer that no call can use, or IN_PLACE. None is an empty buffer."""
    if buffer.flags & IN_PLACE:
        fail(site, _MISPLACED)
    if writing and buffer.flags & READ_ONLY:
        fail(site, _READ_ONLY)
    if buffer.flags & _TOO_DEEP:
        fail(site, _DEEP)
    if buffer.flags & SPECIFIED and not buffer.datatype:
        fail(site, _NULL_TYPE)


@native
def narrow_blocks(site: Site, buffer: Buffer, writing: bool, blocks: int) -> None:
    """Check a buffer, and shrink it to the `blocks` equal blocks that its specification selects."""
    check(site, buffer, writing)
    count = ABSENT
    skip = 0
    if buffer.flags & SPECIFIED:
        count = buffer.count
        skip = 0 if buffer.displacement == ABSENT else buffer.displacement
        if buffer.counts.length == 2 and buffer.displacements.length < 0:  # [count, displacement]
            count = buffer.counts.items[0]
            skip = buffer.counts.items[1]
        elif buffer.counts.length >= 0 or buffer.displacements.length >= 0:
            fail(site, _NOT_VECTOR)
    itemsize = max(buffer.itemsize, 1)
    items = buffer.nbytes // itemsize
    if count == ABSENT and 0 <= skip <= items:
        count = (items - skip) // blocks
        if (skip + count * blocks) * itemsize != buffer.nbytes:
            fail(site, _RAGGED, buffer.nbytes - skip * itemsize, blocks, itemsize)
    if count < 0 or skip < 0 or skip > items or count > (items - skip) // blocks:
        fail(site, _OUTSIDE, blocks, 0 if count == ABSENT else count, skip, items)
    set_part(buffer, buffer, skip * itemsize, count * blocks * itemsize)
    buffer.count = count
    buffer.displacement = 0
    buffer.counts.length = -1


@native(inline=True)
def narrow(site: Site, buffer: Buffer, writing: bool) -> None:
    """Check a buffer, and shrink it to the one block that its specification selects."""
    if buffer.flags & (-1 if writing else ~READ_ONLY):
        narrow_blocks(site, buffer, writing, 1)
