"""A third level for an allreduce, where machines have several processes.

The leaders of a machine combine their values through memory, so that only one for each machine
uses the network: log2(machines) rounds, however many processes there are.
"""

from __future__ import annotations

from numba_ep.buffers.spans import Span
from numba_ep.collectives import algorithms
from numba_ep.collectives.algorithms import LISTED, Circle, rank_at
from numba_ep.collectives.schedule import Schedule, memory
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import NULL, Int8s, Int32s
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.state.endpoints import Team
from numba_ep.state.rankmaps import process_at


@native
def _begin_list(circle: Circle, schedule: Schedule, leaders: Circle) -> None:
    circle.schedule, circle.ranks, circle.level = schedule, leaders.ranks, LISTED
    circle.listed = Int32s(memory(schedule, 4 * leaders.size))
    circle.size, circle.shift, circle.me, circle.cuts = 0, 0, -1, NULL


@native
def _enlist(circle: Circle, rank: int, is_me: bool) -> None:
    if is_me:
        circle.me = circle.size
    circle.listed[circle.size] = rank
    circle.size += 1


@native(lazy=True)
def allreduce(leaders: Circle, team: Team, value: Span, work: Span) -> None:
    """As `algorithms.allreduce`, for an operation that commutes."""
    within, between = stack(Circle), stack(Circle)
    _begin_list(within, leaders.schedule, leaders)
    _begin_list(between, leaders.schedule, leaders)
    is_listed = Int8s(allocate_zeroed(team.processes))
    for member in range(leaders.size):
        rank = rank_at(leaders, member)
        machine = team.machines[process_at(leaders.ranks.rows, rank)]
        if machine == team.machines[team.process]:
            _enlist(within, rank, member == leaders.me)
        if not is_listed[machine]:
            is_listed[machine] = True
            _enlist(between, rank, member == leaders.me)
    free(is_listed)
    if between.size == 1:
        algorithms.allreduce(leaders, value, work)
        return
    value = algorithms.reduce_to_first(within, value, work)
    if between.me >= 0:
        algorithms.allreduce(between, value, work)
    algorithms.broadcast(within, work)
