"""Describes the buffers and sequences that compiled code passes, and types datatypes."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI
from numba import types

from numba_ep.buffers.buffer import (
    ABSENT,
    IN_PLACE,
    IS_NONE,
    READ_ONLY,
    SPECIFIED,
    Buffer,
    Words,
    set_axes,
    set_datatype,
)
from numba_ep.buffers.from_python import buffer_from_python, words_from_python
from numba_ep.jit.handles import new_word_type
from numba_ep.jit.marshal import Fields, TypingError, Value, dtype_of, is_sequence, plain
from numba_ep.jit.native import MARSHALLERS
from numba_ep.kernels.elements import UINT8, datatype_of, datatype_word, element_of, signature_of

datatype_type = new_word_type(
    "Datatype", (MPI.Datatype,), datatype_word, datatype_of, is_stable=lambda word: True
)
in_place_type = new_word_type(
    "InPlace", (type(MPI.IN_PLACE),), lambda value: 0, lambda word: MPI.IN_PLACE
)


def _split(parts: list[Any], kind_of: Any, items_of: Any) -> list[Any]:
    """Return the data, the counts, the displacements and the datatype; None where not given."""
    if len(parts) == 4:
        return parts
    data, counts, datatype = (*parts, None)[:3]
    kind = plain(kind_of(counts))
    if len(parts) == 2 and kind == datatype_type:
        return [data, None, None, counts]
    if isinstance(kind, types.BaseTuple) and len(kind) == 2:
        return [data, *items_of(counts), datatype]
    return [data, counts, None, datatype]


def _is_data(kind: Any) -> bool:
    return isinstance(kind, types.Array) or kind in (types.none, in_place_type)


def _is_numbers(kind: Any) -> bool:
    return kind == types.none or isinstance(kind, types.Integer) or is_sequence(kind)


class _BufferMarshaller:
    from_python = staticmethod(buffer_from_python)

    def check(self, kind: Any) -> None:
        spec = plain(kind)
        if isinstance(spec, types.BaseTuple) and 2 <= len(spec) <= 4:
            parts = _split(list(spec), lambda part: part, lambda part: list(plain(part)))
            data, counts, displacements, datatype = (
                types.none if part is None else plain(part) for part in parts
            )
            if _is_numbers(counts) and _is_numbers(displacements):
                spec = data if datatype in (types.none, datatype_type) else spec
        if not _is_data(spec):
            raise TypingError(
                "a buffer is an array, None, IN_PLACE, or a tuple like (array, count, datatype), "
                f"not {kind}"
            )

    def emit(self, *source: Any) -> Any:
        value = Value(*source)
        buffer = value.new(Buffer)
        buffer.set(data=0, nbytes=0, layout=0, start=0, owner=0, signature=0)
        buffer.set(flags=IS_NONE, itemsize=1, element=UINT8)
        with value.unless_none() as spec:
            if spec and isinstance(spec.kind, types.BaseTuple):
                self._emit_specified(buffer, spec)
            elif spec:
                self._emit_data(buffer, spec, 0)
        return buffer.pointer

    def _emit_data(self, buffer: Fields, data: Value, flags: int) -> None:
        kind = data.kind
        if not isinstance(kind, types.Array):
            buffer.set(flags=flags | IN_PLACE)
            return
        dtype, array = dtype_of(kind.dtype), data.array()
        buffer.set(data=array["data"], owner=array["owner"], nbytes=array["nbytes"])
        buffer.set(
            itemsize=dtype.itemsize, element=element_of(dtype), signature=signature_of(dtype)
        )
        buffer.set(flags=flags | (0 if kind.mutable else READ_ONLY))
        if kind.ndim > 1 or kind.layout == "A":
            buffer.call(set_axes, kind.ndim, array["shape"], array["strides"])

    def _emit_specified(self, buffer: Fields, spec: Value) -> None:
        data, *numbers, datatype = _split(spec.items(), lambda part: part.kind, Value.items)
        buffer.set(flags=SPECIFIED | IS_NONE, datatype=-1, count=ABSENT, displacement=ABSENT)
        with data.unless_none() as present:
            if present:
                self._emit_data(buffer, present, SPECIFIED)
        for name, given in zip(("count", "displacement"), numbers, strict=True):
            buffer.part(f"{name}s").set(length=-1)
            if given:
                with given.unless_none() as present:
                    if present and is_sequence(present.kind):
                        _emit_words(buffer.part(f"{name}s"), present)
                    elif present:
                        buffer.set(**{name: present.word()})
        if datatype:
            with datatype.unless_none() as present:
                if present:
                    buffer.call(set_datatype, present.word())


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
