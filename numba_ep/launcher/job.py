"""One process of a launched job: it starts its ranks, and ends with their status."""

from __future__ import annotations

import atexit
import errno
import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.buffers.buffer import match_as_mpi4py
from numba_ep.communicators.lifetime import OUTPUTS
from numba_ep.interface.comm import Intracomm
from numba_ep.jit import thread_state
from numba_ep.jit.patches import shared_compilation
from numba_ep.launch import ending, identity
from numba_ep.launch.team import Team, _runners, create_endpoints
from numba_ep.launcher import facade, modules, output, pytests, settings
from numba_ep.launcher.choice import Choice
from numba_ep.launcher.program import Program, Script, show, status_of
from numba_ep.launcher.signals import Signals
from numba_ep.launcher.timers import later
from numba_ep.supervision.failure import STUCK, fail_team

#: How long the other ranks get to finish by themselves after one's uncaught exception.
_GRACE_SECONDS = 2.0
#: How long a process whose ranks only suffered from a failure leaves the abort to the culprit's.
_DEFERENCE_SECONDS = 1.5


class Job:
    """This process's part."""

    def __init__(self, script: Script, count: int | None, tags: bool) -> None:
        self._script, self._tags = script, tags
        self._team: Team = create_endpoints(count)
        self._runner = _runners[self._team._word]
        self._process = os.getpid()
        #: The ranks' statuses other than 0, and the exceptions that others' failures gave them.
        self._statuses: list[int] = []
        self._consequences: list[BaseException] = []
        self._has_crashed = self._is_over = False
        #: Held to end the team, which happens once.
        self._ending = threading.Lock()

    def run(self, private: Sequence[str], shared: Sequence[str]) -> int:
        """Run the program, and return the exit status."""
        if len(self._team) > 1:
            self._script = pytests.adapt(self._script)
        sys.argv[:] = self._script.argv
        sys.path[:1] = sys.path[:1] if sys.flags.safe_path else [self._script.folder]
        OUTPUTS.append(output.drain)
        match_as_mpi4py()
        facade.prepare()
        shared_compilation.key_caches(_rank_number)
        if len(self._team) == 1:
            return self._run_alone()
        shared_compilation.share()
        programs = self._team.run(self._new_program)
        settings.separate(modules.install(Choice(private, shared), programs))
        signals = Signals(self._runner, programs)
        atexit.register(modules.hand_to_interpreter)
        if not all(self._team.run(lambda comm: thread_state.unshare_directory())):
            os.chdir = os.fchdir = _refuse_chdir  # type: ignore[assignment]
        self._team.run(lambda comm: self._run_rank(programs[comm.local_rank], signals))
        return self._finish()

    def _new_program(self, comm: Intracomm) -> Program:
        rank = identity.here.rank
        assert rank
        rank.program = Program(rank, comm, self._tags)
        return rank.program

    def _run_alone(self) -> int:
        """Run the only rank on the main thread, where Python itself does what is due at exit."""
        comm = self._team[0]
        rank = identity.RANKS[comm._word] = identity.Rank(comm._word)
        identity.become(rank, rank.comm)
        identity.pass_on_to_threads()
        program = self._new_program(comm)
        facade.serve_only_rank(program.package)
        program.adopt_streams()
        sys.modules["__main__"] = program.main

        @atexit.register
        def finish() -> None:
            if os.getpid() == self._process:
                program.leave()
                self._finish()

        self._execute(program)
        return self._status()

    def _run_rank(self, program: Program, signals: Signals) -> None:
        program.adopt_streams()
        try:
            self._execute(program)
            program.wind_down()
            signals.forget(program)
        except BaseException as error:  # from a signal handler
            signals.forget(program)
            self._note(error, program)
        if os.getpid() != self._process:  # a forked child, in which no other thread will exit
            os._exit(self._status())
        program.leave()

    def _execute(self, program: Program) -> None:
        try:
            self._script.execute(program.main)
        except BaseException as error:
            self._note(error, program)

    def _note(self, error: BaseException, program: Program) -> None:
        """Deal with what has ended a rank's script."""
        if os.getpid() != self._process:
            self._statuses.clear()
        if isinstance(error, errors.EndpointFailed | errors.DeadlockError):
            self._consequences.append(error)
            if self._consequences[0] is error and not self._has_crashed:
                show(error)
                later(_DEFERENCE_SECONDS, lambda: self._give_up(program.number))
            return
        if not isinstance(error, SystemExit):
            self._has_crashed = True
            show(error)
            later(_GRACE_SECONDS, lambda: self._give_up(program.number))
        if status := status_of(error):
            self._statuses.append(status)

    def _status(self) -> int:
        return self._statuses[0] if self._statuses else int(bool(self._consequences))

    def _give_up(self, culprit: int) -> None:
        """End the calls of the ranks that go on, which may be waiting for the culprit."""
        with self._ending:
            if os.getpid() == self._process and not self._is_over:
                if self._runner.team.processes > 1:
                    ending.abort(self._status() or 1)
                fail_team(self._runner.team, culprit)

    def _finish(self) -> int:
        output.drain()
        if not MPI.Is_finalized():
            team = self._runner.team
            if team.failed.value and team.processes > 1:
                if team.failed.value - 1 == STUCK and not self._consequences:
                    print(
                        f"numba_ep: all ranks of process {team.process} had finished",
                        file=sys.stderr,
                    )
                time.sleep(_DEFERENCE_SECONDS / (2 if self._statuses else 1))
                ending.abort(self._status() or 1)
            with self._ending:
                self._is_over = True
                self._team.Free()
        return self._status()


def _rank_number() -> int:
    rank = identity.current_rank()
    return rank.program.number if rank and rank.program else -1


def _refuse_chdir(path: Any) -> None:
    if not os.path.samestat(os.stat(path), os.stat(os.curdir)):
        raise OSError(
            errno.EPERM,
            "this system does not let a thread have a working directory of its own, so chdir "
            "would move every rank of the process. Start one process for each rank, with `-n 1`",
        )
