"""What compiled code must give for each kind of parameter, and the cure if it gave something else.

These are asked only once a call has failed to compile. A parameter's kind is told by its
annotation, or by the name that mpi4py gives all parameters of that kind.
"""

from __future__ import annotations

from inspect import Parameter
from typing import Any

from numba import types

from numba_ep.buffers.buffer import Buffer
from numba_ep.interface.base import CommBase
from numba_ep.interface.group import Group
from numba_ep.interface.op import Op
from numba_ep.interface.request import Request
from numba_ep.interface.status import status_type
from numba_ep.jit.explanations import ARGUMENT_CHECKS, describe
from numba_ep.jit.marshal import TypingError, is_sequence, plain
from numba_ep.jit.native import MARSHALLERS

_BUFFERS = (
    "buf",
    "sendbuf",
    "recvbuf",
    "inbuf",
    "inoutbuf",
    "origin",
    "result",
    "compare",
    "memory",
)
_OBJECTS = {
    "op": (Op.numba_type, "an operation", "pass one such as MPI.SUM, or one from Op.Create"),
    "status": (status_type, "a Status or None", "pass status=MPI.Status(), and read it afterwards"),
    "group": (Group.numba_type, "a Group", "make one with comm.group.Incl(ranks)"),
    "comm": (CommBase.numba_type, "a communicator", "pass the rank's own, such as COMM_WORLD"),
}
_LISTS = {
    "requests": (Request.numba_type, "write [request], or call request.Wait() for a single one"),
    "statuses": (status_type, "write [MPI.Status() for _ in requests]"),
}


def _must_be(wanted: str, kind: Any, cure: str) -> str:
    return f"must be {wanted}, not {describe(kind)}: {cure}"


def _integer(parameter: Parameter, kind: Any) -> str | None:
    if parameter.annotation != "int" or isinstance(plain(kind), types.Integer | types.Boolean):
        return None
    cure = "check the order of the arguments, or give them by keyword"
    if isinstance(plain(kind), types.Float):
        cure = "divide with //, or use int()"
    elif plain(kind) == types.none:
        cure = "leave it out for its default; PROC_NULL is the rank of nobody"
    elif isinstance(kind, types.BoundFunction):
        cure = "add () to call the method"
    return _must_be("an integer", kind, cure)


def _integers(parameter: Parameter, kind: Any) -> str | None:
    is_counts = parameter.name == "recvcounts"
    if not is_counts and not str(parameter.annotation).startswith(("Sequence[int]", "Sequence[b")):
        return None
    if plain(kind) == types.none or is_sequence(plain(kind)):
        return None
    is_one = isinstance(plain(kind), types.Integer | types.Boolean)
    cure = "put it in a list" if is_one else "convert the items with int() or astype(np.int64)"
    return _must_be("a list, a tuple or a 1-D array of integers", kind, cure)


def _buffer(parameter: Parameter, kind: Any) -> str | None:
    if parameter.name not in _BUFFERS:
        return None
    try:
        MARSHALLERS[Buffer].check(kind)
    except TypingError:
        if isinstance(plain(kind), types.BaseTuple):
            cure = "write [array, count, datatype] or [array, counts, displacements, datatype]"
            return _must_be("a buffer specification with integer counts", kind, cure)
        if isinstance(plain(kind), types.List | types.ListType):
            return _must_be("an array", kind, "convert the list with np.array")
        return _must_be("an array", kind, "send other objects from Python, with a lowercase method")
    return None


def _object(parameter: Parameter, kind: Any) -> str | None:
    name = parameter.name.removeprefix("peer_")
    if name not in _OBJECTS or (plain(kind) == types.none and parameter.default is None):
        return None
    wanted, text, cure = _OBJECTS[name]
    return None if plain(kind) == wanted else _must_be(text, kind, cure)


def _list(parameter: Parameter, kind: Any) -> str | None:
    if parameter.name not in _LISTS or (plain(kind) == types.none and parameter.default is None):
        return None
    wanted, cure = _LISTS[parameter.name]
    if is_sequence(plain(kind)) and getattr(plain(kind), "dtype", wanted) == wanted:
        return None
    if getattr(plain(kind), "dtype", None) == types.none:
        cure = "a blocking call returns no request: use Isend, Irecv or their kin"
    return _must_be(f"a list or a tuple of {parameter.name}", kind, cure)


def _any_problem(parameter: Parameter, kind: Any) -> str | None:
    checks = _integer, _integers, _buffer, _object, _list
    return next(filter(None, (check(parameter, kind) for check in checks)), None)


ARGUMENT_CHECKS.append(_any_problem)
