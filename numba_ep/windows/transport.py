"""Accesses through the library's windows, and their completion.

Many libraries move such an access only while the target's process calls them, and give that process
no sign of it. So an origin whose flushes have been slow asks the target to *attend* for a while.
"""

from __future__ import annotations

import numpy as np

from numba_ep import libmpi
from numba_ep.buffers.datatypes import LIBRARY_TYPES, datatype_with
from numba_ep.buffers.spans import Span, address_at, pack, run_at, set_part
from numba_ep.engine import network
from numba_ep.engine.library import IN_USE, USED, attend, note_use
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.errors import check_mpi
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import light_fence, load_acquire, stack, store_relaxed, uninitialised
from numba_ep.jit.records import Int32s, Int64s, Record
from numba_ep.jit.system import MICROSECOND, MILLISECOND, allocate, free, now
from numba_ep.kernels.elements import element_of
from numba_ep.libmpi import HANDLES, Status
from numba_ep.passthrough.collectives import operation_handle
from numba_ep.passthrough.invocation import Invocation, Stage, add_stage, adopt_request, scratch
from numba_ep.passthrough.unflushed import (
    EVERY_RANK,
    NO_RANK,
    fill_results,
    finish_stages,
    next_unflushed,
    note_unflushed,
    take_unflushed,
)
from numba_ep.state.locks import lock, try_lock, unlock
from numba_ep.state.rankmaps import endpoint_at, process_index_at
from numba_ep.state.requests import HELD
from numba_ep.state.windows import ACCUMULATE, ATTEND, GET, PUT, SWAP, Access, Window
from numba_ep.windows.messages import send_notice
from numba_ep.windows.quirks import QUIRKS

_put, _rput, _get, _rget = map(libmpi.function, ("Put", "Rput", "Get", "Rget"))
_accumulate, _raccumulate = map(libmpi.function, ("Accumulate", "Raccumulate"))
_get_accumulate, _rget_accumulate = map(libmpi.function, ("Get_accumulate", "Rget_accumulate"))
_fetch_and_op, _compare_and_swap = map(libmpi.function, ("Fetch_and_op", "Compare_and_swap"))
_flush, _flush_all, _test = map(libmpi.function, ("Win_flush", "Win_flush_all", "Test"))
#: The elements in which items of 1, 2, 4 and 8 bytes are compared.
_INTEGERS = tuple(element_of(np.dtype(f"i{size}")) for size in (1, 2, 4, 4, 8))
#: The most that one call of the library gets, whose counts are C's `int`.
_PIECE_BYTES = 1 << 30
#: An operand up to this size is copied, which is quicker than holding it. A SWAP's is on the stack.
_COPIED_BYTES = 64
#: With this much that is not flushed, an origin flushes, which bounds the memory that it holds.
_MOST_ACCESSES, _MOST_BYTES = 1024, 256 << 20
#: A flush that takes longer than this, and a nanosecond for each byte, has waited for its target.
_SLOW_FLUSH = 50 * MICROSECOND
REMINDERS = 64
#: A target is always asked to attend to this much, as it would be dear to find out that it must.
_LONG_BYTES = 256 << 10
_MARGIN, _ATTENTION, _NANOSECONDS_PER_BYTE = MILLISECOND // 2, 2 * MILLISECOND, 4


class _Probe(Record):
    """A `Get` of one byte, which shows that a target has dealt with what came before."""

    next: _Probe
    request: int
    byte: int


_BYTE = _Probe.layout()[0]["byte"].offset


class _Flush(Record):
    stages: Stage
    probes: _Probe
    nbytes: int


@native(inline=True)
def poke_library(win: Window) -> None:
    """Let the library apply the accesses that have come for this process."""
    if win.library.layer_count:
        network.poke(win.team.parent)


@native
def _remind(win: Window, rank: int, nbytes: int, moment: int) -> None:
    """Have both processes keep calling the library, for about as long as the accesses take."""
    target = win.targets[rank]
    needed = _MARGIN + nbytes * _NANOSECONDS_PER_BYTE
    if moment + needed > target.attends_until:
        target.attends_until = moment + needed + _ATTENTION
        win.library.reminders = max(win.library.reminders - 1, 0)
        attend(needed + _ATTENTION)
        send_notice(win, rank, ATTEND, 0, needed + _ATTENTION)


@native(inline=True)
def _may_block(win: Window) -> bool:
    """Tell whether this thread may wait inside the library.

    There it would move no messages, keep its core and never time out.
    """
    return win.team.progress_thread != 0 and win.endpoint.spins != 0 and not win.team.timeout


@native
def _start_probe(win: Window, rank: int, flush: _Flush) -> None:
    target = win.targets[rank]
    probe = _Probe(allocate(_Probe.SIZE))
    probe.next, flush.probes = flush.probes, probe
    request = stack(Int64s)
    code = _rget(
        probe.address + _BYTE, 1, HANDLES.byte, process_index_at(win.comm.peers, rank),
        target.touched, 1, HANDLES.byte, target.handle, request,
    )  # fmt: skip
    check_mpi(win, code)
    probe.request = request[0]


@native
def _await_probes(win: Window, probe: _Probe) -> None:
    waiter = stack(Waiter)
    waiter.is_open = True
    request, flag, status = stack(Int64s), stack(Int32s), stack(Status)
    while probe:
        request[0] = probe.request
        check_mpi(win, _test(request, flag, status))
        if flag[0]:
            following = probe.next
            free(probe)
            probe = following
        else:
            pause(waiter, win.endpoint, win)


@native(inline=True)
def _begin_flush(win: Window, rank: int, flush: _Flush, moment: int) -> None:
    target = win.targets[rank]
    lock(win.library.lock)
    flush.stages = take_unflushed(win, rank, flush.stages)
    nbytes, is_hasty = target.unflushed_bytes, target.is_hasty
    target.unflushed_bytes = target.unflushed_accesses = target.is_hasty = 0
    unlock(win.library.lock)
    flush.nbytes += nbytes
    if win.library.reminders or nbytes >= _LONG_BYTES:
        _remind(win, rank, nbytes, moment)
    if is_hasty or not _may_block(win):
        _start_probe(win, rank, flush)


@native
def _flush_in_turn(win: Window, completed: int, flush: _Flush) -> None:
    rank = next_unflushed(win, completed)
    if rank == NO_RANK:
        return
    began, first, ranks = now(), rank, 0
    while rank != NO_RANK:
        _begin_flush(win, rank, flush, began)
        ranks += 1
        rank = next_unflushed(win, completed) if completed == EVERY_RANK else NO_RANK
    if flush.probes:
        _await_probes(win, flush.probes)
    if win.team.timeout:  # for `run` to see, as a link may break even after the probes
        store_relaxed(win.team.flushing_since, now())
    if ranks > 1:
        for layer in range(win.library.layer_count):
            check_mpi(win, _flush_all(win.library.layers[layer]))
    else:
        check_mpi(win, _flush(process_index_at(win.comm.peers, first), win.targets[first].handle))
    if not win.library.reminders and now() - began > _SLOW_FLUSH + flush.nbytes:
        win.library.reminders = REMINDERS
    fill_results(flush.stages)


@native
def _await_turn(win: Window) -> None:
    waiter = stack(Waiter)
    waiter.is_open = True
    while not try_lock(win.library.flushing):
        pause(waiter, win.endpoint, win)


@native
def flush_library(win: Window, completed: int) -> None:
    """Complete the accesses to a rank, or to EVERY_RANK, that the library has been given."""
    if not try_lock(win.library.flushing):
        _await_turn(win)
    light_fence()  # pairs with the one in `is_flushing`
    flush, outcome = stack(_Flush), uninitialised(Outcome)
    note_use(IN_USE)
    succeeded = attempt(outcome, function_address(_flush_in_turn), win, completed, flush)
    note_use(USED)
    if win.team.timeout:
        store_relaxed(win.team.flushing_since, 0)
    unlock(win.library.flushing)
    if not succeeded:
        rethrow(outcome)
    if flush.stages:
        finish_stages(flush.stages)


@native(inline=True)
def is_flushing(win: Window) -> bool:
    """For a thread that sees no unflushed access: tell whether another is still completing them."""
    light_fence()
    return load_acquire(win.library.flushing) != 0


@native(inline=True)
def _lend(invocation: Invocation, span: Span, nbytes: int, writing: bool) -> int:
    """Hold the start of a buffer for the library, and return the address at which that finds it."""
    part = uninitialised(Span)
    set_part(part, span, 0, nbytes)
    copy = add_stage(invocation, part, writing, nbytes if span.layout else 0)
    return copy if span.layout else span.data


@native(inline=True)
def _lend_operand(invocation: Invocation, access: Access) -> int:
    operand = access.operand
    if operand.nbytes > _COPIED_BYTES and not (
        access.result and access.result.data == operand.data
    ):
        return _lend(invocation, operand, operand.nbytes, False)
    copy = scratch(invocation, operand.nbytes)
    pack(copy, operand, 0, operand.nbytes)
    return copy


@native(inline=True)
def _issue(
    win: Window, access: Access, operand: int, result: int, at: int, nbytes: int, datatype: int,
    request: int,
) -> int:  # fmt: skip
    """Make one call of the library, whose code is returned. `datatype` is the target's, or 0."""
    kind, handle = access.kind, win.targets[access.rank].handle
    to = process_index_at(win.comm.peers, access.rank)
    own, count = HANDLES.byte, nbytes
    if kind == SWAP:
        own = LIBRARY_TYPES.of_element[_INTEGERS[nbytes >> 1]]
        return _compare_and_swap(operand, operand + nbytes, result, own, to, at, handle)
    if kind >= ACCUMULATE:
        own, count = LIBRARY_TYPES.of_element[access.element], nbytes // access.itemsize
    if kind >= ACCUMULATE and datatype:  # Open MPI tells LONG from INT64_T
        own = datatype_with(access.place.layout).basic
    theirs, items = datatype or own, access.count if datatype else count
    if kind == PUT and request:
        return _rput(operand, count, own, to, at, items, theirs, handle, request)
    if kind == PUT:
        return _put(operand, count, own, to, at, items, theirs, handle)
    if kind == GET and request:
        return _rget(result, count, own, to, at, items, theirs, handle, request)
    if kind == GET:
        return _get(result, count, own, to, at, items, theirs, handle)
    op = operation_handle(access.op, access.call)
    if kind == ACCUMULATE and request:
        return _raccumulate(operand, count, own, to, at, items, theirs, op, handle, request)
    if kind == ACCUMULATE:
        return _accumulate(operand, count, own, to, at, items, theirs, op, handle)
    given = count if operand else 0
    if request:
        return _rget_accumulate(
            operand, given, own, result, count, own, to, at, items, theirs, op, handle, request
        )
    if count == 1 and not datatype:
        return _fetch_and_op(operand or result, result, own, to, at, op, handle)
    return _get_accumulate(
        operand, given, own, result, count, own, to, at, items, theirs, op, handle
    )


@native
def _issue_in_pieces(win: Window, access: Access, operand: int, result: int) -> int:
    start = win.targets[access.rank].start
    code = done = 0
    while done < access.nbytes and not code:
        size = min(run_at(access.place, done), _PIECE_BYTES)
        at = start + address_at(access.place, done)
        code = _issue(
            win, access, operand and operand + done, result and result + done, at, size, 0, 0
        )
        done += size
    return code


@native(inline=True)
def _prepare(win: Window, access: Access) -> None:
    rank = access.rank
    target = win.targets[rank]
    if target.unflushed_accesses >= _MOST_ACCESSES or target.unflushed_bytes >= _MOST_BYTES:
        flush_library(win, rank)
    # These may wait for the target, in the library or in `Wait`, with no flush to show it.
    if access.kind >= ACCUMULATE or access.call & HELD or access.nbytes >= _LONG_BYTES:
        _remind(win, rank, target.unflushed_bytes + access.nbytes, now())


@native(inline=True)
def _note_access(win: Window, access: Access, stages: Stage) -> None:
    rank, place = access.rank, access.place
    target = win.targets[rank]
    touched = target.start + (address_at(place, 0) if place.layout else place.data)
    is_hasty = False
    if QUIRKS.hasty_bytes and access.kind == PUT:
        is_small = place.layout.address != 0 or access.nbytes <= QUIRKS.hasty_bytes
        is_hasty = is_small and not win.team.peers[endpoint_at(win.comm.peers, rank)].inbox
    lock(win.library.lock)
    note_unflushed(win, rank, stages)
    target.unflushed_accesses += 1
    target.unflushed_bytes += access.nbytes
    target.touched = touched
    target.is_hasty |= is_hasty
    unlock(win.library.lock)


@native
def start_in_library(win: Window, access: Access) -> int:
    """Give an access to the library. Return its request, or 0 if only a flush completes it."""
    _prepare(win, access)
    place, nbytes = access.place, access.nbytes
    invocation = stack(Invocation)
    invocation.call, invocation.rank = access.call, win.rank
    operand = _lend_operand(invocation, access) if access.operand else 0
    result = _lend(invocation, access.result, nbytes, True) if access.result else 0
    request = 0
    note_use(IN_USE)
    if nbytes > _PIECE_BYTES or (place.layout and not access.datatype):
        code = _issue_in_pieces(win, access, operand, result)
    else:
        # A flush has to fill a strided result too, and could not if a request had its copy.
        if access.call & HELD and not (result and access.result.layout):
            request = invocation.handle.address
        datatype = access.datatype if place.layout else 0
        at = win.targets[access.rank].start + (access.offset if datatype else place.data)
        code = _issue(win, access, operand, result, at, nbytes, datatype, request)
    note_use(USED)
    is_adopted = request != 0 and not code
    _note_access(win, access, Stage(0) if is_adopted else invocation.stages)
    check_mpi(win, code)
    return adopt_request(invocation, invocation.handle[0], invocation.stages) if is_adopted else 0
