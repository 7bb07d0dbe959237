"""`Request`, `Prequest` and `Grequest`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.errors import BadType, call
from numba_ep.interface.pickling import LIBRARY_ROOMS, Outcome, open_received
from numba_ep.interface.request_lists import (
    REQUEST_CLASSES,
    RequestBase,
    first_of,
    index_and_flag,
    length_of,
    request_word,
    request_words,
    status_addresses,
    trim,
)
from numba_ep.interface.scope import refuse_the_rest
from numba_ep.interface.status import Status, status_address
from numba_ep.jit.handles import (
    allocating_method,
    compile_methods,
    method,
    new_word_type,
    rebuild,
    wrap,
)
from numba_ep.libmpi import UNDEFINED
from numba_ep.p2p import control
from numba_ep.p2p.completion import (
    LOOKS,
    NONE,
    WAITS,
    complete_all,
    complete_any,
    complete_one,
    complete_some,
)

_SUFFIXES = ("", "all", "any", "some")
_WAIT, _WAITALL, _WAITANY, _WAITSOME = (call(f"Wait{end}", WAITS) for end in _SUFFIXES)
_TEST, _TESTALL, _TESTANY, _TESTSOME = (call(f"Test{end}") for end in _SUFFIXES)
_LOOK, _LOOKALL, _LOOKANY, _LOOKSOME = (
    call(f"Get_status_{end}".rstrip("_"), LOOKS) for end in _SUFFIXES
)
_START, _STARTALL, _CANCEL, _FREE = map(call, ("Start", "Startall", "Cancel", "Free"))


def _statuses_for(requests: Sequence[Request], statuses: Any) -> Any:
    """Only its status tells the size of a pickle that the library has received."""
    if statuses is not None:
        return statuses if isinstance(statuses, list) else list(statuses)
    for request in requests:
        if type(getattr(request, "_room", None)) in LIBRARY_ROOMS:
            return []
    return None


class Request(RequestBase):
    """An operation in progress. Completing or freeing it makes every reference to it null."""

    # With a dictionary, so that these have defaults and cost most requests nothing.
    #: mpi4py's request, if this one stands for it.
    _library: Any = None
    #: For `irecv`: where the pickle lands. For `Grequest.complete`: its object.
    _room: Any = None

    def __new__(cls, request: Request | None = None) -> Self:
        self = wrap(cls, 0 if request is None else request_word(request))
        self._library = getattr(request, "_library", None)
        self._room = getattr(request, "_room", None)
        is_live = self._word and self  # so that importing compiles nothing
        if is_live and issubclass(cls, Grequest if control.is_persistent(self._word) else Prequest):
            raise BadType(MPI.ERR_REQUEST, f"{cls.__name__}: the request is of another kind")
        return self

    @classmethod
    def _from_word(cls, word: int) -> Any:
        return wrap(Prequest if control.is_persistent(word) else Request, word)

    def __copy__(self) -> Self:
        return self if self._constant_name() else type(self)(self)

    @method
    def __bool__(self) -> bool:
        return control.live_request(self._word) != 0

    @method
    def Wait(self, status: Status | None = None) -> bool:
        """Wait until the operation is complete."""
        complete_one(self._word, _WAIT, status_address(status))
        return True

    @method
    def Test(self, status: Status | None = None) -> bool:
        """Complete the operation if that takes no waiting, and return whether it did."""
        return bool(complete_one(self._word, _TEST, status_address(status)))

    @method
    def Get_status(self, status: Status | None = None) -> bool:
        """As `Test`, but leave the request as it is."""
        return bool(complete_one(self._word, _LOOK, status_address(status)))

    @classmethod
    @allocating_method
    def Waitall(cls, requests: Sequence[Request], statuses: list[Status] | None = None) -> bool:
        """Wait until all are complete."""
        complete_all(request_words(requests), _WAITALL, status_addresses(statuses, requests))
        return True

    @classmethod
    @allocating_method
    def Testall(cls, requests: Sequence[Request], statuses: list[Status] | None = None) -> bool:
        """Complete all, if that takes no waiting, or else none."""
        return bool(
            complete_all(request_words(requests), _TESTALL, status_addresses(statuses, requests))
        )

    @classmethod
    @allocating_method
    def Get_status_all(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> bool:
        """As `Testall`, but leave the requests as they are."""
        return bool(
            complete_all(request_words(requests), _LOOKALL, status_addresses(statuses, requests))
        )

    @classmethod
    def _any(cls, requests: Any, call: int, status: Any) -> tuple[int, bool]:
        return index_and_flag(complete_any(request_words(requests), call, status_address(status)))

    @classmethod
    @method
    def Waitany(cls, requests: Sequence[Request], status: Status | None = None) -> int:
        """Complete one, and return its index; `UNDEFINED` if none is active."""
        return complete_any(request_words(requests), _WAITANY, status_address(status))

    @classmethod
    @method
    def Testany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, bool]:
        """Complete one if that takes no waiting. Return its index or `UNDEFINED`, and a flag."""
        index = complete_any(request_words(requests), _TESTANY, status_address(status))
        return index_and_flag(index)

    @classmethod
    @method
    def Get_status_any(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool]:
        """As `Testany`, but leave the requests as they are."""
        index = complete_any(request_words(requests), _LOOKANY, status_address(status))
        return index_and_flag(index)

    @classmethod
    @allocating_method
    def _count_some(cls, requests: Any, call: int, statuses: Any, found: Any) -> int:
        addresses = status_addresses(statuses, requests)
        return complete_some(request_words(requests), call, addresses, found)

    @classmethod
    @allocating_method
    def _some(cls, requests: Any, call: int, statuses: Any) -> list[int] | None:
        found = np.empty(len(requests), np.int64)
        length = length_of(statuses)
        count = Request._count_some(requests, call, statuses, found)
        trim(statuses, length, count)
        return None if count == NONE else first_of(found, count)

    @classmethod
    @allocating_method
    def Waitsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Complete at least one, and return their indices; None if none is active."""
        return Request._some(requests, _WAITSOME, statuses)

    @classmethod
    @allocating_method
    def Testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """Complete those that take no waiting, and return their indices; None if none is active."""
        return Request._some(requests, _TESTSOME, statuses)

    @classmethod
    @allocating_method
    def Get_status_some(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[int] | None:
        """As `Testsome`, but leave the requests as they are."""
        return Request._some(requests, _LOOKSOME, statuses)

    @method
    def Cancel(self) -> None:
        """Cancel the operation, if nothing has matched it. It must still be completed."""
        control.cancel(self._word, _CANCEL)

    @method
    def Free(self) -> None:
        """Free the request. An operation in progress goes on."""
        control.free_request(self._word, _FREE)

    @method
    def free(self) -> None:
        """`Free`, unless the request is null."""
        if control.live_request(self._word):
            control.free_request(self._word, _FREE)

    @method
    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the request in this process."""
        return control.request_to_int(self._word)

    @classmethod
    @method
    def fromint(cls, arg: int) -> Request:
        """Return the request for what `toint` gave."""
        return rebuild(Request, control.request_from_int(arg))

    def wait(self, status: Status | None = None) -> Any:
        """`Wait`, and return the object that was received."""
        if status is None and type(self._room) in LIBRARY_ROOMS:
            status = Status()
        self.Wait(status)
        return None if self._room is None else open_received(self, status)

    def test(self, status: Status | None = None) -> tuple[bool, Any]:
        """`Test`, and return the flag and the object that was received."""
        if status is None and type(self._room) in LIBRARY_ROOMS:
            status = Status()
        return (True, open_received(self, status)) if self.Test(status) else (False, None)

    @classmethod
    def waitall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> list[Any]:
        """`Waitall`, and return the objects."""
        statuses = _statuses_for(requests, statuses)
        cls.Waitall(requests, statuses)
        return _opened(requests, range(len(requests)), statuses)

    @classmethod
    def testall(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[bool, list[Any] | None]:
        """`Testall`, and return the flag and the objects."""
        statuses = _statuses_for(requests, statuses)
        if not cls.Testall(requests, statuses):
            return False, None
        return True, _opened(requests, range(len(requests)), statuses)

    @classmethod
    def _any_object(cls, requests: Any, call: int, status: Any) -> tuple[int, bool, Any]:
        status = Status() if status is None else status
        index, flag = cls._any(requests, call, status)
        return index, flag, None if index == UNDEFINED else open_received(requests[index], status)

    @classmethod
    def waitany(cls, requests: Sequence[Request], status: Status | None = None) -> tuple[int, Any]:
        """`Waitany`, and return the index and the object."""
        return cls._any_object(requests, _WAITANY, status)[::2]

    @classmethod
    def testany(
        cls, requests: Sequence[Request], status: Status | None = None
    ) -> tuple[int, bool, Any]:
        """`Testany`, and return the index, the flag and the object."""
        return cls._any_object(requests, _TESTANY, status)

    @classmethod
    def _some_objects(cls, requests: Any, call: int, statuses: Any) -> tuple[Any, Any]:
        statuses = _statuses_for(requests, statuses)
        indices = cls._some(requests, call, statuses)
        return indices, None if indices is None else _opened(requests, indices, statuses)

    @classmethod
    def waitsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """`Waitsome`, and return the indices and the objects."""
        return cls._some_objects(requests, _WAITSOME, statuses)

    @classmethod
    def testsome(
        cls, requests: Sequence[Request], statuses: list[Status] | None = None
    ) -> tuple[list[int] | None, list[Any] | None]:
        """`Testsome`, and return the indices and the objects."""
        return cls._some_objects(requests, _TESTSOME, statuses)

    get_status, get_status_all, cancel = Get_status, Get_status_all, Cancel
    get_status_any, get_status_some = Get_status_any, Get_status_some


def _opened(requests: Sequence[Request], indices: Sequence[int], statuses: Any) -> list[Any]:
    objects = [None] * len(indices)
    for place, index in enumerate(indices):
        if getattr(requests[index], "_room", None) is not None:
            objects[place] = open_received(requests[index], statuses and statuses[place])
    return objects


class Prequest(Request):
    """A persistent request: completion leaves it inactive, ready for the next `Start`."""

    __slots__ = ()

    @method
    def Start(self) -> None:
        """Start the operation."""
        control.start(self._word, _START)

    @classmethod
    @method
    def Startall(cls, requests: Sequence[Prequest]) -> None:
        """Start the operations, in order."""
        control.start_all(request_words(requests), _STARTALL)


class Grequest(Request):
    """A request for work of the user's own, which `Complete` ends."""

    __slots__ = ()

    @classmethod
    def Start(
        cls,
        query_fn: Callable[..., None] | None = None,
        free_fn: Callable[..., None] | None = None,
        cancel_fn: Callable[..., None] | None = None,
        args: tuple[Any, ...] | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> Grequest:
        """Make one, with mpi4py's callbacks."""
        return cls(adopt(MPI.Grequest.Start(query_fn, free_fn, cancel_fn, args, kwargs), _START))

    def Complete(self) -> None:
        """Say that the work is done."""
        (self._library or MPI.Grequest()).Complete()

    def complete(self, obj: Any = None) -> None:
        """`Complete`, with an object for `wait` or `test` to return."""
        self._room = Outcome(obj)
        self.Complete()


def adopt(library: MPI.Request, call: int) -> Any:
    """Return our request for one that mpi4py has made."""
    request = Request._from_word(control.wrap_library_request(call, libmpi.handle_of(library)))
    request._library = library  # which keeps the buffers alive
    return request


Request.numba_type = new_word_type(
    "Request", (Request, MPI.Request), request_word, Request._from_word, live=control.live_request
)
compile_methods(Request.numba_type, Prequest)
refuse_the_rest(Prequest, MPI.Prequest)
REQUEST_CLASSES.request, REQUEST_CLASSES.prequest = id(Request), id(Prequest)
REQUEST_NULL = Request()
