"""mpi4py's ways to say where in a window an access goes, in Python and in compiled code."""

from __future__ import annotations

import operator
from typing import Any

from mpi4py import MPI
from numba import types
from numba.extending import overload

from numba_ep import errors
from numba_ep.buffers.buffer import ABSENT, Words
from numba_ep.buffers.datatypes import datatype_word
from numba_ep.buffers.from_compiled import datatype_type
from numba_ep.buffers.python_sequences import read_item
from numba_ep.buffers.specifications import Item
from numba_ep.jit.bridge import DECLINED, Scratch
from numba_ep.jit.cpython import BUILTINS, PyObject, clear_error, sequence_items, sequence_length
from numba_ep.jit.marshal import TypingError, is_sequence, plain
from numba_ep.jit.native import native
from numba_ep.jit.primitives import uninitialised
from numba_ep.jit.records import Int64s, singleton
from numba_ep.jit.shapes import conversion

_FORMS = "a target is None, a displacement, or (displacement, count, datatype) or a start of that"
_NO_TARGET = 0, ABSENT, -1
_DATATYPE_CLASS = singleton(Int64s, "datatype_class")
_DATATYPE_CLASS[0] = id(MPI.Datatype)


@native(inline=True)
def _part_of(target: int, index: int, default: int, scratch: Scratch) -> int:
    """Return one of the results of `split_target`, if the target is of a usual form."""
    length, part = sequence_length(target), target
    if length < 0 and target != BUILTINS.none and PyObject(target).type != BUILTINS.integer:
        return DECLINED
    if length > 3:
        return DECLINED
    if target == BUILTINS.none or index >= (1 if length < 0 else length):
        return default
    if length >= 0:
        part = sequence_items(target)[index]
    if PyObject(part).type != (_DATATYPE_CLASS[0] if index == 2 else BUILTINS.integer):
        return DECLINED
    item = uninitialised(Item)
    if read_item(item, part, False, scratch):
        return item.word
    clear_error()
    return DECLINED


@native
def displacement_in(target: int, unused: int, scratch: Scratch) -> int:
    """The native form of the first result of `split_target`."""
    return _part_of(target, 0, 0, scratch)


@native
def count_in(target: int, unused: int, scratch: Scratch) -> int:
    """That of the second."""
    return _part_of(target, 1, ABSENT, scratch)


@native
def datatype_in(target: int, unused: int, scratch: Scratch) -> int:
    """That of the third."""
    return _part_of(target, 2, -1, scratch)


@conversion(displacement_in, count_in, datatype_in)
def split_target(target: Any) -> tuple[int, int, int]:
    """Return the displacement, the count or ABSENT, and the word of the datatype or -1."""
    if target is None:
        return _NO_TARGET
    if not isinstance(target, list | tuple):
        if hasattr(target, "__index__"):
            return operator.index(target), ABSENT, -1
    elif len(target) == 3:
        return target[0], target[1], datatype_word(target[2])
    elif len(target) < 3:
        return *target, *_NO_TARGET[len(target) :]
    raise errors.BadValue(MPI.ERR_ARG, f"{_FORMS}, not {target!r}")


_TOO_LONG = errors.problem(MPI.ERR_ARG, _FORMS, errors.BadValue)
_ACCESS = errors.call("Win")


@native
def item_or(items: Words, most: int, index: int, default: int) -> int:
    """Return an item of a target that is a sequence of up to `most`, or None."""
    if items.length > most:
        errors.fail_call(_ACCESS, -1, _TOO_LONG)
    return items.items[index] if index < items.length else default


@overload(split_target, strict=False, jit_options={"forceinline": True, "_nrt": False})
def _compiled_split_target(target: Any) -> Any:
    kind = plain(target)
    parts = [*map(plain, kind)] if isinstance(kind, types.BaseTuple) else []
    typed = len(parts) == 3 and parts[2] == datatype_type
    if kind == types.none:
        return lambda target: (0, ABSENT, -1)
    if isinstance(kind, types.Integer):
        return lambda target: (0 if target is None else target, ABSENT, -1)
    numbers = parts[:2] if typed else parts or [getattr(kind, "dtype", None)]
    if not is_sequence(kind) or not all(isinstance(part, types.Integer) for part in numbers):
        raise TypingError(f"{_FORMS}, not {target}")
    most = 3 if typed else 2
    return lambda target: (
        item_or(target, most, 0, 0),
        item_or(target, most, 1, ABSENT),
        item_or(target, most, 2, -1),
    )
