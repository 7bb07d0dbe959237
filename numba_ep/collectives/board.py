"""A meeting on a board: each rank shows its data, posts its flag, and awaits the flags it needs.

A rank that needs nobody's data runs ahead. At a *full* meeting all ranks wait for all, which proves
that all have read what was shown before. So a full meeting is when ranks turn to the other half of
their rooms, and any meeting is made full once that half, or half of the ring, is used up.

Many ranks meet in groups. The last rank of each *leads* it: it posts its flag only once it has seen
those of its group, and then stands for them all.
"""

from __future__ import annotations

from numba_ep.arguments.collective import WAITS_FOR_ALL, Terms, copy_terms, hash_of_terms
from numba_ep.collectives.disagreement import (
    STAMP_MASK,
    await_late,
    examine_flag,
    flag_word,
    wake_all,
    wake_rank,
)
from numba_ep.collectives.seats import (
    FLAG_BYTES,
    MOST_AHEAD,
    SEAT_BYTES,
    Board,
    Flag,
    Ring,
    seat_of,
)
from numba_ep.engine.helping import haste
from numba_ep.engine.waiting import SPINS_PER_RELAX
from numba_ep.jit.cache_hints import prefetch
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    load_acquire,
    load_relaxed,
    prefetch_to_write,
    relax,
    stack,
    store_relaxed,
    store_release,
)
from numba_ep.jit.records import Atomic, Record
from numba_ep.state.comms import Comm

_ODD_MULTIPLIER = 0x2545F4914F6CDD1D
#: A rank asks for the line of the seat this far on, so that it never stalls.
_PREFETCHED = 6
#: Likewise for the seats of a sender that may have run ahead.
_READ_AHEAD = 2


class Meeting(Record):
    """One rank's view of a meeting. It goes to inline functions only, so it lives in registers."""

    comm: Comm
    terms: Terms
    word: int
    is_full: int
    #: The addresses of rank 0's flag and of its data, and the distances to the next rank's.
    flags: int
    flag_pitch: int
    data: int
    data_pitch: int


@native(inline=True)
def _fill_seat(meeting: Meeting) -> None:
    comm = meeting.comm
    seat = seat_of(comm, comm.rank, comm.collectives.meetings)
    copy_terms(seat.terms, meeting.terms)
    store_release(seat.word, meeting.word)  # pairs with `await_flag`


@native(inline=True)
def begin_meeting(meeting: Meeting, comm: Comm, terms: Terms, nbytes: int, for_all: bool) -> None:
    """Go on to the next meeting, at which no rank shows more than `nbytes`. All give the same."""
    own = comm.collectives
    if for_all and comm.size == 2 and nbytes <= FLAG_BYTES:
        prefetch_to_write(Board(own.board).pair.address)
    number = own.meetings = own.meetings + 1
    history = own.history = (own.history ^ hash_of_terms(terms)) * _ODD_MULTIPLIER
    meeting.comm = comm
    meeting.terms = terms
    meeting.word = flag_word(number, history, terms.signature)
    meeting.flags = seat_of(comm, 0, number).address
    meeting.flag_pitch = meeting.data_pitch = Ring.SIZE
    meeting.data = Flag(meeting.flags).data.address
    turn = own.turn
    used = own.used
    if nbytes > SEAT_BYTES:
        meeting.data = own.rooms + 2 * (turn & 1) * own.limit + used
        meeting.data_pitch = own.pitch
        if comm.size == 2 and turn & 2:  # each writes the lines that it has read, and so has
            meeting.data += own.pitch
            meeting.data_pitch = -own.pitch
        used += (nbytes + 63) & -64
    meeting.is_full = for_all or own.ahead == MOST_AHEAD - 1 or used > own.limit
    terms.form = (terms.form & ~WAITS_FOR_ALL) | (WAITS_FOR_ALL * meeting.is_full)
    if not meeting.is_full:
        own.ahead += 1
        own.used = used
        return
    own.turn = turn + 1
    own.ahead = own.used = 0
    if comm.size == 2:
        # With both flags in one line, that changes hands once for each meeting instead of twice.
        pair = Board(own.board).pair[2 * (turn & 1)]
        if nbytes <= FLAG_BYTES:
            meeting.flags = pair.address
            meeting.data = pair.data.address
            meeting.flag_pitch = meeting.data_pitch = Flag.SIZE
            _fill_seat(meeting)  # now, so that the line is not lost between the data and the flag
        elif load_relaxed(pair[comm.rank].word):  # its stamp would come round again
            store_relaxed(pair[comm.rank].word, 0)


@native(inline=True)
def shown_by(meeting: Meeting, rank: int) -> int:
    """Return the address of what a rank shows."""
    return meeting.data + rank * meeting.data_pitch


@native(inline=True)
def leader_of(comm: Comm, rank: int) -> int:
    """Return the last rank of a rank's group. On a board of one level, that is the rank itself."""
    return min(rank | comm.collectives.group_mask, comm.size - 1)


@native(inline=True)
def first_in_group(comm: Comm) -> int:
    """Return the first rank of this rank's group."""
    return comm.rank & ~comm.collectives.group_mask


@native(inline=True)
def await_flag(meeting: Meeting, flag: Atomic, rank: int) -> None:
    """Wait for one of a rank's flags. Raise if that rank disagrees."""
    word = meeting.word
    spins = meeting.comm.endpoint.spins
    found = load_acquire(flag)  # pairs with the stores in `post`
    while (found ^ word) & STAMP_MASK:
        if spins <= 0:
            found = await_late(meeting.comm, flag, rank, word)
            break
        spins -= SPINS_PER_RELAX * haste()
        relax()
        found = load_acquire(flag)
    if found != word:
        examine_flag(meeting.comm, meeting.terms, rank, found, word)


@native(inline=True)
def await_rank(meeting: Meeting, rank: int) -> None:
    """Wait for a rank to come. Raise if it disagrees."""
    await_flag(meeting, Atomic(meeting.flags + rank * meeting.flag_pitch), rank)


@native(inline=True)
def post(meeting: Meeting) -> None:
    """Say that this rank has come. At a full meeting, wait for all."""
    comm = meeting.comm
    own = comm.collectives
    me = comm.rank
    leader = leader_of(comm, me)
    if meeting.is_full and leader == me:
        for rank in range(first_in_group(comm), me):
            await_rank(meeting, rank)
    if meeting.flag_pitch == Flag.SIZE:
        store_release(Flag(meeting.flags)[me].word, meeting.word)  # pairs with `await_flag`
    else:
        _fill_seat(meeting)
        prefetch_to_write(seat_of(comm, me, own.meetings + _PREFETCHED).address)
    if load_relaxed(Board(own.board).sleepers):
        if meeting.is_full and leader != me:
            wake_rank(comm, leader)
        else:
            wake_all(comm)
    if not meeting.is_full:
        return
    rank = 0
    while rank < comm.size:
        rank = leader_of(comm, rank)
        if rank != me:
            await_rank(meeting, rank)
        rank += 1


@native(inline=True)
def fetch(meeting: Meeting, rank: int) -> int:
    """After `post`, return the address of what a rank shows, once it is there."""
    if not meeting.is_full:
        await_rank(meeting, rank)
        comm = meeting.comm
        prefetch(seat_of(comm, rank, comm.collectives.meetings + _READ_AHEAD).address)
    return shown_by(meeting, rank)


@native
def meet(comm: Comm, terms: Terms) -> None:
    """Wait for all ranks, and show nothing."""
    meeting = stack(Meeting)
    begin_meeting(meeting, comm, terms, 0, True)
    post(meeting)
