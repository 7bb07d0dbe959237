"""The `w` collectives' buffers, whose blocks each have a datatype and a displacement in bytes."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import (
    ABSENT,
    AT_BOTTOM,
    SPECIFIED,
    Buffer,
    check_form,
    check_reach,
)
from numba_ep.buffers.datatypes import (
    distance,
    existing_datatype,
    find_datatype,
    set_items,
    usable_datatype,
)
from numba_ep.buffers.spans import Span, set_part
from numba_ep.errors import BadBuffer, BadValue, Site, fail, problem
from numba_ep.jit.native import native

_UNTYPED = problem(
    MPI.ERR_ARG, "expected [buffer, counts, displacements, datatypes], with a sequence of each",
    BadValue,
)  # fmt: skip
_WRONG_LENGTH = problem(
    MPI.ERR_ARG, "expected {0} counts, displacements and datatypes, not {1}", BadValue
)
_INCOMPLETE = problem(MPI.ERR_ARG, "BOTTOM needs both counts and displacements", BadValue)
_NEGATIVE = problem(MPI.ERR_COUNT, "block {0} has the count {1}", BadValue)
_STRIDED = problem(
    MPI.ERR_BUFFER,
    "block {0} has a datatype with gaps, which needs a contiguous array, not a strided view",
    BadBuffer,
)


@native(inline=True)
def typed_count(buffer: Buffer, index: int) -> int:
    """Return the items of a block."""
    if buffer.counts.length >= 0:
        return buffer.counts.items[index]
    return 1 if buffer.count == ABSENT else buffer.count


@native
def typed_displacement(buffer: Buffer, index: int) -> int:
    """Return where a block starts. With counts alone, it is where the one before it ends."""
    if buffer.displacements.length >= 0:
        return buffer.displacements.items[index]
    if buffer.displacement != ABSENT:
        return buffer.displacement * index
    start = 0
    if buffer.counts.length >= 0 or buffer.count != ABSENT:
        for before in range(index):
            datatype = find_datatype(buffer.datatypes.items[before])
            start += distance(datatype, typed_count(buffer, before)) if datatype else 0
    return start


@native
def check_typed_blocks(site: Site, buffer: Buffer, writing: bool, blocks: int) -> None:
    """Refuse a buffer unless it has so many blocks, each of which lies within it."""
    check_form(site, buffer, writing)
    if not buffer.flags & SPECIFIED or (blocks and buffer.datatypes.length < 0):
        fail(site, _UNTYPED)
    for given in (buffer.counts, buffer.displacements, buffer.datatypes):
        if given.length >= 0 and given.length != blocks:
            fail(site, _WRONG_LENGTH, blocks, given.length)
    if buffer.flags & AT_BOTTOM and min(buffer.counts.length, buffer.displacements.length) < 0:
        fail(site, _INCOMPLETE)
    for index in range(blocks):
        count = typed_count(buffer, index)
        if count < 0:
            fail(site, _NEGATIVE, index, count)
        if count:  # the libraries too ignore the datatype of an empty block
            datatype = usable_datatype(site, buffer.datatypes.items[index])
            if buffer.layout and datatype.layout:
                fail(site, _STRIDED, index)
            check_reach(site, buffer, typed_displacement(buffer, index), count, datatype)


@native
def typed_block(site: Site, buffer: Buffer, index: int, part: Span) -> None:
    """Describe a block of a checked buffer, whose owner it borrows."""
    count = typed_count(buffer, index)
    if not count:
        set_part(part, buffer, 0, 0)
        return
    datatype = existing_datatype(site, buffer.datatypes.items[index])
    start = typed_displacement(buffer, index)
    if datatype.layout:
        set_items(part, buffer.origin + start, count, datatype)
        part.owner = buffer.owner
    else:
        set_part(part, buffer, start, count * datatype.size)
        part.signature = datatype.signature
