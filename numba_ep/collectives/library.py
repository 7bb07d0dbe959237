"""Plans the part of a collective between machines that the leaders leave to the MPI library.

The library must never get a buffer that is too short, so the leaders first compare their terms.
That costs a barrier, which only a call of `LIBRARY_BYTES` or more is worth.
"""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLREDUCE,
    ALLTOALL,
    BARRIER,
    BCAST,
    REDUCE,
    REDUCE_SCATTER,
    TYPED,
    VECTOR,
    Call,
    Side,
    Terms,
    block_size,
    copy_terms,
    hash_of_counts,
)
from numba_ep.buffers.datatypes import LIBRARY_TYPES
from numba_ep.buffers.spans import Span, set_span
from numba_ep.collectives.algorithms import LEADERS, Circle, cut, peer_at, rank_at, set_circle
from numba_ep.collectives.bundles import SMALL_BYTES, Label
from numba_ep.collectives.leaders import Leaders, LibraryCall, invoke
from numba_ep.collectives.schedule import (
    CHECK_LEADER,
    LIBRARY,
    Schedule,
    add_step,
    memory,
    send,
    wait,
)
from numba_ep.errors import LIBRARY_ERROR, fail_call
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, items_from, stack, zero_bytes
from numba_ep.jit.records import INLINE, Inline, Int8s, Int32s, Int64s, Record, singleton
from numba_ep.kernels.elements import ELEMENTS, named_signature
from numba_ep.kernels.reductions import OPERATION_CODES, OPERATIONS, reducer_key
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough.collectives import operation_handle
from numba_ep.passthrough.invocation import INT_MAX
from numba_ep.state.rankmaps import process_index_at
from numba_ep.state.requests import PERSISTENT

LIBRARY_BYTES = 32 << 10
#: Where processes have several ranks, larger blocks of an all-to-all go straight from rank to rank:
#: copying them to the leader and back would cost more than the messages that it saves.
_MOST_GATHERED = 128 << 10
#: In place of a vote: the library is called whatever the other ranks have.
CERTAIN = -1
TERMS_SIGNATURE = named_signature("the terms of a collective of 32 KiB or more")
_NAMES = ("Barrier", "Bcast", "Reduce", "Allreduce", "Allgather", "Allgatherv", "Alltoall",
          "Alltoallv", "Reduce_scatter")  # fmt: skip
(_BARRIER, _BCAST, _REDUCE, _ALLREDUCE, _ALLGATHER, _ALLGATHERV, _ALLTOALL, _ALLTOALLV,
 _REDUCE_SCATTER) = range(len(_NAMES))  # fmt: skip


class Announcement(Label):
    """A leader's terms. It is a well-formed letter too, for one that disagrees and opens it."""

    terms: Annotated[Terms, INLINE]


class _Library(Record):
    #: The nonblocking and the persistent function for each of `_NAMES`.
    functions: Annotated[Int64s, Inline(2 * len(_NAMES))]
    has_persistent: int
    #: Whether it is trusted with a reduction, by the reducer's key.
    is_trusted: Annotated[Int8s, Inline(256 * OPERATION_CODES)]


def _is_trusted(operation: str, kind: str, itemsize: int) -> bool:
    """With a NaN, MAX may differ between ranks. Libraries have also saturated sums of short
    integers, and compared unsigned ones as signed."""
    if operation in ("SUM", "PROD"):
        return kind in "iufc" and 4 <= itemsize <= (16 if kind == "c" else 8)
    if operation in ("MAX", "MIN"):
        return kind == "i"
    return kind in {"L": "biu", "B": "iu"}.get(operation[0], "")


def _restarts_rightly() -> bool:
    """A persistent Allgather of MPICH 4.0, and of its offspring such as Intel MPI, leaves out
    blocks from its second start on."""
    vendor, version = MPI.get_vendor()
    return vendor == "Open MPI" or (vendor == "MPICH" and version >= (4, 1))


_LIBRARY = singleton(_Library, "library_collectives")
for _index, _name in enumerate(_NAMES):
    _LIBRARY.functions[2 * _index] = libmpi.function_address(f"I{_name.lower()}")
    _LIBRARY.functions[2 * _index + 1] = libmpi.function_address(f"{_name}_init")
_LIBRARY.has_persistent = _restarts_rightly() and all(
    _LIBRARY.functions[2 * i + 1] for i in range(len(_NAMES))
)
for _element, _dtype in enumerate(ELEMENTS):
    for _code, _name in enumerate(OPERATIONS if _dtype.kind != "V" else ()):
        _trusted = _is_trusted(_name, _dtype.kind, _dtype.itemsize)
        _LIBRARY.is_trusted[_element * OPERATION_CODES + _code] = _trusted


@native
def _total_bytes(call: Call, side: Side) -> int:
    total = 0
    for rank in range(call.group.size):
        total += block_size(side, rank)
    return total


@native(lazy=True)
def suits_library(call: Call) -> bool:
    """Tell whether a call is the library's. Ranks that agree on the call give the same answer."""
    kind, group = call.kind, call.group
    if call.number & TYPED or (call.number & PERSISTENT and not _LIBRARY.has_persistent):
        return False
    if kind == BARRIER:
        return True
    nbytes = call.terms.nbytes
    if kind == ALLGATHER:
        nbytes = _total_bytes(call, call.receive)
    elif kind == ALLTOALL:
        is_flat = group.process_count == group.size
        if is_flat:
            return call.is_vector != 0 or (
                LIBRARY_BYTES <= nbytes * group.size and nbytes <= INT_MAX
            )
        return SMALL_BYTES < nbytes <= min(_MOST_GATHERED, INT_MAX // (group.size * group.size))
    elif kind == REDUCE or kind == ALLREDUCE or kind == REDUCE_SCATTER:
        op, element = call.terms.op, call.terms.element
        if op == OPERATION_CODES or not _LIBRARY.is_trusted[reducer_key(op, element)]:
            return False
        if not LIBRARY_TYPES.of_element[element]:
            return False
    elif kind != BCAST or call.is_vector:
        return False
    return LIBRARY_BYTES <= nbytes <= INT_MAX


@native(lazy=True)
def plan_leaders_check(schedule: Schedule, call: Call) -> None:
    """Plan a dissemination of terms. A leader that gets to its end knows that all agree."""
    leaders = stack(Circle)
    set_circle(leaders, schedule, call.group, LEADERS, call.rank, 0)
    ours = Announcement(memory(schedule, 2 * Announcement.SIZE))
    zero_bytes(ours.address, Announcement.SIZE)
    ours.nbytes = Terms.SIZE
    copy_terms(ours.terms, call.terms)
    if call.kind == ALLGATHER and call.is_vector:
        ours.terms.form &= ~VECTOR
        ours.terms.root = hash_of_counts(call.receive, call.group.size)
        ours.terms.nbytes = _total_bytes(call, call.receive)
        ours.terms.signature = call.receive.signature
    span = stack(Span)
    set_span(span, ours.address, Announcement.SIZE)
    span.signature = TERMS_SIGNATURE
    distance = 1
    while distance < leaders.size:
        send(schedule, peer_at(leaders, leaders.me + distance), span, 0, span.nbytes)
        step = add_step(schedule, CHECK_LEADER, peer_at(leaders, leaders.me - distance))
        set_span(step.target, ours[1].address, Announcement.SIZE)
        step.source.data = rank_at(leaders, leaders.me - distance)
        wait(schedule)
        distance *= 2


@native
def _begin(schedule: Schedule, call: Call, function: int) -> LibraryCall:
    made = schedule.library = LibraryCall(memory(schedule, LibraryCall.SIZE))
    zero_bytes(made.address, LibraryCall.SIZE)
    made.leaders = Leaders(call.leaders)
    fetch_add(made.leaders.users, 1)
    made.is_persistent = call.number & PERSISTENT != 0
    made.function = _LIBRARY.functions[2 * function + made.is_persistent]
    return made


@native
def _add(made: LibraryCall, word: int) -> None:
    made.words[made.count] = word
    made.count += 1


@native
def _add_bytes(made: LibraryCall, data: int, nbytes: int) -> None:
    _add(made, data)
    _add(made, nbytes)
    _add(made, HANDLES.byte)


@native
def _add_blocks(made: LibraryCall, data: int, numbers: Int32s, count: int) -> None:
    """Add a buffer whose `count` sizes are followed by as many displacements."""
    _add(made, data)
    _add(made, numbers.address)
    _add(made, items_from(numbers, count).address)
    _add(made, HANDLES.byte)


@native
def _end(schedule: Schedule, call: Call, made: LibraryCall, vote: int = CERTAIN) -> None:
    _add(made, made.leaders.handles[made.is_persistent])
    if made.is_persistent:
        _add(made, HANDLES.info_null)
    _add(made, made.handle.address)
    code = invoke(made) if made.is_persistent else 0
    if code:
        fail_call(call.number, call.rank, LIBRARY_ERROR, code)
    wait(schedule)
    add_step(schedule, LIBRARY, vote)
    wait(schedule)


@native
def _numbers(schedule: Schedule, cuts: Int64s, count: int, unit: int) -> Int32s:
    numbers = Int32s(memory(schedule, 8 * count))
    for i in range(count):
        numbers[i], numbers[count + i] = (cuts[i + 1] - cuts[i]) // unit, cuts[i] // unit
    return numbers


@native(lazy=True)
def broadcast(schedule: Schedule, call: Call, span: Span) -> None:
    """Plan the broadcast of a contiguous span from the root's process."""
    made = _begin(schedule, call, _BCAST)
    _add_bytes(made, span.data, span.nbytes)
    _add(made, process_index_at(call.group.rows, call.root))
    _end(schedule, call, made)


@native(lazy=True)
def reduce(leaders: Circle, call: Call, value: Span, result: Span) -> None:
    """Plan a barrier, or a reduction. The spans are contiguous, and one or apart."""
    schedule, kind = leaders.schedule, call.kind
    if kind == BARRIER:
        made = _begin(schedule, call, _BARRIER)
        made.is_barrier = True
        _end(schedule, call, made)
        return
    function = _REDUCE if kind == REDUCE else _ALLREDUCE if kind == ALLREDUCE else _REDUCE_SCATTER
    made = _begin(schedule, call, function)
    receives = kind != REDUCE or not leaders.me
    _add(made, HANDLES.in_place if receives and value.data == result.data else value.data)
    _add(made, result.data if receives else 0)
    itemsize = call.reduction.itemsize
    if kind == REDUCE_SCATTER:
        _add(made, _numbers(schedule, leaders.cuts, leaders.size, itemsize).address)
    else:
        _add(made, value.nbytes // itemsize)
    _add(made, LIBRARY_TYPES.of_element[call.terms.element])
    _add(made, operation_handle(call.terms.op, call.number))
    if kind == REDUCE:
        _add(made, leaders.shift)
    _end(schedule, call, made)


@native(lazy=True)
def allgather(leaders: Circle, call: Call, span: Span) -> None:
    """As `algorithms.allgather`, on a contiguous span."""
    size = cut(leaders, 1)
    is_even = not call.is_vector
    for process in range(leaders.size):
        is_even &= cut(leaders, process + 1) == (process + 1) * size
    made = _begin(leaders.schedule, call, _ALLGATHER if is_even else _ALLGATHERV)
    _add_bytes(made, HANDLES.in_place, 0)
    if is_even:
        _add_bytes(made, span.data, size)
    else:
        numbers = _numbers(leaders.schedule, leaders.cuts, leaders.size, 1)
        _add_blocks(made, span.data, numbers, leaders.size)
    _end(leaders.schedule, call, made)


@native
def alltoall(schedule: Schedule, call: Call, sent: int, received: int, cuts: Int64s) -> None:
    """Plan an exchange between two packed buffers, which both have these cuts."""
    count = call.group.process_count
    is_even = True
    for process in range(count):
        is_even &= cuts[process + 1] == (process + 1) * cuts[1]
    if not is_even:
        numbers = _numbers(schedule, cuts, count, 1)
        alltoall_with_counts(schedule, call, sent, numbers, received, numbers, CERTAIN)
        return
    made = _begin(schedule, call, _ALLTOALL)
    _add_bytes(made, sent, cuts[1])
    _add_bytes(made, received, cuts[1])
    _end(schedule, call, made)


@native
def alltoall_with_counts(
    schedule: Schedule, call: Call, sent: int, outgoing: Int32s, received: int, incoming: Int32s,
    vote: int,
) -> None:  # fmt: skip
    """Plan an exchange. Unless the vote is CERTAIN, all ranks' votes decide whether it is done."""
    made = _begin(schedule, call, _ALLTOALLV)
    _add_blocks(made, sent, outgoing, call.group.process_count)
    _add_blocks(made, received, incoming, call.group.process_count)
    _end(schedule, call, made, vote)
