"""The lists of requests and of statuses that `Waitall` and its kin take, as natives want them."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI
from numba.extending import overload, register_jitable

from numba_ep.buffers.buffer import Words
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.interface.status import Status, status_address, status_in
from numba_ep.jit.bridge import DECLINED, Scratch, handle_word
from numba_ep.jit.cpython import (
    BUILTINS,
    PyObject,
    bytes_data,
    clear_error,
    decref,
    from_integer,
    new_bytes,
    new_pair,
    new_reference,
    sequence_items,
    sequence_length,
)
from numba_ep.jit.handles import python_conversion
from numba_ep.jit.marshal import leading_list
from numba_ep.jit.native import native
from numba_ep.jit.records import NULL, Int64s, Record, singleton
from numba_ep.jit.shapes import conversion, result_conversion
from numba_ep.libmpi import UNDEFINED
from numba_ep.p2p.completion import NONE

#: So many fit in a `Scratch`.
_FEW_WORDS = 128


class RequestBase(RawHandles):
    """The root of the request classes."""

    __slots__ = ()
    _library_class = MPI.Request


def request_word(request: Any) -> int:
    """Return the handle of a request."""
    if isinstance(request, RequestBase):
        return request._word
    if isinstance(request, MPI.Request) and not request:
        return 0
    raise TypeError(f"expected one of numba_ep's requests, not {request!r}")


class _Classes(Record):
    request: int
    prequest: int


REQUEST_CLASSES = singleton(_Classes, "request_classes")


@native(inline=True)
def _room_for(length: int, scratch: Scratch) -> Words:
    """Return room for so many words, or NULL if there is none."""
    words = Words(scratch.room.address)
    words.length = length
    words.items = Int64s(words[1].address)
    if length > _FEW_WORDS:
        scratch.python_object = new_bytes(0, 8 * length)
        if not scratch.python_object:
            clear_error()
            return NULL
        words.items = Int64s(bytes_data(scratch.python_object))
    return words


@native
def words_in(requests: int, unused: int, scratch: Scratch) -> int:
    """The native form of `request_words`."""
    words = _room_for(sequence_length(requests), scratch)
    if not words or words.length < 0:
        return _declined(scratch)
    for i in range(words.length):
        request = PyObject(sequence_items(requests)[i])
        if request.type != REQUEST_CLASSES.request and request.type != REQUEST_CLASSES.prequest:
            return _declined(scratch)
        words.items[i] = handle_word(request.address)
    return words.address


@native
def addresses_in(statuses: int, requests: int, scratch: Scratch) -> int:
    """The native form of `status_addresses`."""
    words = _room_for(sequence_length(statuses), scratch)
    if not words:
        return DECLINED
    if statuses != BUILTINS.none and not 0 <= sequence_length(requests) <= words.length:
        return _declined(scratch)
    for i in range(words.length):
        words.items[i] = status_in(sequence_items(statuses)[i], 0, scratch)
        if words.items[i] == DECLINED:
            return _declined(scratch)
    return words.address


@native
def _declined(scratch: Scratch) -> int:
    decref(scratch.python_object)
    scratch.python_object = 0
    return DECLINED


@conversion(words_in)
@python_conversion
def request_words(requests: Any) -> Any:
    """Return the handles of a sequence of requests."""
    return [*map(request_word, requests)]


@conversion(addresses_in)
@python_conversion
def status_addresses(statuses: Any, requests: Any) -> Any:
    """As in mpi4py, a list of statuses that is too short grows."""
    if statuses is None:
        return None
    if isinstance(statuses, list):
        statuses += [Status() for _ in range(len(requests) - len(statuses))]
    return [*map(status_address, statuses)] + [0] * (len(requests) - len(statuses))


@native
def index_and_flag_object(index: int) -> PyObject:
    """The native form of `index_and_flag`."""
    number = from_integer(UNDEFINED if index == NONE else index)
    flag = BUILTINS.false if index == NONE else BUILTINS.true
    return PyObject(new_pair(number, new_reference(flag)) if number else 0)


@result_conversion(index_and_flag_object)
@register_jitable
def index_and_flag(index: int) -> tuple[int, bool]:
    """Return the result of `Testany`, given that of `complete_any`."""
    return UNDEFINED if index == NONE else index, index != NONE


def first_of(found: Any, count: int) -> list[int]:
    """Return the start of an array as a list."""
    return found.tolist()[:count]


overload(first_of, strict=False)(
    lambda found, count: lambda found, count: leading_list(found, count)
)


@python_conversion
def length_of(statuses: Any) -> Any:
    """Return how many statuses there are."""
    return 0 if statuses is None else len(statuses)


@python_conversion
def trim(statuses: Any, length: Any, count: int) -> Any:
    """Take back what a list has grown by, beyond the `count` statuses that were filled."""
    if isinstance(statuses, list):
        del statuses[max(length, count) :]
    return statuses
