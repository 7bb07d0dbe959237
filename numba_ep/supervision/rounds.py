"""How the processes of a team learn that all have left it, or that those who stay wait in vain.

A round is a nonblocking sum. A process joins one when it has left the team or is at a standstill,
so a round ends only once all are one or the other. If a round finds that no process has changed
since the one before, and that every message sent has been received, nothing will ever move again.
"""

from __future__ import annotations

import threading
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from numba_ep.state.endpoints import PROCESS, Team, endpoints_of
from numba_ep.supervision import barriers
from numba_ep.supervision.waits import BUSY, activity_of

#: A process that has left may have begun only one sweep between two rounds, and too early.
_QUIET_ROUNDS = 2
#: In one round, a barrier that is stuck can hide one that is not, if the two share a sum.
_QUIET_ROUNDS_WITH_BARRIERS = 4


class _Tally(NamedTuple):
    """What a process adds to a round, and the sum of that."""

    left: int = 0
    changed: int = 0
    #: Envelopes sent through the library less those received, and weights of completed barriers.
    on_the_way: int = 0
    #: The same for the other teams that it answers for.
    on_other_ways: int = 0
    #: Whether it has a thread or a handler that might yet make a call.
    unsure: int = 0
    #: Whether it waits in another team too, which a process that has left does not answer for.
    elsewhere: int = 0
    #: The barriers in the library that it waits for, which end only if all their processes come.
    barriers: int = 0


def _on_the_way(team: Team) -> int:
    return sum(
        each.envelopes_sent - each.envelopes_received + each.barrier_weights
        for each in endpoints_of(team)
    )


class Rounds:
    """One process's part, on a communicator of its own. Hold `guard` to use it."""

    def __init__(self, team: Team, processes: MPI.Intracomm) -> None:
        self._team, self._processes = team, processes
        self.guard = threading.Lock()
        self._request = MPI.REQUEST_NULL
        self._sums = np.zeros(len(_Tally._fields) + barriers.SUMS, np.int64)
        self._tally, self._barrier_sums = np.split(self._sums, [len(_Tally._fields)])
        #: What it showed at the last round.
        self.sight: object = None
        self._activity: list[int] = []
        self._sweeps = self._quiet = self._number = 0
        self._last = _Tally()
        self.has_left = False

    @property
    def left(self) -> int:
        """How many processes had left at the last round."""
        return self._last.left

    @property
    def is_open(self) -> bool:
        """Whether this process has joined a round that has not ended."""
        return bool(self._request)

    @property
    def is_still(self) -> bool:
        """Whether no process's endpoints can go on. All processes learn it in the same round."""
        needed = _QUIET_ROUNDS_WITH_BARRIERS if self._last.barriers else _QUIET_ROUNDS
        return self._quiet >= needed

    @property
    def is_hopeless(self) -> bool:
        """Whether, in addition, no process has anything else that could make a call."""
        last = self._last
        return self.is_still and not last.unsure and not (last.left and last.elsewhere)

    def includes(self, other: Rounds) -> bool:
        """Tell whether all processes of another team are in this one."""
        groups = other._processes.Get_group(), self._processes.Get_group()
        answer = MPI.UNDEFINED not in groups[0].Translate_ranks(None, groups[1])
        for group in groups:
            group.Free()
        return answer

    def join(
        self, sight: object, teams: Collection[Team], unsure: bool = False, elsewhere: bool = False
    ) -> None:
        """Join the next round, with what identifies the waits, and the teams to answer for."""
        endpoints = [endpoint for team in teams for endpoint in endpoints_of(team)]
        activity = [activity_of(team) for team in teams]
        entered = barriers.barriers_of(endpoints)
        in_library = any(each.watched_count != each.watched_barriers for each in endpoints)
        sweeps = PROCESS.sweeps.value
        is_same = (sight, activity) == (self.sight, self._activity) and sweeps != self._sweeps
        changed = not is_same or BUSY in activity or in_library
        others = sum(_on_the_way(team) for team in teams if team != self._team)
        own = _on_the_way(self._team)
        self._number += 1
        self._tally[:] = _Tally(
            self.has_left, changed, own, others, unsure, elsewhere, len(entered)
        )
        self._barrier_sums[:] = barriers.shares(entered, self._number)
        self.sight, self._activity, self._sweeps = sight, activity, sweeps
        self._request = self._processes.Iallreduce(MPI.IN_PLACE, self._sums)

    def test(self) -> bool:
        """Return whether the open round has ended."""
        if not self._request.Test():
            return False
        last = self._last = _Tally(*self._tally.tolist())
        moves = last.changed or last.on_the_way or (last.elsewhere and last.on_other_ways)
        self._quiet = 0 if moves or barriers.any_has_all(self._barrier_sums) else self._quiet + 1
        return True

    def Test(self) -> bool:
        """Act as the request of a barrier for a process that has left."""
        with self.guard:
            self.has_left = True
            if self.is_open:
                self.test()
            elif self.left < self._processes.size:
                self.join(None, [self._team])
            return self.left == self._processes.size

    def raise_alarm(self) -> None:
        """Ask the other processes for their reports, as the job is about to end."""
        for process in range(self._processes.size):
            if process != self._processes.rank:
                self._processes.Isend(b"", process).Free()

    def alarm(self) -> int | None:
        """Return a process that has raised the alarm, if any has."""
        status = MPI.Status()
        return status.source if self._processes.Iprobe(status=status) else None
