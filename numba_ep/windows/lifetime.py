"""Making and freeing windows, which is collective.

Each rank keeps its own memory alive until all ranks have met in `Free`, or its team is freed. So a
rank that fails takes nothing away from under its siblings.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer
from numba_ep.buffers.spans import owner_of
from numba_ep.collectives.entry import allgather_within, allreduce_within
from numba_ep.communicators.duplication import duplicate
from numba_ep.engine.comms import enter
from numba_ep.errors import fail, problem
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Int64s, Record
from numba_ep.jit.views import count_references
from numba_ep.kernels.reductions import OPERATIONS
from numba_ep.state.comms import Comm
from numba_ep.state.locks import lock, unlock
from numba_ep.windows.epochs import meet_all
from numba_ep.windows.notes import delete_attributes, demand_progress
from numba_ep.windows.orders import drain, tell
from numba_ep.windows.ordinary import free_ordinary, make_ordinary
from numba_ep.windows.regions import check_memory
from numba_ep.windows.release import drop_window
from numba_ep.windows.segments import create_file, map_file, map_private, remove_file, segment_start
from numba_ep.windows.server import start_server
from numba_ep.windows.state import (
    ALLOCATED,
    CREATED,
    DYNAMIC,
    SHARED,
    STOP,
    Guard,
    Target,
    Window,
    blank_window,
    enter_window,
    find_window,
)

_MAX = OPERATIONS.index("MAX")
#: Allocated memory starts on a multiple of this, so that ranks share no cache line.
_ALIGNMENT = 128
_MOST_BYTES = 2**56
_INTER = problem(MPI.ERR_COMM, "a window needs an intracommunicator")
_BAD_SIZE = problem(MPI.ERR_SIZE, "the size is {0}")
_BAD_UNIT = problem(MPI.ERR_DISP, "disp_unit is {0}, but must be at least 1")
_NO_MEMORY = problem(
    MPI.ERR_NO_MEM, "a rank could not get {0} bytes; between processes they come from /dev/shm"
)
_NOT_SHARED = problem(
    MPI.ERR_RMA_SHARED, "the ranks share no memory; use Split_type(COMM_TYPE_SHARED) first"
)


class _Plan(Record):
    """The segment of this rank and of those near it: their guards, then their memory."""

    leader: int
    ranks: int
    spans_processes: int
    nbytes: int
    #: Where this rank's memory starts in it, and how long that is.
    offset: int
    own_bytes: int
    #: On the leader: the name of its file, if it has one.
    file: int


@native(inline=True)
def _allocates(win: Window) -> bool:
    return win.flavor == ALLOCATED or win.flavor == SHARED


@native
def _is_near(win: Window, comm: Comm, rank: int) -> bool:
    peer = comm.team.peers[comm.peers[rank].endpoint]
    return peer.inbox.address != 0 if _allocates(win) else peer.process == comm.team.process


@native(inline=True)
def _room(win: Window, size: int) -> int:
    """Return how much of the segment a rank's memory takes."""
    if win.flavor == ALLOCATED:
        return size + -size % _ALIGNMENT
    return size if win.flavor == SHARED else 0


@native
def _make_plan(plan: _Plan, win: Window, comm: Comm) -> None:
    for rank in range(win.size):
        if _is_near(win, comm, rank):
            if not plan.ranks:
                plan.leader = rank
            if rank == win.rank:
                plan.offset = plan.nbytes
                plan.own_bytes = _room(win, win.targets[rank].size)
            plan.ranks += 1
            plan.spans_processes |= comm.peers[rank].process != comm.team.process
            plan.nbytes = min(plan.nbytes + _room(win, win.targets[rank].size), _MOST_BYTES)
    plan.offset += plan.ranks * Guard.SIZE
    plan.nbytes += plan.ranks * Guard.SIZE


@native
def _share_segment(win: Window, comm: Comm, own: Target, plan: _Plan) -> int:
    """Give each rank its segment. Return 0, or a size that some rank could not get."""
    if win.rank == plan.leader and plan.spans_processes:
        own.segment = plan.file = create_file()
    elif win.rank == plan.leader:
        own.segment = win.segment = map_private(plan.nbytes)
    allgather_within(comm, own.address, Target.SIZE, win.targets.address)
    found = win.targets[plan.leader].segment
    if found and plan.spans_processes:
        guards = plan.ranks * Guard.SIZE
        win.segment = map_file(found, plan.nbytes, guards, plan.offset, plan.own_bytes)
    elif win.rank != plan.leader:
        win.segment = found
        count_references(found, True)
    lacking = stack(Int64s)
    lacking[0] = 0 if win.segment else plan.nbytes
    worst = stack(Int64s)
    allreduce_within(comm, lacking, worst, 1, _MAX)
    return worst[0]


@native
def _place_targets(win: Window, comm: Comm, plan: _Plan) -> None:
    guard = Guard(segment_start(win.segment))
    memory = guard[plan.ranks].address
    for rank in range(win.size):
        target = win.targets[rank]
        target.last = -1 if win.flavor == DYNAMIC else target.size // target.unit
        if _is_near(win, comm, rank):
            target.guard = guard
            guard = guard[1]
            if _allocates(win):
                target.base = memory
                target.owner = win.segment
                memory += _room(win, target.size)


@native
def _connect(win: Window, comm: Comm, own: Target, no_locks: bool) -> None:
    if _allocates(win):  # the plan needs their sizes
        allgather_within(comm, own.address, Target.SIZE, win.targets.address)
    plan = stack(_Plan)
    _make_plan(plan, win, comm)
    if win.flavor == SHARED and plan.ranks < win.size:
        drop_window(win)
        fail(comm, _NOT_SHARED)
    outcome = stack(Outcome)
    succeeded = attempt(outcome, function_address(_share_segment), win, comm, own, plan)
    if plan.file:
        remove_file(plan.file)
    if not succeeded:
        rethrow(outcome)
    if outcome.result:
        drop_window(win)
        fail(comm, _NO_MEMORY, outcome.result)
    _place_targets(win, comm, plan)
    win.comm = duplicate(comm)
    if plan.ranks < win.size:
        start_server(win)
        if win.team.progress_thread < 0 and not no_locks:
            demand_progress(win.word)


@native(nogil=True, keeps=True)
def make_window(
    word: int, call: int, flavor: int, memory: Buffer, size: int, unit: int, info: int,
    no_locks: bool,
) -> int:  # fmt: skip
    """Make a window over `memory`, or of `size` bytes. `info` is for pass-through."""
    comm = enter(word, call)
    check_memory(comm, memory)
    if flavor == CREATED:
        size = memory.nbytes
    if comm.is_inter:
        fail(comm, _INTER)
    if size < 0:
        fail(comm, _BAD_SIZE, size)
    if unit < 1:
        fail(comm, _BAD_UNIT, unit)
    own = stack(Target)
    own.base = memory.data
    own.size = min(size, _MOST_BYTES)
    own.unit = unit
    own.owner = owner_of(memory)
    win = Window(0)
    if comm.is_passthrough:
        win = find_window(make_ordinary(word, flavor, own.base, size, unit, info))
    else:
        win = blank_window(call, comm.rank, comm.size, flavor)
    win.array = owner_of(memory)
    count_references(win.array, True)
    if comm.is_passthrough:
        win.targets[win.rank].owner = win.array
    else:
        win.endpoint = comm.endpoint
        win.team = comm.team
        _connect(win, comm, own, no_locks)
    return win.word


@native(nogil=True)
def free_window(word: int, call: int) -> None:
    """`Free`."""
    win = enter_window(word, call)
    if win.is_noted:
        delete_attributes(word)
    win.call = call
    if win.handle:
        free_ordinary(word)
        return
    meet_all(win)
    if win.mailbox:
        tell(win, win.rank, STOP, 0)
        drain(win, win.pending)
        lock(win.endpoint.lock)  # the thread that ran the server has left it
        unlock(win.endpoint.lock)
    drop_window(win)
