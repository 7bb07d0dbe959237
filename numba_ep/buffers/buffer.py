"""A user's buffer specification as native code sees it, and the checks on it.

A native function with a `Buffer` or `Words` parameter takes what users pass: `from_python` and
`from_compiled` fill the record, through `specifications`. Filling never fails. `check` and `narrow`
raise, naming the call.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.datatypes import (
    ENDLESS,
    Datatype,
    distance,
    highest,
    is_derived,
    lowest,
    set_items,
    usable_datatype,
)
from numba_ep.buffers.spans import MAX_AXES, Layout, Span, set_part, set_span
from numba_ep.errors import BadBuffer, BadType, BadValue, Site, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import INLINE, NULL, Int32, Int64s, Record, singleton
from numba_ep.kernels.elements import (
    C_ORDER,
    FORTRAN_ORDER,
    ORDER_BITS,
    ORDER_MASK,
    PADDED_BITS,
    UINT8,
    WITHOUT_PADDING,
)

# A buffer's flags.
READ_ONLY = 1
IS_NONE = 2
IN_PLACE = 4
#: It came with more than its data, so the fields from `datatype` on are set.
SPECIFIED = 8
#: Its datatype says where its bytes lie, from `origin`, so the library takes it with no staging.
DERIVED = 16
AT_BOTTOM = 32
#: It has a datatype for each block, as the `w` collectives take.
TYPED_BLOCKS = 64
# What `check` refuses.
TOO_DEEP, WRONG_LENGTH, NOT_A_DATATYPE, NOT_NUMBERS, STRIDED_ORIGIN = (128 << i for i in range(5))
_MALFORMED = TOO_DEEP | WRONG_LENGTH | NOT_A_DATATYPE | NOT_NUMBERS | STRIDED_ORIGIN
#: Stands for a count or a displacement that was not given as one number.
ABSENT = -(2**63)

_READ_ONLY = problem(
    MPI.ERR_BUFFER,
    "the buffer to be written is read-only, or a scalar: pass a writable array",
    BadBuffer,
)
_MISPLACED = problem(MPI.ERR_BUFFER, "IN_PLACE is not allowed for this buffer", BadValue)
_DEEP = problem(MPI.ERR_BUFFER, f"a strided view may have {MAX_AXES} separate axes; copy this one")
_FORMS = "[buffer, datatype], [buffer, count, datatype] or [buffer, count, displacement, datatype]"
_LENGTH = problem(MPI.ERR_ARG, f"a buffer specification has 2 to 4 items: {_FORMS}", BadValue)
_NOT_A_DATATYPE = problem(MPI.ERR_TYPE, f"expected a datatype such as DOUBLE: {_FORMS}", BadType)
_NOT_NUMBERS = problem(MPI.ERR_ARG, f"counts and displacements are integers: {_FORMS}", BadType)
_STRIDED_ORIGIN = problem(
    MPI.ERR_BUFFER,
    "a datatype with gaps or displacements needs a contiguous array, not a strided view",
    BadBuffer,
)
_RAGGED = problem(
    MPI.ERR_COUNT,
    "the buffer's {0} bytes do not divide into {1} blocks of {2}-byte items: give a count",
    BadValue,
)
_OUTSIDE = problem(
    MPI.ERR_COUNT,
    "{0} blocks of count {1} at displacement {2} do not fit in the buffer's {3} items",
    BadValue,
)
_REACHES_OUTSIDE = problem(
    MPI.ERR_COUNT,
    "{0} items of the datatype reach from byte {1} to byte {2}, outside the buffer's {3} bytes",
    BadValue,
)
_NOT_ABSOLUTE = problem(
    MPI.ERR_BUFFER,
    "with BOTTOM, displacements are addresses as Get_address gives them, and {0} is none",
    BadValue,
)
_NOT_VECTOR = problem(MPI.ERR_COUNT, "this call takes one count, not a sequence", BadValue)
_TRANSPOSED = problem(
    MPI.ERR_TYPE,
    "one array is in Fortran order, as a transposed view is, and the other in C order, so the "
    "values would arrive in other places. To keep their indices, send np.ascontiguousarray(a.T) "
    "in place of a.T, or give both arrays the same order. To move the memory as it lies, as "
    "mpi4py does, name a datatype: [a.T, MPI.DOUBLE]",
)


class Words(Record):
    """A sequence of integers or handles. Its length is -1 for None."""

    items: Int64s
    length: int


class Buffer(Span):
    """A whole array, and what the specification says about it."""

    flags: Int32
    #: The size in a message of what counts and displacements count.
    itemsize: int
    element: int
    #: The word of the datatype that was given, or -1. From here on, valid only if `SPECIFIED`.
    datatype: int
    count: int
    displacement: int
    counts: Annotated[Words, INLINE]
    displacements: Annotated[Words, INLINE]
    datatypes: Annotated[Words, INLINE]
    #: The record of that datatype, if it has one.
    type: Datatype
    #: The address of item 0, and those between which items may lie.
    origin: int
    floor: int
    ceiling: int
    room: Annotated[Layout, INLINE]


class _Rules(Record):
    is_lenient: int


_RULES = singleton(_Rules, "matching_rules")


def match_as_mpi4py() -> None:
    """From now on, let this process's messages land in arrays of any dtype and any order."""
    _RULES.is_lenient = True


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
def set_axes(
    buffer: Buffer, ndim: int, shape_at: int, strides_at: int, is_row_major: int = 0
) -> None:
    """Find an array's size and order, and its layout if it is not contiguous."""
    shape = Int64s(shape_at)
    strides = Int64s(strides_at)
    order = _order_of(ndim, shape, strides)
    if order and is_row_major:
        order = C_ORDER
    layout = buffer.room
    layout.unit = buffer.nbytes = buffer.itemsize
    layout.depth = layout.block_count = layout.owner = 0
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
            buffer.flags |= TOO_DEEP
        else:
            last[1].extent = shape[i]
            last[1].stride = strides[i]
            layout.depth += 1
    buffer.layout = layout if layout.depth and buffer.nbytes else NULL
    buffer.signature |= order


@native(inline=True)
def element_size(buffer: Buffer) -> int:
    """Return the size of a buffer's element, of which an item may have several."""
    return buffer.type.element_size if buffer.flags & SPECIFIED and buffer.type else buffer.itemsize


@native(inline=True)
def without_padding(nbytes: int, signature: int) -> int:
    """Return the bytes that MPI counts in a message, which leaves out a datatype's padding."""
    if signature >= 0:
        return nbytes
    sizes = -signature >> ORDER_BITS
    return nbytes // (sizes >> PADDED_BITS) * (sizes & ((1 << PADDED_BITS) - 1))


@native(inline=True)
def _is_transposed(signature: int, other: int) -> bool:
    return (signature ^ other) & ORDER_MASK == C_ORDER | FORTRAN_ORDER


@native(inline=True)
def agree(signature: int, other: int) -> bool:
    """Tell whether data of one signature may land in a buffer of the other."""
    if signature == other:
        return True
    if (signature | other) < 0 and max(signature, other) == WITHOUT_PADDING:
        return False
    if _RULES.is_lenient:
        return True
    if _is_transposed(signature, other):
        return False
    return signature <= ORDER_MASK or other <= ORDER_MASK or (signature ^ other) <= ORDER_MASK


@native(inline=True)
def mismatch(usual: int, signature: int, other: int) -> int:
    """Return the problem for two signatures: the usual one, unless their orders differ."""
    return _TRANSPOSED if _is_transposed(signature, other) else usual


@native
def check_form(site: Site, buffer: Buffer, writing: bool) -> None:
    """As `check`, leaving out the datatypes."""
    flags = buffer.flags
    if flags & IN_PLACE:
        fail(site, _MISPLACED)
    if flags & _MALFORMED:
        if flags & WRONG_LENGTH:
            fail(site, _LENGTH)
        if flags & NOT_A_DATATYPE:
            fail(site, _NOT_A_DATATYPE)
        if flags & NOT_NUMBERS:
            fail(site, _NOT_NUMBERS)
        fail(site, _DEEP if flags & TOO_DEEP else _STRIDED_ORIGIN)
    if writing and flags & READ_ONLY:
        fail(site, _READ_ONLY)


@native
def check(site: Site, buffer: Buffer, writing: bool) -> None:
    """Refuse a buffer that no call can use, or IN_PLACE. None is an empty buffer."""
    check_form(site, buffer, writing)
    if buffer.flags & TYPED_BLOCKS:
        fail(site, _NOT_A_DATATYPE)
    if buffer.flags & SPECIFIED and (not buffer.datatype or is_derived(buffer.datatype)):
        usable_datatype(site, buffer.datatype)


@native
def item_count(site: Site, buffer: Buffer) -> int:
    """Return the items in a checked buffer, for a specification that has no count."""
    nbytes = buffer.nbytes
    extent = max(buffer.itemsize, 1)
    if buffer.flags & DERIVED:
        nbytes = 0 if buffer.flags & AT_BOTTOM else buffer.ceiling - buffer.floor
        extent = buffer.type.extent
    if nbytes and (extent <= 0 or nbytes % extent):
        fail(site, _RAGGED, nbytes, 1, extent)
    return nbytes // extent if nbytes else 0


@native(inline=True)
def _lies_within(buffer: Buffer, offset: int, count: int, datatype: Datatype) -> bool:
    if not count or not datatype.size:
        return True
    start = buffer.origin + offset
    return (
        -ENDLESS < offset < ENDLESS
        and start + lowest(datatype, count) >= buffer.floor
        and start + highest(datatype, count) <= buffer.ceiling
    )


@native
def check_reach(site: Site, buffer: Buffer, offset: int, count: int, datatype: Datatype) -> None:
    """Raise unless so many items, `offset` bytes from a buffer's origin, lie within it."""
    if not _lies_within(buffer, offset, count, datatype):
        if buffer.flags & AT_BOTTOM:
            fail(site, _NOT_ABSOLUTE, offset + lowest(datatype, count))
        fail(
            site, _REACHES_OUTSIDE, count, offset + lowest(datatype, count),
            offset + highest(datatype, count), buffer.ceiling - buffer.floor,
        )  # fmt: skip


@native(inline=True)
def has_items(buffer: Buffer, start: int, count: int) -> bool:
    """Tell whether a checked buffer has `count` items from item `start` on."""
    if count <= 0:
        return count == 0
    if start < 0:
        return False
    if buffer.flags & DERIVED:
        return _lies_within(buffer, distance(buffer.type, start), count, buffer.type)
    if start | count | buffer.itemsize < 2**30:  # which saves a division
        return (start + count) * buffer.itemsize <= buffer.nbytes
    return start <= buffer.nbytes // max(buffer.itemsize, 1) - count


@native
def _narrow_derived(site: Site, buffer: Buffer, skip: int, count: int) -> None:
    offset = distance(buffer.type, skip)
    check_reach(site, buffer, offset, count, buffer.type)
    owner = buffer.owner
    buffer.origin += offset
    set_items(buffer, buffer.origin, count, buffer.type)
    buffer.owner = owner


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
    itemsize = buffer.itemsize
    if count == ABSENT:
        items = item_count(site, buffer) - skip
        count = items // blocks
        if items > 0 and count * blocks != items:
            fail(site, _RAGGED, items * itemsize, blocks, itemsize)
    total = count * blocks if count < 2**30 or count < ENDLESS // blocks else ENDLESS
    if buffer.flags & DERIVED and count >= 0 and skip >= 0:
        _narrow_derived(site, buffer, skip, total)
    elif count >= 0 and skip >= 0 and has_items(buffer, 0, skip) and has_items(buffer, skip, total):
        set_part(buffer, buffer, skip * itemsize, total * itemsize)
    else:
        fail(site, _OUTSIDE, blocks, count, skip, buffer.nbytes // max(itemsize, 1))
    buffer.count = count
    buffer.displacement = 0
    buffer.counts.length = -1


@native(inline=True)
def narrow(site: Site, buffer: Buffer, writing: bool) -> None:
    """Check a buffer, and shrink it to the one block that its specification selects."""
    if buffer.flags & (-1 if writing else ~READ_ONLY):
        narrow_blocks(site, buffer, writing, 1)
