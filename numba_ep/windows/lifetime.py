"""Making and freeing windows, which is collective.

Each rank keeps its own memory alive until all ranks have met in `Free`, or its team is freed. So a
rank that fails takes nothing away from under its siblings.
"""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer
from numba_ep.buffers.spans import owner_of
from numba_ep.collectives.entry import allgather_within, allreduce_within, barrier_within
from numba_ep.communicators.duplication import duplicate
from numba_ep.engine.comms import enter
from numba_ep.errors import fail, problem
from numba_ep.jit.callers import confine_to
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import copy_bytes, stack
from numba_ep.jit.records import Atomic32, Int64s, Record
from numba_ep.jit.system import allocate, free
from numba_ep.jit.views import count_references
from numba_ep.kernels.reductions import OPERATIONS
from numba_ep.passthrough.window_handles import pass_free_window, pass_make_window
from numba_ep.state import roles
from numba_ep.state.comms import Comm
from numba_ep.state.locks import lock, unlock
from numba_ep.state.rankmaps import endpoint_at, process_at
from numba_ep.state.windows import (
    ALLOCATED,
    CREATED,
    DYNAMIC,
    SHARED,
    STOP,
    Claim,
    Guard,
    Memory,
    Window,
    blank_window,
    enter_window,
)
from numba_ep.windows.backing import close_backing, open_backing
from numba_ep.windows.epochs import end_accesses
from numba_ep.windows.messages import deliver_notices, drain, send_command
from numba_ep.windows.notes import delete_attributes, demand_progress
from numba_ep.windows.regions import check_memory
from numba_ep.windows.release import drop_window
from numba_ep.windows.segments import create_file, map_file, map_private, remove_file, segment_start
from numba_ep.windows.server import start_server
from numba_ep.windows.transport import REMINDERS

#: The hints that have an effect. ITEMWISE says that atomicity for each item is enough.
NO_LOCKS, ITEMWISE = 1, 2
_MAX = OPERATIONS.index("MAX")
#: Allocated memory starts on a multiple of this, so that ranks share no cache line.
_ALIGNMENT = 128
_MOST_BYTES = 2**56
_INTER = problem(MPI.ERR_COMM, "a window needs an intracommunicator")
_BAD_SIZE = problem(MPI.ERR_SIZE, "the size is {0}")
_BAD_UNIT = problem(MPI.ERR_DISP, "disp_unit is {0}, but must be at least 1")
_NO_MEMORY = problem(MPI.ERR_NO_MEM, "a rank could not get {0} bytes")
_NO_SHARED_MEMORY = problem(
    MPI.ERR_NO_MEM, "a rank could not get {0} bytes; between processes they come from /dev/shm"
)
_NOT_SHARED = problem(
    MPI.ERR_RMA_SHARED, "the ranks share no memory; use Split_type(COMM_TYPE_SHARED) first"
)


class _Plan(Record):
    """The segment of the ranks that this one can address: guards, claims, posts and memory."""

    #: Whether these are the ranks of this machine, and not only of this process.
    by_machine: int
    leader: int
    ranks: int
    spans_processes: int
    lock_bytes: int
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
def _is_addressable(plan: _Plan, comm: Comm, rank: int) -> bool:
    peer = comm.team.peers[endpoint_at(comm.peers, rank)]
    return peer.inbox.address != 0 if plan.by_machine else peer.process == comm.team.process


@native(inline=True)
def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


@native(inline=True)
def _room(win: Window, size: int) -> int:
    """Return how much of the segment a rank's memory takes."""
    if win.flavor == ALLOCATED:
        return _aligned(size)
    return size if win.flavor == SHARED else 0


@native
def _make_plan(plan: _Plan, win: Window, comm: Comm) -> None:
    for rank in range(win.size):
        if _is_addressable(plan, comm, rank):
            if not plan.ranks:
                plan.leader = rank
            if rank == win.rank:
                plan.offset = plan.nbytes
                plan.own_bytes = _room(win, win.targets[rank].size)
            plan.ranks += 1
            plan.spans_processes |= process_at(comm.peers, rank) != comm.team.process
            plan.nbytes = min(plan.nbytes + _room(win, win.targets[rank].size), _MOST_BYTES)
    win.as_target.row_bytes = _aligned(plan.ranks * Atomic32.SIZE)
    plan.lock_bytes = _aligned(plan.ranks * Guard.SIZE + win.size * Claim.SIZE)
    plan.lock_bytes += plan.ranks * win.as_target.row_bytes
    plan.offset += plan.lock_bytes
    plan.nbytes += plan.lock_bytes


@native
def _gather_memories(win: Window, comm: Comm, own: Memory) -> None:
    memories = Memory(allocate(win.size * Memory.SIZE))
    allgather_within(comm, own.address, Memory.SIZE, memories.address)
    for rank in range(win.size):
        copy_bytes(win.targets[rank].address, memories[rank].address, Memory.SIZE)
    free(memories)


@native
def _share_segment(win: Window, comm: Comm, own: Memory, plan: _Plan) -> int:
    """Give each rank its segment. Return 0, or a size that some rank could not get."""
    state = win.as_target
    if win.rank == plan.leader and plan.spans_processes:
        own.segment = plan.file = create_file()
    elif win.rank == plan.leader:
        own.segment = state.segment = map_private(plan.nbytes)
    _gather_memories(win, comm, own)
    found = win.targets[plan.leader].segment
    if found and plan.spans_processes:
        state.segment = map_file(found, plan.nbytes, plan.lock_bytes, plan.offset, plan.own_bytes)
    elif win.rank != plan.leader:
        state.segment = found
        count_references(found, True)
    lacking = stack(Int64s)
    lacking[0] = 0 if state.segment else plan.nbytes
    worst = stack(Int64s)
    allreduce_within(comm, lacking, worst, 1, _MAX)
    return worst[0]


@native
def _place_targets(win: Window, comm: Comm, plan: _Plan) -> None:
    guard = Guard(segment_start(win.as_target.segment))
    win.as_target.claims = Claim(guard[plan.ranks].address)
    memory, index = guard.address + plan.lock_bytes, 0
    win.as_target.posts = memory - plan.ranks * win.as_target.row_bytes
    for rank in range(win.size):
        target = win.targets[rank]
        target.last = -1 if win.flavor == DYNAMIC else target.size // target.unit
        if _is_addressable(plan, comm, rank):
            target.guard, target.index = guard[index], index
            index += 1
            if _allocates(win):
                target.base = memory
                target.owner = win.as_target.segment
                memory += _room(win, target.size)


@native
def _map_memory(win: Window, comm: Comm, own: Memory, plan: _Plan) -> int:
    """Make the segment and place the targets in it. Return 0, or a size that was not to be had."""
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
        count_references(win.as_target.segment, False)
        win.as_target.segment = 0
    else:
        _place_targets(win, comm, plan)
    return outcome.result


@native
def _connect(win: Window, comm: Comm, own: Memory, hints: int) -> None:
    plan = stack(_Plan)
    plan.by_machine = _allocates(win)
    if _allocates(win):  # the plan needs their sizes
        _gather_memories(win, comm, own)
    lacking = _map_memory(win, comm, own, plan)
    if lacking and win.flavor == ALLOCATED:  # /dev/shm may be small
        plan = stack(_Plan)
        lacking = _map_memory(win, comm, own, plan)
    if lacking:
        cause = _NO_SHARED_MEMORY if win.flavor == SHARED else _NO_MEMORY
        drop_window(win)
        fail(comm, cause, lacking)
    win.comm = duplicate(comm)
    if plan.ranks < win.size:
        start_server(win)
        win.library.reminders = REMINDERS
        open_backing(win, hints & ITEMWISE != 0)
        if win.team.progress_thread < 0 and not hints & NO_LOCKS:
            demand_progress(win.word)


@native(nogil=True, keeps=True)
def make_window(
    word: roles.Comm, call: roles.Call, flavor: int, memory: Buffer, size: int, unit: int,
    info: int, hints: int,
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
    own = stack(Memory)
    own.base = memory.data
    own.size = min(size, _MOST_BYTES)
    own.unit = unit
    own.owner = owner_of(memory)
    if comm.is_passthrough:
        return pass_make_window(comm, flavor, own, info)
    win = blank_window(call, comm.rank, comm.size, flavor)
    own.window = win.address
    win.as_target.array = own.owner
    count_references(own.owner, True)
    win.endpoint = comm.endpoint
    win.team = comm.team
    _connect(win, comm, own, hints)
    return win.word


@native(nogil=True)
def free_window(word: roles.Window, call: roles.Call) -> None:
    """`Free`."""
    win = enter_window(word, call)
    confine_to(win.team.word if win.team else 0)
    if win.is_noted:
        delete_attributes(word)
    win.call = call
    if win.library.passthrough:
        pass_free_window(word)
        return
    end_accesses(win)
    deliver_notices(win)
    barrier_within(win.comm)
    if win.library.layer_count:
        close_backing(win)
    if win.as_target.mailbox:
        send_command(win, win.rank, STOP)
        drain(win, win.as_origin.pending)
        lock(win.endpoint.lock)  # the thread that ran the server has left it
        unlock(win.endpoint.lock)
    drop_window(win)
