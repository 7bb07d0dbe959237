"""Where the ranks of a communicator that share memory meet, in a blocking collective.

Each rank has two seats and uses them in turn, so a seat is written again only after a further
meeting, by which time all have read it. A seat starts with a flag, which holds the number of the
meeting and a hash of the rank's terms, and goes on with its data. Few ranks read every flag; many
pass the news on in logarithmic rounds. Two ranks keep their flags in one cache line, which then
changes hands once for each meeting instead of twice.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import Terms, Trouble, compare_terms, copy_terms, hash_of_terms
from numba_ep.engine.waiting import SPINS_PER_RELAX, Waiter, pause
from numba_ep.errors import fail
from numba_ep.jit.native import Outcome, attempt, function_address, native, rethrow
from numba_ep.jit.primitives import (
    compare_exchange,
    exchange,
    load_acquire,
    relax,
    stack,
    store_release,
)
from numba_ep.jit.records import INLINE, OWN_LINE, Atomic, Inline, Int8s, Int64s, Record
from numba_ep.jit.system import allocate_lines, free
from numba_ep.state.comms import Comm
from numba_ep.state.inboxes import SEAT_BYTES, Inbox
from numba_ep.state.locks import wake
from numba_ep.supervision.failure import raise_shared_use

#: Data up to this size rides in the seat.
SHOWN_BYTES = 1024
_FEW_RANKS = 16
_ROUNDS = 12  # enough for the most endpoints of a process
_STAMP_BITS = 8
_STAMP_MASK = 2**_STAMP_BITS - 1
_DISAGREED = 2**_STAMP_BITS
#: A communicator's `board` if its ranks cannot meet on one. It is 0 until that is known.
NO_BOARD = -1


class Flag(Record):
    """What says that a rank has come, and room for one word of data."""

    word: Atomic
    data: Annotated[Int8s, Inline(8)]


class Seat(Flag):
    """What one rank shows at one meeting."""

    more_data: Annotated[Int8s, Inline(SHOWN_BYTES - 8)]
    terms: Annotated[Terms, INLINE]
    rounds: Annotated[Atomic, Inline(_ROUNDS)]


class _Seats(Record):
    even: Annotated[Seat, INLINE, OWN_LINE]
    odd: Annotated[Seat, INLINE, OWN_LINE]
    #: For rank 0 of two: the flags of both.
    pair: Annotated[Flag, Inline(4), OWN_LINE]


class _Place(Record):
    """A rank's entry in the board: the addresses of its seats and flags, and whom to wake."""

    seats: Annotated[Int64s, Inline(2)]
    flags: Annotated[Int64s, Inline(2)]
    inbox: Inbox


assert _Seats.SIZE == SEAT_BYTES


@native
def _new_board(comm: Comm, shared: bool) -> int:
    table = (comm.size * _Place.SIZE + 127) & -128
    places = _Place(allocate_lines(table + (0 if shared else comm.size * SEAT_BYTES)))
    for rank in range(comm.size):
        place = places[rank]
        place.inbox = comm.team.peers[comm.peers[rank].endpoint].inbox
        own = places.address + table + rank * SEAT_BYTES
        seats = _Seats(place.inbox.seats.address if shared else own)
        place.seats[0] = place.flags[0] = seats.even.address
        place.seats[1] = place.flags[1] = seats.odd.address
        if comm.size == 2:
            pair = _Seats(places.seats[0]).pair
            place.flags[0], place.flags[1] = pair[2 * rank].address, pair[2 * rank + 1].address
    return places.address


@native
def find_board(comm: Comm) -> int:
    """Return the address of the places, which the first to ask makes, or NO_BOARD.

    Ranks in several processes have one only on a team's first communicator, in their inboxes.
    """
    context = comm.context
    shared = context.group.process_count > 1
    if comm.is_inter or (shared and (comm.id or comm.team.lane_count or comm.size > _FEW_RANKS)):
        return NO_BOARD
    if not load_acquire(context.board):  # pairs with the exchange below
        board = _new_board(comm, shared)
        if not compare_exchange(context.board, 0, board):
            free(board)
    return load_acquire(context.board)


@native(inline=True)
def has_board(comm: Comm) -> bool:
    """Tell whether a communicator's ranks can meet. All give the same answer."""
    if not comm.board:
        comm.board = find_board(comm)
    return comm.board != NO_BOARD


@native(inline=True)
def _seat(comm: Comm, rank: int) -> Seat:
    return Seat(_Place(comm.board)[rank].seats[comm.meetings & 1])


@native(inline=True)
def _flag(comm: Comm, rank: int) -> Flag:
    return Flag(_Place(comm.board)[rank].flags[comm.meetings & 1])


@native(inline=True)
def shown_by(comm: Comm, rank: int, nbytes: int) -> int:
    """Return the address of the `nbytes` that a rank shows at the present meeting."""
    return _flag(comm, rank).data.address if nbytes <= 8 else _seat(comm, rank).data.address


@native(inline=True)
def begin_use(comm: Comm) -> None:
    """Keep other threads out of a communicator's collectives, as siblings trust what it shows.

    If `meet` raises, it has called `end_use`.
    """
    if exchange(comm.in_use, 1):  # acquires what `end_use` released
        raise_shared_use(comm.endpoint, comm)


@native(inline=True)
def end_use(comm: Comm) -> None:
    """Let the next collective begin."""
    store_release(comm.in_use, 0)  # pairs with `begin_use` and `stop_team`


@native(inline=True)
def next_meeting(comm: Comm) -> None:
    """Go on to the next meeting. Then show any data, and `meet`."""
    comm.meetings += 1


@native
def _wait_for_flag(comm: Comm, word: Atomic) -> None:
    waiter = stack(Waiter)
    while (load_acquire(word) ^ comm.meetings) & _STAMP_MASK:  # pairs with the stores of flags
        pause(waiter, comm.endpoint, comm)


@native
def await_late(comm: Comm, word: Atomic) -> None:
    """Wait for the flag of a sibling that is late."""
    outcome = stack(Outcome)
    if not attempt(outcome, function_address(_wait_for_flag), comm, word):
        end_use(comm)
        rethrow(outcome)


@native(inline=True)
def _await(comm: Comm, word: Atomic) -> int:
    """Return a flag once it is that of this meeting."""
    spins = comm.endpoint.spins
    while True:
        found = load_acquire(word)  # pairs with the stores of flags below
        if not (found ^ comm.meetings) & _STAMP_MASK:
            return found
        relax()
        spins -= SPINS_PER_RELAX
        if spins < 0:
            await_late(comm, word)


@native
def meet_in_rounds(comm: Comm, word: int) -> bool:
    """Dissemination, in which the flags also spread the news of a disagreement."""
    news = word & _STAMP_MASK
    distance = 1
    for step in range(_ROUNDS):
        if distance >= comm.size:
            break
        store_release(_seat(comm, comm.rank).rounds[step], news)  # pairs with `_await`
        wake(_Place(comm.board)[(comm.rank + distance) % comm.size].inbox)
        seat = _seat(comm, (comm.rank - distance) % comm.size)
        news |= _await(comm, seat.rounds[step])
        if load_acquire(seat.word) != word:  # pairs with the store in `meet`
            news |= _DISAGREED
        distance *= 2
    return not news & _DISAGREED


@native
def raise_disagreement(comm: Comm) -> None:
    """After a meeting at which terms differed, raise on every rank if some two disagree."""
    trouble = stack(Trouble)
    for ours in range(comm.size + 1):  # first our own, which may agree with all, as bytes do
        terms = _seat(comm, ours - 1 if ours else comm.rank).terms
        for rank in range(comm.size):
            compare_terms(trouble, terms, _seat(comm, rank).terms)
        if trouble.problem:
            end_use(comm)
            fail(comm, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)


@native(inline=True)
def meet(comm: Comm, terms: Terms) -> None:
    """Wait for all ranks to come. Raise if terms are given and are not theirs."""
    word = comm.meetings & _STAMP_MASK
    if terms:
        copy_terms(_seat(comm, comm.rank).terms, terms)
        word |= hash_of_terms(terms) & ~_STAMP_MASK
    store_release(_flag(comm, comm.rank).word, word)  # pairs with `_await`
    if comm.size > _FEW_RANKS and comm.endpoint.spins:
        alike = meet_in_rounds(comm, word)
    else:
        alike = True
        for rank in range(comm.size):
            if rank != comm.rank:
                wake(_Place(comm.board)[rank].inbox)
        for rank in range(comm.size):
            if rank != comm.rank:
                alike &= _await(comm, _flag(comm, rank).word) == word
    if not alike:
        raise_disagreement(comm)
