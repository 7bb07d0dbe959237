"""The compiled forms of the lowercase calls that move values. They speak Python's protocol.

Each function takes the types of a method's arguments, and returns its compiled form.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from numba_ep.collectives.pickles import (
    ALLGATHER_CALL,
    ALLTOALL_CALL,
    BCAST_CALL,
    GATHER_CALL,
    SCATTER_CALL,
    check_count,
    exchange_pickles,
    outgoing,
)
from numba_ep.communicators.queries import peer_count_of
from numba_ep.errors import call_name, fail_call
from numba_ep.interface.scalars import NONE_GIVEN, SCALARS
from numba_ep.interface.status import status_address
from numba_ep.interface.stencils import (
    END_BYTES,
    append_data,
    fill,
    read_letter,
    read_strings,
    stencil_of,
    take_data,
)
from numba_ep.jit.marshal import TypingError, dtype_of, plain
from numba_ep.jit.words import to_words, words_reader
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG
from numba_ep.p2p.letters import RECV_CALL, SENDRECV_CALL, exchange_letters, receive_letter
from numba_ep.p2p.transfers import send as send_buffer


def _is_value(kind: Any) -> bool:
    if isinstance(kind, types.Tuple | types.UniTuple):
        return len(kind) > 0 and all(map(_is_value, kind))
    return isinstance(kind, SCALARS)


def _is_missing(kind: Any) -> bool:
    return kind is None or plain(kind) == types.none


def _value_type(name: str, argument: str, kind: Any) -> Any:
    if _is_missing(kind):
        raise TypingError(
            f"{name}: in compiled code, {argument} gives the type of the value, so it cannot be "
            "None: pass any value of that type, such as 0.0"
        )
    if not _is_value(plain(kind)):
        raise TypingError(
            f"{name}: in compiled code, {argument} is a number or a tuple of numbers, not {kind}: "
            f"use {name.capitalize()} for an array, or make this call from Python"
        )
    return _without_literals(plain(kind))


def _without_literals(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types([*map(_without_literals, kind)])
    return types.unliteral(kind)


def _item_type(name: str, kind: Any) -> Any:
    sequence = plain(kind)
    is_sequence = isinstance(sequence, types.List | types.ListType | types.UniTuple)
    if is_sequence or getattr(sequence, "ndim", 0) == 1:
        return _value_type(name, "each item of sendobj", sequence.dtype)
    raise TypingError(
        f"{name}: in compiled code, sendobj is a list, a tuple or a 1-D array of numbers on every "
        f"rank, as it gives their type, not {kind}: where nothing is sent, pass an empty one"
    )


@register_jitable
def _written(value: Any, call: int, count: int, text: Any, holes: Any) -> Any:
    """Return the pickle of a value if `count` is 1, and nothing if it is 0."""
    message = np.empty(count * text.size, np.uint8)
    if count:
        if value is None:
            fail_call(call, -1, NONE_GIVEN)
        fill(message, 0, text, holes, to_words(value))
    return message


@register_jitable
def _all_written(values: Any, call: int, count: int, text: Any, holes: Any) -> Any:
    """Return the pickles of `count` values, and their sizes."""
    message = np.empty(count * text.size, np.uint8)
    if count:
        if values is None:
            fail_call(call, -1, NONE_GIVEN)
        check_count(call, count, len(values))
        for index in range(count):
            fill(message, index, text, holes, to_words(values[index]))
    return message, np.full(count, text.size)


def sender(call: int) -> Any:
    """Return the function for `send`, or for another of its modes."""

    def choose(self: Any, obj: Any, dest: Any, tag: Any = 0) -> Any:
        text, holes = stencil_of(_value_type(call_name(call), "obj", obj))

        def send(self: Any, obj: Any, dest: int, tag: int = 0) -> None:
            send_buffer(self._word, call, _written(obj, call, 1, text, holes), dest, tag)

        return send

    return choose


def recv(
    self: Any, buf: Any = None, source: Any = ANY_SOURCE, tag: Any = ANY_TAG, status: Any = None
) -> Any:
    """The result has the type of `buf`. From PROC_NULL, it is `buf`."""
    kind = _value_type("recv", "buf", buf)
    (text, holes), read = stencil_of(kind), words_reader(kind)

    def receive(
        self: Any, buf: Any = None, source: int = ANY_SOURCE, tag: int = ANY_TAG, status: Any = None
    ) -> Any:
        words = to_words(buf)
        letter = receive_letter(self._word, RECV_CALL, source, tag, status_address(status))
        read_letter(letter, RECV_CALL, text, holes, words)
        return read(words, 0)

    return receive


def sendrecv(
    self: Any, sendobj: Any, dest: Any, sendtag: Any = 0, recvbuf: Any = None,
    source: Any = ANY_SOURCE, recvtag: Any = ANY_TAG, status: Any = None,
) -> Any:  # fmt: skip
    """As `send` and `recv`. Without `recvbuf`, `sendobj` takes its place."""
    kind = _value_type("sendrecv", "sendobj", sendobj)
    sent_text, sent_holes = stencil_of(kind)
    kind = kind if _is_missing(recvbuf) else _value_type("sendrecv", "recvbuf", recvbuf)
    (text, holes), read = stencil_of(kind), words_reader(kind)
    like = 0 if _is_missing(recvbuf) else 1

    def exchange(
        self: Any, sendobj: Any, dest: int, sendtag: int = 0, recvbuf: Any = None,
        source: int = ANY_SOURCE, recvtag: int = ANY_TAG, status: Any = None,
    ) -> Any:  # fmt: skip
        words = to_words((sendobj, recvbuf)[like])
        message = _written(sendobj, SENDRECV_CALL, 1, sent_text, sent_holes)
        letter = exchange_letters(
            self._word, SENDRECV_CALL, message, dest, sendtag, source, recvtag,
            status_address(status),
        )  # fmt: skip
        read_letter(letter, SENDRECV_CALL, text, holes, words)
        return read(words, 0)

    return exchange


def _array_bcast(kind: Any) -> Any:
    (text, holes), dtype = stencil_of(kind), dtype_of(kind.dtype)
    read_shape, data_at = words_reader(types.UniTuple(types.int64, kind.ndim)), holes.size

    def broadcast(self: Any, obj: Any, root: int = 0) -> Any:
        message = np.empty(0, np.uint8)
        if outgoing(self._word, BCAST_CALL, root):
            if obj is None:
                fail_call(BCAST_CALL, -1, NONE_GIVEN)
            message = np.empty(text.size + obj.nbytes + END_BYTES, np.uint8)
            fill(message, 0, text, holes, to_words((obj.shape, obj.nbytes)))
            append_data(message, obj.ravel())
        words = np.zeros(data_at + 1, np.int64)
        strings = exchange_pickles(self._word, BCAST_CALL, message, root)
        read_strings(strings, BCAST_CALL, text, holes, words)
        array = np.empty(read_shape(words, 0), dtype)
        take_data(array, words[data_at])
        return array

    return broadcast


def bcast(self: Any, obj: Any, root: Any = 0) -> Any:
    """For a value or an array. On the other ranks it gives only the type, and may be None."""
    if isinstance(plain(obj), types.Array):
        return _array_bcast(plain(obj))
    kind = _value_type("bcast", "obj", obj)
    (text, holes), read = stencil_of(kind), words_reader(kind)

    def broadcast(self: Any, obj: Any, root: int = 0) -> Any:
        message = _written(obj, BCAST_CALL, outgoing(self._word, BCAST_CALL, root), text, holes)
        words = to_words(obj)
        strings = exchange_pickles(self._word, BCAST_CALL, message, root)
        read_strings(strings, BCAST_CALL, text, holes, words)
        return read(words, 0)

    return broadcast


@functools.cache
def _collector(kind: Any) -> Any:
    """Return a function `(word, call, message, root)` that gives the values that a rank gets."""
    (text, holes), read = stencil_of(kind), words_reader(kind)

    def collect(word: int, call: int, message: Any, root: int) -> Any:
        words = np.zeros(peer_count_of(word) * holes.size, np.int64)
        count = read_strings(exchange_pickles(word, call, message, root), call, text, holes, words)
        return [read(words, index * holes.size) for index in range(count)]

    return register_jitable(collect)


def gather(self: Any, sendobj: Any, root: Any = 0) -> Any:
    """The root gets a list, and the others None."""
    kind = _value_type("gather", "sendobj", sendobj)
    (text, holes), collect = stencil_of(kind), _collector(kind)

    def gathering(self: Any, sendobj: Any, root: int = 0) -> Any:
        message = _written(sendobj, GATHER_CALL, int(root >= 0), text, holes)
        values = collect(self._word, GATHER_CALL, message, root)
        return values if len(values) else None

    return gathering


def allgather(self: Any, sendobj: Any) -> Any:
    """Every rank gets a list."""
    kind = _value_type("allgather", "sendobj", sendobj)
    (text, holes), collect = stencil_of(kind), _collector(kind)
    return lambda self, sendobj: collect(
        self._word, ALLGATHER_CALL, _written(sendobj, ALLGATHER_CALL, 1, text, holes), 0
    )


def scatter(self: Any, sendobj: Any, root: Any = 0) -> Any:
    """On the other ranks the sequence gives only the type, and may be None."""
    kind = _item_type("scatter", sendobj)
    (text, holes), read = stencil_of(kind), words_reader(kind)

    def scattering(self: Any, sendobj: Any, root: int = 0) -> Any:
        count = outgoing(self._word, SCATTER_CALL, root)
        message = _all_written(sendobj, SCATTER_CALL, count, text, holes)
        words = np.zeros(holes.size, np.int64)
        strings = exchange_pickles(self._word, SCATTER_CALL, message, root)
        read_strings(strings, SCATTER_CALL, text, holes, words)
        return read(words, 0)

    return scattering


def alltoall(self: Any, sendobj: Any) -> Any:
    """Every rank gets a list."""
    kind = _item_type("alltoall", sendobj)
    (text, holes), collect = stencil_of(kind), _collector(kind)

    def exchange(self: Any, sendobj: Any) -> Any:
        message = _all_written(sendobj, ALLTOALL_CALL, peer_count_of(self._word), text, holes)
        return collect(self._word, ALLTOALL_CALL, message, 0)

    return exchange
