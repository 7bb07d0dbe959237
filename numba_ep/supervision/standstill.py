"""Proves that the threads of this process wait, and that nothing here moves on their behalf.

A survey is no snapshot, as the threads run while it is taken. But if two surveys find the same
waits, all were waiting at every moment in between. If each has then looked again in vain, and no
sweep has moved a message, then only something from outside can end any of them.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass

from numba_ep.state.endpoints import PROCESS, Team
from numba_ep.supervision.threads import possible_helpers
from numba_ep.supervision.waits import (
    BUSY,
    PROGRESS_LAPS,
    Survey,
    activity_of,
    count_callers,
    rouse,
)

#: The first look or sweep to be counted may have begun too early. The third is for good measure.
_LOOKS_NEEDED = 3
#: In place of a thread: the sweeps of the process, and the laps of its progress thread.
_SWEEPS, _LAPS = 0, 1


@dataclass
class Run:
    """One call of `Team.run`."""

    #: The indices of the endpoints that have not returned.
    live: set[int]
    #: The identity of each endpoint's thread.
    threads: list[int]
    #: The thread that called it, once that only waits.
    caller: int = 0


#: The teams that are in `run`.
RUNNING: dict[Team, Run] = {}


def _blocked_threads(survey: Survey) -> set[int] | None:
    """Return the threads that wait, or wait for those. None if a crew has any other."""
    blocked = set(survey.waits)
    on_duty = {each.thread for each in survey.sightings if each.on_duty}
    for wait in survey.waits.values():
        if not wait.since or wait.loop.is_starting:
            return None
        blocked |= {wait.loop.launcher, wait.loop.first_launcher} - on_duty  # it may run a chunk
    for run in RUNNING.copy().values():
        if live := run.live.copy():
            if len(run.threads) <= max(live):
                return None
            blocked.add(run.caller)
            on_duty.update(run.threads[index] for index in live)
    return blocked if on_duty <= blocked else None


class Standstill:
    """The evidence, which grows with each `observe` that finds the same."""

    def __init__(self) -> None:
        self.survey: Survey
        #: The teams that have waits.
        self.teams: list[Team] = []
        #: The threads and signal handlers that might yet make a call.
        self.helpers: list[str] = []
        #: What has stayed the same, and since when.
        self.sight: object = None
        self.since = 0.0
        #: The counts of each thread's looks, the sweeps and the laps, when they began to matter.
        self._counts: dict[int, int] = {}

    def look_again(self) -> None:
        """Count only the looks from now on."""
        self._counts = {}

    def observe(self, watched: Collection[Team]) -> bool:
        """Return whether the standstill is proven. No team in `watched` may be freed meanwhile."""
        if any(count_callers(True) < len(run.live) for run in RUNNING.copy().values()):
            return False
        survey = Survey()
        teams = list(dict.fromkeys(wait.team for wait in survey.waits.values()))
        blocked = _blocked_threads(survey)
        if not blocked or any(team not in watched or team.failed.value for team in teams):
            return False
        helpers = possible_helpers(survey, blocked)
        counts = {thread: wait.looks.value for thread, wait in survey.waits.items()}
        counts[_SWEEPS] = PROCESS.sweeps.value
        if laps := PROGRESS_LAPS.value:
            counts[_LAPS] = laps
        activity = [activity_of(team) for team in teams]
        if BUSY in activity:
            return False
        self.survey, self.teams, self.helpers = survey, teams, helpers
        waits = frozenset((thread, wait.since) for thread, wait in survey.waits.items())
        sight = waits, frozenset(blocked), sum(activity), bool(helpers), bool(laps)
        if sight != self.sight:
            self.sight, self.since, self._counts = sight, time.monotonic(), {}
            return False
        self._counts = self._counts or counts
        if all(counts[key] >= self._counts[key] + _LOOKS_NEEDED for key in counts):
            return True
        for team in teams:
            rouse(team)
        return False
