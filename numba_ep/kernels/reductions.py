"""The reductions: every predefined operation, on each dtype for which it is defined.

`reducer(operation, element)` gives a native function `(out, left, right, count, key)` on addresses,
compiled when that pair is first used. `out` may be `left` or `right`, and the result has the same
bits either way.
"""

from __future__ import annotations

import functools
from typing import Annotated, Any

import numpy as np
from mpi4py import MPI
from numba import carray

from numba_ep import errors
from numba_ep.jit.build import kernel
from numba_ep.jit.callbacks import callback
from numba_ep.jit.marshal import void_pointer
from numba_ep.jit.native import native
from numba_ep.jit.primitives import load_acquire, store_release
from numba_ep.jit.records import Atomic, Inline, Int8s, Record, singleton
from numba_ep.kernels.elements import ELEMENTS

#: The predefined operations. An operation's code is its index here.
OPERATIONS = ("OP_NULL", "SUM", "PROD", "MAX", "MIN", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR",
              "MAXLOC", "MINLOC", "REPLACE", "NO_OP")  # fmt: skip
MAXLOC, MINLOC, REPLACE, NO_OP = map(OPERATIONS.index, ("MAXLOC", "MINLOC", "REPLACE", "NO_OP"))
_OPERATION_BITS = 4
#: All codes are below this, and the handles of users' operations above.
OPERATION_CODES = 1 << _OPERATION_BITS
APART, INTO_LEFT, INTO_RIGHT = range(3)
errors.FORMATS["op"] = lambda code: OPERATIONS[code] if code < len(OPERATIONS) else "a user's Op"
UNDEFINED = errors.problem(MPI.ERR_OP, "{0:op} is not defined for {1:element}")

# Each rule is: the kinds of dtype that have the operation, its scalar form, and NumPy's, which
# serves for float16 and longdouble. As in NumPy, MAX and MIN pass on NaN and NaT.
_RULES: dict[str, tuple[str, Any, Any]] = {
    "SUM": ("iufcm", lambda a, b: a + b, np.add),
    "PROD": ("iufc", lambda a, b: a * b, np.multiply),
    "MAX": ("iufmM", lambda a, b: a if (a >= b) | (a != a) else b, np.maximum),
    "MIN": ("iufmM", lambda a, b: a if (a <= b) | (a != a) else b, np.minimum),
    "LAND": ("biu", lambda a, b: (a != 0) & (b != 0), None),
    "LOR": ("biu", lambda a, b: (a != 0) | (b != 0), None),
    "LXOR": ("biu", lambda a, b: (a != 0) ^ (b != 0), None),
    "BAND": ("biu", lambda a, b: a & b, None),
    "BOR": ("biu", lambda a, b: a | b, None),
    "BXOR": ("biu", lambda a, b: a ^ b, None),
    "MAXLOC": ("V", lambda a, i, b, j: (a > b) | ((a == b) & (i <= j)), None),
    "MINLOC": ("V", lambda a, i, b, j: (a < b) | ((a == b) & (i <= j)), None),
}


@functools.cache
def loop(name: str) -> Any:
    """Return the njit kernel `(out, left, right, overlap)` of an operation, for 1-D arrays."""
    combine = kernel(_RULES[name][1])

    def of_numbers(out: Any, left: Any, right: Any, overlap: int) -> None:
        # The vectoriser gives up on arrays that overlap, unless it can see that they are one.
        if overlap == INTO_LEFT:
            for i in range(len(out)):
                out[i] = combine(out[i], right[i])
        elif overlap == INTO_RIGHT:
            for i in range(len(out)):
                out[i] = combine(left[i], out[i])
        else:
            for i in range(len(out)):
                out[i] = combine(left[i], right[i])

    def of_pairs(out: Any, left: Any, right: Any, overlap: int) -> None:
        for i in range(len(out)):
            a, b = left[i], right[i]
            winner = a if combine(a["value"], a["index"], b["value"], b["index"]) else b
            out[i]["value"], out[i]["index"] = winner["value"], winner["index"]

    return kernel(of_pairs if _RULES[name][0] == "V" else of_numbers)


def _compiled_reducer(name: str, element: int) -> Any:
    run, dtype = loop(name), ELEMENTS[element]

    def reduce(out: int, left: int, right: int, count: int, key: int) -> None:
        run(
            carray(void_pointer(out), count, dtype),
            carray(void_pointer(left), count, dtype),
            carray(void_pointer(right), count, dtype),
            INTO_LEFT if out == left else INTO_RIGHT if out == right else APART,
        )

    reduce.__name__ = f"{name}_{element}"
    return native(alone=True)(reduce)


@callback
def _reduce_in_python(out: int, left: int, right: int, count: int, key: int) -> int:
    element, operation = divmod(key, 1 << _OPERATION_BITS)
    dtype, (_, scalar, ufunc) = ELEMENTS[element], _RULES[OPERATIONS[operation]]
    result, a, b = (
        np.frombuffer(MPI.buffer.fromaddress(address, count * dtype.itemsize), dtype)
        for address in (out, left, right)
    )
    with np.errstate(all="ignore"):
        if ufunc:
            ufunc(a, b, out=result)
        else:
            result[:] = np.where(scalar(a["value"], a["index"], b["value"], b["index"]), a, b)
    return 0


@native(alone=True)
def reduce_with_numpy(out: int, left: int, right: int, count: int, key: int) -> None:
    """The reducer for dtypes that Numba lacks."""
    _reduce_in_python(out, left, right, count, key)


def _numba_lacks(dtype: np.dtype[Any]) -> bool:
    return (dtype["value"] if dtype.names else dtype).char in "egG"


def load_reducer(operation: int, element: int) -> int:
    """Compile or load a reducer. Return its address, or 0 if the pair is undefined."""
    name, dtype = OPERATIONS[operation], ELEMENTS[element]
    if name not in _RULES or not element or dtype.kind not in _RULES[name][0]:
        return 0
    function: Any = reduce_with_numpy if _numba_lacks(dtype) else _compiled_reducer(name, element)
    return function.address()


_make_reducer = callback(load_reducer)


class _Reducers(Record):
    by_key: Annotated[Atomic, Inline(256 << _OPERATION_BITS)]
    uses_numpy: Annotated[Int8s, Inline(256)]


_REDUCERS = singleton(_Reducers, "reducers")
for _element, _dtype in enumerate(ELEMENTS):
    _REDUCERS.uses_numpy[_element] = _numba_lacks(_dtype)


@native(inline=True)
def reducer_uses_numpy(key: int) -> bool:
    """Tell whether the reducer with this last argument calls Python."""
    return _REDUCERS.uses_numpy[key >> _OPERATION_BITS] != 0


@native(inline=True)
def reducer_key(operation: int, element: int) -> int:
    """Return the last argument of a reducer."""
    return (element << _OPERATION_BITS) | operation


@native(inline=True)
def reducer(operation: int, element: int) -> int:
    """Return the address of a reducer, or 0 if the pair is undefined, or REPLACE or NO_OP.

    It may compile, so the caller must not hold a lock.
    """
    entry = _REDUCERS.by_key[reducer_key(operation, element)]
    address = load_acquire(entry)  # pairs with the store below
    if not address:
        address = _make_reducer(operation, element)
        store_release(entry, address)
    return address


@native(inline=True)
def ready_reducer(operation: int, element: int) -> int:
    """As `reducer` under a lock: return 0 also if it has yet to be loaded, or if it runs Python."""
    key = reducer_key(operation, element)
    return 0 if reducer_uses_numpy(key) else load_acquire(_REDUCERS.by_key[key])
