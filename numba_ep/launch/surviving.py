"""Under pytest, the failure of a team of several processes fails a test, and the job goes on.

Each process tells the others, whose calls then raise `EndpointFailed` or `DeadlockError`. Such a
team cannot be freed, as that is collective and its transfers may be half done. So it is kept.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from mpi4py import MPI

from numba_ep.state.endpoints import Team
from numba_ep.supervision import diagnosis
from numba_ep.supervision.failure import ELSEWHERE, fail_team
from numba_ep.supervision.threads import OwnThread

_LOOK_EVERY_SECONDS = 0.05
#: Open MPI's `Create_group` sends with its caller's tag, so this is none of those.
_TAG = 32765
#: The failed teams, and their exceptions, whose frames hold buffers that the library may yet use.
KEPT: list[object] = []


def pytest_session() -> Any:
    """Return the configuration of the pytest session that this process runs, or None."""
    return getattr(sys.modules.get("pytest_numba_ep"), "running", None)


def is_wanted() -> bool:
    """Tell whether failures are to be survived."""
    return pytest_session() is not None and MPI.Query_thread() == MPI.THREAD_MULTIPLE


class Relay(OwnThread):
    """Carries the failure of one team between its processes."""

    def __init__(self, team: Team, processes: MPI.Intracomm) -> None:
        super().__init__(name="numba_ep relay", daemon=True)
        self._team, self._processes, self._ending = team, processes, threading.Event()
        self.start()

    def run(self) -> None:
        processes = self._processes
        while not self._team.failed.value and not self._ending.wait(_LOOK_EVERY_SECONDS):
            if message := processes.improbe(tag=_TAG):
                if cause := message.recv():
                    diagnosis.adopt_verdict(self._team, cause)
                fail_team(self._team, ELSEWHERE)
                return
        for process in range(processes.size if self._team.failed.value else 0):
            if process != processes.rank:
                KEPT.append(processes.isend(diagnosis.cause_of(self._team), process, _TAG))

    def finish(self) -> None:
        """Pass on a failure that has not been told yet, and end."""
        self._ending.set()
        self.join()
