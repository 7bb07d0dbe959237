"""Where the ranks of a communicator that share memory meet, in a blocking collective.

Each rank has two seats and uses them in turn, so a seat is written again only after a further
meeting, by which time all have read it. A seat shows the rank's terms and, in the same cache line,
the start of its data. Few ranks read every seat; many pass the news on in logarithmic rounds.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.collectives.calls import Terms, Trouble, compare_terms, copy_terms, terms_agree
from numba_ep.engine.failure import raise_shared_use
from numba_ep.engine.locks import ring
from numba_ep.engine.state import SEAT_BYTES, Comm, Inbox
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.errors import fail
from numba_ep.jit.native import native
from numba_ep.jit.primitives import compare_exchange, load_acquire, stack, store_release
from numba_ep.jit.records import INLINE, OWN_LINE, Atomic32, Inline, Int8s, Record
from numba_ep.jit.system import allocate_lines, free

#: Data up to this size rides in the seat.
SHOWN_BYTES = 1024
_FEW_RANKS = 16
_ROUNDS = 16
_STAMP_MASK = 2**30 - 1
_DISAGREED = 2**30
#: A communicator's `board` if its ranks cannot meet on one. It is 0 until that is known.
NO_BOARD = -1


class Seat(Record):
    """What one rank shows at one meeting."""

    terms: Annotated[Terms, INLINE, OWN_LINE]
    data: Annotated[Int8s, Inline(SHOWN_BYTES + 32)]
    rounds: Annotated[Atomic32, Inline(_ROUNDS)]


class Place(Record):
    """A rank's entry in the board."""

    seats: Seat
    inbox: Inbox


assert 2 * Seat.SIZE == SEAT_BYTES


@native
def find_board(comm: Comm) -> int:
    """Return the address of the places, which the first to ask makes, or NO_BOARD.

    Ranks in several processes have one only on a team's first communicator, in their inboxes.
    """
    context = comm.context
    team = comm.team
    shared = context.group.nodes > 1
    if comm.is_inter or (shared and (comm.id or team.lane_count or comm.size > _FEW_RANKS)):
        return NO_BOARD
    if not load_acquire(context.board):
        table = comm.size * Place.SIZE + 127 & -128
        places = Place(allocate_lines(table + (0 if shared else comm.size * SEAT_BYTES)))
        for rank in range(comm.size):
            inbox = places[rank].inbox = team.peers[comm.peers[rank].endpoint].inbox
            own = places.address + table + rank * SEAT_BYTES
            places[rank].seats = Seat(inbox.seats.address if shared else own)
        if not compare_exchange(context.board, 0, places.address):
            free(places)
    return load_acquire(context.board)  # type: ignore[no-any-return]


@native(inline=True)
def has_board(comm: Comm) -> bool:
    """Tell whether a communicator's ranks can meet. All give the same answer."""
    if not comm.board:
        comm.board = find_board(comm)
    return comm.board != NO_BOARD


@native(inline=True)
def seat_of(comm: Comm, rank: int) -> Seat:
    """Return a rank's seat at the present meeting."""
    return Place(comm.board)[rank].seats[comm.meetings & 1]


@native(inline=True)
def next_seat(comm: Comm) -> Seat:
    """Go on to the next meeting, and return this rank's seat, for its data."""
    comm.meetings += 1
    return seat_of(comm, comm.rank)


@native
def await_stamp(comm: Comm, word: Atomic32, stamp: int) -> None:
    """Wait for a sibling that is late."""
    waiter = stack(Waiter)
    meeting = comm.meetings
    while load_acquire(word) & _STAMP_MASK != stamp:
        pause(waiter, comm.endpoint, comm)
        if comm.meetings != meeting:
            raise_shared_use(comm.endpoint, comm)


@native(inline=True)
def _await(comm: Comm, word: Atomic32, stamp: int) -> None:
    spins = comm.endpoint.spins >> 2
    while load_acquire(word) & _STAMP_MASK != stamp:  # pairs with the stores of stamps below
        spins -= 1
        if spins < 0:
            await_stamp(comm, word, stamp)


@native
def meet_in_rounds(comm: Comm, terms: Terms, stamp: int) -> bool:
    """Dissemination, in which the flags also spread the news of a disagreement."""
    news = stamp
    distance = 1
    for step in range(_ROUNDS):
        if distance >= comm.size:
            break
        store_release(seat_of(comm, comm.rank).rounds[step], news)
        ring(Place(comm.board)[(comm.rank + distance) % comm.size].inbox)
        seat = seat_of(comm, (comm.rank - distance) % comm.size)
        _await(comm, seat.rounds[step], stamp)
        news |= load_acquire(seat.rounds[step])
        if terms and not terms_agree(terms, seat.terms):
            news |= _DISAGREED
        distance *= 2
    return not news & _DISAGREED


@native
def raise_disagreement(comm: Comm) -> None:
    """Raise on every rank, after a meeting at which some two disagreed."""
    trouble = stack(Trouble)
    for ours in range(comm.size + 1):  # first our own, which may agree with all, as bytes do
        terms = seat_of(comm, ours - 1 if ours else comm.rank).terms
        for rank in range(comm.size):
            compare_terms(trouble, terms, seat_of(comm, rank).terms)
        if trouble.problem:
            fail(comm, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)


@native(inline=True)
def meet(comm: Comm, seat: Seat, terms: Terms) -> None:
    """Show a seat, and wait for all the others. Raise if terms are given and are not theirs."""
    stamp = comm.meetings & _STAMP_MASK
    if terms:
        copy_terms(seat.terms, terms)
    store_release(seat.terms.stamp, stamp)
    if comm.size > _FEW_RANKS and comm.endpoint.spins:
        agreed = meet_in_rounds(comm, terms, stamp)
    else:
        agreed = True
        for rank in range(comm.size):
            if rank != comm.rank:
                ring(Place(comm.board)[rank].inbox)
        for rank in range(comm.size):
            if rank != comm.rank:
                theirs = seat_of(comm, rank).terms
                _await(comm, theirs.stamp, stamp)
                if terms and not (
                    terms.signature == theirs.signature and terms_agree(terms, theirs)
                ):
                    agreed = False
    if not agreed:
        raise_disagreement(comm)
