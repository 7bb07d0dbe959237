"""Pickles that compiled code writes and reads, so that it can meet a rank that runs Python.

All values of one Numba type have pickles that differ only in some *holes*. A *stencil* is such a
pickle with the list of its holes, each of which takes one word. The data of an array follows its
stencil. A message that does not fit the receiver's stencil was written by Python or for another
type, and Python converts it.
"""

from __future__ import annotations

import functools
import numbers
import operator
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numba import types

from numba_ep import errors
from numba_ep.buffers.buffer import Buffer, Words
from numba_ep.collectives.strings import Strings
from numba_ep.interface.pickling import loads
from numba_ep.jit.callbacks import callback
from numba_ep.jit.marshal import dtype_of
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import copy_bytes, items_from, uninitialised
from numba_ep.jit.records import Int8s, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.p2p.letters import Letter, discard

# A hole is its offset, its kind and its width in bytes. The last hole of an array is its SIZE.
_SIGNED, _UNSIGNED, _FLOAT, _FLAG, _SIZE = range(5)
_KIND_SHIFT, _OFFSET_SHIFT, _NIBBLE = 4, 8, 15
_FALSE = pickle.NEWFALSE[0]  # NEWTRUE is one less
_CALL = pickle.TUPLE + pickle.REDUCE
#: What follows the data of an array.
_ARRAY_END = _CALL + pickle.STOP
END_BYTES, _END = len(_ARRAY_END), int.from_bytes(_ARRAY_END, "little")


class Stencil(NamedTuple):
    """For one Numba type."""

    text: np.ndarray[Any, Any]
    holes: np.ndarray[Any, Any]


def _calling(name: str) -> bytes:
    return pickle.GLOBAL + name.replace(".", "\n").encode() + b"\n" + pickle.MARK


def _constant(value: Any) -> bytes:
    return pickle.dumps(value, 3)[2:-1]  # which has no frames, without PROTO and STOP


def _pieces(kind: Any) -> Iterator[bytes | tuple[int, int]]:
    """Yield the fixed bytes of a type's pickles, and the kind and width of each hole."""
    if isinstance(kind, types.BaseTuple):
        yield pickle.MARK
        for item in kind:
            yield from _pieces(item)
        yield pickle.TUPLE
    elif isinstance(kind, types.Array):
        dtype = dtype_of(kind.dtype)
        yield _calling("numpy.ndarray")
        yield from _pieces(types.UniTuple(types.int64, kind.ndim))
        yield from (_constant(dtype if dtype.names else dtype.str), pickle.BYTEARRAY8, (_SIZE, 8))
    elif isinstance(kind, types.Boolean):
        yield _FLAG, 1
    elif isinstance(kind, types.Integer):
        width = kind.bitwidth // 8
        yield pickle.LONG1 + bytes([width + (not kind.signed)])
        yield _SIGNED if kind.signed else _UNSIGNED, width
        yield b"" if kind.signed else b"\0"
    elif isinstance(kind, types.Float):
        yield from (pickle.BINFLOAT, (_FLOAT, 8))
    elif isinstance(kind, types.Complex):
        yield from (_calling("builtins.complex"), *[*_pieces(types.float64)] * 2, _CALL)
    else:
        name = dtype_of(kind).type.__name__
        yield from (_calling(f"numpy.{name}"), *_pieces(types.int64), _constant(kind.unit), _CALL)


@functools.cache
def stencil_of(kind: Any) -> Stencil:
    """Return the stencil for a scalar, a tuple of scalars or an array."""
    text, holes = pickle.PROTO + b"\5", []
    for piece in _pieces(kind):
        if not isinstance(piece, bytes):
            holes.append((len(text) << _OFFSET_SHIFT) | (piece[0] << _KIND_SHIFT) | piece[1])
            piece = pickle.NEWFALSE if piece[0] == _FLAG else bytes(piece[1])
        text += piece
    text += b"" if isinstance(kind, types.Array) else pickle.STOP
    return Stencil(np.frombuffer(text, np.uint8).copy(), np.array(holes, np.int64))


@native(inline=True)
def _kind_of(hole: int) -> int:
    return (hole >> _KIND_SHIFT) & _NIBBLE


@native(inline=True)
def _byte_at(hole: int, significance: int) -> int:
    """Return the offset of one byte of a hole's word. Pickles have floats the other way round."""
    within = 7 - significance if _kind_of(hole) == _FLOAT else significance
    return (hole >> _OFFSET_SHIFT) + within


@native(nogil=False)
def fill(message: Buffer, index: int, text: Buffer, holes: Words, words: Words) -> None:
    """Write the pickle of some words, as one of several that follow each other in a message."""
    target = Int8s(message.data + index * text.nbytes)
    copy_bytes(target.address, text.data, text.nbytes)
    for i in range(holes.length):
        hole = holes.items[i]
        word = _FALSE - words.items[i] if _kind_of(hole) == _FLAG else words.items[i]
        for k in range(hole & _NIBBLE):
            target[_byte_at(hole, k)] = word >> (8 * k)


@native(nogil=False)
def append_data(message: Buffer, array: Buffer) -> None:
    """End the pickle of a contiguous array, in a message of just the right size."""
    end = Int8s(message.data + message.nbytes - END_BYTES)
    copy_bytes(end.address - array.nbytes, array.data, array.nbytes)
    for k in range(END_BYTES):
        end[k] = _END >> (8 * k)


class _Reading(Record):
    call: int
    text: Buffer
    holes: Words
    #: The message, and where its words go. After those of an array comes the address of its data,
    #: which is for `take_data`.
    message: Int8s
    size: int
    words: Int64s


def _words_of(value: Any, like: Any) -> Iterator[int]:
    """Yield the words of a value as an object of the same type as `like` would have them."""
    if isinstance(like, tuple):
        for item, item_like in zip(value, like, strict=True):
            yield from _words_of(item, item_like)
    elif isinstance(like, np.generic):
        yield int(np.asarray(value).astype(like.dtype, casting="safe").view(np.int64))
    elif isinstance(like, bool):
        yield {False: 0, True: 1}[value]
    elif isinstance(like, int):
        yield int(value) if isinstance(value, np.bool_) else operator.index(value)
    elif isinstance(value, numbers.Real | np.bool_ if isinstance(like, float) else numbers.Number):
        yield from np.array([value], type(like)).view(np.int64).tolist()
    else:
        raise TypeError


def _converted(value: Any, like: Any, holes: list[int]) -> list[int]:
    if isinstance(like, np.ndarray):
        array = np.asarray(value).astype(like.dtype, "C", "safe", copy=False)
        if array.ndim != like.ndim:
            raise ValueError
        data = allocate(array.nbytes)
        memory = np.asarray(MPI.buffer.fromaddress(data, array.nbytes))
        memory[:] = array.reshape(-1).view(np.uint8)
        return [*array.shape, array.nbytes, data]
    words = [*_words_of(value, like)]
    for word, hole in zip(words, holes):
        if (kind := _kind_of(hole)) in (_SIGNED, _UNSIGNED):
            word.to_bytes(hole & _NIBBLE, signed=kind == _SIGNED)  # raises if it does not fit
    return words


@callback
def _convert(address: int) -> int:
    reading = _Reading(address)
    holes = [reading.holes.items[i] for i in range(reading.holes.length)]
    stencil = MPI.buffer.fromaddress(reading.text.data, reading.text.nbytes)
    like = pickle.loads(bytes(stencil) + _ARRAY_END)  # that of a value has ended by then
    value = loads(MPI.buffer.fromaddress(reading.message.address, reading.size))
    try:
        words = _converted(value, like, holes)
    except (TypeError, ValueError, KeyError, OverflowError):
        is_array = isinstance(like, np.ndarray)
        wanted = f"a {like.ndim}-D array of {like.dtype}" if is_array else f"a value like {like!r}"
        text = (
            f"{errors.call_name(reading.call)}: {value!r:.80} came, but this compiled call takes "
            f"its type from its argument, which is {wanted}: pass one of the sender's type"
        )
        raise errors.BadType(MPI.ERR_TYPE, text) from None
    for index, word in enumerate(words):
        reading.words[index] = word
    return 0


@native
def _fits(reading: _Reading) -> bool:
    """Read the words from the holes, and tell whether all else is as in the stencil."""
    text, message = Int8s(reading.text.data), reading.message
    if reading.size < reading.text.nbytes:
        return False
    at = difference = 0
    for i in range(reading.holes.length):
        hole = reading.holes.items[i]
        for k in range(at, hole >> _OFFSET_SHIFT):
            difference |= text[k] ^ message[k]
        at = (hole >> _OFFSET_SHIFT) + (hole & _NIBBLE)
        word = 0
        for k in range(hole & _NIBBLE):
            word |= (message[_byte_at(hole, k)] & 255) << (8 * k)
        if _kind_of(hole) == _FLAG:
            word = _FALSE - word
            difference |= word & ~1
        reading.words[i] = word
        if _kind_of(hole) == _SIZE:
            if difference or reading.size != at + word + END_BYTES:
                return False
            reading.words[i + 1] = allocate(word)
            copy_bytes(reading.words[i + 1], message.address + at, word)
            return True
    for k in range(at, reading.text.nbytes):
        difference |= text[k] ^ message[k]
    return not difference and reading.size == reading.text.nbytes


@native
def _read(reading: _Reading) -> None:
    if reading.size and not _fits(reading):
        _convert(reading.address)


@native(inline=True)
def _try_reading(
    outcome: Outcome, call: int, text: Buffer, holes: Words, data: int, size: int, words: int
) -> bool:
    reading = uninitialised(_Reading)
    reading.call, reading.text, reading.holes = call, text, holes
    reading.message, reading.size, reading.words = Int8s(data), size, Int64s(words)
    return attempt(outcome, function_address(_read), reading)


@native(nogil=False)
def read_letter(letter: Letter, call: int, text: Buffer, holes: Words, words: Words) -> None:
    """Read a letter, which is then gone. An empty one leaves the words as they are."""
    outcome = uninitialised(Outcome)
    ok = _try_reading(outcome, call, text, holes, letter.data, letter.size, words.items.address)
    discard(letter)
    if not ok:
        rethrow(outcome)


@native(nogil=False)
def read_strings(strings: Strings, call: int, text: Buffer, holes: Words, words: Words) -> int:
    """Read each of some strings, which are then gone, and return how many there were."""
    outcome = uninitialised(Outcome)
    count = strings.count
    for i in range(count):
        data = strings.data + strings.table[2 * i]
        target = items_from(words.items, i * holes.length).address
        if not _try_reading(outcome, call, text, holes, data, strings.table[2 * i + 1], target):
            free(strings)
            rethrow(outcome)
    free(strings)
    return count


@native(nogil=False)
def take_data(array: Buffer, data: int) -> None:
    """Fill a new array with the data that was read for it."""
    copy_bytes(array.data, data, array.nbytes)
    free(data)
