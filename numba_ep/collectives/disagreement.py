"""Flags, and what follows when a rank finds one that is not like its own.

A flag holds the number of the meeting, a hash of the signature, and a hash of the terms of every
meeting so far. So a rank that has run ahead is found out by the next rank that reads any flag of
its, and the seats still hold the terms on which the two differed.
"""

from __future__ import annotations

from numba_ep.arguments.collective import (
    WAITS_FOR_ALL,
    Terms,
    Trouble,
    compare_terms,
    copy_terms,
    hash_of_terms,
)
from numba_ep.buffers.buffer import agree
from numba_ep.collectives.seats import MOST_AHEAD, Board, seat_of
from numba_ep.engine.waiting import Waiter, pause
from numba_ep.errors import CALL_OPTION_BITS, fail_call
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    compare_exchange,
    fence,
    fetch_add,
    load_acquire,
    load_relaxed,
    stack,
    store_release,
)
from numba_ep.jit.records import Atomic
from numba_ep.state.comms import Comm
from numba_ep.state.locks import wake
from numba_ep.state.rankmaps import endpoint_at
from numba_ep.supervision.failure import fail_team, raise_failure

#: A stamp repeats after twice the seats of a ring, and has a bit that zeroed memory lacks.
_STAMP_BITS, _SIGNATURE_BITS = 9, 15
STAMP_MASK = (1 << _STAMP_BITS) - 1
_STAMPED = 1 << (_STAMP_BITS - 1)
_HISTORY_MASK = -(1 << (_STAMP_BITS + _SIGNATURE_BITS))


@native(inline=True)
def flag_word(meeting: int, history: int, signature: int) -> int:
    """Return what a rank's flag holds at a meeting."""
    folded = (signature ^ (signature >> _SIGNATURE_BITS)) & ((1 << _SIGNATURE_BITS) - 1)
    return (history & _HISTORY_MASK) | (folded << _STAMP_BITS) | (meeting & STAMP_MASK) | _STAMPED


@native(inline=True)
def wake_rank(comm: Comm, rank: int) -> None:
    """Wake one rank of a board."""
    wake(comm.team.peers[endpoint_at(comm.peers, rank)].inbox)


@native
def wake_all(comm: Comm) -> None:
    """Wake all ranks of a board."""
    for rank in range(comm.size):
        wake_rank(comm, rank)


@native
def break_board(comm: Comm) -> None:
    """End the team, in every process of the board, as this rank will not do its part."""
    fail_team(comm.team, comm.endpoint.id)
    compare_exchange(Board(comm.collectives.board).broken, 0, comm.endpoint.id + 1)
    wake_all(comm)


@native
def await_late(comm: Comm, flag: Atomic, rank: int, word: int) -> int:
    """Return a rank's flag once it has the stamp of `word`, or its seat's if that differs."""
    board = Board(comm.collectives.board)
    seat = seat_of(comm, rank, comm.collectives.meetings)
    waiter = stack(Waiter)
    is_drowsy = False
    while True:
        if not is_drowsy and load_relaxed(comm.endpoint.inbox.asleep):  # the next pause may sleep
            fetch_add(board.sleepers, 1)  # an exception ends the team, so it need not be undone
            is_drowsy = True
        found = load_acquire(flag)  # these two pair with the stores in `board.post`
        if not (found ^ word) & STAMP_MASK:
            break
        found = load_acquire(seat.word)
        if not (found ^ word) & STAMP_MASK and (found ^ word) & _HISTORY_MASK:
            break
        if load_relaxed(board.broken):
            fail_team(comm.team, load_relaxed(board.broken) - 1)
            raise_failure(comm.team, comm)
        pause(waiter, comm.endpoint, comm)
    if is_drowsy:
        fetch_add(board.sleepers, -1)
    return found


@native(inline=True)
def _has_come(comm: Comm, rank: int, meeting: int) -> bool:
    found = load_acquire(seat_of(comm, rank, meeting).word)  # pairs with `board.post`
    return not (found ^ flag_word(meeting, 0, 0)) & STAMP_MASK


@native
def _compare_at(trouble: Trouble, comm: Comm, meeting: int, ours: int) -> None:
    """Compare the terms of rank `ours` with those of all ranks that have come to a meeting."""
    if _has_come(comm, ours, meeting):
        terms = seat_of(comm, ours, meeting).terms
        for rank in range(comm.size):
            if _has_come(comm, rank, meeting):
                compare_terms(trouble, terms, seat_of(comm, rank, meeting).terms, rank)


@native
def _compare_since(trouble: Trouble, comm: Comm, last: int) -> int:
    """Find the first disagreement after the last meeting of all. Return its meeting, or 0."""
    first = last
    while first > max(1, last - MOST_AHEAD + 1):
        if seat_of(comm, comm.rank, first - 1).terms.form & WAITS_FOR_ALL:
            break
        first -= 1
    for meeting in range(first, last + 1):
        _compare_at(trouble, comm, meeting, comm.rank)
        if trouble.problem:
            return meeting
    return 0


@native
def _raise_trouble(comm: Comm, trouble: Trouble, meeting: int) -> None:
    call = (seat_of(comm, comm.rank, meeting).terms.name & 0xFFFFFFFF) << CALL_OPTION_BITS
    fail_call(call, comm.rank, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)


@native
def _all_will_raise(comm: Comm, terms: Terms, word: int) -> bool:
    """Tell whether every rank waits for all at this meeting. If so, let them go on afterwards."""
    own = comm.collectives
    alike = True
    for rank in range(comm.size):
        seat = seat_of(comm, rank, own.meetings)
        await_late(comm, seat.word, rank, word)
        if not seat.terms.form & WAITS_FOR_ALL:
            return False
        alike &= hash_of_terms(seat.terms) == hash_of_terms(terms)
    if not alike:
        own.history = own.meetings
    own.midway = 0
    return True


@native
def examine_flag(comm: Comm, terms: Terms, rank: int, found: int, word: int) -> None:
    """Raise an error that names both sides, unless a flag differs only as bytes may from a type."""
    meeting = comm.collectives.meetings
    theirs = seat_of(comm, rank, meeting).terms
    if not (found ^ word) & _HISTORY_MASK and agree(terms.signature, theirs.signature):
        return
    mine = seat_of(comm, comm.rank, meeting)
    if not _has_come(comm, comm.rank, meeting):  # a leader, whose flag passes on the news
        copy_terms(mine.terms, terms)
        store_release(mine.word, word ^ _HISTORY_MASK)
        wake_all(comm)
    trouble = stack(Trouble)
    earlier = _compare_since(trouble, comm, meeting)
    together = earlier in (0, meeting) and terms.form & WAITS_FOR_ALL != 0
    together = together and _all_will_raise(comm, terms, word)
    if not earlier:
        earlier = _compare_since(trouble, comm, meeting) or meeting
    for other in range(comm.size):  # our own terms may agree with all, as bytes do
        if not trouble.problem:
            _compare_at(trouble, comm, meeting, other)
    if not together or earlier != meeting:
        break_board(comm)
    _raise_trouble(comm, trouble, earlier)


@native
def check_past_meetings(comm: Comm) -> None:
    """Raise for a disagreement in the calls since the last full meeting. It waits for nobody.

    Each rank looks at the two next to it, so if all call this, one of them finds it.
    """
    own = comm.collectives
    if not own.ahead or load_relaxed(comm.team.failed):
        return
    fence()  # so that of two ranks, at least one sees the other's flags
    trouble = stack(Trouble)
    for meeting in range(own.meetings - own.ahead + 1, own.meetings + 1):
        terms = seat_of(comm, comm.rank, meeting).terms
        for rank in ((comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size):
            if _has_come(comm, rank, meeting):
                compare_terms(trouble, terms, seat_of(comm, rank, meeting).terms, rank)
        if trouble.problem:
            break_board(comm)
            _raise_trouble(comm, trouble, meeting)
