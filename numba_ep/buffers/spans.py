"""Runs of bytes in the order in which they travel, wherever they lie, and copying them."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.loans import borrowed_owner
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes, fetch_add, uninitialised
from numba_ep.jit.records import NULL, Atomic, Inline, Int8s, Int32, Record
from numba_ep.jit.system import allocate, free, release_meminfo

#: How many axes a strided view may have, once those that follow on in memory are merged.
MAX_AXES = 12
_BOUNCE_BYTES = 4096
_SHORT_RUN_BYTES = 512


class Axis(Record):
    """One axis of a strided view."""

    extent: int
    stride: int


class Layout(Record):
    """A strided view: contiguous runs of `unit` bytes, along axes that go from fast to slow."""

    unit: int
    depth: int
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
    return span.layout.address != 0 and span.layout.unit < _SHORT_RUN_BYTES


@native(inline=True)
def owner_of(span: Span) -> int:
    """Return a span's owner. One that a parallel loop has lent gets its owner here."""
    if not span.owner and span.nbytes:
        span.owner = borrowed_owner()
    return span.owner


@native(inline=True)
def hold(span: Span) -> None:
    """Make a span outlast the call that described it, until `let_go`."""
    if owner_of(span):
        fetch_add(Atomic(span.owner), 1)  # a meminfo starts with its count of references
    if span.layout:
        layout = allocate(Layout.SIZE)
        copy_bytes(layout, span.layout.address, Layout.SIZE)
        span.layout = Layout(layout)


@native(inline=True)
def let_go(span: Span) -> None:
    """Undo `hold`. It may need the GIL, to free an array that Python made."""
    if span.owner:
        release_meminfo(span.owner)
    if span.layout:
        free(span.layout)


@native(inline=True)
def _copy_fixed(target: int, step: int, source: int, stride: int, count: int, unit: int) -> None:
    for i in range(count):
        copy_bytes(target + i * step, source + i * stride, unit)


@native
def _copy_runs(target: int, step: int, source: int, stride: int, count: int, unit: int) -> None:
    # With the size a constant, each copy becomes one load and one store.
    if unit == 8:
        _copy_fixed(target, step, source, stride, count, 8)
    elif unit == 4:
        _copy_fixed(target, step, source, stride, count, 4)
    elif unit == 16:
        _copy_fixed(target, step, source, stride, count, 16)
    else:
        _copy_fixed(target, step, source, stride, count, unit)


@native
def _locate(view: Span, run: int) -> int:
    """Return the address of a view's run."""
    address = view.data
    for i in range(view.layout.depth):
        axis = view.layout.axes[i]
        address += run % axis.extent * axis.stride
        run //= axis.extent
    return address


@native
def move_strided(view: Span, offset: int, flat: int, nbytes: int, into_view: bool) -> None:
    """Copy between a strided view, from `offset` on, and contiguous memory."""
    unit = view.layout.unit
    row = view.layout.axes[0]
    position = view.start + offset
    end = flat + nbytes
    while flat < end:
        run = position // unit
        skip = position - run * unit
        address = _locate(view, run) + skip
        size = min(unit - skip, end - flat)
        count = 1 if size < unit else min(row.extent - run % row.extent, (end - flat) // unit)
        if into_view:
            _copy_runs(address, row.stride, flat, size, count, size)
        else:
            _copy_runs(flat, size, address, row.stride, count, size)
        flat += count * size
        position += count * size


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


@native
def copy_span(target: Span, at: int, source: Span, offset: int, nbytes: int) -> None:
    """Copy `nbytes` from `source` at `offset` to `target` at `at`."""
    if not target.layout:
        pack(target.data + at, source, offset, nbytes)
    elif not source.layout:
        move_strided(target, at, source.data + offset, nbytes, True)
    else:
        bounce = uninitialised(_Bounce).address
        done = 0
        while done < nbytes:
            size = min(nbytes - done, _BOUNCE_BYTES)
            move_strided(source, offset + done, bounce, size, False)
            move_strided(target, at + done, bounce, size, True)
            done += size
