"""What a buffer's items are. All numbers here are the same in every run, as caches hold them.

An *element* is a dtype that reductions and the MPI library know; all others are `OPAQUE`.
A *signature* is what sender and receiver must agree on; 0 agrees with anything. So does a negative
one, which holds the size and the extent of a padded datatype such as DOUBLE_INT.
A *datatype word* stands for one of mpi4py's predefined datatypes.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from typing import Annotated, Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.jit.records import Inline, Int64s, Record, singleton

OPAQUE = 0
_PAIRS = [
    np.dtype([("value", value), ("index", index)], align=align)
    for value, index, align in itertools.product("hilfdg", "ilfd", (True, False))
]
#: The dtype of each element. Times of every unit share one.
ELEMENTS: list[np.dtype[Any]] = [
    *map(np.dtype, ("V1", *"?bBhHiIlLefdgFDG", "m8[s]", "M8[s]")),
    *dict.fromkeys(_PAIRS),
]
_CODES = {dtype: code for code, dtype in enumerate(ELEMENTS)}
UINT8, INT64 = _CODES[np.dtype(np.uint8)], _CODES[np.dtype(np.int64)]

#: The low bits of a signature give the order of a multi-dimensional array.
ORDER_MASK, C_ORDER, FORTRAN_ORDER = 3, 1, 2
_HASHED = 1 << 30
_names: dict[int, str] = {}


def element_of(dtype: np.dtype[Any]) -> int:
    """Return the element code of a dtype."""
    if dtype.kind in "mM" and dtype.isnative:
        dtype = np.dtype(f"{dtype.kind}8[s]")
    elif dtype.names and len(dtype.names) == 2:
        formats, offsets, *_ = zip(*(dtype.fields[name] for name in dtype.names), strict=False)  # type: ignore[index]
        dtype = np.dtype(
            {"names": ["value", "index"], "formats": formats, "offsets": offsets,
             "itemsize": dtype.itemsize}
        )  # fmt: skip
    return _CODES.get(dtype, OPAQUE)


def _shape_of(dtype: np.dtype[Any]) -> Any:
    """Describe what the bytes of a dtype mean, leaving out the names of fields."""
    if dtype.fields is None:
        return (_shape_of(dtype.base), dtype.shape) if dtype.shape else dtype.str
    fields = [dtype.fields[name] for name in dtype.names or ()]
    return [(_shape_of(field[0]), field[1]) for field in fields], dtype.itemsize


def signature_of(dtype: np.dtype[Any]) -> int:
    """Return the signature of a dtype, without an order."""
    if dtype.names is None and (dtype.kind == "V" or (dtype.itemsize == 1 and dtype.kind in "uiS")):
        return 0
    if dtype.kind in "biufc" and dtype.isnative:
        return _CODES[dtype] << 2
    signature = _HASHED | ((zlib.crc32(repr(_shape_of(dtype)).encode()) % _HASHED) & ~ORDER_MASK)
    _names[signature] = str(dtype)
    return signature


def describe(signature: int) -> str:
    """Put a signature into words."""
    identity, order = signature & ~ORDER_MASK, signature & ORDER_MASK
    for unit in ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"):
        for kind in "mM":
            signature_of(np.dtype(f"{kind}8[{unit}]"))
    if identity & _HASHED:
        name = _names.get(identity, f"a structured or string dtype (layout {identity:x})")
    else:
        name = str(ELEMENTS[identity >> 2]) if identity else "bytes"
    return name + ("", " in C order", " in Fortran order")[order]


errors.FORMATS["signature"] = describe
errors.FORMATS["element"] = lambda code: str(ELEMENTS[code]) if code else "this dtype"

_PAIR_TYPES = {"SHORT_INT": "h", "INT_INT": "i", "TWOINT": "i", "LONG_INT": "l", "FLOAT_INT": "f",
               "DOUBLE_INT": "d", "LONG_DOUBLE_INT": "g"}  # fmt: skip
#: mpi4py's predefined datatypes that this library has. A datatype word's low byte indexes them.
DATATYPES: list[MPI.Datatype] = [MPI.DATATYPE_NULL]
_words = {MPI.DATATYPE_NULL.handle: 0}
INDEX_MASK, ELEMENT_SHIFT, SIZE_SHIFT, EXTENT_SHIFT = 255, 8, 16, 24


class _Datatypes(Record):
    #: The library's handle for each index in `DATATYPES`.
    handles: Annotated[Int64s, Inline(256)]
    #: The library's handle for each element, or 0 if it has none.
    of_element: Annotated[Int64s, Inline(256)]
    #: The datatype word for each element; that of BYTE if the library has none.
    words: Annotated[Int64s, Inline(256)]


LIBRARY_TYPES = singleton(_Datatypes, "datatypes")


def _dtype_of(name: str, datatype: MPI.Datatype) -> np.dtype[Any]:
    if name in _PAIR_TYPES:
        return np.dtype([("value", _PAIR_TYPES[name]), ("index", "i")], align=True)
    text = {"BYTE": "u1", "CHAR": "i1", "PACKED": "u1"}.get(name) or datatype.typestr
    known = {dtype.str[1:]: dtype for dtype in ELEMENTS}
    return known.get(text, ELEMENTS[OPAQUE])


@functools.cache
def load_datatypes() -> None:
    """Fill the tables of datatypes, which needs MPI to be running."""
    for name, datatype in sorted(vars(MPI).items()):
        if isinstance(datatype, MPI.Datatype) and datatype.handle not in _words:
            element = _CODES[_dtype_of(name, datatype)]
            LIBRARY_TYPES.handles[len(DATATYPES)] = libmpi.handle_of(datatype)
            if name in _PAIR_TYPES:
                LIBRARY_TYPES.of_element[element] = libmpi.handle_of(datatype)
            word = len(DATATYPES) | (element << ELEMENT_SHIFT) | (datatype.extent << EXTENT_SHIFT)
            _words[datatype.handle] = word | (datatype.size << SIZE_SHIFT)
            DATATYPES.append(datatype)
    for element, dtype in enumerate(ELEMENTS):
        if dtype.kind in "biufc" and (dtype != np.float16 or MPI.FLOAT16_T):
            datatype = MPI.Datatype.fromcode(dtype.char)
            LIBRARY_TYPES.of_element[element] = libmpi.handle_of(datatype)
        elif dtype.kind in "mM":
            LIBRARY_TYPES.of_element[element] = libmpi.handle_of(MPI.INT64_T)
        handle = LIBRARY_TYPES.of_element[element]
        datatype = libmpi.from_handle(MPI.Datatype, handle) if handle else MPI.BYTE
        LIBRARY_TYPES.words[element] = _words[datatype.handle]


def datatype_word(datatype: MPI.Datatype | str) -> int:
    """Return the word of a predefined datatype or a type code."""
    load_datatypes()
    if isinstance(datatype, str):
        try:
            datatype = MPI.Datatype.fromcode(datatype)
        except ValueError:
            raise errors.BadCode(MPI.ERR_TYPE, f"{datatype!r} is not a type code") from None
    if not isinstance(datatype, MPI.Datatype):
        raise errors.BadType(MPI.ERR_TYPE, f"expected a datatype such as DOUBLE, not {datatype!r}")
    word = _words.get(datatype.handle)
    if word is None:
        raise errors.BadValue(
            MPI.ERR_TYPE,
            "numba_ep does not take derived datatypes: "
            "pass a strided view such as u[:, 0], or an array with a structured dtype",
        )
    return word


def datatype_of(word: int) -> MPI.Datatype:
    """Return the datatype of a word."""
    load_datatypes()
    return DATATYPES[word & INDEX_MASK]
