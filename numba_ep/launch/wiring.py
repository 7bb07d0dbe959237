"""What connects a team's endpoints: their memory, the machine's segment and the lanes."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import time
from typing import Any

import numpy as np
from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.engine.progress import sweep
from numba_ep.engine.teams import new_team, open_team, unfinished_transfers
from numba_ep.engine.waiting import SPINS
from numba_ep.jit.records import Int32s, Int64s
from numba_ep.jit.system import SECOND
from numba_ep.kernels.tags import encode_tag
from numba_ep.launch.ending import unlink_library_memory
from numba_ep.launch.placement import allowance, fair_share, is_crowded
from numba_ep.launch.settings import Settings, refuse
from numba_ep.state.endpoints import PROCESS, Endpoint, Peer, Team, endpoints_of
from numba_ep.state.inboxes import Inbox
from numba_ep.supervision.failure import ENDED
from numba_ep.supervision.rounds import Rounds

FREE = errors.call("Team.Free")
_MOST_LANES = 16
_PEER = np.dtype([("inbox", np.int64), ("process", np.int32), ("index", np.int32)])
_ALIGNMENT = 128
_SHARED_FILES = "/dev/shm"
#: What the MPI library may yet need there for each process. Its files grow as they are used.
_LIBRARY_ROOM = 4 << 20


def await_library(request: MPI.Request | Rounds, team: Team | None = None) -> None:
    """Complete one of mpi4py's requests, while all endpoints of the process make progress.

    Given a team, raise `EndpointFailed` if that fails meanwhile.
    """
    start = time.monotonic()
    while not request.Test():
        if team and team.failed.value:
            raise errors.exception(ENDED, FREE, -1, team.failed.value - 1)
        if not (PROCESS.teams and sweep()):
            waited = time.monotonic() - start
            time.sleep(min(waited / 8, 0.002)) if waited > 0.001 else os.sched_yield()


def _aligned(address: int) -> int:
    return address + -address % _ALIGNMENT


def _has_room(nbytes: int) -> bool:
    """Tell whether shared memory has that room. The library gives more, and a store then kills."""
    try:
        system = os.statvfs(_SHARED_FILES)
    except OSError:  # so the library uses something else
        return True
    return not system.f_blocks or nbytes <= system.f_bavail * system.f_frsize


def _clear(memory: Any) -> bool:
    """Zero shared memory through the kernel, which reports a lack of room as an error."""
    rest = memoryview(memory)
    with open("/dev/zero", "rb", buffering=0) as zeros, contextlib.suppress(OSError):
        while rest:
            rest = rest[zeros.readinto(rest) :]
    return not rest


class Wiring:
    """One process's part. Making it and `close` are collective over the parent."""

    def __init__(self, parent: MPI.Intracomm, settings: Settings | Exception) -> None:
        self._kept: list[Any] = []
        self._window = MPI.WIN_NULL
        self._lanes: list[MPI.Intracomm] = []
        #: The team's own duplicate of the parent, if there are several processes.
        self.processes: MPI.Intracomm | None = None
        self._watch: MPI.Intracomm | None = None
        self.rounds: Rounds | None = None
        #: Whether all processes have finished with the team, so that they can close it.
        self.has_settled = False
        wishes = [settings]
        if parent.size > 1:
            await_library(parent.Ibarrier())
            wishes = parent.allgather(settings)
        for wish in (settings, *wishes):
            if isinstance(wish, Exception):
                raise wish
        assert isinstance(settings, Settings)
        if parent.size == MPI.COMM_WORLD.size:
            unlink_library_memory()
        machine = parent.Split_type(MPI.COMM_TYPE_SHARED) if parent.size > 1 else None
        try:
            self._connect(parent, machine, settings, all(w.shared_memory for w in wishes))  # type: ignore[union-attr]
        finally:
            if machine:
                machine.Free()

    def _keep(self, array: np.ndarray[Any, Any]) -> int:
        self._kept.append(array)
        return array.ctypes.data

    def _zeroed(self, nbytes: int) -> int:
        return self._keep(np.frombuffer(mmap.mmap(-1, nbytes + 1, mmap.MAP_PRIVATE), np.uint8))

    def _connect(self, parent: Any, machine: Any, settings: Settings, share: bool) -> None:
        def from_all(comm: Any, value: Any) -> list[Any]:
            return comm.allgather(value) if machine else [value]

        cores = allowance()
        neighbours, their_cores = zip(*from_all(machine, (parent.rank, cores)))
        self.cores, self.share = cores.cores, fair_share(cores, their_cores)
        count = self.share if settings.endpoints is None else settings.endpoints
        counts = from_all(parent, count)
        if not sum(counts):
            raise refuse("a team needs at least one endpoint, but every count is 0")
        bases = None
        if share and len(neighbours) > 1:
            bases = self._share_inboxes(machine, count, sum(counts[each] for each in neighbours))
        sharing = neighbours if bases else (parent.rank,)
        inboxes = dict(zip(sharing, bases or [self._zeroed(count * Inbox.SIZE)]))
        if len(sharing) < parent.size:
            self._open_lanes(parent, max(counts))
        if machine:
            self.processes, self._watch = parent.Dup(), parent.Dup()
        firsts = [0, *itertools.accumulate(counts)]
        peers = np.zeros(firsts[-1], _PEER)
        peers["process"] = np.repeat(np.arange(parent.size), counts)
        peers["index"] = np.arange(len(peers)) - np.array(firsts)[peers["process"]]
        for process, base in inboxes.items():
            rows = peers[firsts[process] : firsts[process + 1]]
            rows["inbox"] = base + Inbox.SIZE * np.arange(len(rows))

        team = self.team = Team(int(new_team()))
        team.rank, team.count, team.size = -1, count, len(peers)
        team.process, team.processes = parent.rank, parent.size
        team.endpoints = Endpoint(self._zeroed(count * Endpoint.SIZE))
        team.comms, team.peers = Int64s(self._zeroed(8 * count)), Peer(self._keep(peers))
        team.lanes = Int64s(self._keep(np.array([*map(libmpi.handle_of, self._lanes)], np.int64)))
        team.lane_count = len(self._lanes)
        if self._lanes and len(set(machines := parent.allgather(sharing[0]))) < parent.size:
            team.machines = Int32s(self._keep(np.array(machines, np.int32)))
        team.parent = libmpi.handle_of(self.processes) if self.processes else 0
        team.timeout = min(max(1, int(settings.timeout * SECOND)), 2**62) if settings.timeout else 0
        team.progress_thread = -1 if settings.progress_thread is None else settings.progress_thread
        self.rounds = Rounds(team, self._watch) if self._watch else None
        crowded = is_crowded(cores, [(c, counts[p]) for p, c in zip(neighbours, their_cores)])
        open_team(team, firsts[parent.rank], Inbox(inboxes[parent.rank]), 0 if crowded else SPINS)

    def _open_lanes(self, parent: MPI.Intracomm, most: int) -> None:
        if parent.allreduce(MPI.Query_thread() < MPI.THREAD_MULTIPLE):
            raise errors.Exception(
                MPI.ERR_OTHER,
                "create_endpoints: endpoints on several machines need MPI's THREAD_MULTIPLE; "
                "leave mpi4py.rc.thread_level at 'multiple', with a library that provides it",
            )
        if encode_tag.py_func(most, 0, 0) - 1 > MPI.COMM_WORLD.Get_attr(MPI.TAG_UB):  # type: ignore[attr-defined]
            raise refuse(f"this MPI library's tags cannot tell {most} endpoints of a process apart")
        self._lanes = [parent.Dup() for _ in range(min(most, _MOST_LANES))]

    def _share_inboxes(self, machine: MPI.Intracomm, count: int, total: int) -> list[int] | None:
        """Return where each process of the machine has its inboxes, or None if they cannot."""
        if machine.allreduce(not _has_room(total * Inbox.SIZE + machine.size * _LIBRARY_ROOM)):
            return None
        with contextlib.suppress(MPI.Exception):  # not every one-sided component has these windows
            self._window = MPI.Win.Allocate_shared(count * Inbox.SIZE + _ALIGNMENT, 1, comm=machine)
        if machine.allreduce(not self._window):
            self._window = MPI.WIN_NULL  # to free it would take all the processes
        elif machine.allreduce(not _clear(self._window.tomemory())):
            self._window.Free()
        if not self._window:
            return None
        return [
            _aligned(self._window.Shared_query(rank)[0].address) for rank in range(machine.size)
        ]

    def _drain_network(self, processes: MPI.Intracomm) -> None:
        """Go on until two counts in a row find nothing on its way, so no lane keeps a message."""
        endpoints = endpoints_of(self.team)
        previous = None
        while True:
            sweep()
            sent = sum(endpoint.envelopes_sent for endpoint in endpoints)
            received = sum(endpoint.envelopes_received for endpoint in endpoints)
            totals = np.array([sent, received, unfinished_transfers(self.team)])
            await_library(processes.Iallreduce(MPI.IN_PLACE, totals))
            if totals.tolist() == previous and totals[0] == totals[1] and not totals[2]:
                return
            previous = totals.tolist()

    def settle(self) -> None:
        """Serve the other processes until all of them have finished with the team."""
        if self.processes and self.rounds:
            await_library(self.rounds, self.team)
            if self._lanes:
                self.team.closing = True
                self._drain_network(self.processes)
        self.has_settled = True

    def close_window(self) -> None:
        """Free the inboxes' shared memory, which is all that a failed team can give back."""
        if self._window:
            self._window.Free()

    def close(self) -> None:
        """Free all that was made, once the team has stopped."""
        for handle in (self._window, *self._lanes, self.processes, self._watch):
            if handle:
                handle.Free()
        self._kept.clear()
