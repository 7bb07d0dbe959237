"""`run`: one thread for each endpoint, and the first exception for the caller."""

from __future__ import annotations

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
from numba_ep.state.endpoints import Team
from numba_ep.supervision import diagnosis
from numba_ep.supervision.crews import Crew, Shift, set_shift
from numba_ep.supervision.failure import CALLER, fail_team

#: How long Ctrl-C waits for endpoints that compute, before it leaves them behind.
_PATIENCE_SECONDS = 0.3
#: How long an exception is kept quiet while endpoints that make no call hold up its caller.
_SILENCE_SECONDS = 5.0


def note_rank(error: BaseException, rank: int) -> None:
    """Have an exception's traceback show which endpoint raised it."""
    note = f"numba_ep: raised on the endpoint of rank {rank}"
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


class _Running:
    """One call of `run`. Its threads keep it alive, also those that Ctrl-C leaves behind."""

    def __init__(self, team: Team, work: Callable[[int], Any]) -> None:
        self.team, self.work = team, work
        self.run = diagnosis.Run(set(range(team.count)))
        self.results: list[Any] = [None] * team.count
        self.failures: list[BaseException] = []
        self.over = threading.Event()
        self._memory = np.zeros(Crew.SIZE + team.count * Shift.SIZE, np.uint8)
        self._crew = Crew(self._memory.ctypes.data)

    def fail(self, error: BaseException, rank: int) -> None:
        self.failures.append(error)
        if self.team.processes > 1:
            end_job(error)
        self._crew.failed.value = self._crew.failed.value or rank + 1
        fail_team(self.team, rank)

    def leave(self, index: int) -> None:
        self.run.live.discard(index)
        if not self.run.live and not self.over.is_set():
            if diagnosis.RUNNING.get(self.team) is self.run:
                diagnosis.RUNNING.pop(self.team, None)
            self.over.set()

    def endpoint(self, index: int) -> None:
        shift = Shift(self._crew.address + Crew.SIZE)[index]
        shift.crew = self._crew
        try:
            set_shift(shift)
            self.results[index] = self.work(index)
        except BaseException as error:
            note_rank(error, self.team.endpoints[index].id)
            self.fail(error, self.team.endpoints[index].id)
        finally:
            set_shift(Shift(0))
            self.leave(index)

    def wait(self) -> None:
        self.run.caller = threading.get_ident()
        while not self.failures:
            if self.over.wait(0.1):  # a signal that another thread caught wakes nobody
                return
        speak_at = time.monotonic() + _SILENCE_SECONDS
        while not self.over.wait(0.1):
            if time.monotonic() > speak_at:
                speak_at = float("inf")
                trace = "".join(traceback.format_exception(original(self.failures)))
                late = sorted(self.run.live.copy())
                sys.stderr.write(f"{trace}numba_ep: run still waits for its endpoints {late}\n")


def run_endpoints(team: Team, work: Callable[[int], Any]) -> list[Any]:
    """Return `work(index)` for each local endpoint, or raise the first exception."""
    running = _Running(team, work)
    threads = [
        threading.Thread(target=running.endpoint, args=(i,), name=f"endpoint {i}", daemon=True)
        for i in range(team.count)
    ]
    if diagnosis.RUNNING.setdefault(team, running.run) is not running.run:
        raise errors.Exception(MPI.ERR_OTHER, "Team.run: the team's endpoints are running already")
    try:
        running.leave(-1)
        for thread in threads:
            thread.start()
        running.wait()
    except BaseException as error:
        running.fail(error, CALLER)
        for index, thread in enumerate(threads):
            if thread.ident is None:
                running.leave(index)
        running.over.wait(_PATIENCE_SECONDS)
        raise
    for thread in threads:
        thread.join()
    if running.failures:
        raise original(running.failures)
    return running.results
