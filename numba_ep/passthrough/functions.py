"""The table from the calls of the interface to the library's functions."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.errors import CALL_OPTION_BITS, Site, fail, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import Inline, Record, singleton
from numba_ep.state.requests import HELD, PERSISTENT

_ENTRIES = 1024
_MISSING = problem(MPI.ERR_UNSUPPORTED_OPERATION, "this MPI library has no such function")


class Function(Record):
    """A function of the library."""

    key: int
    entry: int
    #: Whether it is the `_c` form, whose counts have 64 bits.
    is_large: int


class _Table(Record):
    functions: Annotated[Function, Inline(_ENTRIES)]


_TABLE = singleton(_Table, "library_functions")


def declare(name: str, options: int = 0, library_name: str = "", *, large: bool = True) -> int:
    """As `errors.call`, for a call that passes through as `MPI_<library_name or name>`.

    With `large`, the function's `_c` form is taken where the library has one.
    """
    call = errors.call(name, options)
    key = index = call >> CALL_OPTION_BITS
    while _TABLE.functions[index % _ENTRIES].key not in (0, key):
        index += 1
    function = _TABLE.functions[index % _ENTRIES]
    wide = libmpi.function_address(f"{library_name or name}_c") if large else 0
    function.key, function.is_large = key, wide != 0
    function.entry = wide or libmpi.function_address(library_name or name)
    return call


def declare_forms(name: str, options: int = 0, *, large: bool = True) -> tuple[int, int, int]:
    """Declare the blocking, the nonblocking and the persistent form of a call."""
    return (
        declare(name, options, large=large),
        declare(f"I{name.lower()}", options | HELD, large=large),
        declare(f"{name}_init", options | HELD | PERSISTENT, large=large),
    )


@native(inline=True)
def function_of(site: Site) -> Function:
    """Return the function for the call in progress."""
    key = index = site.call >> CALL_OPTION_BITS
    function = _TABLE.functions[index & (_ENTRIES - 1)]
    while function.key and function.key != key:
        index += 1
        function = _TABLE.functions[index & (_ENTRIES - 1)]
    if not function.entry:
        fail(site, _MISSING)
    return function
