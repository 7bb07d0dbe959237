"""A rank's thread, which lasts as long as its team, and what it inherits from each caller."""

from __future__ import annotations

import contextvars
import os
import queue
import resource
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from numba_ep.jit import thread_state
from numba_ep.launch import identity, streams
from numba_ep.launch.identity import Rank, here
from numba_ep.launch.placement import usable_cores
from numba_ep.state.endpoints import Team
from numba_ep.supervision.threads import OwnThread

_LEAST_STACK = 8 << 20
#: Stands for an unlimited stack, for which the C library would give a thread 2 MiB.
_LARGEST_STACK = 256 << 20
_UNSET = object()
#: Before 2.0, NumPy keeps `seterr` by thread, and not in a context variable.
_SETERR_BY_THREAD = np.__version__.startswith("1.")
_starting = threading.Lock()


class Legacy:
    """What the caller of one `run` hands to the ranks."""

    __slots__ = ("context", "errors", "loops", "rank", "seeds")

    def __init__(self) -> None:
        self.context = contextvars.copy_context()
        self.loops = thread_state.loop_settings()
        self.errors = np.geterr() if _SETERR_BY_THREAD else None
        self.rank = here.rank
        #: For the first run of several ranks: the draws on Python's streams and on compiled ones.
        self.seeds: list[bytes] = []


class RankThread(OwnThread):
    """Runs the jobs that are put in `jobs`, until it gets None."""

    def __init__(self, team: Team, index: int, cores: frozenset[int]) -> None:
        super().__init__(name=f"endpoint {index}", daemon=True)
        self.rank, self._id = Rank(team.comms[index]), team.endpoints[index].id
        self.jobs: queue.SimpleQueue[Callable[[RankThread], None] | None] = queue.SimpleQueue()
        self.index = index
        #: The state of its generators in compiled code.
        self.generators: list[memoryview] = []
        self._cores = cores if thread_state.openmp_binds() else None
        self._variables = contextvars.Context()
        self._legacy: Any = None
        self.ready = threading.Event()

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        """Python does not wait for this thread at exit, but it does for those that this starts."""
        return not (self.generators and threading.current_thread() is self)

    def run(self) -> None:
        """Serve the queue."""
        identity.become(self.rank, self.rank.comm)
        self.generators = thread_state.compiled_generators()
        self.ready.set()
        while job := self.jobs.get():
            job(self)
            del job

    def call(self, legacy: Legacy, function: Callable[[int], Any]) -> Any:
        """Call a function of the index, with whatever the caller has changed since the last run."""
        last, self._legacy = self._legacy, legacy
        if legacy.seeds:
            seeds = [seed + self._id.to_bytes(4) for seed in legacy.seeds]
            self.rank.streams = streams.Streams(seeds[:2])
            thread_state.seed_compiled(seeds[2:])
        if legacy.loops and legacy.loops != (last and last.loops):
            thread_state.set_loop_settings(*legacy.loops)
        if legacy.errors and legacy.errors != (last and last.errors):
            np.seterr(**legacy.errors)
        if self._cores:  # OpenMP pins each thread that starts a parallel loop to the same core
            os.sched_setaffinity(0, self._cores)
        if legacy.rank:
            self.rank.program = legacy.rank.program
        own, self._variables = self._variables, legacy.context.copy()
        for variable, value in own.items():
            inherited = last.context.get(variable, _UNSET)
            if value is not inherited and legacy.context.get(variable, _UNSET) is inherited:
                self._variables.run(variable.set, value)
        return self._variables.run(function, self.index)


def _stack_size() -> int:
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    if limit == resource.RLIM_INFINITY:
        is_scarce = resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
        return _LEAST_STACK if is_scarce else _LARGEST_STACK
    return max(_LEAST_STACK, limit)


class Threads:
    """The threads of a team's ranks in this process. They start with the first run."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self.all: list[RankThread] = []
        self.idents: list[int] = []
        self._process = 0
        self._is_seeded = False

    def start(self) -> None:
        """Start those that do not run yet, which after a fork is all."""
        if self._process != os.getpid():
            self._process, self.all, self._is_seeded = os.getpid(), [], False
            self.idents.clear()
        if len(self.all) == self._team.count:
            return
        cores = usable_cores()
        with _starting:
            identity.pass_on_to_threads()
            usual = threading.stack_size()  # which also resets it
            threading.stack_size(max(usual, _stack_size()))
            try:
                for index in range(len(self.all), self._team.count):
                    thread = RankThread(self._team, index, cores)
                    thread.start()
                    self.all.append(thread)
                    self.idents.append(thread.ident or 0)
                    identity.RANKS[thread.rank.comm] = thread.rank
            finally:
                threading.stack_size(usual)
        for thread in self.all:
            thread.ready.wait()

    def legacy(self) -> Legacy:
        """Begin a run on the calling thread, and return what its ranks inherit."""
        legacy = Legacy()
        if len(self.all) == 1:
            self.all[0].rank.streams = legacy.rank and legacy.rank.streams
            for own, callers in zip(self.all[0].generators, _callers.generators):
                own[:] = callers
        elif self.all and not self._is_seeded:
            legacy.seeds = streams.draw_seeds() + thread_state.draw_compiled_seeds()
            streams.separate(self)
            self._is_seeded = True
        return legacy

    def hand_back(self) -> None:
        """End a run on the calling thread, whose streams an only endpoint has continued."""
        if len(self.all) == 1:
            for own, callers in zip(self.all[0].generators, _callers.generators):
                callers[:] = own

    def stop(self) -> None:
        """End the threads, which must be idle."""
        for thread in self.all:
            identity.RANKS.pop(thread.rank.comm, None)
            thread.jobs.put(None)
        for thread in self.all:
            thread.join()
        self.all = []
        streams.unite(self)


class _Callers(threading.local):
    def __init__(self) -> None:
        self.generators = thread_state.compiled_generators()


_callers = _Callers()
