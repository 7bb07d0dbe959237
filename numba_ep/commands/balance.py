"""How evenly the ranks of a timeline share their own work, phase by phase.

A rank's own work is the time in which it neither is in a call nor compiles. Each round of a phase
lasts as long as its slowest rank, so it costs that rank's work less the mean, whoever is slowest.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numba_ep.commands.traces import Lane, Slice, Trace, covered


class Balance(NamedTuple):
    """One phase of one team, over all its rounds. Times are seconds."""

    name: str
    rounds: int
    mean_work: float
    #: The work of each round's slowest rank, added up.
    slowest_work: float
    #: The rank that was slowest for the longest.
    slowest: Lane

    @property
    def cost(self) -> float:
        """The time that even shares would save."""
        return self.slowest_work - self.mean_work


def _work(lane: Lane, spans: list[Slice]) -> np.ndarray:
    return np.array([span.duration for span in spans]) - covered(lane.calls + lane.compiling, spans)


def _balance(name: str, lanes: list[Lane], spans: list[list[Slice]]) -> Balance:
    work = np.array([*itertools.zip_longest(*map(_work, lanes, spans), fillvalue=0.0)])
    excess = work.max(axis=1) - work.mean(axis=1)
    slowest = np.bincount(work.argmax(axis=1), excess).argmax()
    return Balance(name, len(work), work.mean(axis=1).sum(), work.max(axis=1).sum(), lanes[slowest])


def _teams(trace: Trace) -> Iterator[list[Lane]]:
    teams = collections.defaultdict(list)
    for lane in trace.lanes:
        teams[lane.team].append(lane)
    return (lanes for lanes in teams.values() if len(lanes) > 1)


def of_phases(trace: Trace) -> Iterator[Balance]:
    """Yield the balance of each phase. A rank that leaves a phase out has no work in it."""
    for lanes in _teams(trace):
        rounds: dict[str, list[list[Slice]]] = {}
        for index, lane in enumerate(lanes):
            for span in lane.phases:
                rounds.setdefault(span.name, [[] for _ in lanes])[index].append(span)
        yield from (_balance(name, lanes, spans) for name, spans in rounds.items())


def of_teams(trace: Trace) -> Iterator[Balance]:
    """Yield the balance of each team's whole run, from its first slice to each rank's last."""
    for lanes in _teams(trace):
        slices = [lane.calls + lane.compiling for lane in lanes]
        if any(slices):
            start = min(each.start for each in itertools.chain(*slices))
            ends = [max((each.end for each in own), default=start) for own in slices]
            whole = [[Slice(start, end - start, "", {})] for end in ends]
            yield _balance("the whole run", lanes, whole)
