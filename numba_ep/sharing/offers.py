"""Loops that only compute. The launching thread offers one, and any idle thread takes pieces.

The launcher can run the whole loop alone, so it never waits for help to come. It returns only when
every block is done and no helper can still see the job.
"""

from __future__ import annotations

import os
from typing import Annotated

from numba_ep.engine.helping import OFFERED, has_offers
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import (
    compare_exchange,
    exchange,
    fence,
    fetch_add,
    load_acquire,
    load_relaxed,
    relax,
    stack,
    store_relaxed,
    store_release,
    trailing_zeros,
)
from numba_ep.jit.records import NULL, OWN_LINE, Atomic, Atomic32, Inline, Record, singleton
from numba_ep.jit.system import MICROSECOND, MILLISECOND, futex_wait, futex_wake, now, yield_core
from numba_ep.sharing.blocks import (
    DONE,
    HELD,
    Job,
    Settings,
    enter_block,
    join_job,
    leave_block,
    leave_job,
    run_piece,
)
from numba_ep.sharing.workers import STAY_AWAKE, assign, hire
from numba_ep.state.endpoints import PROCESS
from numba_ep.state.locks import back_off, try_lock, unlock, wake
from numba_ep.supervision.crews import Crew

#: The fewest pieces of a loop. A helper is away from its own wait for one of them, and the threads
#: of a loop finish about one apart. Each costs 0.1 to 0.2 microseconds.
PIECES = 16
_SLOTS = 62
#: A thread keeps to a job at least this long, as to pass a block on costs several cache misses.
_TURN = 20 * MICROSECOND
_WAKE_EVERY = 100 * MICROSECOND
#: A waiter takes a piece once it has waited this fraction of the time that one takes. So a wait
#: that was about to end is not made much longer.
_PATIENCE = 8
_SLEEP_AFTER = 2 * MILLISECOND
_FOREVER = 2**62


class _Slot(Record):
    job: Annotated[Atomic, OWN_LINE]
    #: The helpers that may have read `job`.
    visitors: Atomic
    #: Set while the launcher sleeps until helpers let go of its last blocks.
    asleep: Atomic32


class _Offers(Record):
    #: The workers that are looking for pieces, and when sleeping endpoints were last woken.
    workers: Annotated[Atomic, OWN_LINE]
    woke_at: Atomic
    #: Each has its bit in `OFFERED.loops`.
    slots: Annotated[_Slot, Inline(_SLOTS)]


_OFFERS = singleton(_Offers, "offers")


def _forget_offers() -> None:
    OFFERED.loops.value = _OFFERS.workers.value = 0
    for index in range(_SLOTS):
        _OFFERS.slots[index].job.value = _OFFERS.slots[index].visitors.value = 0


os.register_at_fork(after_in_child=_forget_offers)


@native
def _take_block(job: Job, after: int, below: int) -> int:
    """Take the free block that has come least far, if its state is below a bound. Or return -1."""
    while True:
        best, least, index = -1, below, after
        for _ in range(job.count):
            index = index + 1 if index + 1 < job.count else 0
            state = load_relaxed(job.blocks[index].state)
            if not state & HELD and state < least:
                best, least = index, state
        # The exchange acquires what the block's last holder released.
        if best < 0 or compare_exchange(job.blocks[best].state, least, least | HELD):
            return best


@native
def _work(job: Job, after: int, until: int) -> bool:
    """Run pieces until that moment, or until no block is free. Return whether there were any.

    A thread goes to whichever free block is behind its own, so that a helper who comes late finds
    as much left in one block as in another.
    """
    index = _take_block(job, after, _FOREVER)
    if index < 0:
        return False
    saved = stack(Settings)
    join_job(job, saved)
    while index >= 0:
        block, following = job.blocks[index], -1
        piece, is_late = load_relaxed(block.state) >> 1, False
        enter_block(job, index)
        while piece < block.pieces and following < 0 and not is_late:
            run_piece(job, block, piece, block.outcome)
            piece = block.pieces if block.outcome.status else piece + 1
            is_late = until != _FOREVER and now() > until
            if not is_late:
                following = _take_block(job, index, 2 * piece if piece < block.pieces else _FOREVER)
        leave_block(job, index)
        store_release(block.state, 2 * piece if piece < block.pieces else DONE)
        index = following
    leave_job(saved)
    return True


@native
def _is_worth_taking(job: Job, waited: int, moment: int) -> bool:
    """Tell whether a waiter has waited long enough. A ufunc's errors would go to its helper."""
    pieces = 1
    for index in range(job.count):
        state = load_relaxed(job.blocks[index].state)
        pieces += job.blocks[index].pieces if state == DONE else state >> 1
    return job.loop.depth != 0 and waited * _PATIENCE >= (moment - job.began) // pieces


@native
def take_pieces(waited: int, moment: int, hint: int) -> bool:
    """Work on one of the offered loops, and return whether there was anything to do.

    An endpoint says how long it has waited, and a worker gives -1. Different hints spread the
    helpers over the blocks.
    """
    offered = load_relaxed(OFFERED.loops)
    while offered:
        slot = _OFFERS.slots[trailing_zeros(offered)]
        offered &= offered - 1
        if not load_relaxed(slot.job):
            continue
        fetch_add(slot.visitors, 1)
        fence()  # pairs with that in `_withdraw`: it sees this visitor, or this sees no job
        job, worked = Job(load_acquire(slot.job)), False
        if job and (waited < 0 or _is_worth_taking(job, waited, moment)):
            worked = _work(job, hint % job.count, _FOREVER if waited < 0 else moment + _TURN)
        fetch_add(slot.visitors, -1)
        if worked:
            if load_relaxed(slot.asleep) and exchange(slot.asleep, 0):
                futex_wake(slot.asleep)
            return True
    return False


@native
def _help_while_wanted(unused: int, index: int) -> None:
    last = now()
    while now() - last < STAY_AWAKE:
        if has_offers() and take_pieces(-1, 0, index):
            last = now()
        else:
            yield_core()
    fetch_add(_OFFERS.workers, -1)


@native
def _offer(job: Job) -> _Slot:
    """Return the slot in which a job is now offered, or NULL if all are in use."""
    if not load_relaxed(OFFERED.take_pieces):
        store_relaxed(OFFERED.take_pieces, function_address(take_pieces))
    while True:
        used = load_relaxed(OFFERED.loops)
        index = trailing_zeros(~used)
        if index >= _SLOTS:
            return NULL
        if compare_exchange(OFFERED.loops, used, used | (1 << index)):
            slot = _OFFERS.slots[index]
            store_release(slot.job, job.address)  # pairs with the load in `take_pieces`
            return slot


@native
def _withdraw(slot: _Slot) -> None:
    store_relaxed(slot.job, 0)
    fence()  # pairs with that in `take_pieces`
    attempts = 0
    while load_acquire(slot.visitors):
        back_off(attempts)
        attempts += 1
    fetch_add(OFFERED.loops, -(1 << ((slot.address - _OFFERS.slots.address) // _Slot.SIZE)))


@native
def _wake_endpoints(wanted: int) -> None:
    team = PROCESS.teams
    while team and wanted:
        for index in range(team.count):
            inbox = team.endpoints[index].inbox
            if wanted and load_relaxed(inbox.asleep):
                wake(inbox)
                wanted -= 1
        team = team.next


@native
def _recruit(job: Job, cores: int, ranks: int, moment: int) -> None:
    """Find threads for the free blocks: workers for the cores that nobody has, then sleepers."""
    wanted, launchers, offered = -1, 0, load_relaxed(OFFERED.loops)  # one block is the launcher's
    for index in range(job.count):
        wanted += not load_relaxed(job.blocks[index].state) & HELD
    while offered:
        launchers, offered = launchers + 1, offered & (offered - 1)
    most = min(cores - max(ranks, launchers), launchers * (job.busy_count - 1))
    while wanted > 0:
        workers = load_relaxed(_OFFERS.workers)
        if workers >= most:
            break
        if compare_exchange(_OFFERS.workers, workers, workers + 1):
            worker = hire()
            if not worker:
                fetch_add(_OFFERS.workers, -1)
                break
            assign(worker, function_address(_help_while_wanted), 0, workers, True)
            wanted -= 1
    if wanted > 0 and moment - load_relaxed(_OFFERS.woke_at) > _WAKE_EVERY and job.loop.depth:
        store_relaxed(_OFFERS.woke_at, moment)
        if try_lock(PROCESS.lock):
            _wake_endpoints(wanted)
            unlock(PROCESS.lock)


@native
def _is_done(job: Job) -> bool:
    for index in range(job.count):
        if load_acquire(job.blocks[index].state) != DONE:  # pairs with the store in `_work`
            return False
    return True


@native
def _await_helpers(slot: _Slot, waited: int) -> None:
    """Let a little time pass. A sleep ends by itself, so a missed wake-up costs only time."""
    if waited < _TURN:
        relax()
    elif waited < _SLEEP_AFTER:
        yield_core()
    elif exchange(slot.asleep, 1):  # else the caller looks again, now that it is set
        futex_wait(slot.asleep, 1, waited // 8)


@native
def run_alone(job: Job) -> None:
    """Run all of a job on this thread."""
    _work(job, job.count - 1, _FOREVER)


@native
def run_shared(job: Job, cores: int, endpoints: int, crew: Crew) -> None:
    """Run a job with whatever help comes. In a crew, each endpoint has a core until it returns."""
    moment = worked_at = job.began = now()
    slot = _Slot(0)
    while not _is_done(job):
        slot = slot if slot else _offer(job)
        if slot and moment == worked_at:
            _recruit(job, cores, endpoints - load_relaxed(crew.finished) if crew else 0, moment)
        if _work(job, job.count - 1, moment + _WAKE_EVERY):
            moment = worked_at = now()
        else:
            _await_helpers(slot, moment - worked_at)
            moment = now()
    if slot:
        _withdraw(slot)
