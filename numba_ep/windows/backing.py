"""The mpi4py windows that back a window with remote ranks: making them, and freeing them.

Each process that has ranks in the window has the same number of these *layers*, held under
`Lock_all` for their whole life. One layer holds all that a process allocates. The arrays of
`Create` get a layer each, since a library is quickest with those; if they are many, they are
attached to one dynamic layer. Memory that the library does not take is reached by messages.

The library's calls here block. So a process's first rank, its *leader*, makes them only once all
ranks have met, when every other leader is about to do the same.
"""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass, field

import numpy as np
from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.collectives.entry import allgather_within, allreduce_within, barrier_within
from numba_ep.collectives.leaders import MAKING_TURN
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import fetch_add, stack
from numba_ep.jit.records import Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.kernels.reductions import OPERATIONS
from numba_ep.state.comms import RankMap
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.rankmaps import local_rank_at, process_at, process_index_at
from numba_ep.state.windows import ALLOCATED, DYNAMIC, TURN_TAG, Route, Window
from numba_ep.windows.messages import await_signal, signal
from numba_ep.windows.quirks import ATTACHMENT_GRAIN, MOST_ATTACHMENTS

#: A layer takes up to two of the library's communicators, of which MPICH has about 2,000.
MOST_LAYERS_IN_PROCESS, MOST_LAYERS_IN_WINDOW = 384, 16
#: One for the layer, and some for whatever other threads are making meanwhile.
_SPARE_COMMUNICATORS = 3
_GROUP_TAG = 32767
_MIN = OPERATIONS.index("MIN")


class _Wishes(Record):
    backing: int
    accumulates: int


@dataclass
class _Backing:
    #: It lasts as long as they do, or MPICH would give a later window the same identity.
    processes: MPI.Intracomm
    layers: list[MPI.Win] = field(default_factory=list)
    handles: np.ndarray | None = None
    #: For a dynamic layer: the size of each region, by its address.
    attached: dict[int, int] = field(default_factory=dict)
    guard: threading.Lock = field(default_factory=threading.Lock)

    def _check_communicators(self) -> None:
        """Raise unless some are left. Without one, MPICH makes a broken window and says nothing."""
        with contextlib.ExitStack() as spares:
            for _ in range(_SPARE_COMMUNICATORS):
                spares.callback(self.processes.Dup().Free)

    def add_layer(self, memory: MPI.buffer | None) -> bool:
        """Make a layer, which is dynamic for None. Tell whether all processes can use it."""
        layer = MPI.WIN_NULL
        with contextlib.suppress(MPI.Exception):
            self._check_communicators()
            if memory is None:
                layer = MPI.Win.Create_dynamic(comm=self.processes)
            else:
                layer = MPI.Win.Create(memory, comm=self.processes)
        facts = np.array([bool(layer), bool(layer) and layer.model == MPI.WIN_UNIFIED], np.int32)
        self.processes.Allreduce(MPI.IN_PLACE, facts, MPI.MIN)
        all_have_it, all_are_unified = facts.tolist()
        if all_have_it:  # one that only some have cannot even be freed
            layer.Lock_all(MPI.MODE_NOCHECK)
            self.layers.append(layer)
        return bool(all_are_unified)

    def attach(self, start: int, nbytes: int) -> bool:
        """Attach memory to the dynamic layer, and tell whether that could be done."""
        low, high = start - start % ATTACHMENT_GRAIN, start + nbytes
        high += -high % ATTACHMENT_GRAIN
        with self.guard:
            if len(self.attached) >= MOST_ATTACHMENTS or any(
                other < high and low < other + size for other, size in self.attached.items()
            ):
                return False
            try:
                self.layers[0].Attach(MPI.buffer.fromaddress(start, nbytes))
            except MPI.Exception:
                return False
            self.attached[start] = nbytes
        return True

    def close(self) -> None:
        """Free the layers, which is collective."""
        for layer in self.layers:
            layer.Unlock_all()
            layer.Free()
        self.processes.Free()


#: By the team's address and the id of the window's communicator, which all its processes share.
_backings: dict[tuple[int, int], _Backing] = {}


def _key(win: Window) -> tuple[int, int]:
    return win.team.address, win.comm.id


def _layout(flavor: int, arrays: int) -> tuple[int, bool]:
    """Return the number of layers, and whether that is one dynamic layer."""
    if flavor == ALLOCATED:
        return 1, False
    return (1, True) if flavor == DYNAMIC or arrays > MOST_LAYERS_IN_WINDOW else (arrays, False)


@callback
def _has_room(flavor: int, arrays: int) -> int:
    count = _layout(flavor, arrays)[0]
    in_use = sum(len(backing.layers) for backing in list(_backings.values()))
    return MPI.Query_thread() == MPI.THREAD_MULTIPLE and in_use + count <= MOST_LAYERS_IN_PROCESS


def _connect_leaders(win: Window) -> MPI.Intracomm:
    """Return a communicator of the window's processes, in the order of its rank map."""
    ranks = win.comm.context.group
    leaders = (ranks.members[ranks.starts[index]] for index in range(ranks.process_count))
    parent = libmpi.from_handle(MPI.Intracomm, win.team.parent)
    everyone = parent.Get_group()
    group = everyone.Incl([process_at(ranks.rows, rank) for rank in leaders])
    try:
        return parent.Create_group(group, _GROUP_TAG)
    finally:
        group.Free()
        everyone.Free()


def _make_backing(win: Window, memories: list[MPI.buffer | None]) -> _Backing | None:
    """Make a layer over each of these memories, or return None if any process cannot."""
    try:
        backing = _Backing(_connect_leaders(win))
    except MPI.Exception:  # the library is out of communicators, and tells all processes so
        return None
    if all(map(backing.add_layer, memories)):
        return backing
    backing.close()
    return None


@callback
def _back(address: int, arrays: int) -> int:
    """As the leader, make the layers, and tell each rank of this process where its memory is."""
    win = Window(address)
    count, is_dynamic = _layout(win.flavor, arrays)
    ranks = win.comm.context.group
    index = process_index_at(ranks.rows, win.rank)
    members = range(ranks.starts[index], ranks.starts[index + 1])
    local = [win.targets[ranks.members[i]] for i in members]
    filled = [target for target in local if target.size]
    extents = [(target.base, target.size) for target in filled]
    if win.flavor == ALLOCATED and filled:
        extents = [(filled[0].base, filled[-1].base + filled[-1].size - filled[0].base)]
    extents += [(0, 0)] * (count - len(extents))
    memories = [None if is_dynamic else MPI.buffer.fromaddress(*each) for each in extents[:count]]
    backing = _make_backing(win, memories)
    if not backing:
        return 0
    backing.handles = np.array([*map(libmpi.handle_of, backing.layers)], np.int64)
    _backings[_key(win)] = backing
    for target in local:
        library = Window(target.window).library
        library.layers, library.layer_count = Int64s(backing.handles.ctypes.data), count
        library.route.layer = win.flavor == DYNAMIC
    for position, target in enumerate(filled):
        route = Window(target.window).library.route
        if is_dynamic:
            route.layer, route.start = backing.attach(target.base, target.size), target.base
        elif win.flavor == ALLOCATED:
            route.layer, route.start = 1, target.base - filled[0].base
        else:
            route.layer = position + 1
    return 0


@callback
def expose_region(address: int, start: int, nbytes: int) -> int:
    """Attach a region of a window to its layer, and return whether that could be done."""
    return _backings[_key(Window(address))].attach(start, nbytes)


@callback
def conceal_region(address: int, start: int) -> int:
    """Undo `expose_region`."""
    backing = _backings[_key(Window(address))]
    with backing.guard:
        backing.layers[0].Detach(MPI.buffer.fromaddress(start, backing.attached.pop(start)))
    return 0


@callback
def _close(address: int) -> int:
    _backings.pop(_key(Window(address))).close()
    return 0


@callback
def close_all_backings(team: int) -> int:
    """Free the layers that a team still has, in an order on which its processes agree."""
    for key in sorted(key for key in list(_backings) if key[0] == team):
        _backings.pop(key).close()
    return 0


@native(inline=True)
def _is_leader(win: Window) -> bool:
    return not local_rank_at(win.comm.peers, win.rank)


@native
def _most_arrays(win: Window, ranks: RankMap) -> int:
    """Return the highest number of ranks that have memory in any one process."""
    most = 0
    for index in range(ranks.process_count):
        count = 0
        for i in range(ranks.starts[index], ranks.starts[index + 1]):
            count += win.targets[ranks.members[i]].size != 0
        most = max(most, count)
    return most


@native
def _neighbour(win: Window, ranks: RankMap, direction: int) -> int:
    """Return the leader of the next process in the team's order, upwards or downwards, or -1."""
    found, least = -1, win.team.processes
    for index in range(ranks.process_count):
        leader = ranks.members[ranks.starts[index]]
        distance = (process_at(ranks.rows, leader) - win.team.process) * direction
        if 0 < distance < least:
            found, least = leader, distance
    return found


@native
def _take_turn(win: Window, ranks: RankMap) -> None:
    """Leaders take their turns in the order of the processes, so none waits in a circle."""
    before = _neighbour(win, ranks, -1)
    if before >= 0:
        await_signal(win, before, TURN_TAG)
    waiter = stack(Waiter)
    waiter.is_open = True
    while not try_lock(MAKING_TURN):
        pause(waiter, win.endpoint, win)


@native
def _back_in_turn(win: Window, arrays: int, wishes: _Wishes) -> None:
    if _is_leader(win):
        after = _neighbour(win, win.comm.context.group, 1)
        if after >= 0:
            signal(win, after, TURN_TAG)
    wishes.backing = _has_room(win.flavor, arrays) if _is_leader(win) else True
    agreed = stack(_Wishes)
    allreduce_within(win.comm, Int64s(wishes.address), Int64s(agreed.address), 2, _MIN)
    win.library.accumulates = agreed.accumulates
    if agreed.backing and _is_leader(win):
        _back(win.address, arrays)


@native
def _learn_routes(win: Window) -> None:
    routes = Route(allocate(win.size * Route.SIZE))
    allgather_within(win.comm, win.library.route.address, Route.SIZE, routes.address)
    for rank in range(win.size):
        if routes[rank].layer:
            win.targets[rank].handle = win.library.layers[routes[rank].layer - 1]
            win.targets[rank].start = routes[rank].start
    free(routes)


@native
def open_backing(win: Window, wants_accumulates: bool) -> None:
    """Back a window if the library allows. It is collective, and all ranks get the same result."""
    ranks = win.comm.context.group
    arrays = _most_arrays(win, ranks)
    if not arrays and win.flavor != DYNAMIC:
        return
    wishes = stack(_Wishes)
    wishes.accumulates = wants_accumulates
    barrier_within(win.comm)  # so that a turn is never held while a rank is late
    if _is_leader(win):
        _take_turn(win, ranks)
    outcome = stack(Outcome)
    succeeded = attempt(outcome, function_address(_back_in_turn), win, arrays, wishes)
    if _is_leader(win):
        unlock(MAKING_TURN)
    if not succeeded:
        rethrow(outcome)
    barrier_within(win.comm)
    if win.library.layer_count:
        fetch_add(win.team.pokes, 1)
        _learn_routes(win)
    else:
        win.library.accumulates = False


@native
def close_backing(win: Window) -> None:
    """Free a window's layers, once all its ranks have met. It is collective."""
    if _is_leader(win):
        _close(win.address)
    barrier_within(win.comm)  # until then the library may still use their memory
    fetch_add(win.team.pokes, -1)
