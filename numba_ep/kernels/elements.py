"""What a buffer's items are. All numbers here are the same in every run, as caches hold them.

An *element* is a dtype that reductions and the MPI library know; all others are `OPAQUE`.
A *signature* is what sender and receiver must agree on: the dtype, which for bytes is 0 and agrees
with any other, and the order of the axes. A datatype has neither, but a padded one such as
DOUBLE_INT has a negative signature that holds its size and its extent.
"""

from __future__ import annotations

import itertools
import zlib
from typing import Any

import numpy as np

from numba_ep import errors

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
ORDER_BITS, ORDER_MASK, C_ORDER, FORTRAN_ORDER = 2, 3, 1, 2
PADDED_BITS = 8
_HASHED = 1 << 30
#: The signature of a datatype that leaves out gaps between values of several kinds.
WITHOUT_PADDING = _HASHED
_names = {WITHOUT_PADDING: "a struct datatype, which leaves out the padding of records"}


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
        return _CODES[dtype] << ORDER_BITS
    return named_signature(str(dtype), repr(_shape_of(dtype)))


def named_signature(name: str, identity: str = "") -> int:
    """Return a signature that errors call by a name. It is a hash of `identity`, or of that."""
    signature = _HASHED | ((zlib.crc32((identity or name).encode()) % _HASHED) & ~ORDER_MASK)
    _names[signature] = name
    return signature


def padded_signature(size: int, extent: int) -> int:
    """Return the signature of a predefined datatype."""
    return -(((extent << PADDED_BITS) | size) << ORDER_BITS) if size != extent else 0


def describe(signature: int) -> str:
    """Put a signature into words."""
    if signature < 0:
        return "pairs with their padding"
    identity, order = signature & ~ORDER_MASK, signature & ORDER_MASK
    for unit in ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"):
        for kind in "mM":
            signature_of(np.dtype(f"{kind}8[{unit}]"))
    if identity & _HASHED:
        name = _names.get(identity, f"a structured or string dtype (layout {identity:x})")
    else:
        name = str(ELEMENTS[identity >> ORDER_BITS]) if identity else "bytes"
    return name + ("", " in C order", " in Fortran order")[order]


errors.FORMATS["signature"] = describe
errors.FORMATS["element"] = lambda code: str(ELEMENTS[code]) if code else "this dtype"
