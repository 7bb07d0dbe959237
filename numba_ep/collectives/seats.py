"""The memory of a board, on which the ranks of a communicator meet if they share a machine.

Each rank has a ring of *seats*, one cache line for each meeting, and a *room* for data that does
not fit in a seat. Only one rank writes each at a time. A board for several processes is a System V
segment: it has no name to leave behind, takes nothing from /dev/shm, and goes with its last user.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import Call, Terms
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    c_function,
    compare_exchange,
    fetch_add,
    load_acquire,
    load_relaxed,
    zero_bytes,
)
from numba_ep.jit.records import INLINE, OWN_LINE, Atomic, Inline, Int8s, Record, singleton
from numba_ep.jit.system import allocate, free, now, try_allocate_zeroed
from numba_ep.state.comms import Comm

#: No rank is more than this many meetings ahead of another.
MOST_AHEAD = 64
RING_SEATS = 2 * MOST_AHEAD
FLAG_BYTES, SEAT_BYTES = 8, 32
#: Up to this many ranks meet on one level.
FEW_RANKS = 16
_ALIGNMENT = 128
#: The system has only a few thousand segments, for all programs.
_MOST_SEGMENTS = 1024
_PRIVATE_KEY, _REMOVE = 0, 0
_SEGMENT_FLAGS = 0o1000 | 0o10000 | 0o600  # IPC_CREAT, SHM_NORESERVE, and the owner's alone
_get_segment, _control_segment, _detach = map(c_function, ("shmget", "shmctl", "shmdt"))
_attach = c_function("shmat", wide=True)


class Flag(Record):
    """What says that a rank has come to a meeting, and room for one word of data."""

    word: Atomic
    data: Annotated[Int8s, Inline(FLAG_BYTES)]


class Seat(Flag):
    """What one rank shows at one meeting."""

    more_data: Annotated[Int8s, Inline(SEAT_BYTES - FLAG_BYTES)]
    terms: Annotated[Terms, INLINE]


class Ring(Record):
    """One rank's seats."""

    seats: Annotated[Seat, Inline(RING_SEATS), OWN_LINE]
    #: Its call in progress, for the threads of its process that work on its buffers.
    call: Annotated[Call, OWN_LINE]


class Board(Record):
    """The head of a board. The rings follow, and then the rooms."""

    #: What to give to `free`, or 0 for a segment.
    memory: int
    #: Tells a segment from a stranger's that has the same id in another namespace.
    token: int
    #: How many ranks are in a wait in which they may fall asleep.
    sleepers: Annotated[Atomic, OWN_LINE]
    #: 0, or 1 more than the team's rank of an endpoint that has left a collective unfinished.
    broken: Atomic
    #: For two ranks: the flags of both, for each turn, in one cache line.
    pair: Annotated[Flag, Inline(4), OWN_LINE]


class Segment(Record):
    """How other processes find a board."""

    id: int
    token: int


_SEGMENTS = singleton(Atomic, "board_segments")
assert Seat.SIZE == 64


@native(inline=True)
def is_in_one_process(comm: Comm) -> bool:
    """Tell whether a communicator's ranks can address each other's buffers."""
    return comm.context.group.process_count == 1


@native
def _limit(comm: Comm) -> int:
    if not is_in_one_process(comm):
        plain = 64 << 10
    else:
        plain = 32 << 10 if comm.size <= FEW_RANKS else 8 << 10
    return plain + ((8 * comm.size + 63) & -64)  # and the table of a form with counts


@native(inline=True)
def _pitch(comm: Comm) -> int:
    """A room has two halves, each of which is left once it holds more than the limit."""
    return 4 * _limit(comm)


@native(inline=True)
def _board_bytes(comm: Comm) -> int:
    return Board.SIZE + comm.size * (Ring.SIZE + _pitch(comm))


@native(inline=True)
def ring_of(comm: Comm, rank: int) -> Ring:
    """Return a rank's seats."""
    return Ring(comm.collectives.seats)[rank]


@native(inline=True)
def seat_of(comm: Comm, rank: int, meeting: int) -> Seat:
    """Return a rank's seat at the meeting of that number."""
    return ring_of(comm, rank).seats[meeting & (RING_SEATS - 1)]


@native
def free_board(address: int) -> None:
    """Give up this process's use of a board, which may be 0."""
    if not address:
        return
    if Board(address).memory:
        free(Board(address).memory)
    else:
        _detach(address)
        fetch_add(_SEGMENTS, -1)


@native
def _offer(comm: Comm, board: int) -> None:
    """Make a board that of this process, unless another of its endpoints has been quicker."""
    if not compare_exchange(comm.context.board, 0, board):  # pairs with the load in `take_seats`
        free_board(board)


@native
def make_private_board(comm: Comm) -> None:
    """See to it that a communicator within one process has a board."""
    if load_relaxed(comm.context.board):
        return
    nbytes = _board_bytes(comm) + _ALIGNMENT
    # Many rings are left to the kernel to zero, as most of their pages may never be touched.
    zeroed = try_allocate_zeroed(nbytes) if comm.size > FEW_RANKS else 0
    memory = zeroed or allocate(nbytes)
    board = Board((memory + _ALIGNMENT - 1) & -_ALIGNMENT)
    if not zeroed:
        zero_bytes(board.address, Board.SIZE + comm.size * Ring.SIZE)
    board.memory = memory
    _offer(comm, board.address)


@native
def _attached(id: int) -> Board:
    board = _attach(id, 0, 0) if load_relaxed(_SEGMENTS) < _MOST_SEGMENTS else -1
    if board == -1:
        return Board(0)
    fetch_add(_SEGMENTS, 1)
    return Board(board)


@native
def make_segment(comm: Comm, segment: Segment) -> None:
    """Make a board for several processes, and describe it. If the system refuses, its id is -1."""
    id = _get_segment(_PRIVATE_KEY, _board_bytes(comm), _SEGMENT_FLAGS)
    segment.id = -1
    if id < 0:
        return
    board = _attached(id)
    _control_segment(id, _REMOVE, 0)  # Linux lets others attach for as long as it has a user
    if board:
        segment.id = id
        segment.token = board.token = now() ^ (comm.address << 16)
        _offer(comm, board.address)


@native
def join_segment(comm: Comm, segment: Segment) -> bool:
    """Attach the board that another rank has made. Return whether this process has it."""
    if segment.id >= 0 and not load_relaxed(comm.context.board):
        board = _attached(segment.id)
        if board and board.token == segment.token:
            _offer(comm, board.address)
        elif board:
            _detach(board)
            fetch_add(_SEGMENTS, -1)
    return load_relaxed(comm.context.board) != 0


@native
def take_seats(comm: Comm) -> None:
    """Note where things are on the board that the process has."""
    own = comm.collectives
    own.board = load_acquire(comm.context.board)  # pairs with the exchange in `_offer`
    own.seats = Board(own.board)[1].address
    own.rooms = ring_of(comm, comm.size).address
    own.pitch = _pitch(comm)
    own.limit = _limit(comm)
    width = 1
    while comm.size > FEW_RANKS and width * width < comm.size:
        width *= 2
    own.group_mask = width - 1
