"""Describes the buffers and sequences that compiled code passes, and types datatypes."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI
from numba import types

from numba_ep.buffers.buffer import AT_BOTTOM, IN_PLACE, IS_NONE, READ_ONLY, Buffer, Words, set_axes
from numba_ep.buffers.datatypes import datatype_of, datatype_word, is_predefined
from numba_ep.buffers.from_python import buffer_from_python
from numba_ep.buffers.python_sequences import words_from_python
from numba_ep.buffers.specifications import (
    DATATYPE,
    DATATYPES,
    NOTHING,
    NUMBER,
    NUMBERS,
    PAIR,
    TUPLE,
    Specification,
    specify,
)
from numba_ep.jit.handles import new_word_type
from numba_ep.jit.marshal import Fields, TypingError, Value, dtype_of, is_sequence, plain
from numba_ep.jit.native import MARSHALLERS
from numba_ep.jit.row_major import RowMajor
from numba_ep.kernels.elements import UINT8, element_of, signature_of

datatype_type = new_word_type(
    "Datatype", (MPI.Datatype,), datatype_word, datatype_of, is_stable=is_predefined
)
in_place_type = new_word_type(
    "InPlace", (type(MPI.IN_PLACE),), lambda value: 0, lambda word: MPI.IN_PLACE
)
bottom_type = new_word_type("Bottom", (type(MPI.BOTTOM),), lambda value: 0, lambda word: MPI.BOTTOM)
_FLAGS = {types.none: IS_NONE, in_place_type: IN_PLACE, bottom_type: AT_BOTTOM}
_SCALARS = types.Number | types.Boolean | types.NPDatetime | types.NPTimedelta
_ITEM_NAMES = "second", "third", "fourth"


def _is_data(kind: Any) -> bool:
    return isinstance(kind, types.Array | _SCALARS) or kind in _FLAGS


def _is_list_of_sequences(kind: Any) -> bool:
    """Numba gives `[a, b]` a length only at run time if both have one type."""
    return isinstance(kind, types.List) and _kind_of_item(kind.dtype, False) in (NUMBERS, TUPLE)


def _holds_datatypes(kind: Any) -> bool:
    items = list(kind) if isinstance(kind, types.BaseTuple) else [kind.dtype]
    return bool(items) and all(item == datatype_type for item in items)


def _kind_of_item(kind: Any, may_be_pair: bool) -> int | None:
    """Return what an item of a specification is, or None if it cannot be one."""
    if kind == types.none:
        return NOTHING
    if kind == datatype_type:
        return DATATYPE
    if isinstance(kind, types.Integer):
        return NUMBER
    is_tuple = isinstance(kind, types.BaseTuple)
    if is_sequence(kind):
        if _holds_datatypes(kind):
            return DATATYPES
        if all(isinstance(item, types.Integer) for item in (kind if is_tuple else [kind.dtype])):
            return TUPLE if is_tuple else NUMBERS
    if may_be_pair and is_tuple and len(kind) == 2:
        halves = {_kind_of_item(plain(half), False) for half in kind}
        return PAIR if halves <= {NOTHING, NUMBER, NUMBERS, TUPLE} else None
    return PAIR if may_be_pair and _is_list_of_sequences(kind) else None


def _fault_in(spec: Any) -> str | None:
    """Say what is wrong with a specification of this type, if anything."""
    if _is_data(spec):
        return None
    if _is_list_of_sequences(spec) and isinstance(spec.dtype, types.Array):
        return None
    if not isinstance(spec, types.BaseTuple):
        return "a buffer is an array, a scalar to send, None, IN_PLACE, or [array, count, datatype]"
    if not 2 <= len(spec) <= 4:
        return "a buffer specification has 2 to 4 items, as in [array, count, datatype]"
    data, *items = map(plain, spec)
    kinds = [_kind_of_item(item, not i and len(spec) < 4) for i, item in enumerate(items)]
    if not _is_data(data):
        return "a buffer specification starts with an array, as in [array, count, datatype]"
    if kinds[-1] is None or (len(spec) > 2 and kinds[-1] not in (NOTHING, DATATYPE, DATATYPES)):
        return "a buffer specification ends with a datatype such as MPI.DOUBLE"
    if any(kind in (None, DATATYPE, DATATYPES) for kind in kinds[:-1]):
        return "the counts and displacements of a buffer specification are integers"
    return None


class _BufferMarshaller:
    from_python = staticmethod(buffer_from_python)

    def check(self, kind: Any) -> None:
        if fault := _fault_in(plain(kind)):
            raise TypingError(f"{fault}; this one is {kind}")

    def emit(self, *source: Any) -> Any:
        value = Value(*source)
        buffer = value.new(Buffer)
        buffer.set(data=0, nbytes=0, layout=0, start=0, owner=0, signature=0)
        buffer.set(flags=IS_NONE, itemsize=1, element=UINT8)
        with value.unless_none() as spec:
            if spec and isinstance(spec.kind, types.List | types.BaseTuple):
                _emit_specified(buffer, _parts_of(spec))
            elif spec:
                _emit_data(buffer, spec)
        return buffer.pointer


def _emit_data(buffer: Fields, data: Value) -> None:
    kind = plain(data.kind)
    if kind in _FLAGS:
        buffer.set(flags=_FLAGS[kind])
        return
    is_array = isinstance(kind, types.Array)
    dtype = dtype_of(kind.dtype if is_array else kind)
    parts = data.array() if is_array else data.scalar()
    buffer.set(data=parts["data"], owner=parts["owner"], nbytes=parts["nbytes"])
    buffer.set(itemsize=dtype.itemsize, element=element_of(dtype), signature=signature_of(dtype))
    buffer.set(flags=0 if is_array and kind.mutable else READ_ONLY)
    if is_array and (kind.ndim > 1 or kind.layout == "A"):
        is_row_major = int(isinstance(kind, RowMajor))
        buffer.call(set_axes, kind.ndim, parts["shape"], parts["strides"], is_row_major)


def _parts_of(value: Value) -> list[Value]:
    if isinstance(value.kind, types.List):
        return value.pair("expected [array, counts], or (counts, displacements) before a datatype")
    return value.items()


def _emit_specified(buffer: Fields, parts: list[Value]) -> None:
    data, *items = parts
    with data.unless_none() as present:
        if present:
            _emit_data(buffer, present)
    given = data.new(Specification)
    for name, item in zip(_ITEM_NAMES, items, strict=False):
        _emit_item(given, name, item, name == "second" and len(parts) < 4)
    data.release_afterwards(buffer.call(specify, given, len(parts), 0))


def _emit_item(given: Fields, name: str, value: Value, may_be_pair: bool = False) -> None:
    item = given.part(name)
    item.set(kind=NOTHING)
    with value.unless_none() as present:
        if not present:
            return
        kind = _kind_of_item(plain(present.kind), may_be_pair)
        item.set(kind=kind)
        if kind in (NUMBER, DATATYPE):
            item.set(word=present.word())
        elif kind != PAIR:
            _emit_words(item, present)
        else:
            left, right = _parts_of(present)
            _emit_item(given, "left", left)
            _emit_item(given, "right", right)


def _emit_words(words: Fields, sequence: Value) -> None:
    items, length = sequence.sequence()
    words.set(items=items, length=length)


class _WordsMarshaller:
    from_python = staticmethod(words_from_python)

    def check(self, kind: Any) -> None:
        if plain(kind) != types.none and not is_sequence(plain(kind)):
            raise TypingError(f"expected a list, a tuple or a 1-D array of integers, not {kind}")

    def emit(self, *source: Any) -> Any:
        value = Value(*source)
        words = value.new(Words)
        words.set(items=0, length=-1)
        with value.unless_none() as sequence:
            if sequence:
                _emit_words(words, sequence)
        return words.pointer


MARSHALLERS.update({Buffer: _BufferMarshaller(), Words: _WordsMarshaller()})
