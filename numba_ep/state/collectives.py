"""What one rank keeps of the collectives on one communicator."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.records import Atomic, Inline, Int64s, Record

#: The `board` of a communicator whose ranks cannot meet on one.
NO_BOARD = -1
KEPT_SCHEDULES = 8


class Collectives(Record):
    """It starts zeroed, and belongs to the thread that has set `in_use`."""

    in_use: Atomic
    #: The thread that may set that without an atomic exchange, and how many have had the right.
    thread: Atomic
    handovers: int
    #: The address of the board, or NO_BOARD. It is 0 until the first blocking collective.
    board: int
    #: The addresses of rank 0's seats and of its room, and the distance to the next rank's room.
    seats: int
    rooms: int
    pitch: int
    #: The most that a rank shows in one meeting.
    limit: int
    #: One less than the ranks in a group, so 0 on a board of one level.
    group_mask: int
    #: The number of the last meeting, and a hash of the terms of all so far.
    meetings: int
    history: int
    #: The count of full meetings, and the meetings and the bytes of room since the last.
    turn: int
    ahead: int
    used: int
    #: Nonzero while other ranks count on this one to go on, so that an exception ends the team.
    midway: int
    #: How many schedules have been started, how many are persistent, and how many were `Idup`'s.
    sequence: int
    persistents: int
    idups: int
    #: The address of this rank's page of the ledger, and the entries there that it has yet to use.
    page: int
    entries_left: int
    #: Between machines: whether the library has been asked for communicators, and has given them;
    #: and for the first rank of a process, the address of its `Leaders`.
    has_asked: int
    has_library: int
    leaders: int
    #: The addresses of schedules that may be used again, and how many have been put there.
    kept: Annotated[Int64s, Inline(KEPT_SCHEDULES)]
    kept_count: int
