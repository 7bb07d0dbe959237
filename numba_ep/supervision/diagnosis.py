"""Decides what a standstill means, and ends the teams that are proven stuck. It runs in Python.

One of the waiting threads calls `review` now and then. Where a thread or a signal handler exists
that might yet end the waits, the report is printed once, and they go on.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from dataclasses import dataclass

from mpi4py import MPI

from numba_ep import errors
from numba_ep.jit.callbacks import callback
from numba_ep.state.endpoints import Team
from numba_ep.supervision import reports
from numba_ep.supervision.failure import STUCK, fail_team
from numba_ep.supervision.rounds import Rounds
from numba_ep.supervision.standstill import Standstill
from numba_ep.supervision.waits import Survey

#: How long a standstill that is no proof lasts before it is printed.
_SUSPICION_SECONDS = 2.0
_MOST_HELPERS_NAMED = 3
_DEADLOCK = "deadlock, as no endpoint can go on"


@dataclass
class _Watch:
    """What is known of one team."""

    rounds: Rounds | None
    verdict: str = ""
    is_suspected: bool = False


_watches: dict[Team, _Watch] = {}
_standstill = Standstill()
#: Held to look at teams, so that none is freed meanwhile. A finalizer may need it again.
_guard = threading.RLock()


def _renew_guard() -> None:
    """A child of `fork` lacks the thread that may have held it."""
    global _guard
    _guard = threading.RLock()


os.register_at_fork(after_in_child=_renew_guard)


def watch(team: Team, rounds: Rounds | None) -> None:
    """Begin to watch a new team. It has `rounds` if it has several processes."""
    usable = MPI.Query_thread() == MPI.THREAD_MULTIPLE  # as any thread may be the one to review
    with _guard:
        _watches[team] = _Watch(rounds if usable else None)


def forget(team: Team) -> None:
    """Drop what is known of a team that has stopped."""
    with _guard:
        del _watches[team]


def _condemn(teams: list[Team], verdict: str) -> None:
    for team in teams:
        _watches[team].verdict = verdict
        fail_team(team, STUCK)


def _condemn_late(team: Team, cause: str) -> None:
    _condemn([team], reports.of_late_team(cause, team, Survey()))


def cause_of(team: Team) -> str:
    """Return the first line of the verdict on a team, which is empty if there is none."""
    return _watches[team].verdict.partition("\n")[0]


def adopt_verdict(team: Team, cause: str) -> None:
    """End a team that another of its processes has found stuck."""
    with _guard:
        if not team.failed.value:
            _condemn_late(team, cause)


def _suspect() -> None:
    """Print the report of a standstill that may yet end, once for a team."""
    teams, helpers = _standstill.teams, _standstill.helpers
    is_early = time.monotonic() - _standstill.since < _SUSPICION_SECONDS
    if is_early or all(_watches[team].is_suspected for team in teams):
        return
    for team in teams:
        _watches[team].is_suspected = True
    named = [*helpers[:_MOST_HELPERS_NAMED], *["others"] * (len(helpers) > _MOST_HELPERS_NAMED)]
    helper = " or ".join(named) or "a thread or a signal handler of another process"
    report = reports.of_standstill("no endpoint can go on", teams, _standstill.survey)
    doubt = f"this is a deadlock unless {helper} makes a call, so the wait goes on"
    sys.stderr.write(f"numba_ep: {doubt}: {report}\n")
    sys.stderr.flush()


def _conclude(is_proven: bool, cause: str = _DEADLOCK) -> None:
    if is_proven:
        teams = _standstill.teams
        _condemn(teams, reports.of_standstill(cause, teams, _standstill.survey))
    else:
        _suspect()


def _listen(team: Team, rounds: Rounds) -> None:
    """Take in what the other processes of a team have to say."""
    if (process := rounds.alarm()) is not None:
        _condemn_late(team, f"blocked while process {process} gave up waiting")
    elif rounds.is_open and rounds.test():
        _standstill.look_again()  # what was on its way has arrived only now


def _confer(team: Team, rounds: Rounds, spanning: dict[Team, Rounds]) -> None:
    """Act on a standstill with a team's other processes, if no further ones could end it."""
    within = [each for each, other in spanning.items() if each == team or rounds.includes(other)]
    waited_in = {each for each in _standstill.teams if each.processes > 1}
    if not waited_in <= set(within):
        return
    if rounds.is_still and rounds.sight == _standstill.sight:
        cause = (
            f"deadlock, as {rounds.left} of the {team.processes} processes left the team, "
            "by Free or by exiting, and no endpoint of the others can go on"
        )
        _conclude(rounds.is_hopeless, cause if rounds.left else _DEADLOCK)
        if rounds.is_hopeless:
            return
    rounds.join(_standstill.sight, within, bool(_standstill.helpers), waited_in != {team})


def _review(own: Team) -> None:
    live = {team: known for team, known in _watches.items() if not team.failed.value}
    spanning = {team: each.rounds for team, each in live.items() if each.rounds}
    spanning = {team: rounds for team, rounds in spanning.items() if not rounds.has_left}
    for team, rounds in spanning.items():
        with rounds.guard:
            if not rounds.has_left:
                _listen(team, rounds)
    is_others_turn = own in spanning and all(rounds.is_open for rounds in spanning.values())
    if is_others_turn or not _standstill.observe(live):
        return
    if all(team.processes == 1 for team in _standstill.teams):
        _conclude(not _standstill.helpers)
        return
    for team, rounds in spanning.items():
        with rounds.guard:
            if not (rounds.has_left or rounds.is_open or own.failed.value):
                _confer(team, rounds, spanning)


@callback
def review(address: int) -> int:
    """Look at all long waits of the process, from one of them, which is in the team given."""
    with _guard:
        _review(Team(address))
    return 0


@callback
def give_up(address: int) -> int:
    """End a team one of whose waits is past the timeout."""
    team = Team(address)
    with _guard:
        if not team.failed.value:
            _condemn_late(team, f"blocked for over the timeout of {team.timeout / 1e9:g} s")
            if rounds := _watches[team].rounds:
                rounds.raise_alarm()
    return 0


@callback
def raise_verdict(address: int, call: int, rank: int) -> int:
    """Raise `DeadlockError` for a wait of a team that has been found stuck."""
    where = f"{errors.call_name(call)} on rank {rank}"
    raise errors.DeadlockError(MPI.ERR_OTHER, f"{where}: {_watches[Team(address)].verdict}")
