"""Gives a blocking call between machines the library's blocking function.

Those are the ones that libraries tune: on Open MPI they are up to four times as fast. But inside
one, a leader serves nobody and notices nothing. So it enters only once it has heard from all other
leaders that they agree, and that they have nothing else left to wait for.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep import libmpi
from numba_ep.arguments.collective import BARRIER, REDUCE_SCATTER, Call
from numba_ep.collectives.leaders import Leaders, LibraryCall, invoke
from numba_ep.collectives.library import CERTAIN, plan_leaders_check
from numba_ep.collectives.schedule import LIBRARY, Schedule, Step, add_step
from numba_ep.errors import LIBRARY_ERROR, fail
from numba_ep.jit.native import native
from numba_ep.jit.primitives import copy_bytes
from numba_ep.jit.records import Inline, Int64s, Record, singleton
from numba_ep.jit.system import allocate, drop_gil, free, holds_gil, take_gil
from numba_ep.state.comms import Comm
from numba_ep.state.requests import HELD
from numba_ep.supervision.failure import fail_team

_NAMES = "Bcast Reduce Allreduce Allgather Allgatherv Alltoall Alltoallv Reduce_scatter".split()
#: At 2 MiB, Open MPI's `Reduce_scatter` was measured at three times its `Ireduce_scatter`.
_SLOW_SCATTER_BYTES = 1 << 20


class _Twins(Record):
    nonblocking: Annotated[Int64s, Inline(len(_NAMES))]
    blocking: Annotated[Int64s, Inline(len(_NAMES))]


_TWINS = singleton(_Twins, "blocking_collectives")
for _index, _name in enumerate(_NAMES):
    _TWINS.nonblocking[_index] = libmpi.function_address(f"I{_name.lower()}")
    _TWINS.blocking[_index] = libmpi.function_address(_name)


@native(inline=True)
def may_block(call: Call) -> bool:
    """Tell whether a leader's call of the library is to be blocking. All give the same answer."""
    if call.kind == REDUCE_SCATTER and call.terms.nbytes >= _SLOW_SCATTER_BYTES:
        return False
    return Leaders(call.leaders).may_block != 0 and not call.number & HELD and call.kind != BARRIER


@native
def _insert_check(schedule: Schedule, call: Call, place: int) -> None:
    count = schedule.length - place
    later = Step(allocate(count * Step.SIZE))
    copy_bytes(later.address, schedule.steps[place].address, count * Step.SIZE)
    schedule.length = place
    plan_leaders_check(schedule, call)
    for i in range(count):
        copy_bytes(add_step(schedule, 0, 0).address, later[i].address, Step.SIZE)
    free(later)


@native(lazy=True)
def make_blocking(schedule: Schedule, call: Call) -> None:
    """Change a schedule that has the library's nonblocking call, and no check of the terms yet."""
    made = schedule.library
    index = 0
    while _TWINS.nonblocking[index] != made.function:
        index += 1
    made.is_blocking, made.function = True, _TWINS.blocking[index]
    made.words[made.count - 2] = made.leaders.handles[1]  # the word before the request
    place = 0
    while schedule.steps[place].kind != LIBRARY:
        place += 1
    if schedule.steps[place].other == CERTAIN:  # else every leader's vote has come, with its sizes
        _insert_check(schedule, call, place)


@native
def block_in_library(call: LibraryCall, comm: Comm) -> None:
    """Make the call, on the rank's own thread. Hold no lock."""
    call.leaders.calls += 1
    thread = drop_gil() if holds_gil() else 0
    code = invoke(call)
    if thread:
        take_gil(thread)
    if code:
        fail_team(comm.team, comm.endpoint.id)
        fail(comm, LIBRARY_ERROR, code)
