"""Results that are more than a number. A native returns one word, which these functions unfold.

Each has a native form that makes the Python object, so a method that uses one is still a builtin.
"""

from __future__ import annotations

from typing import Annotated

from numba.extending import register_jitable

from numba_ep.jit.cpython import (
    PyObject,
    decref,
    from_integer,
    new_list,
    new_pair,
    sequence_items,
)
from numba_ep.jit.native import native
from numba_ep.jit.records import Inline, Int64s, Record
from numba_ep.jit.shapes import result_conversion
from numba_ep.jit.system import allocate, free, free_memory

_HALF_BITS = 32
_HALF_SIGN = 1 << (_HALF_BITS - 1)
_HALF_MASK = (1 << _HALF_BITS) - 1


class Numbers(Record):
    """One block of memory, which `as_list` frees."""

    count: int
    items: Annotated[Int64s, Inline(1)]


@native(inline=True)
def new_numbers(count: int) -> Numbers:
    """Return room for a list of integers."""
    numbers = Numbers(allocate(Numbers.SIZE + 8 * count))
    numbers.count = count
    return numbers


@native
def list_object(numbers: Numbers) -> PyObject:
    """The native form of `as_list`."""
    result = new_list(numbers.count)
    for i in range(numbers.count if result else 0):
        sequence_items(result)[i] = from_integer(numbers.items[i])
        if not sequence_items(result)[i]:
            decref(result)
            result = 0
            break
    free(numbers)
    return PyObject(result)


@result_conversion(list_object)
@register_jitable
def as_list(address: int) -> list[int]:
    """Return the items of some `Numbers`, which are then gone."""
    numbers = Numbers(address)
    result = [numbers.items[i] for i in range(numbers.count)]
    free_memory(address)
    return result


@native(inline=True)
def join_pair(first: int, second: int) -> int:
    """Return one word for two integers of 32 bits."""
    return (first << _HALF_BITS) | ((second + _HALF_SIGN) & _HALF_MASK)


@native
def pair_object(word: int) -> PyObject:
    """The native form of `as_pair`."""
    first, second = from_integer(word >> _HALF_BITS), from_integer((word & _HALF_MASK) - _HALF_SIGN)
    return PyObject(new_pair(first, second) if first and second else 0)


@result_conversion(pair_object)
@register_jitable
def as_pair(word: int) -> tuple[int, int]:
    """Undo `join_pair`."""
    return word >> _HALF_BITS, (word & _HALF_MASK) - _HALF_SIGN
