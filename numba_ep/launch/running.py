"""`run`: one thread for each endpoint, and the first exception for the caller."""

from __future__ import annotations

import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors
from numba_ep.launch.ending import end_job, original
from numba_ep.launch.threads import RankThread, Threads
from numba_ep.state.endpoints import Team
from numba_ep.supervision.crews import Crew, Shift, set_shift
from numba_ep.supervision.failure import CALLER, fail_team
from numba_ep.supervision.standstill import RUNNING, Run

#: How long Ctrl-C waits for endpoints that compute, before it leaves them behind.
_PATIENCE_SECONDS = 0.3
#: How long an exception is kept quiet while endpoints that make no call hold up its caller.
_SILENCE_SECONDS = 5.0
_END = -1


def note_rank(error: BaseException, rank: int) -> None:
    """Have an exception's traceback show which endpoint raised it."""
    note = f"numba_ep: raised on the endpoint of rank {rank}"
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


class _Running:
    """One call of `run`. Its threads keep it alive, also those that Ctrl-C leaves behind."""

    def __init__(self, runner: Runner, work: Callable[[int], Any]) -> None:
        self.team, self.shifts, self.crew = runner.team, runner.shifts, runner.crew
        self.work, count = work, len(runner.shifts)
        self.run = Run(set(range(count)), runner.threads.idents)
        self.legacy: Any = None
        self.results: list[Any] = [None] * count
        self.failures: list[BaseException] = []
        #: An entry for each endpoint that has not begun, and for the end. Whoever pops one has it.
        self._duties = dict.fromkeys((*range(count), _END), True)
        #: What the caller is asked to do, and at last None.
        self.requests: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def fail(self, error: BaseException, rank: int) -> None:
        self.failures.append(error)
        if self.team.processes > 1:
            end_job(error)
        self.crew.failed.value = self.crew.failed.value or rank + 1
        fail_team(self.team, rank)

    def leave(self, index: int) -> None:
        self.run.live.discard(index)
        self.crew.finished.value = len(self.shifts) - len(self.run.live)  # whose cores are spare
        if not self.run.live and self._duties.pop(_END, False):
            del RUNNING[self.team], self.work
            self.requests.put(None)

    def endpoint(self, thread: RankThread) -> None:
        index = thread.index
        if not self._duties.pop(index, False):
            return
        try:
            set_shift(self.shifts[index])
            self.results[index] = thread.call(self.legacy, self.work)
        except BaseException as error:
            note_rank(error, self.team.endpoints[index].id)
            self.fail(error, self.team.endpoints[index].id)
        finally:
            self.leave(index)

    def _serve(self, seconds: float) -> bool:
        """Wait so long for a request, and return whether the run is over."""
        try:
            request = self.requests.get(True, seconds)
        except queue.Empty:
            return False
        if request:
            request()
        return not request

    def _heed_timeout(self) -> None:
        """A rank that is blocked inside the MPI library cannot notice the timeout itself."""
        since, timeout = self.team.flushing_since.value, self.team.timeout
        if since and time.monotonic_ns() - since > timeout:
            text = (
                f"blocked for over the timeout of {timeout / 1e9:g} s: a rank of process "
                f"{self.team.process} waits in the MPI library to complete its accesses to a window"
            )
            self.fail(errors.DeadlockError(MPI.ERR_OTHER, text), CALLER)

    def wait(self) -> None:
        self.run.caller = threading.get_ident()
        while not self.failures:
            if self._serve(0.1):  # a signal that another thread caught wakes nobody
                return
            self._heed_timeout()
        speak_at = time.monotonic() + _SILENCE_SECONDS
        while not self._serve(0.1):
            if time.monotonic() > speak_at:
                speak_at = float("inf")
                trace = "".join(traceback.format_exception(original(self.failures)))
                late = sorted(self.run.live.copy())
                sys.stderr.write(f"{trace}numba_ep: run still waits for its endpoints {late}\n")

    def abandon(self, error: BaseException) -> None:
        """After an exception of the caller's, begin no endpoint, and give the others a moment."""
        self.fail(error, CALLER)
        for index in range(len(self.shifts)):
            if self._duties.pop(index, False):
                self.leave(index)
        if self.run.live:
            self._serve(_PATIENCE_SECONDS)


class Runner:
    """Runs functions on a team's endpoints in this process."""

    def __init__(self, team: Team) -> None:
        self.team, self.threads = team, Threads(team)
        self._memory = np.zeros(Crew.SIZE + team.count * Shift.SIZE, np.uint8)
        self.crew = Crew(self._memory.ctypes.data)
        self.shifts = [Shift(self.crew.address + Crew.SIZE)[index] for index in range(team.count)]
        for shift in self.shifts:
            shift.crew = self.crew
        self._blank = memoryview(self._memory)[: Crew.SIZE], bytes(Crew.SIZE)

    def ask_caller(self, request: Callable[[], None]) -> None:
        """From a rank, have the thread that called `run` do something."""
        self._requests.put(request)

    def run(self, work: Callable[[int], Any]) -> list[Any]:
        """Return `work(index)` for each local endpoint, or raise the first exception."""
        if not self.shifts:
            return []
        running, threads = _Running(self, work), self.threads
        if RUNNING.setdefault(self.team, running.run) is not running.run:
            raise errors.Exception(
                MPI.ERR_OTHER, "Team.run: the team's endpoints are running already"
            )
        try:
            self._requests = running.requests
            crew, zeros = self._blank
            crew[:] = zeros
            threads.start()
            running.legacy = threads.legacy()
            for thread in threads.all:
                thread.jobs.put(running.endpoint)
            running.wait()
        except BaseException as error:
            running.abandon(error)
            raise
        threads.hand_back()
        if running.failures:
            raise original(running.failures)
        results, running.results = running.results, []  # a thread may not have let go of it yet
        return results
