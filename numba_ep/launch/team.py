"""`Team`, and the functions that make one and find its endpoints."""

from __future__ import annotations

import atexit
import itertools
import sys
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, Self

from mpi4py import MPI
from numba.extending import overload

from numba_ep import errors
from numba_ep.buffers.datatypes import load_datatypes
from numba_ep.collectives.leaders import never_block_in_library
from numba_ep.communicators.lifetime import check_all_comms, drop_all_comms, make_first_comms
from numba_ep.engine import background, library
from numba_ep.engine.current import require_current, take_endpoint, team_length
from numba_ep.engine.teams import await_calls, close_team, expire_handles, stop_team
from numba_ep.interface.comm import Intracomm
from numba_ep.jit import sequences
from numba_ep.jit.callers import is_within_wait
from numba_ep.jit.handles import Handle, compile_methods, method, new_word_type, wrap
from numba_ep.jit.patches.all import Runners
from numba_ep.launch import checks, finalizing, loops, settings, surviving
from numba_ep.launch.ending import end_job
from numba_ep.launch.running import Runner
from numba_ep.launch.wiring import FREE, Wiring
from numba_ep.sharing import launching
from numba_ep.state.endpoints import Team as TeamRecord
from numba_ep.supervision import diagnosis
from numba_ep.supervision.failure import CALLER, ENDED, FREED, fail_team
from numba_ep.supervision.leftovers import describe_leftovers
from numba_ep.supervision.standstill import RUNNING
from numba_ep.tracing import spools, stand_ins
from numba_ep.windows.release import drop_all_windows, expire_windows

#: The teams that have not been freed, by handle, oldest first.
_wirings: dict[int, Wiring] = {}
_runners: dict[int, Runner] = {}
_relays: dict[int, surviving.Relay] = {}


class Team(Handle):
    """This process's endpoints, as a sequence of communicators. `create_endpoints` makes one."""

    __slots__ = ()

    @method
    def __len__(self) -> int:
        return team_length(self._word)

    @method
    def __getitem__(self, index: int) -> Intracomm:
        """Return an endpoint's communicator, which becomes this thread's `current()`."""
        return wrap(Intracomm, take_endpoint(self._word, index))

    def __iter__(self) -> Iterator[Intracomm]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        if self._word not in _runners:
            return "<Team, freed>"
        team = _runners[self._word].team
        first = team.endpoints[0].id if team.count else 0
        ranks = f", ranks {first} to {first + team.count - 1}" if team.count else ""
        return f"<Team of {team.size} ranks: {team.count} in this process{ranks}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._word in _wirings:
            _abandon_if(error, _wirings[self._word])
            self.Free()

    def run(self, fn: Callable[..., Any], *args: Any) -> list[Any]:
        """Call `fn(team[i], *args)` on one thread for each endpoint, and return the results."""
        if self._word not in _runners:
            len(self)  # refuses a team that has been freed
        return _runners[self._word].run(lambda index: fn(self[index], *args))

    def Free(self) -> None:
        """End the team, with all its communicators, requests and windows. It is collective."""
        len(self)  # refuses a team that has been freed
        wiring = _wirings[self._word]
        team = wiring.team
        failed = team.failed.value
        if is_within_wait(self._word):  # by a signal handler; the rest has to follow that wait
            fail_team(team, FREED)
            return
        if team in RUNNING and not failed:
            raise errors.Exception(MPI.ERR_OTHER, "Team.Free: the team's endpoints are running")
        if not failed:
            try:
                wiring.settle()
                if self._word in _relays:  # which has nobody left to tell
                    _relays[self._word].finish()
                check_all_comms(team)
            except BaseException as error:
                _abandon_if(error, wiring)
                if team.processes == 1 or self._word in _relays:
                    self.Free()
                raise
        background.withdraw(wiring)
        if relay := _relays.pop(self._word, None):
            relay.finish()
        is_stranded = failed and team.processes > 1 and not wiring.has_settled
        if is_stranded and not relay:  # the job is ending, and nobody else would take part
            end_job(errors.exception(ENDED, FREE, -1, failed - 1))
            return
        if team in RUNNING:  # Ctrl-C has left threads behind, which use it
            return
        _runners.pop(self._word).threads.stop()
        leftovers = None if failed else describe_leftovers(team)
        stop_team(team)
        _shut_out_calls(team)
        spools.close_tracks(team)
        diagnosis.forget(team)
        del _wirings[self._word]
        launching.forget_team(self._word)
        if is_stranded:
            surviving.KEPT.append(wiring)
            return
        drop_all_windows(team)
        drop_all_comms(team)
        close_team(team)
        wiring.close()
        if leftovers:
            checks.warn(leftovers)


def _shut_out_calls(team: TeamRecord) -> None:
    """Make all handles of a stopped team null, and wait for the calls that have found them."""
    for attempt in itertools.count():  # such a call may give out new ones
        found = expire_handles(team) + expire_windows(team)
        await_calls(team)
        if attempt and not found:
            return


def _abandon_if(error: BaseException | None, wiring: Wiring) -> None:
    """After an exception, the other processes cannot be counted on to free the team."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return
    if wiring.team.processes > 1:
        end_job(error)
    fail_team(wiring.team, CALLER)


@atexit.register
def _free_remaining() -> None:
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    for word, wiring in list(_wirings.items()):
        if not MPI.Is_finalized():
            if wiring.team in RUNNING:
                error = error or errors.Exception(MPI.ERR_OTHER, "Python exits during Team.run")
            wrap(Team, word).__exit__(None, error, None)
    for kept in surviving.KEPT:
        if isinstance(kept, Wiring) and not MPI.Is_finalized():
            kept.close_window()  # or the library's `Finalize` fails, over libfabric


Team.numba_type = new_word_type(
    "Team", (Team,), lambda team: team._word, Team._from_word, drops_gil=True,
    bases=(sequences.Iterable,),
)  # fmt: skip
Team.numba_type.item_type = Intracomm.numba_type
Team.numba_type.length, Team.numba_type.item = team_length, take_endpoint
compile_methods(Team.numba_type, Team)
Runners.team_type, Runners.communicating = Team.numba_type, loops.run_communicating
Runners.computing = launching.run_computing


def create_endpoints(
    count: int | None = None,
    parent: MPI.Intracomm | None = None,
    *,
    progress_thread: bool | None = None,
    timeout: float | None = None,
) -> Team:
    """Make this process's endpoints. It is collective over `parent`.

    Args:
        count: How many this process gets; by default its share of the cores that it may use.
        parent: One of mpi4py's intracommunicators; by default `MPI.COMM_WORLD`.
        progress_thread: Whether a background thread moves messages while the endpoints make no
            call. By default, a team of several processes has one that steps in after about 10 ms,
            or sooner while a window needs it. With `True`, any team has one that looks at least
            every 2 ms. With `False`, messages move only during calls. If it is not given,
            `NUMBA_EP_PROGRESS_THREAD` (0 or 1) decides.
        timeout: The seconds after which a blocked call raises `DeadlockError`, even if another
            rank is only slow. If it is not given, `NUMBA_EP_TIMEOUT` decides, and without that
            there is no limit. A deadlock that can be proven is reported in either case.
    """
    parent = MPI.COMM_WORLD if parent is None else getattr(parent, "_library", None) or parent
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise errors.Exception(MPI.ERR_OTHER, "create_endpoints: MPI is not running")
    if not isinstance(parent, MPI.Comm) or not parent or parent.is_inter:
        raise errors.BadType(
            MPI.ERR_COMM, f"create_endpoints: the parent is no mpi4py intracommunicator: {parent!r}"
        )
    load_datatypes()
    wishes: settings.Settings | Exception
    try:
        wishes = settings.read(count, progress_thread, timeout)
        if parent == MPI.COMM_WORLD:
            checks.check_launcher()
        checks.check_binding(wishes.endpoints)
        stand_ins.install()
        spools.join_job()
    except (errors.Exception, RuntimeWarning) as error:
        wishes = error  # which every process will raise
    wiring = Wiring(MPI.Intracomm(parent), wishes)
    _wirings[wiring.team.word], _runners[wiring.team.word] = wiring, Runner(wiring.team)
    launching.note_team(wiring.team.word, wiring.team.count, wiring.cores, wiring.share)
    finalizing.precede_library(_free_remaining)
    diagnosis.watch(wiring.team, wiring.rounds)
    if wiring.processes and surviving.is_wanted():
        _relays[wiring.team.word] = surviving.Relay(wiring.team, wiring.processes)
        never_block_in_library()
    make_first_comms(wiring.team)
    spools.open_tracks(wiring.team, parent)
    library.allow_pokes()
    wish = wiring.team.progress_thread
    if wish > 0 or (wish < 0 and wiring.team.processes > 1 and wiring.team.count):
        background.demand(wiring, is_lazy=wish < 0)
    return wrap(Team, wiring.team.word)


def run(
    fn: Callable[..., Any],
    *args: Any,
    endpoints: int | None = None,
    parent: MPI.Intracomm | None = None,
    **options: Any,
) -> list[Any]:
    """Make a team, call `fn(comm, *args)` on each of its endpoints, and free it.

    Returns:
        The results of this process's endpoints, in order.
    """
    with create_endpoints(endpoints, parent, **options) as team:
        return team.run(fn, *args)


def current() -> Intracomm:
    """Return the endpoint that `run` gave this thread, or that it last took with `team[i]`."""
    return wrap(Intracomm, require_current())


overload(current, strict=False)(lambda: current)
