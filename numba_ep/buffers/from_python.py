"""Describes the buffer specifications that Python code passes."""

from __future__ import annotations

from numba_ep.buffers.buffer import (
    ABSENT,
    SPECIFIED,
    Buffer,
)
from numba_ep.buffers.python_arrays import Array, is_array, read_array, read_other_data
from numba_ep.buffers.python_sequences import Room, plain_sequence, read_item
from numba_ep.buffers.specifications import (
    PAIR,
    Specification,
    specify,
)
from numba_ep.jit.bridge import Scratch, share_object
from numba_ep.jit.cpython import (
    BUILTINS,
    PyObject,
    is_subtype,
    sequence_items,
    sequence_length,
)
from numba_ep.jit.native import native
from numba_ep.jit.primitives import uninitialised

_BRIEF_BYTES = 4096


@native
def _read_specification(buffer: Buffer, spec: int, scratch: Scratch) -> bool:
    given = uninitialised(Specification)
    length = sequence_length(spec)
    for i in range(1, length if length <= 4 else 0):
        item = given.second[i - 1]
        if not read_item(item, sequence_items(spec)[i], i == 1 and length < 4, scratch):
            return False
        if item.kind == PAIR:
            for half in range(2):
                if not read_item(given.left[half], item.items[half], False, scratch):
                    return False
    scratch.meminfo = specify(buffer, given, length, scratch.meminfo)
    if buffer.flags & SPECIFIED and buffer.count != ABSENT:
        scratch.is_large = min(buffer.count, _BRIEF_BYTES + 1) * buffer.itemsize > _BRIEF_BYTES
    return True


@native
def buffer_from_python(spec: int, scratch: Scratch, keep: int) -> int:
    """Return the address of a `Buffer`, or 0 with Python's error set."""
    room = Room(scratch.room.address)
    room.used = 0
    buffer = room.buffer
    kind = PyObject(spec).type
    if not is_array(spec) and sequence_length(spec) < 0 and spec != BUILTINS.none:
        if is_subtype(kind, BUILTINS.tuple) or is_subtype(kind, BUILTINS.list):
            spec = plain_sequence(spec, scratch)
            if not spec:
                return 0
    is_specified = sequence_length(spec) >= 0
    data = spec
    if is_specified:
        data = sequence_items(spec)[0] if 2 <= sequence_length(spec) <= 4 else BUILTINS.none
    if not is_array(data) or not read_array(buffer, Array(data)):
        data = read_other_data(buffer, data, scratch)
        if not data:
            return 0
    scratch.is_large = buffer.nbytes > _BRIEF_BYTES
    if keep and buffer.nbytes:
        buffer.owner = scratch.meminfo = share_object(data)
    if is_specified and not _read_specification(buffer, spec, scratch):
        return 0
    return buffer.address
