"""File views. A view is a span whose addresses are offsets in the file."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.datatypes import ENDLESS, set_items, usable_datatype
from numba_ep.buffers.spans import Block, Layout, Span, address_at
from numba_ep.errors import fail, problem
from numba_ep.files.state import File
from numba_ep.jit.native import native
from numba_ep.jit.records import NULL

PADDED = problem(
    MPI.ERR_UNSUPPORTED_OPERATION,
    "files take no pair with padding, such as DOUBLE_INT: use Datatype.Create_struct",
)
_NEGATIVE = problem(MPI.ERR_ARG, "the displacement {0} is negative")
_NOT_ETYPES = problem(MPI.ERR_TYPE, "a filetype of {0} bytes is not made of etypes of {1} bytes")
_BACKWARDS = problem(MPI.ERR_TYPE, "a filetype may have no negative displacement or extent")


@native
def _ascends(layout: Layout) -> bool:
    reach = layout.unit
    if layout.block_count:
        blocks = Block(layout[1].address)
        reach = blocks.end
        for i in range(1, layout.block_count):
            start = blocks[i].offset - blocks.offset
            if start < reach:
                return False
            reach = start + blocks[i].end - blocks[i - 1].end
    for i in range(layout.depth):
        axis = layout.axes[i]
        if axis.stride < reach:
            return False
        if i + 1 < layout.depth:
            reach += (axis.extent - 1) * axis.stride
    return True


@native
def check_view(file: File, displacement: int, etype_word: int, filetype_word: int) -> None:
    """Refuse a view that is not valid."""
    etype = usable_datatype(file, etype_word)
    filetype = usable_datatype(file, filetype_word)
    if displacement < 0:
        fail(file, _NEGATIVE, displacement)
    if min(etype.signature, filetype.signature) < 0:
        fail(file, PADDED)
    if not etype.size or filetype.size % etype.size:
        fail(file, _NOT_ETYPES, filetype.size, etype.size)
    if filetype.lower < 0 or filetype.extent < 0:
        fail(file, _BACKWARDS)


@native
def set_view(file: File, displacement: int, etype_word: int, filetype_word: int) -> None:
    """Take a checked view, whose filetype must last as long."""
    filetype = usable_datatype(file, filetype_word)
    tiles = ENDLESS // max(filetype.size, filetype.extent, 1)
    set_items(file.view, displacement, tiles, filetype)
    layout = file.view.layout
    if (
        layout
        and not layout.block_count
        and layout.depth == 1
        and layout.axes.stride == layout.unit
    ):
        file.view.layout = layout = NULL
    file.is_ascending = not layout or _ascends(layout)
    file.etype_size = usable_datatype(file, etype_word).size
    file.pointer = 0


@native
def position_at(view: Span, offset: int, low: int, high: int) -> int:
    """Return the first position from `low` that lies at `offset` or later, or else `high`."""
    if not view.layout:
        return min(max(offset - view.data, low), high)
    while low < high:
        middle = (low + high) >> 1
        if address_at(view, middle) < offset:
            low = middle + 1
        else:
            high = middle
    return low


@native
def etypes_before(file: File, offset: int) -> int:
    """Return how many of the view's etypes start before an offset in the file."""
    return -(-position_at(file.view, offset, 0, file.view.nbytes) // file.etype_size)


@native
def byte_offset(file: File, position: int) -> int:
    """Return where a position of the view lies in the file."""
    return address_at(file.view, position)
