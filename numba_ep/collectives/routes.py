"""Which way a described call among endpoints goes. All ranks that agree on it go the same way."""

from __future__ import annotations

from numba_ep.arguments.collective import (
    ALLREDUCE,
    BARRIER,
    BCAST,
    KIND_SHIFT,
    NEIGHBOR_ALLGATHER,
    REDUCE_SCATTER,
    WITHIN,
    Call,
    is_rooted,
    part_of_call,
    reduces,
    sends_blocks,
)
from numba_ep.buffers.buffer import Buffer, set_buffer
from numba_ep.collectives.board import meet
from numba_ep.collectives.describe import begin_call, describe
from numba_ep.collectives.direct import run_direct
from numba_ep.collectives.leaders import MAKING_TURN, has_room_for_leaders, is_leader, make_leaders
from numba_ep.collectives.pieces import SMALL_BYTES, largest_block, piece_bytes, run_in_pieces
from numba_ep.collectives.reuse import release_kept_schedules
from numba_ep.collectives.running import run_schedule
from numba_ep.collectives.seats import (
    Segment,
    is_in_one_process,
    join_segment,
    make_private_board,
    make_segment,
    take_seats,
)
from numba_ep.collectives.vectors import run_vector
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import stack, uninitialised
from numba_ep.jit.records import NULL, Atomic32, Int64s
from numba_ep.jit.system import MICROSECOND, MILLISECOND, futex_wait, now
from numba_ep.kernels.elements import INT64
from numba_ep.kernels.operations import may_run_python
from numba_ep.kernels.reductions import OPERATIONS
from numba_ep.state.collectives import NO_BOARD
from numba_ep.state.comms import Comm
from numba_ep.state.locks import try_lock, unlock
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.state.requests import HELD

_MIN = OPERATIONS.index("MIN")
#: Up to this size, it is worth a second copy that the sender of a rooted call runs ahead.
_EAGER_BYTES = 4096
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 200 * MICROSECOND, 50 * MILLISECOND
#: A prime, which makes the clock's nanoseconds a fair random number.
_SCATTERING = 7919


@native
def _by_messages(comm: Comm, kind: int, words: Int64s, count: int, op: int) -> None:
    """Do a collective in place, rooted at rank 0, without the board."""
    call = stack(Call)
    begin_call(call, comm, part_of_call(comm, kind << KIND_SHIFT))
    buffer = uninitialised(Buffer)
    set_buffer(buffer, words.address, count, 8, INT64)
    describe(call, comm, buffer, buffer, 0, op, NULL, NULL)
    run_schedule(call, comm, True)


@native
def _least_of_all(comm: Comm, value: int) -> int:
    vote = stack(Int64s)
    vote[0] = value
    _by_messages(comm, ALLREDUCE, vote, 1, _MIN)
    return vote[0]


@native
def _holds_for_all(comm: Comm, condition: bool) -> bool:
    return _least_of_all(comm, int(condition)) != 0


@native
def is_on_one_machine(comm: Comm) -> bool:
    """Tell whether all ranks of a communicator's own group share memory."""
    group = comm.context.group
    for process in range(group.process_count):
        if not comm.team.peers[endpoint_at(group.rows, group.members[group.starts[process]])].inbox:
            return False
    return True


@native
def _share_board(comm: Comm) -> bool:
    """Have rank 0 make a board for several processes. Return whether they all have it."""
    segment = stack(Segment)
    if not comm.rank:
        make_segment(comm, segment)
    _by_messages(comm, BCAST, Int64s(segment.address), Segment.SIZE // 8, 0)
    return _holds_for_all(comm, join_segment(comm, segment))


@native
def find_board(comm: Comm) -> None:
    """Get a communicator its board, if it can have one. Between processes, that is collective."""
    if comm.is_inter or not is_on_one_machine(comm):
        comm.collectives.board = NO_BOARD
    elif is_in_one_process(comm):
        make_private_board(comm)
        take_seats(comm)
    elif _share_board(comm):
        take_seats(comm)
    else:
        comm.collectives.board = NO_BOARD


@native
def _make_in_turn(comm: Comm, is_ready: int) -> bool:
    """If every leader has its process's turn, make the communicators. Tell whether they had."""
    if not _least_of_all(comm, is_ready):
        return False
    comm.collectives.has_library = _holds_for_all(comm, not is_leader(comm) or make_leaders(comm))
    return True


@native
def ask_library(comm: Comm) -> Comm:
    """Collectively, get the library's communicators for one that spans machines. Return it."""
    comm.collectives.has_asked = True
    if comm.is_inter or is_on_one_machine(comm):
        return comm
    # From here on all ranks have come, so no leader keeps the turn while it waits for a late one.
    if not _holds_for_all(comm, not is_leader(comm) or has_room_for_leaders()):
        return comm
    outcome = stack(Outcome)
    longest = _FIRST_BACK_OFF
    while True:
        has_turn = is_leader(comm) and try_lock(MAKING_TURN)
        is_ready = int(has_turn or not is_leader(comm))
        succeeded = attempt(outcome, function_address(_make_in_turn), comm, is_ready)
        if has_turn:
            unlock(MAKING_TURN)
        if not succeeded:
            rethrow(outcome)
        if outcome.result:
            release_kept_schedules(comm)
            return comm
        # Two communicators may each have had one of the turns, so they must fall out of step.
        futex_wait(stack(Atomic32), 0, 0 if comm.rank else now() % longest * _SCATTERING % longest)
        longest = min(2 * longest, _LONGEST_BACK_OFF)


@native(inline=True)
def has_board(comm: Comm) -> bool:
    """In a blocking collective, tell whether the ranks can meet. All give the same answer."""
    if not comm.collectives.board:
        find_board(comm)
    return comm.collectives.board != NO_BOARD


@native(inline=True)
def _is_direct(call: Call, comm: Comm) -> bool:
    """Tell whether a call is best done in the other ranks' buffers."""
    if not is_in_one_process(comm) or (reduces(call.kind) and may_run_python(call.reduction)):
        return False
    shown = largest_block(call, comm) * (max(comm.size - 1, 1) if sends_blocks(call.kind) else 1)
    return shown > (
        _EAGER_BYTES if is_rooted(call.kind) and not reduces(call.kind) else SMALL_BYTES
    )


@native
def route(call: Call, comm: Comm) -> int:
    """Do a call. Return its request, or 0 if it is blocking."""
    if call.number & HELD or call.kind >= NEIGHBOR_ALLGATHER:
        return run_schedule(call, comm, True)
    if not has_board(comm):
        if not comm.collectives.has_asked and not call.number & WITHIN:
            ask_library(comm)  # for that of `Idup`, which could not wait for it
        return run_schedule(call, comm, True)
    if call.kind == BARRIER:
        meet(comm, call.terms)
    elif call.is_vector and call.kind != REDUCE_SCATTER:
        run_vector(call, comm)
    elif _is_direct(call, comm):
        run_direct(call, comm)
    elif piece_bytes(call, comm):
        run_in_pieces(call, comm)
    else:
        meet(comm, call.terms)
        run_schedule(call, comm, False)
    return 0
