"""Tells a deadlock from a slow sibling, and names its cause. It runs in Python.

Each long wait checks in regularly. Waits are stuck for good if no other thread can act on their
teams, and if each of them kept finding that it cannot go on while no message moved.
"""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import numba
from mpi4py import MPI

from numba_ep import errors
from numba_ep.jit.callbacks import callback
from numba_ep.state.endpoints import Endpoint, Team, endpoints_of
from numba_ep.supervision import census, reports
from numba_ep.supervision.crews import Crew
from numba_ep.supervision.failure import STUCK, fail_team
from numba_ep.supervision.rounds import Rounds

#: How often a wait checks in, and how often a team is looked at.
REVIEW_SECONDS = 0.1
_STALE_SECONDS = 0.5
_CHECKS_NEEDED = 3
_DEADLOCK = "deadlock, as no endpoint can go on"


@dataclass
class Run:
    """One call of `Team.run`."""

    #: The indices of the endpoints that have not returned.
    live: set[int]
    #: The threads from before it, which have no endpoint of it.
    elders: list[threading.Thread] = field(default_factory=threading.enumerate)
    #: The thread that called it, once that only waits.
    caller: int = 0


class _Loop(NamedTuple):
    address: int
    launcher: int
    threads: int
    iterations: int
    chunks: int
    started: int
    finished: int


class _Wait(NamedTuple):
    team: Team
    endpoint: int
    #: When it last made progress, which identifies it.
    since: int
    loop: _Loop | None
    task: int


class _CheckIn(NamedTuple):
    wait: _Wait
    number: int
    moment: float


@dataclass
class _Watch:
    """What is known of one team."""

    rounds: Rounds | None
    #: The daemon threads from before it, which have no endpoint while a loop is over all.
    elders: list[threading.Thread]
    reviewed_at: float = 0.0
    #: The waits and the activity that have stayed the same, and the check-ins when they began to.
    sight: object = None
    checks: dict[int, int] = field(default_factory=dict)
    verdict: str = ""


#: The teams that are in `run`.
RUNNING: dict[Team, Run] = {}
_watches: dict[Team, _Watch] = {}
_check_ins: dict[int, _CheckIn] = {}
#: Held to look at teams, so that none is freed meanwhile.
_guard = threading.Lock()


def watch(team: Team, rounds: Rounds | None) -> None:
    """Begin to watch a new team. It has `rounds` if its waits may talk to other processes."""
    usable = MPI.Query_thread() == MPI.THREAD_MULTIPLE
    daemons = [thread for thread in threading.enumerate() if thread.daemon]
    _watches[team] = _Watch(rounds if usable else None, daemons)


def forget(team: Team) -> None:
    """Drop what is known of a team that has stopped."""
    with _guard:
        del _watches[team]
        for thread, check_in in _check_ins.copy().items():
            if check_in.wait.team == team:
                _check_ins.pop(thread, None)


def _current_waits() -> dict[int, _Wait]:
    oldest = time.monotonic() - _STALE_SECONDS
    return {thread: each.wait for thread, each in _check_ins.copy().items() if each.moment > oldest}


def _free_endpoints(team: Team, waits: dict[int, _Wait]) -> set[int]:
    return set(range(team.count)) - {wait.endpoint for wait in waits.values() if wait.team == team}


def _loop_of(team: Team, waits: dict[int, _Wait]) -> _Loop | None:
    return next((wait.loop for wait in waits.values() if wait.team == team and wait.loop), None)


def _outsiders(team: Team, waits: dict[int, _Wait]) -> set[int | None]:
    """Return the threads that cannot be driving a team's free endpoints."""
    run, loop = RUNNING.get(team), _loop_of(team, waits)
    is_covered = loop and loop.iterations >= team.count
    threads = run.elders if run else _watches[team].elders if is_covered else []
    return {thread.ident for thread in threads if thread.is_alive()}


def _nobody_can_help(teams: set[Team], waits: dict[int, _Wait]) -> bool:
    """Tell whether no thread is left that could act for these teams' free endpoints."""
    loops = [wait.loop for wait in waits.values() if wait.loop]
    if any(loop.started - loop.finished != loops.count(loop) for loop in loops):
        return False
    threads = census.take()
    callers = {run.caller for run in RUNNING.copy().values()}
    busy = threads.busy - waits.keys() - {loop.launcher for loop in loops} - callers
    outsiders = set.intersection(*(_outsiders(team, waits) for team in teams))
    if busy - outsiders or (busy and threads.parked - outsiders):
        return False
    is_covered = all(team in RUNNING or _loop_of(team, waits) for team in teams)
    if is_covered and all(loop.started == loop.chunks for loop in loops):
        return True
    return census.native_threads_sleep({wait.task for wait in waits.values()})


def _circle(team: Team) -> dict[int, _Wait]:
    """Return the waits that only each other could end, if they include this team's."""
    waits = _current_waits()
    if not _free_endpoints(team, waits):
        return {thread: wait for thread, wait in waits.items() if wait.team == team}
    teams = {wait.team for wait in waits.values()}
    if team not in teams or any(other.processes > 1 for other in teams - {team}):
        return {}
    open_teams = {other for other in teams if _free_endpoints(other, waits)}
    return waits if _nobody_can_help(open_teams, waits) else {}


def _stuck_waits(team: Team) -> dict[int, _Wait]:
    """Return the team's circle, once all of its waits have looked again and found nothing."""
    known, waits = _watches[team], _circle(team)
    teams = {wait.team for wait in waits.values()}
    endpoints = [endpoint for each in teams for endpoint in endpoints_of(each)]
    sight = waits, sum(endpoint.activity for endpoint in endpoints)
    checks = {thread: _check_ins[thread].number for thread in waits}
    if sight != known.sight:
        known.sight, known.checks = sight, checks
    is_served = any(endpoint.lock.value for endpoint in endpoints)  # which may take long
    looked = all(checks[thread] >= known.checks[thread] + _CHECKS_NEEDED for thread in waits)
    return waits if looked and not is_served else {}


def _starvation(team: Team, waits: dict[int, _Wait]) -> str | None:
    """Say why some of a team's endpoints have no thread, if that is so."""
    free, loop = _free_endpoints(team, waits), _loop_of(team, waits)
    if not free or team in RUNNING:
        return None
    if loop is None:
        return (
            f"no thread runs {len(free)} of the {team.count} endpoints of this process. Either "
            "one thread makes blocking calls for several endpoints, or a prange loop is serial: "
            "it needs parallel=True, and a body with no assert, raise, try, break or return (move "
            "those into a function that it calls). Give each endpoint a thread, as team.run does, "
            "or use nonblocking calls"
        )
    problem = f"the prange loop does not run its {team.count} endpoints side by side, as"
    if loop.iterations < team.count:
        return f"{problem} it has {loop.iterations} iterations. Loop over prange(len(team))"
    if loop.threads < team.count:
        return (
            f"{problem} it has too few threads ({loop.threads}). Raise NUMBA_NUM_THREADS and "
            f"numba.set_num_threads to {team.count}, make fewer endpoints, or use team.run"
        )
    if loop.started < loop.chunks:
        return (
            f"{problem} the {numba.threading_layer()} threading layer gave it too few threads "
            f"({loop.started - loop.finished}). Do not nest it in another parallel loop, set "
            "NUMBA_THREADING_LAYER=omp without OMP_THREAD_LIMIT or OMP_DYNAMIC, or use team.run"
        )
    return None


def _describe(team: Team, free: set[int], otherwise: str) -> list[str]:
    run = RUNNING.get(team)
    states = {
        index: "has returned" if run and index not in run.live else otherwise for index in free
    }
    return [reports.describe(each, states.get(each.index)) for each in endpoints_of(team)]


def _condemn(teams: list[Team], lines: list[str]) -> None:
    for team in teams:
        _watches[team].verdict = "\n  ".join(lines)
        fail_team(team, STUCK)


def _condemn_stuck(team: Team, waits: dict[int, _Wait], cause: str) -> None:
    teams = list(dict.fromkeys([team, *(wait.team for wait in waits.values())]))
    lines = [next(filter(None, (_starvation(each, waits) for each in teams)), cause)]
    for number, each in enumerate(teams, 1):
        lines += [f"in team {number} of {len(teams)}:"] if len(teams) > 1 else []
        lines += _describe(each, _free_endpoints(each, waits), "is in no call of this team")
    _condemn(teams, lines)


def _condemn_late(team: Team, cause: str) -> None:
    free = {each.index for each in endpoints_of(team) if not reports.is_waiting(each)}
    _condemn([team], [cause, *_describe(team, free, "is not blocked")])


def _review_with_others(team: Team, rounds: Rounds) -> None:
    waits = _stuck_waits(team)
    if (process := rounds.alarm()) is not None:
        _condemn_late(team, f"blocked while process {process} gave up waiting")
    elif rounds.is_open:
        if rounds.test():
            _watches[team].sight = None  # what was on its way has arrived only now
    elif waits and rounds.is_hopeless:
        rounds.raise_alarm()
        cause = (
            f"deadlock, as {rounds.left} of the {team.processes} processes left the team, "
            "by Free or by exiting, and no endpoint of the others can go on"
        )
        _condemn_stuck(team, waits, cause if rounds.left else _DEADLOCK)
    elif waits:
        rounds.join(frozenset(waits.items()), is_starved=bool(_starvation(team, waits)))


def _review(team: Team, is_late: bool) -> None:
    rounds = _watches[team].rounds
    if is_late:
        _condemn_late(team, f"blocked for over the timeout of {team.timeout / 1e9:g} s")
        if rounds:
            rounds.raise_alarm()
    elif rounds:
        with rounds.guard:
            _review_with_others(team, rounds)
    elif team.processes == 1 and (waits := _stuck_waits(team)):
        _condemn_stuck(team, waits, _DEADLOCK)


@callback
def check_in(address: int, crew_address: int, since: int, is_late: int) -> int:
    """Note that a wait cannot go on, and end its team if it never will or is past the timeout.

    `since` is 0 for a wait that something outside the team can end.
    """
    endpoint, crew, thread = Endpoint(address), Crew(crew_address), threading.get_ident()
    team, moment, loop = endpoint.team, time.monotonic(), None
    if crew and crew.chunks:
        sizes = crew.threads, crew.iterations, crew.chunks
        loop = _Loop(crew.address, crew.launcher, *sizes, crew.started.value, crew.finished.value)
    if since:
        wait = _Wait(team, endpoint.index, since, loop, threading.get_native_id())
        last = _check_ins.get(thread)
        _check_ins[thread] = _CheckIn(wait, last.number + 1 if last else 0, moment)
    known = _watches[team]
    if is_late or moment - known.reviewed_at > REVIEW_SECONDS:
        known.reviewed_at = moment
        with _guard:
            if not team.failed.value:
                _review(team, bool(is_late))
    return 0


@callback
def raise_verdict(address: int, call: int, rank: int) -> int:
    """Raise `DeadlockError` for a wait of a team that has been found stuck."""
    where = f"{errors.call_name(call)} on rank {rank}"
    raise errors.DeadlockError(MPI.ERR_OTHER, f"{where}: {_watches[Team(address)].verdict}")
