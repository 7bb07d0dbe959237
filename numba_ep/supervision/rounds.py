"""How the processes of a team learn that all have left it, or that those who stay wait in vain.

A process joins a round when it has left the team or is stuck, so a round ends only once all are
one or the other. If several rounds in a row find that nothing has moved, nothing ever will.
"""

from __future__ import annotations

import threading
from collections.abc import Hashable

import numpy as np
from mpi4py import MPI

from numba_ep.state.endpoints import Team, endpoints_of

_QUIET_ROUNDS = 2


class Rounds:
    """One process's part, on a communicator of its own. Hold `guard` to use it."""

    def __init__(self, team: Team, processes: MPI.Intracomm) -> None:
        self._team, self._processes = team, processes
        self.guard = threading.Lock()
        self._request = MPI.REQUEST_NULL
        self._totals = np.zeros(4, np.int64)
        self._state: Hashable = None
        self._quiet = 0
        #: As of the last round: how many have left, and how many have endpoints with no thread.
        self.left = self.starved = 0

    @property
    def is_open(self) -> bool:
        """Whether this process has joined a round that has not ended."""
        return bool(self._request)

    @property
    def is_hopeless(self) -> bool:
        """Whether all are stuck for a reason that needs no timeout to be sure of."""
        return self._quiet >= _QUIET_ROUNDS and bool(self.left or self.starved)

    def join(self, waits: Hashable, *, has_left: bool = False, is_starved: bool = False) -> None:
        """Join the next round, with whatever identifies this process's waits."""
        endpoints = endpoints_of(self._team)
        state = waits, sum(endpoint.activity for endpoint in endpoints)
        in_library = self._team.pokes.value or any(each.watched_count for each in endpoints)
        on_the_way = sum(each.envelopes_sent - each.envelopes_received for each in endpoints)
        self._totals[:] = has_left, is_starved, bool(in_library or state != self._state), on_the_way
        self._state = state
        self._request = self._processes.Iallreduce(MPI.IN_PLACE, self._totals)

    def test(self) -> bool:
        """Return whether the open round has ended."""
        if not self._request.Test():
            return False
        self.left, self.starved, moved, on_the_way = self._totals.tolist()
        self._quiet = 0 if moved or on_the_way else self._quiet + 1
        return True

    def Test(self) -> bool:
        """Act as the request of a barrier for a process that has left."""
        with self.guard:
            if self.is_open:
                self.test()
            elif self.left < self._processes.size:
                self.join((), has_left=True)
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
