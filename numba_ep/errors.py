"""Exceptions, and how native code raises them.

Native code raises a number and some integers, which compiles quickly. The text is made when the
exception reaches Python. Numbers are hashes of the text, so cached code never disagrees on them.
"""

from __future__ import annotations

import builtins
import string
import zlib
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.jit.raising import Slot, next_slot, raise_slot
from numba_ep.jit.records import Int16, Int32, Record, singleton


class Exception(MPI.Exception):  # mpi4py's name
    """An error in an MPI call. `Get_error_class()` tells which kind."""

    def __new__(cls, code: int = MPI.ERR_OTHER, text: str = "") -> Any:
        return super().__new__(cls, code)

    def __init__(self, code: int = MPI.ERR_OTHER, text: str = "") -> None:
        super().__init__(code)
        self.args = code, text or MPI.Get_error_string(code)

    def __str__(self) -> str:
        return str(self.args[1])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.args[1]!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__

    def Get_error_string(self) -> str:
        """Return the text of the error."""
        return str(self)

    error_string = property(Get_error_string)


class EndpointFailed(Exception):
    """Another endpoint of the team failed, so this call could wait for ever."""


class DeadlockError(Exception):
    """The call can never complete, or has been blocked for longer than the team's timeout."""


class BadValue(Exception, ValueError):
    """A bad argument for which mpi4py raises `ValueError`."""


class BadType(Exception, TypeError):
    """A bad argument for which mpi4py raises `TypeError`."""


class BadIndex(Exception, IndexError):
    """An index outside a sequence."""


class BadCode(Exception, KeyError, ValueError):
    """A type code that names no datatype, for which mpi4py raises `KeyError`."""


class BadBuffer(Exception, BufferError, ValueError):
    """A buffer that cannot be written, for which mpi4py raises `BufferError`."""


_problems: dict[int, tuple[type[Exception], int | None, str]] = {}
_calls: dict[int, str] = {}
#: How to show a value in a problem's text: "{0:name}" passes value 0 to `FORMATS["name"]`.
FORMATS: dict[str, Callable[[int], str]] = {"mpi": MPI.Get_error_string}
#: The low bits of a call's number are for whoever declares the call.
CALL_OPTION_BITS = 16
#: From this bit up, a problem's number holds its error class, or 0.
_CLASS_SHIFT = 33


def problem(error_class: int | None, text: str, kind: type[Exception] = Exception) -> int:
    """Declare an error that `fail` can raise. With no error class, value 0 is the error code."""
    number = zlib.crc32(f"{error_class}{text}".encode()) | (1 << 32)
    number |= (error_class or 0) << _CLASS_SHIFT
    _problems[number] = kind, error_class, text
    return number


def call(name: str, options: int = 0) -> int:
    """Declare a call of the interface. Its number gives its name, and carries `options`."""
    number = zlib.crc32(name.encode())
    _calls[number] = name
    return (number << CALL_OPTION_BITS) | options


def call_name(number: int) -> str:
    """Return the name of a call."""
    return _calls.get(number >> CALL_OPTION_BITS, "a call")


def is_call(value: object) -> bool:
    """Tell whether a value is the number of a call."""
    return isinstance(value, int) and (value >> CALL_OPTION_BITS) in _calls


FORMATS["call"] = call_name


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        return FORMATS.get(format_spec, str)(value)


def exception(number: int, call_number: int, rank: int, *values: Any) -> Exception:
    """Return the exception for a problem. A negative rank is left out."""
    kind, error_class, text = _problems[number]
    where = call_name(call_number) + (f" on rank {rank}" if rank >= 0 else "")
    code = values[0] if error_class is None else error_class
    return kind(code, f"{where}: {_Formatter().format(text, *values)}")


def _exception_in(slot: Slot) -> Exception:
    return exception(*(slot.words[i] for i in range(7)))


class Raised(builtins.Exception):
    """Native code raises this class with a `Slot`, and Python gets its problem's exception."""

    def __new__(cls, given: Any) -> Any:
        return _exception_in(Slot(given)) if isinstance(given, int) else given  # if asked twice


class Site(Record):
    """The start of each native object that users hold. It tells an error where it happened."""

    #: The object's handle. Any other word for this record is stale.
    word: int
    #: The call that began last, on any thread. It names errors, and must not decide anything.
    call: int
    rank: Int32
    #: The key of the error handler that the user has set, or 0.
    handler: Int16


class _Handling(Record):
    #: Whether even an object with no handler of its own does more than raise.
    is_everywhere: int


_HANDLING = singleton(_Handling, "error_handling")
_handlers: list[Callable[[int, Exception], None]] = []


def set_handling(handle: Callable[[int, Exception], None], *, everywhere: bool) -> None:
    """Have `handle(key, error)` called before the errors of objects with a key, or of all."""
    _handlers[:] = [handle]
    _HANDLING.is_everywhere = everywhere


@callback
def _call_handler(key: int, slot: int) -> int:
    error = _exception_in(Slot(slot))
    if type(error) is Exception:  # the others are no errors of the library's in mpi4py either
        _handlers[0](key, error)
    return 0


@native
def _slot_for(problem: int, call: int, rank: int, a: int, b: int, c: int, d: int) -> Slot:
    slot = next_slot()
    words = slot.words
    words[0], words[1], words[2] = problem, call, rank
    words[3], words[4], words[5], words[6] = a, b, c, d
    return slot


@native(raises=True)
def _fail(key: int, call: int, rank: int, problem: int, a: int, b: int, c: int, d: int) -> None:
    if key or _HANDLING.is_everywhere:
        _call_handler(key, _slot_for(problem, call, rank, a, b, c, d).address)
    raise_slot(_slot_for(problem, call, rank, a, b, c, d))  # anew, as the handler may raise others


@native(raises=True)
def fail_call(
    call: int, rank: int, problem: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0
) -> None:
    """Raise a problem where there is no object to blame."""
    _fail(0, call, rank, problem, a, b, c, d)


@native(raises=True)
def fail(site: Site, problem: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0) -> None:
    """Raise a problem, with the values for its text. The caller must not hold a lock."""
    _fail(site.handler, site.call, site.rank, problem, a, b, c, d)


@native(inline=True)
def error_code(problem: int, first_value: int) -> int:
    """Return the error code of the exception for a problem."""
    return (problem >> _CLASS_SHIFT) or first_value


NO_TOPOLOGY = problem(MPI.ERR_TOPOLOGY, "the communicator has no topology")
LIBRARY_ERROR = problem(None, "the MPI library reports: {0:mpi}")


@native(inline=True)
def check_mpi(site: Site, code: int) -> None:
    """Raise the error code of an MPI function, if it is one."""
    if code:
        fail(site, LIBRARY_ERROR, code)
