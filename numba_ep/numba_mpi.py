"""The interface of numba-mpi 1.3, on `COMM_WORLD`. Under the launcher, this is `numba_mpi`.

Every function works from Python and in compiled code, which can be cached. A call that MPI refuses
returns its error code. What ends the whole team, such as a deadlock, is still an exception.
The blocking sends and receives keep each item's indices, whatever the arrays' order in memory.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from mpi4py import MPI
from numba import types
from numba.extending import overload, register_jitable

from numba_ep import errors, libmpi
from numba_ep.interface.comm import COMM_WORLD
from numba_ep.interface.op import Op
from numba_ep.interface.request import Request
from numba_ep.jit.catching import catching
from numba_ep.jit.handles import python_conversion, rebuild, wrap
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Inline, Int32, Int64s, Record, singleton
from numba_ep.jit.row_major import copy_back, row_major
from numba_ep.kernels.reductions import OPERATION_CODES, OPERATIONS
from numba_ep.libmpi import ANY_SOURCE, ANY_TAG

__all__ = [
    "SUCCESS", "Operator", "RequestType", "allgather", "allreduce", "barrier", "bcast", "gather",
    "initialized", "irecv", "isend", "query_thread", "rank", "recv", "reduce", "scatter", "send",
    "sendrecv", "size", "test", "testall", "testany", "wait", "waitall", "waitany", "wtime",
]  # fmt: skip
#: The release of numba-mpi whose interface this is.
__version__ = "1.3.1"
#: The status of a call that went well.
SUCCESS = MPI.SUCCESS
#: The dtype of an array of requests.
RequestType = np.int64
F = TypeVar("F", bound=Callable[..., Any])
_ask_initialized, _ask_thread_level = map(libmpi.function, ("Initialized", "Query_thread"))


class Operator(enum.IntEnum):
    """The operations of `reduce` and `allreduce`, which also take `MPI._addressof(MPI.PROD)`."""

    MAX = OPERATIONS.index("MAX")
    MIN = OPERATIONS.index("MIN")
    SUM = OPERATIONS.index("SUM")


class _Addresses(Record):
    """What `MPI._addressof` gives for each predefined operation, which differs from run to run."""

    of: Annotated[Int64s, Inline(OPERATION_CODES)]


_ADDRESSES = singleton(_Addresses, "operation_addresses")
for _code, _name in enumerate(OPERATIONS):
    _ADDRESSES.of[_code] = MPI._addressof(getattr(MPI, _name))


class _Answer(Record):
    value: Int32


@native
def operation_at(address: int) -> int:
    """Return the code of the predefined operation at an address, or that of `OP_NULL`."""
    for code in range(OPERATION_CODES):
        if _ADDRESSES.of[code] == address:
            return code
    return 0


@native
def is_initialized() -> bool:
    """Tell whether the library has started."""
    answer = stack(_Answer)
    _ask_initialized(answer)
    return answer.value != 0


@native
def thread_level() -> int:
    """Return the library's thread level."""
    answer = stack(_Answer)
    _ask_thread_level(answer)
    return answer.value


def _error_code(error: BaseException) -> int:
    ends_team = isinstance(error, errors.EndpointFailed | errors.DeadlockError)
    if ends_team or not isinstance(error, MPI.Exception) or not COMM_WORLD:
        raise error
    return error.Get_error_code()


_with_status = catching(_error_code)


def _public(function: F, counts_references: bool = False) -> F:
    """Let compiled code call a function. numba-mpi's users reach its Python form as `py_func`."""
    function.py_func = function  # type: ignore[attr-defined]
    return register_jitable(forceinline=True, _nrt=counts_references)(function)


_allocating = functools.partial(_public, counts_references=True)


@register_jitable(_nrt=False)
def _operation(operator: int) -> Any:
    number = int(np.int64(operator))
    return rebuild(Op, number if 0 <= number < OPERATION_CODES else operation_at(number))


def _count(data: Any) -> int:
    return np.size(data)


@overload(_count, strict=False, jit_options={"_nrt": False})
def _compiled_count(data: Any) -> Any:
    return (lambda data: data.size) if isinstance(data, types.Array) else (lambda data: 1)


def _handles(requests: Any) -> Any:
    """Return one array of handles, given that or a sequence of what `isend` returns."""
    return requests if isinstance(requests, np.ndarray) else np.concatenate(requests)


@overload(_handles, strict=False)
def _compiled_handles(requests: Any) -> Any:
    def join(requests: Any) -> Any:
        handles = np.empty(len(requests), RequestType)
        for index, request in enumerate(requests):
            handles[index] = request[0]
        return handles

    return (lambda requests: requests) if isinstance(requests, types.Array) else join


@python_conversion
def _requests(handles: Any) -> Any:
    return [wrap(Request, handle) for handle in handles.tolist()]


@register_jitable
def _started(outcome: tuple[int, int]) -> tuple[int, Any]:
    request = np.empty(1, RequestType)
    request[0] = outcome[1]
    return outcome[0], request


@_with_status
def _send(data: Any, dest: int, tag: int) -> int:
    COMM_WORLD.Send(row_major(data), dest, tag)
    return 0


@_with_status
def _recv(data: Any, source: int, tag: int) -> int:
    rows = row_major(data)
    COMM_WORLD.Recv(rows, source, tag)
    copy_back(rows, data)
    return 0


@_with_status
def _isend(data: Any, dest: int, tag: int) -> int:
    return COMM_WORLD.Isend(data, dest, tag)._word


@_with_status
def _irecv(data: Any, source: int, tag: int) -> int:
    return COMM_WORLD.Irecv(data, source, tag)._word


@_with_status
def _sendrecv(sent: Any, dest: int, sendtag: int, received: Any, source: int, recvtag: int) -> int:
    rows = row_major(received)
    COMM_WORLD.Sendrecv(row_major(sent), dest, sendtag, rows, source, recvtag)
    copy_back(rows, received)
    return 0


@_with_status
def _barrier() -> int:
    COMM_WORLD.Barrier()
    return 0


@_with_status
def _bcast(data: Any, root: int) -> int:
    COMM_WORLD.Bcast(data, root)
    return 0


@_with_status
def _scatter(sent: Any, received: Any, count: int, root: int) -> int:
    COMM_WORLD.Scatter((sent, count), (received, count), root)
    return 0


@_with_status
def _gather(sent: Any, received: Any, count: int, root: int) -> int:
    COMM_WORLD.Gather((sent, count), (received, count), root)
    return 0


@_with_status
def _allgather(sent: Any, received: Any, count: int) -> int:
    COMM_WORLD.Allgather((sent, count), (received, count))
    return 0


@_with_status
def _reduce(sent: Any, received: Any, operation: Any, root: int) -> int:
    COMM_WORLD.Reduce(row_major(sent), (received, _count(sent)), operation, root)
    return 0


@_with_status
def _allreduce(sent: Any, received: Any, operation: Any) -> int:
    COMM_WORLD.Allreduce(row_major(sent), (received, _count(sent)), operation)
    return 0


@_with_status
def _wait(handle: int) -> int:
    return int(wrap(Request, int(handle)).Wait())


@_with_status
def _test(handle: int) -> int:
    return int(wrap(Request, int(handle)).Test())


@_with_status
def _waitall(handles: Any) -> int:
    return int(Request.Waitall(_requests(handles)))


@_with_status
def _testall(handles: Any) -> int:
    return int(Request.Testall(_requests(handles)))


@_with_status
def _waitany(handles: Any) -> int:
    return Request.Waitany(_requests(handles))


@_with_status
def _testany(handles: Any) -> int:
    index, flag = Request.Testany(_requests(handles))
    return 2 * index + flag


@_public
def rank() -> int:
    """Return this rank."""
    return COMM_WORLD.Get_rank()


@_public
def size() -> int:
    """Return the number of ranks."""
    return COMM_WORLD.Get_size()


@_public
def initialized() -> bool:
    """Tell whether MPI has started."""
    return is_initialized()


@_public
def query_thread() -> int:
    """Return MPI's level of support for threads."""
    return thread_level()


@_public
def wtime() -> float:
    """Return the time in seconds."""
    return MPI.Wtime()


@_public
def send(data: Any, dest: int, tag: int = 0) -> int:
    """Send an array."""
    return _send(data, dest, tag)[0]


@_public
def recv(data: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> int:
    """Receive into an array."""
    return _recv(data, source, tag)[0]


@_public
def sendrecv(
    senddata: Any, dest: int, recvdata: Any, source: int = ANY_SOURCE, sendtag: int = 0,
    recvtag: int = ANY_TAG,
) -> int:  # fmt: skip
    """Send one array while receiving into another."""
    return _sendrecv(senddata, dest, sendtag, recvdata, source, recvtag)[0]


@_allocating
def isend(data: Any, dest: int, tag: int = 0) -> tuple[int, Any]:
    """Start a `send`. Return the status, and an array that holds the request."""
    return _started(_isend(data, dest, tag))


@_allocating
def irecv(data: Any, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> tuple[int, Any]:
    """Start a `recv`. Return the status, and an array that holds the request."""
    return _started(_irecv(data, source, tag))


@_public
def wait(request: Any) -> int:
    """Wait until a request is complete."""
    return _wait(request[0])[0]


@_public
def test(request: Any) -> tuple[int, bool]:
    """Return the status, and whether the request is complete."""
    status, flag = _test(request[0])
    return status, flag != 0


@_allocating
def waitall(requests: Any) -> int:
    """Wait for all of an array or a tuple of requests."""
    return _waitall(_handles(requests))[0]


@_allocating
def testall(requests: Any) -> tuple[int, bool]:
    """Return the status, and whether all the requests are complete."""
    status, flag = _testall(_handles(requests))
    return status, flag != 0


@_allocating
def waitany(requests: Any) -> tuple[int, int]:
    """Wait for one of the requests. Return the status and its index."""
    return _waitany(_handles(requests))


@_allocating
def testany(requests: Any) -> tuple[int, bool, int]:
    """Return the status, whether a request is complete, and its index."""
    status, answer = _testany(_handles(requests))
    return status, answer & 1 != 0, answer >> 1


@_public
def barrier() -> int:
    """Wait until every rank has come here."""
    return _barrier()[0]


@_public
def bcast(data: Any, root: int) -> int:
    """Copy the root's array to every rank."""
    return _bcast(data, root)[0]


@_public
def scatter(send_data: Any, recv_data: Any, count: int, root: int) -> int:
    """Give each rank `count` items of the root's array."""
    return _scatter(send_data, recv_data, count, root)[0]


@_public
def gather(send_data: Any, recv_data: Any, count: int, root: int) -> int:
    """Collect `count` items from each rank at the root."""
    return _gather(send_data, recv_data, count, root)[0]


@_public
def allgather(send_data: Any, recv_data: Any, count: int) -> int:
    """Collect `count` items from each rank at every rank."""
    return _allgather(send_data, recv_data, count)[0]


@_public
def reduce(sendobj: Any, recvobj: Any, operator: int, root: int) -> int:
    """Combine every rank's array or number in the root's array."""
    return _reduce(sendobj, recvobj, _operation(operator), root)[0]


@_public
def allreduce(sendobj: Any, recvobj: Any, operator: int = Operator.SUM) -> int:
    """Combine every rank's array or number in every rank's array."""
    return _allreduce(sendobj, recvobj, _operation(operator))[0]
