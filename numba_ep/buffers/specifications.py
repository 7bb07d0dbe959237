"""The one parser of buffer specifications, such as `[array, count, datatype]`.

`from_python` and `from_compiled` describe the array, and say what kind of thing each further item
is. `specify` gives the items their meaning, by mpi4py's rules.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.buffers.buffer import (
    ABSENT,
    AT_BOTTOM,
    DERIVED,
    NOT_A_DATATYPE,
    NOT_NUMBERS,
    READ_ONLY,
    SPECIFIED,
    STRIDED_ORIGIN,
    TYPED_BLOCKS,
    WRONG_LENGTH,
    Buffer,
    Words,
)
from numba_ep.buffers.datatypes import ENDLESS, LIBRARY_TYPES, Datatype, find_datatype
from numba_ep.jit.native import c_entry, native
from numba_ep.jit.primitives import uninitialised
from numba_ep.jit.records import INLINE, NULL, Int64s, Record
from numba_ep.jit.system import add_reference, new_meminfo, owned_memory, release_meminfo

# The kinds of item. TUPLE is NUMBERS that came as a tuple; PAIR is two items that are not both
# numbers, such as `(counts, displacements)`.
NOTHING, NUMBER, NUMBERS, TUPLE, PAIR, DATATYPE, DATATYPES = range(7)
#: Linux maps nothing below this address, so a displacement from BOTTOM that is less is a mistake.
_LOWEST_ADDRESS = 4096


class Item(Words):
    """An item of a specification. A number or a datatype is in `word`."""

    kind: int
    word: int


class Specification(Record):
    """What follows the array."""

    second: Annotated[Item, INLINE]
    third: Annotated[Item, INLINE]
    fourth: Annotated[Item, INLINE]
    #: The halves of the second item, if that is a PAIR.
    left: Annotated[Item, INLINE]
    right: Annotated[Item, INLINE]


@native(inline=True)
def _take_numbers(buffer: Buffer, sequence: Words, item: Item) -> int:
    """Put an item into `sequence` if it is one. Return it if it is a number, else ABSENT."""
    if item.kind == NUMBERS or item.kind == TUPLE:
        sequence.items = item.items
        sequence.length = item.length
    elif item.kind > TUPLE:
        buffer.flags |= NOT_NUMBERS
    return max(item.word, ABSENT + 1) if item.kind == NUMBER else ABSENT


@native
def _lay_out(buffer: Buffer, datatype: Datatype) -> None:
    """Make a buffer the view of as many items as it has room for, from the first on."""
    if buffer.layout:
        buffer.flags |= STRIDED_ORIGIN
    buffer.flags |= DERIVED
    spare = buffer.nbytes - datatype.upper
    items = 1 + spare // datatype.extent if datatype.extent > 0 else 1
    buffer.nbytes = items * datatype.size if spare >= 0 and datatype.lower >= 0 else 0
    buffer.data += datatype.first
    buffer.layout = datatype.layout


@native(inline=True)
def _take_datatype(buffer: Buffer, word: int) -> None:
    """Take the bytes as items of a datatype. The caller means it, so they match anything."""
    buffer.datatype = word
    datatype = buffer.type = find_datatype(word)
    if datatype:
        buffer.itemsize = datatype.size
        buffer.element = datatype.element
        buffer.signature = datatype.signature
        if datatype.layout or buffer.flags & AT_BOTTOM:
            _lay_out(buffer, datatype)


@native(inline=True)
def _says_nothing_more(buffer: Buffer) -> bool:
    """Tell whether a buffer is now just an array, which the quickest routes take."""
    return (
        buffer.flags & ~READ_ONLY == SPECIFIED
        and buffer.datatype == LIBRARY_TYPES.words[buffer.element]
        and LIBRARY_TYPES.of_element[buffer.element] != 0
        and not buffer.nbytes & (buffer.itemsize - 1)  # each such size is a power of two
    )


@native
def _release_all(owners: Int64s, size: int, unused: int) -> None:
    for i in range(1, owners[0] + 1):
        release_meminfo(owners[i])


@native
def _hold_datatypes(words: Int64s, count: int, held: int) -> int:
    """Return a meminfo that stands for `held`, which may be 0, and for these datatypes."""
    bundle = 0
    for i in range(count):
        datatype = find_datatype(words[i])
        if not datatype or not datatype.owner:
            continue
        add_reference(datatype.owner)
        if not held:
            held = datatype.owner
            continue
        if not bundle:
            bundle = new_meminfo(8 * (count + 2), c_entry(_release_all))
            Int64s(owned_memory(bundle))[0] = 1
            Int64s(owned_memory(bundle))[1] = held
        owners = Int64s(owned_memory(bundle))
        owners[0] += 1
        owners[owners[0]] = datatype.owner
    return bundle or held


@native
def specify(buffer: Buffer, given: Specification, length: int, held: int) -> int:
    """Apply a specification of `length` items to the buffer that describes its first.

    Return a meminfo to release after the call, or 0. It takes over `held`, and keeps the datatypes
    alive in case another thread frees them.
    """
    buffer.flags |= SPECIFIED
    buffer.datatype = -1
    buffer.type = NULL
    buffer.count = buffer.displacement = ABSENT
    buffer.counts.length = buffer.displacements.length = buffer.datatypes.length = -1
    buffer.origin = buffer.data
    buffer.floor = _LOWEST_ADDRESS if buffer.flags & AT_BOTTOM else buffer.data
    buffer.ceiling = ENDLESS if buffer.flags & AT_BOTTOM else buffer.data + buffer.nbytes
    if not 2 <= length <= 4:
        buffer.flags |= WRONG_LENGTH
        return held
    second = given.second
    last = second[length - 2]
    if length == 4 or second.kind == PAIR:
        counts = second if length == 4 else given.left
        buffer.count = _take_numbers(buffer, buffer.counts, counts)
        buffer.displacement = _take_numbers(buffer, buffer.displacements, counts[1])
    elif second.kind == TUPLE and second.length == 2:
        buffer.count = second.items[0]
        buffer.displacement = second.items[1]
    elif length == 3 or second.kind < DATATYPE:
        buffer.count = _take_numbers(buffer, buffer.counts, second)
    if last.kind == DATATYPE:
        _take_datatype(buffer, last.word)
        if length == 2 and _says_nothing_more(buffer):
            buffer.flags &= ~SPECIFIED
        elif buffer.type and buffer.type.owner:
            word = uninitialised(Int64s)
            word[0] = last.word
            return _hold_datatypes(word, 1, held)
    elif length > 2 or last.kind == DATATYPES:
        if last.kind == DATATYPES or (NUMBERS <= last.kind <= TUPLE and not last.length):
            buffer.flags |= TYPED_BLOCKS
            buffer.signature = 0
            buffer.datatypes.items = last.items
            buffer.datatypes.length = last.length
            return _hold_datatypes(last.items, last.length, held)
        if last.kind != NOTHING:
            buffer.flags |= NOT_A_DATATYPE
    return held
