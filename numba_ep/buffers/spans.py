"""Runs of bytes in the order in which they travel, wherever they lie, and copying them."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.loans import borrowed_owner
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, uninitialised
from numba_ep.jit.records import NULL, Inline, Int8s, Int32, Record
from numba_ep.jit.system import add_reference, allocate, free, release_meminfo

#: How many axes a strided view may have, once those that follow on in memory are merged.
MAX_AXES = 12
_BOUNCE_BYTES = 4096
_SHORT_RUN_BYTES = 512


class Axis(Record):
    """One axis of a strided view."""

    extent: int
    stride: int


class Block(Record):
    """One run of an irregular cell."""

    #: Its distance from the start of the cell, in memory.
    offset: int
    #: The bytes in it and in all the blocks before it.
    end: int


class Layout(Record):
    """Cells of `unit` bytes, along one or more axes that go from fast to slow.

    A cell is one contiguous run, or else the `Block`s that follow this record in memory.
    """

    unit: int
    depth: int
    block_count: int
    #: The meminfo that keeps a datatype's layout alive. A view's has none, and is copied instead.
    owner: int
    axes: Annotated[Axis, Inline(MAX_AXES)]


class Span(Record):
    """`nbytes` bytes at `data`; or, with a layout, those from byte `start` of that view."""

    data: int
    nbytes: int
    layout: Layout
    start: int
    #: The meminfo that keeps the memory alive, or 0.
    owner: int
    #: What the other side must agree on: see `kernels.elements`.
    signature: Int32


class Runs(Record):
    """So many runs of one size, evenly spaced."""

    data: int
    size: int
    count: int
    stride: int


class _Bounce(Record):
    data: Annotated[Int8s, Inline(_BOUNCE_BYTES)]


@native(inline=True)
def set_span(span: Span, data: int, nbytes: int) -> None:
    """Describe plain bytes."""
    span.data = data
    span.nbytes = nbytes
    span.layout = NULL
    span.start = 0
    span.owner = 0
    span.signature = 0


@native(inline=True)
def set_part(part: Span, whole: Span, offset: int, nbytes: int) -> None:
    """Describe a part of `whole`, whose layout and owner it borrows. They may be one span."""
    strided = whole.layout.address != 0
    part.data = whole.data + (0 if strided else offset)
    part.start = whole.start + offset if strided else 0
    part.nbytes = nbytes
    part.layout = whole.layout
    part.owner = whole.owner
    part.signature = whole.signature


@native(inline=True)
def is_scattered(span: Span) -> bool:
    """Tell whether a span is in runs too short for another core to prefetch."""
    layout = span.layout
    return layout.address != 0 and layout.unit < _SHORT_RUN_BYTES * max(layout.block_count, 1)


@native(inline=True)
def layout_bytes(layout: Layout) -> int:
    """Return the size of a layout with its blocks."""
    return Layout.SIZE + layout.block_count * Block.SIZE


@native
def copy_layout(address: int, layout: Layout) -> Layout:
    """Copy a layout into `layout_bytes` at an address. The copy is valid in any process."""
    copy_bytes(address, layout.address, layout_bytes(layout))
    Layout(address).owner = 0
    return Layout(address)


@native(inline=True)
def owner_of(span: Span) -> int:
    """Return a span's owner. One that a parallel loop has lent gets its owner here."""
    if not span.owner and span.nbytes:
        span.owner = borrowed_owner()
    return span.owner


@native
def hold_layout(layout: Layout) -> Layout:
    """Return an equal layout that lasts until `let_go_of_layout`."""
    if not layout.owner:
        return copy_layout(allocate(layout_bytes(layout)), layout)
    add_reference(layout.owner)
    return layout


@native
def let_go_of_layout(layout: Layout) -> None:
    """Undo `hold_layout`. It never runs Python code."""
    if layout.owner:
        release_meminfo(layout.owner)
    else:
        free(layout)


@native(inline=True)
def hold(span: Span) -> None:
    """Make a span outlast the call that described it, until `let_go`."""
    add_reference(owner_of(span))
    if span.layout:
        span.layout = hold_layout(span.layout)


@native(inline=True)
def let_go(span: Span) -> None:
    """Undo `hold`. It may need the GIL, to free an array that Python made."""
    if span.owner:
        release_meminfo(span.owner)
    if span.layout:
        let_go_of_layout(span.layout)


@native(inline=True)
def _copy_fixed(target: int, step: int, source: int, stride: int, count: int, unit: int) -> None:
    for i in range(count):
        copy_bytes(target + i * step, source + i * stride, unit)


@native
def copy_runs(target: int, step: int, source: int, stride: int, count: int, unit: int) -> None:
    """Copy runs of `unit` bytes, `step` apart in the target and `stride` in the source."""
    # With the size a constant, each copy becomes one load and one store.
    if unit == 8:
        _copy_fixed(target, step, source, stride, count, 8)
    elif unit == 4:
        _copy_fixed(target, step, source, stride, count, 4)
    elif unit == 16:
        _copy_fixed(target, step, source, stride, count, 16)
    else:
        _copy_fixed(target, step, source, stride, count, unit)


@native(inline=True)
def _locate(view: Span, cell: int) -> int:
    """Return the address of a view's cell."""
    address = view.data
    last = view.layout.depth - 1
    for i in range(last):
        axis = view.layout.axes[i]
        outer = cell // axis.extent
        address += (cell - outer * axis.extent) * axis.stride
        cell = outer
    return address + cell * view.layout.axes[last].stride


@native
def _block_at(layout: Layout, position: int) -> Block:
    """Return the block in which a byte of a cell lies."""
    blocks = Block(layout[1].address)
    low = 0
    high = layout.block_count - 1
    while position and low < high:
        middle = (low + high) >> 1
        if blocks[middle].end > position:
            high = middle
        else:
            low = middle + 1
    return blocks[low]


@native(inline=True)
def _start_of(layout: Layout, block: Block) -> int:
    return 0 if block.address == layout[1].address else block[-1].end


@native(inline=True)
def find_runs(runs: Runs, span: Span, offset: int) -> None:
    """Find the equal, evenly spaced runs with which a view goes on from a byte."""
    layout = span.layout
    cell = (span.start + offset) // layout.unit
    skip = span.start + offset - cell * layout.unit
    runs.data = _locate(span, cell) + skip
    runs.size = layout.unit - skip
    runs.stride = layout.axes[0].stride
    runs.count = 1
    if layout.block_count:
        block = _block_at(layout, skip)
        runs.data += block.offset - _start_of(layout, block)
        runs.size = block.end - skip
    elif not skip:
        runs.count = layout.axes[0].extent - cell % layout.axes[0].extent


@native
def address_at(span: Span, offset: int) -> int:
    """Return the address of a span's byte."""
    if not span.layout:
        return span.data + offset
    runs = uninitialised(Runs)
    find_runs(runs, span, offset)
    return runs.data


@native
def run_at(span: Span, offset: int) -> int:
    """Return how many of a span's bytes, from `offset` on, follow each other in memory."""
    if not span.layout:
        return span.nbytes - offset
    runs = uninitialised(Runs)
    find_runs(runs, span, offset)
    return min(runs.size, span.nbytes - offset)


@native
def _move_blocks(view: Span, offset: int, flat: int, nbytes: int, into_view: bool) -> None:
    layout = view.layout
    cell = (view.start + offset) // layout.unit
    position = view.start + offset - cell * layout.unit
    block = _block_at(layout, position)
    skip = position - _start_of(layout, block)
    base = _locate(view, cell)
    row = layout.axes[0]
    left_in_row = row.extent - cell % row.extent
    end = flat + nbytes
    while flat < end:
        if position == layout.unit:
            cell += 1
            left_in_row -= 1
            base = base + row.stride if left_in_row else _locate(view, cell)
            left_in_row = left_in_row or row.extent
            position = 0
            block = Block(layout[1].address)
        size = min(block.end - position, end - flat)
        address = base + block.offset + skip
        _copy_flat(address if into_view else flat, flat if into_view else address, size)
        flat += size
        position += size
        skip = 0
        block = block[1]


@native
def move_strided(view: Span, offset: int, flat: int, nbytes: int, into_view: bool) -> None:
    """Copy between a span that has a layout, from `offset` on, and contiguous memory."""
    if view.layout.block_count:
        _move_blocks(view, offset, flat, nbytes, into_view)
        return
    runs = uninitialised(Runs)
    done = 0
    while done < nbytes:
        find_runs(runs, view, offset + done)
        size = min(runs.size, nbytes - done)
        count = min(runs.count, (nbytes - done) // size)
        if into_view:
            copy_runs(runs.data, runs.stride, flat + done, size, count, size)
        else:
            copy_runs(flat + done, size, runs.data, runs.stride, count, size)
        done += count * size


@native(inline=True)
def _copy_flat(target: int, source: int, nbytes: int) -> None:
    if nbytes == 8:  # the commonest message, for which a call to libc would be most of the cost
        copy_bytes(target, source, 8)
    else:
        copy_bytes(target, source, nbytes)


@native(inline=True)
def pack(target: int, source: Span, offset: int, nbytes: int) -> None:
    """Copy bytes of a span, from `offset` on, to an address."""
    if source.layout:
        move_strided(source, offset, target, nbytes, False)
    else:
        _copy_flat(target, source.data + offset, nbytes)


@native(inline=True)
def unpack(target: Span, offset: int, source: int, nbytes: int) -> None:
    """Copy bytes from an address into a span, from `offset` on."""
    if target.layout:
        move_strided(target, offset, source, nbytes, True)
    else:
        _copy_flat(target.data + offset, source, nbytes)


@native(inline=True)
def _cut_runs(runs: Runs, size: int) -> None:
    """See the first of some runs as several shorter ones."""
    if runs.size != size:
        runs.count = runs.size // size
        runs.stride = size


@native
def _copy_between_views(target: Span, at: int, source: Span, offset: int, nbytes: int) -> None:
    to = uninitialised(Runs)
    of = uninitialised(Runs)
    done = 0
    while done < nbytes:
        find_runs(to, target, at + done)
        find_runs(of, source, offset + done)
        size = min(to.size, of.size, nbytes - done)
        _cut_runs(to, size)
        _cut_runs(of, size)
        count = min(to.count, of.count, (nbytes - done) // size)
        copy_runs(to.data, to.stride, of.data, of.stride, count, size)
        done += count * size


@native(inline=True)
def _runs_line_up(target: Span, at: int, source: Span, offset: int) -> bool:
    """Tell whether each step of a direct copy moves enough to pay for finding its runs."""
    if not is_scattered(target) and not is_scattered(source):
        return True
    if target.layout.block_count | source.layout.block_count:
        return False
    unit = target.layout.unit
    if unit == source.layout.unit:
        return (target.start + at - source.start - offset) % unit == 0
    return max(unit, source.layout.unit) >= _SHORT_RUN_BYTES


@native
def copy_span(target: Span, at: int, source: Span, offset: int, nbytes: int) -> None:
    """Copy `nbytes` from `source` at `offset` to `target` at `at`."""
    if not target.layout:
        pack(target.data + at, source, offset, nbytes)
    elif not source.layout:
        move_strided(target, at, source.data + offset, nbytes, True)
    elif _runs_line_up(target, at, source, offset):
        _copy_between_views(target, at, source, offset, nbytes)
    else:
        bounce = uninitialised(_Bounce).address
        done = 0
        while done < nbytes:
            size = min(nbytes - done, _BOUNCE_BYTES)
            move_strided(source, offset + done, bounce, size, False)
            move_strided(target, at + done, bounce, size, True)
            done += size
