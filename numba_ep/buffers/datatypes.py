"""Datatypes as native code sees them: a size, bounds and a layout, found by a *word*.

A predefined datatype's word is its index in a table, and the same in every run. A derived one is
decoded on first use, and its word names a *slot*, which the library empties when it frees the
datatype. Calls and requests that are using the datatype by then hold a reference to its record.
"""

from __future__ import annotations

import functools
import math
import threading
from typing import Annotated

import numpy as np
from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.buffers.spans import Block, Layout, Span, set_span
from numba_ep.buffers.typemaps import Decoder, Typemap
from numba_ep.errors import BadValue, Site, fail, problem
from numba_ep.jit.bridge import share_object
from numba_ep.jit.native import c_entry, native
from numba_ep.jit.primitives import load_acquire, load_relaxed, store_relaxed, store_release
from numba_ep.jit.records import NULL, Atomic, Inline, Int32s, Int64s, Record, singleton
from numba_ep.jit.system import allocate_zeroed, release_meminfo
from numba_ep.kernels.elements import (
    ELEMENTS,
    OPAQUE,
    WITHOUT_PADDING,
    element_of,
    padded_signature,
)
from numba_ep.libmpi import HANDLES, PROC_NULL

#: More bytes or items than any memory has. Sums of two such numbers do not overflow.
ENDLESS = 2**61
_PREDEFINED_WORDS = 256
_BUCKETS = 1024
#: A derived datatype's word is its slot's address, with the slot's generation above it.
_ADDRESS_BITS, _GENERATION_MASK = 48, 2**15 - 1
_PAIR_TYPES = {"SHORT_INT": "h", "INT_INT": "i", "TWOINT": "i", "LONG_INT": "l", "FLOAT_INT": "f",
               "DOUBLE_INT": "d", "LONG_DOUBLE_INT": "g"}  # fmt: skip
_ELEMENT_OF_TEXT = {dtype.str[1:]: code for code, dtype in enumerate(ELEMENTS) if not dtype.names}
_NULL_TYPE = problem(MPI.ERR_TYPE, "the datatype is DATATYPE_NULL, or has been freed", BadValue)
_UNCOMMITTED = problem(MPI.ERR_TYPE, "the datatype is not committed: call its Commit() first")
_create_keyval, _set_attribute = map(libmpi.function, ("Type_create_keyval", "Type_set_attr"))
_send = libmpi.function("Send")


class Datatype(Record):
    """What calls need to know of a datatype. A derived one's layout follows it in memory."""

    word: int
    #: The library's handle.
    handle: int
    #: The bytes of one item in a message, and the distance between items in memory.
    size: int
    extent: int
    #: The lowest byte of an item, and the one past its highest.
    lower: int
    upper: int
    #: The one element that it is made of, or OPAQUE; and the size of that.
    element: int
    element_size: int
    #: The library's handle of the one predefined datatype that a derived one is made of, or 0.
    basic: int
    signature: int
    #: That of endless items, or NULL if they are contiguous from their address on.
    layout: Layout
    #: Where the layout's first cell lies.
    first: int
    #: The meminfo that keeps a derived one's record alive.
    owner: int
    is_committed: Atomic


class _Slot(Record):
    """Is never freed, so a stale word can always be checked."""

    #: The library's handle, or 0 if the slot is empty.
    handle: Atomic
    word: Atomic
    datatype: Datatype
    generation: int
    next: _Slot


class _Datatypes(Record):
    predefined: Annotated[Datatype, Inline(_PREDEFINED_WORDS)]
    #: The library's handle for each element, or 0 if it has none.
    of_element: Annotated[Int64s, Inline(256)]
    #: The datatype word for each element; that of BYTE if the library has none.
    words: Annotated[Int64s, Inline(256)]
    #: The slots, by a hash of their handle.
    buckets: Annotated[Atomic, Inline(_BUCKETS)]
    keyval: Annotated[Int32s, Inline(1)]
    has_keyval: int


LIBRARY_TYPES = singleton(_Datatypes, "datatypes")
#: mpi4py's predefined datatypes that this library has, by word.
_predefined: list[MPI.Datatype] = [MPI.DATATYPE_NULL]
_words = {MPI.DATATYPE_NULL.handle: 0}
_filing = threading.RLock()


@native(inline=True)
def is_derived(word: int) -> bool:
    """Tell whether a word is a derived datatype's."""
    return word >= _PREDEFINED_WORDS


@native(inline=True)
def find_datatype(word: int) -> Datatype:
    """Return a word's datatype, or NULL if that is DATATYPE_NULL or has been freed."""
    if not is_derived(word):
        return LIBRARY_TYPES.predefined[word] if word > 0 else NULL
    slot = _Slot(word & ((1 << _ADDRESS_BITS) - 1))
    return slot.datatype if load_acquire(slot.word) == word else NULL  # pairs with `file_datatype`


@native(inline=True)
def datatype_with(layout: Layout) -> Datatype:
    """Return the derived datatype that has this layout."""
    return Datatype(layout.address)[-1]


@native
def existing_datatype(site: Site, word: int) -> Datatype:
    """Return a word's datatype, which need not be committed."""
    datatype = find_datatype(word)
    if not datatype:
        fail(site, _NULL_TYPE)
    return datatype


@native
def usable_datatype(site: Site, word: int) -> Datatype:
    """Return a word's datatype, or raise if no message may have it."""
    datatype = existing_datatype(site, word)
    if not load_relaxed(datatype.is_committed):
        # MPI has no query for it, but the library checks even a message to nobody.
        if _send(datatype, 1, datatype.handle, PROC_NULL, 0, HANDLES.comm_self):
            fail(site, _UNCOMMITTED)
        store_relaxed(datatype.is_committed, 1)
    return datatype


@native(inline=True)
def distance(datatype: Datatype, count: int) -> int:
    """Return how far apart items 0 and `count` are, or ENDLESS with the sign of that."""
    if count < 2**30 and abs(datatype.extent) < 2**30:
        return count * datatype.extent
    if count <= ENDLESS // max(abs(datatype.extent), 1):
        return count * datatype.extent
    return -ENDLESS if datatype.extent < 0 else ENDLESS


@native(inline=True)
def lowest(datatype: Datatype, count: int) -> int:
    """Return the lowest byte of so many items, from their address. It is 0 if they have none."""
    if count <= 0 or not datatype.size:
        return 0
    return datatype.lower + min(distance(datatype, count - 1), 0)


@native(inline=True)
def highest(datatype: Datatype, count: int) -> int:
    """Likewise, the byte past the highest. It is ENDLESS or more if they are too many to count."""
    if count <= 0 or not datatype.size:
        return 0
    if count > 1 and count > ENDLESS // datatype.size:
        return ENDLESS
    return datatype.upper + max(distance(datatype, count - 1), 0)


@native(inline=True)
def set_items(span: Span, address: int, count: int, datatype: Datatype) -> None:
    """Describe so many items of a datatype, with no owner."""
    set_span(span, address + datatype.first, count * datatype.size)
    span.signature = datatype.signature
    layout = datatype.layout
    if layout and span.nbytes and (layout.block_count or span.nbytes > layout.unit):
        span.layout = layout


@native(inline=True)
def _bucket_of(handle: int) -> Atomic:
    return LIBRARY_TYPES.buckets[((handle * 0x1E3779B97F4A7C15) >> 48) & (_BUCKETS - 1)]


@native(inline=True)
def _slot_with(bucket: Atomic, handle: int) -> _Slot:
    slot = _Slot(load_acquire(bucket))  # both loads pair with the stores in `file_datatype`
    while slot and load_acquire(slot.handle) != handle:
        slot = slot.next
    return slot


@native
def known_word(handle: int) -> int:
    """Return the word for a handle of the library, or 0 if `datatype_word` has yet to see it."""
    slot = _slot_with(_bucket_of(handle), handle)
    return load_relaxed(slot.word) if slot else 0


@native
def _forget(handle: int, keyval: int, slot: _Slot, unused: int) -> None:
    """The library calls this, on any thread, before it can use the handle again."""
    owner = slot.datatype.owner
    store_relaxed(slot.word, 0)
    store_release(slot.handle, 0)  # pairs with the search for an empty slot
    release_meminfo(owner)


@native
def _copy_nothing(handle: int, keyval: int, unused: int, old: int, new: int, flag: Int32s) -> None:
    flag[0] = False


@native
def file_datatype(datatype: Datatype, memory: int) -> int:
    """Give a datatype a slot, and return its word. `memory` is the object that holds a derived one.

    One thread at a time may call it.
    """
    bucket = _bucket_of(datatype.handle)
    slot = _slot_with(bucket, 0)
    if not slot:
        slot = _Slot(allocate_zeroed(_Slot.SIZE))
        slot.next = _Slot(load_relaxed(bucket))
        store_release(bucket, slot.address)
    slot.datatype = datatype
    if memory:
        slot.generation = (slot.generation + 1) & _GENERATION_MASK
        datatype.word = (slot.generation << _ADDRESS_BITS) | slot.address
        datatype.owner = share_object(memory)
        if datatype.layout:
            datatype.layout.owner = datatype.owner
        if not LIBRARY_TYPES.has_keyval:
            _create_keyval(c_entry(_copy_nothing), c_entry(_forget), LIBRARY_TYPES.keyval, 0)
            LIBRARY_TYPES.has_keyval = True
        _set_attribute(datatype.handle, LIBRARY_TYPES.keyval[0], slot)
    store_release(slot.word, datatype.word)
    store_release(slot.handle, datatype.handle)
    return datatype.word


@native
def handle_of_word(word: int) -> int:
    """Return the library's handle for a word, or 0."""
    datatype = find_datatype(word)
    return datatype.handle if datatype else 0


def _element_of(datatype: MPI.Datatype, name: str = "") -> int:
    if name in _PAIR_TYPES:
        return element_of(np.dtype([("value", _PAIR_TYPES[name]), ("index", "i")], align=True))
    text = {"BYTE": "u1", "CHAR": "i1", "PACKED": "u1"}.get(name) or datatype.typestr
    return _ELEMENT_OF_TEXT.get(text, OPAQUE)


def _is_new(datatype: MPI.Datatype) -> bool:
    """Tell whether the library has a datatype that mpi4py names, and the table does not yet."""
    try:
        return datatype.handle not in (0, *_words) and datatype.size > 0
    except MPI.Exception:
        return False


@functools.cache
def load_datatypes() -> None:
    """Fill the tables of predefined datatypes, which needs MPI to be running."""
    with _filing:
        for name, datatype in sorted(vars(MPI).items()):
            if isinstance(datatype, MPI.Datatype) and _is_new(datatype):
                _add_predefined(name, datatype)
        for element, dtype in enumerate(ELEMENTS):
            if dtype.kind in "biufc" and (dtype != np.float16 or _words.get(MPI.FLOAT16_T.handle)):
                datatype = MPI.Datatype.fromcode(dtype.char)
                LIBRARY_TYPES.of_element[element] = libmpi.handle_of(datatype)
            elif dtype.kind in "mM":
                LIBRARY_TYPES.of_element[element] = libmpi.handle_of(MPI.INT64_T)
            handle = LIBRARY_TYPES.of_element[element]
            datatype = libmpi.from_handle(MPI.Datatype, handle) if handle else MPI.BYTE
            LIBRARY_TYPES.words[element] = _words[datatype.handle]


def _add_predefined(name: str, datatype: MPI.Datatype) -> None:
    record = LIBRARY_TYPES.predefined[len(_predefined)]
    record.word = _words[datatype.handle] = len(_predefined)
    record.handle = libmpi.handle_of(datatype)
    record.size = record.extent = record.upper = record.element_size = datatype.extent
    record.element = _element_of(datatype, name)
    record.signature = padded_signature(datatype.size, datatype.extent)
    record.is_committed.value = True
    if name in _PAIR_TYPES:
        LIBRARY_TYPES.of_element[record.element] = record.handle
    _predefined.append(datatype)


def _describe_basics(record: Datatype, basics: list[MPI.Datatype]) -> None:
    records = [LIBRARY_TYPES.predefined[_words.get(basic.handle, 0)] for basic in basics]
    elements = {
        (known.element if known.word else _element_of(basic), basic.extent)
        for basic, known in zip(basics, records, strict=True)
    }
    record.element, record.element_size = elements.pop() if len(elements) == 1 else (OPAQUE, 1)
    record.basic = libmpi.handle_of(basics[0]) if len(basics) == 1 else 0
    record.signature = records[0].signature if len(records) == 1 else 0


def _fill_layout(layout: Layout, typemap: Typemap, extent: int) -> None:
    axes = list(typemap.axes)
    if axes and axes[-1][0] * axes[-1][1] == extent:
        extent = axes.pop()[1]
    axes.append((ENDLESS, extent))
    layout.unit, layout.depth = max(int(typemap.lengths.sum()), 1), len(axes)
    for index, (length, stride) in enumerate(axes):
        layout.axes[index].extent, layout.axes[index].stride = length, stride


def _decode(datatype: MPI.Datatype) -> np.ndarray:
    """Return memory that holds a derived datatype's record, its layout and its blocks."""
    decoder = Decoder(with_padding=True)
    typemap, basics = decoder.typemap(datatype), [*decoder.basics.values()]
    if len(basics) > 1 and any(basic.size != basic.extent for basic in basics):
        typemap = Decoder(with_padding=False).typemap(datatype)
    blocks = len(typemap.offsets) if len(typemap.offsets) > 1 else 0
    head = (Datatype.SIZE + Layout.SIZE) // 8
    memory = np.zeros(head + blocks * Block.SIZE // 8, np.int64)
    record = Datatype(memory.ctypes.data)
    record.handle, record.extent = libmpi.handle_of(datatype), datatype.extent
    record.size = int(typemap.lengths.sum()) * math.prod(length for length, _ in typemap.axes)
    record.lower, record.upper = typemap.bounds()
    _describe_basics(record, basics)
    if record.lower or not typemap.is_run_of(record.extent):
        record.layout = Layout(record[1].address)
        record.layout.block_count = blocks
        if record.element == OPAQUE and len(basics) > 1:
            record.signature = WITHOUT_PADDING
        _fill_layout(record.layout, typemap, record.extent)
        if blocks:
            memory[head::2], memory[head + 1 :: 2] = typemap.offsets, typemap.lengths.cumsum()
        else:
            record.first = int(typemap.offsets.sum())
    return memory


def datatype_word(datatype: MPI.Datatype | str) -> int:
    """Return the word of a datatype or a type code."""
    load_datatypes()
    if isinstance(datatype, str):
        try:
            datatype = MPI.Datatype.fromcode(datatype)
        except ValueError:
            raise errors.BadCode(MPI.ERR_TYPE, f"{datatype!r} is not a type code") from None
    if not isinstance(datatype, MPI.Datatype):
        raise errors.BadType(MPI.ERR_TYPE, f"expected a datatype such as DOUBLE, not {datatype!r}")
    if datatype.handle in _words or not datatype.handle:
        return _words.get(datatype.handle, 0)
    return known_word(libmpi.handle_of(datatype)) or filed_word(datatype)


def filed_word(datatype: MPI.Datatype) -> int:
    """As `datatype_word`, and from now on `known_word` finds it too, if it is not null."""
    load_datatypes()
    if not datatype or not datatype.handle:
        return 0
    word = _words.get(datatype.handle)
    memory = None if word else _decode(datatype)
    with _filing:
        if known := known_word(libmpi.handle_of(datatype)):
            return known
        if memory is None:
            return file_datatype(LIBRARY_TYPES.predefined[word or 0], 0)
        return file_datatype(Datatype(memory.ctypes.data), id(memory))


def datatype_of(word: int) -> MPI.Datatype:
    """Return the datatype of a word."""
    load_datatypes()
    if word < _PREDEFINED_WORDS:
        return _predefined[word]
    handle = handle_of_word(word)
    return libmpi.from_handle(MPI.Datatype, handle) if handle else MPI.DATATYPE_NULL


def is_predefined(word: int) -> bool:
    """Tell whether a word is the same in every run."""
    return word < _PREDEFINED_WORDS
