"""`Wait`, `Test` and `Get_status`, for one request or for all, any or some of several."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Words
from numba_ep.engine.errands import leave
from numba_ep.engine.progress import serve
from numba_ep.engine.requests import find_request, release
from numba_ep.engine.waiting import Waiter, pause, poll, wait_for
from numba_ep.errors import Site, fail, fail_call, problem
from numba_ep.jit.native import Outcome, call_native, native, rethrow
from numba_ep.jit.primitives import copy_bytes, load_acquire, stack, store_relaxed
from numba_ep.jit.records import NULL, Inline, Int64s, Record
from numba_ep.libmpi import UNDEFINED
from numba_ep.p2p.statuses import empty_status, report, report_error
from numba_ep.state import roles
from numba_ep.state.endpoints import PROCESS, Endpoint
from numba_ep.state.locks import lock
from numba_ep.state.requests import (
    ACTIVE,
    BLOCK,
    DONE,
    INACTIVE,
    PERSISTENT,
    POLL,
    POLLED,
    RAISED,
    Request,
)

# The options of these calls.
WAITS = 1
#: `Get_status`, which leaves the request as it is.
LOOKS = 2
#: The call completes several requests, so each status says whether its own has failed.
_SEVERAL = 4
#: What `complete_some` returns for no active request, and `complete_any` for no complete one.
NONE = -1
_FEW_STATUSES = problem(MPI.ERR_ARG, "{0} requests need as many statuses, not {1}")


class _Closing(Site):
    """One call's work on complete requests: the lock that it holds, and the first error."""

    locked: Endpoint
    problem: int
    raised: int
    values: Annotated[Int64s, Inline(4)]


class _Search(Record):
    #: Some request that is active.
    active: Request
    #: Whether the active ones belong to several teams, or to a team and to the library.
    is_mixed: int


@native(inline=True)
def _state(request: Request) -> int:
    return load_acquire(request.state) if request else INACTIVE  # pairs with `complete`


@native(inline=True)
def _is_done(request: Request, action: int) -> bool:
    """Tell whether a request that has been started is complete."""
    if _state(request) == DONE:
        return True
    if request.kind != POLLED or not call_native(request.driver, request, action):
        return False
    store_relaxed(request.state, DONE)
    return True


@native
def _finish_or_poll(request: Request, call: int) -> bool:
    site = stack(Site)
    site.call = call
    site.rank = request.rank
    if not call & WAITS:
        if request.kind != POLLED or not _is_done(request, POLL):
            poll(request.endpoint, site)
        return _state(request) == DONE
    if request.kind != POLLED:
        wait_for(request, site)
        return True
    waiter = stack(Waiter)
    while not _is_done(request, POLL if PROCESS.teams else BLOCK):  # endpoints need this thread
        pause(waiter, request.endpoint, site)
    return True


@native
def _note_problem(closing: _Closing, request: Request) -> None:
    if not closing.problem:
        closing.call = request.call
        closing.rank = request.rank
        closing.handler = request.handler
        closing.problem = request.problem
        closing.raised = request.flags & RAISED
        copy_bytes(closing.values.address, request.values.address, 32)


@native(inline=True)
def _retire(closing: _Closing, request: Request, call: int, status: int) -> None:
    """Report on a request that is complete, inactive or null, and end it unless the call LOOKS."""
    if _state(request) != DONE:
        empty_status(status)
        return
    if status:
        report(request, status)
        if call & _SEVERAL or request.problem:
            report_error(request, status)
    if call & LOOKS:
        return
    if closing.locked != request.endpoint:
        if closing.locked:
            leave(closing.locked)
        closing.locked = request.endpoint
        lock(closing.locked.lock)
    if request.problem:
        _note_problem(closing, request)
    if request.flags & PERSISTENT:
        store_relaxed(request.state, INACTIVE)
    elif request.word > 0:  # unless another thread has just done so
        release(request)


@native(inline=True)
def _close(closing: _Closing) -> None:
    if closing.locked:
        leave(closing.locked)
    values = closing.values
    if closing.raised:
        rethrow(Outcome(values.address))
    if closing.problem:
        fail(closing, closing.problem, values[0], values[1], values[2], values[3])


@native
def finish(request: Request, site: Site, status: int) -> int:
    """End a call that has posted a request: wait for it and retire it. Return 0."""
    if _state(request) == ACTIVE:
        wait_for(request, site)
    closing = stack(_Closing)
    _retire(closing, request, 0, status)
    _close(closing)
    return 0


@native(nogil=True)
def complete_one(word: roles.Request, call: roles.Call, status: roles.Status) -> bool:
    """Return whether a request is complete, or null, or inactive."""
    request = find_request(word)
    if _state(request) == ACTIVE and not _finish_or_poll(request, call):
        return False
    closing = stack(_Closing)
    _retire(closing, request, call, status)
    _close(closing)
    return True


@native(inline=True)
def _check_statuses(call: int, requests: Words, statuses: Words) -> None:
    if 0 <= statuses.length < requests.length:
        fail_call(call, -1, _FEW_STATUSES, requests.length, statuses.length)


@native(inline=True)
def _status_at(statuses: Words, index: int) -> int:
    return statuses.items[index] if statuses.length > 0 else 0


@native(nogil=True)
def complete_all(requests: roles.Requests, call: roles.Call, statuses: roles.Statuses) -> bool:
    """Return whether all are complete. Only then is any of them retired."""
    _check_statuses(call, requests, statuses)
    for i in range(requests.length):
        request = find_request(requests.items[i])
        if _state(request) == ACTIVE and not _finish_or_poll(request, call):
            return False
    closing = stack(_Closing)
    for i in range(requests.length):
        _retire(closing, find_request(requests.items[i]), call | _SEVERAL, _status_at(statuses, i))
    _close(closing)
    return True


@native
def _scan(search: _Search, requests: Words, found: Int64s, most: int) -> int:
    count = 0
    search.active = NULL
    for i in range(requests.length):
        request = find_request(requests.items[i])
        if _state(request) == INACTIVE:
            continue
        is_first = not search.active
        if is_first and _state(request) == ACTIVE:  # so that one call finds all that it can
            serve(request.endpoint)
        elif not is_first and request.endpoint != search.active.endpoint:
            serve(request.endpoint)
            search.is_mixed |= request.endpoint.team != search.active.endpoint.team
        search.active = request
        if _is_done(request, POLL):
            found[count] = i
            count += 1
            if count == most:
                break
    return count


@native
def _find_complete(requests: Words, call: int, found: Int64s, most: int) -> int:
    """List up to `most` complete requests, and return how many; NONE if none is active."""
    search = stack(_Search)
    waiter = stack(Waiter)
    site = stack(Site)
    site.call = call
    while True:
        count = _scan(search, requests, found, most)
        if not search.active or count == most or (count and not call & LOOKS):
            return count or NONE
        site.rank = search.active.rank
        if not call & WAITS:
            poll(search.active.endpoint, site)
            return _scan(search, requests, found, most)
        waiter.is_open = search.is_mixed
        pause(waiter, search.active.endpoint, site)
        waiter.spins += requests.length


@native(nogil=True)
def complete_any(requests: roles.Requests, call: roles.Call, status: roles.Status) -> int:
    """Return the index of a complete request; UNDEFINED if none is active; or else NONE."""
    found = stack(Int64s)
    count = _find_complete(requests, call, found, 1)
    if count == NONE:
        empty_status(status)
        return UNDEFINED
    if not count:
        return NONE
    complete_one(requests.items[found[0]], call, status)
    return found[0]


@native(nogil=True)
def complete_some(
    requests: roles.Requests, call: roles.Call, statuses: roles.Statuses, found: roles.Indices
) -> int:
    """Put the indices of the complete requests in `found`, and return how many, or NONE."""
    _check_statuses(call, requests, statuses)
    count = _find_complete(requests, call, found.items, requests.length)
    closing = stack(_Closing)
    for i in range(count):
        request = find_request(requests.items[found.items[i]])
        _retire(closing, request, call | _SEVERAL, _status_at(statuses, i))
    _close(closing)
    return count
