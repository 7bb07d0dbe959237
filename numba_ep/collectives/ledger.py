"""How the ranks of one process find out that they disagree on a call that runs a schedule.

They share a list with an entry for each such call. The first rank to come writes its terms there,
and each of the others compares its own with them, so nobody waits and no message is needed.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.arguments.collective import Terms, Trouble, compare_terms, copy_terms, hash_of_terms
from numba_ep.errors import fail
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    compare_exchange,
    fetch_add,
    load_acquire,
    load_relaxed,
    stack,
    store_relaxed,
    store_release,
)
from numba_ep.jit.records import INLINE, Atomic, Inline, Record
from numba_ep.jit.system import allocate_zeroed, free
from numba_ep.state.comms import Comm, Context
from numba_ep.state.locks import back_off
from numba_ep.state.rankmaps import process_index_at, process_size
from numba_ep.supervision.failure import fail_team

_PAGE_ENTRIES = 64
_BEING_WRITTEN = -1


class _Entry(Record):
    #: 1 more than the rank whose terms these are, or 0 until one has come.
    author: Atomic
    terms: Annotated[Terms, INLINE]


class _Page(Record):
    next: Atomic
    #: How many ranks have gone on to the next page.
    left: Atomic
    entries: Annotated[_Entry, Inline(_PAGE_ENTRIES)]


@native(inline=True)
def _local_ranks(comm: Comm) -> int:
    group = comm.context.group
    return process_size(group, process_index_at(group.rows, comm.rank))


@native
def _turn_page(comm: Comm) -> None:
    """The context has the oldest page, which the last rank to leave it frees."""
    own = comm.collectives
    old = _Page(own.page)
    link = old.next if old else comm.context.ledger
    if not load_relaxed(link):
        new = allocate_zeroed(_Page.SIZE)
        if not compare_exchange(link, 0, new):
            free(new)
    own.page = load_acquire(link)  # pairs with the exchange above
    own.entries_left = _PAGE_ENTRIES
    if old and fetch_add(old.left, 1) == _local_ranks(comm) - 1:
        store_relaxed(comm.context.ledger, own.page)
        free(old)


@native
def _compare(comm: Comm, terms: Terms, entry: _Entry, author: int) -> None:
    trouble = stack(Trouble)
    compare_terms(trouble, terms, entry.terms, author)
    if trouble.problem:  # the other rank cannot know, so the team has to end
        fail_team(comm.team, comm.endpoint.id)
        fail(comm, trouble.problem, trouble.rank, trouble.theirs, trouble.ours)


@native(inline=True)
def next_entry(comm: Comm) -> _Entry:
    """Return where a rank's next terms go, if its page is not full."""
    own = comm.collectives
    return _Page(own.page).entries[_PAGE_ENTRIES - own.entries_left]


@native
def enter_terms(comm: Comm, terms: Terms) -> None:
    """Raise if a rank of this process had other terms for this call. Hold no lock."""
    own = comm.collectives
    if not own.entries_left:
        if not comm.word or _local_ranks(comm) == 1:  # a stand-in shares no context
            return
        _turn_page(comm)
    entry = next_entry(comm)
    own.entries_left -= 1
    terms.signature = 0  # which may differ between two groups, and which each message carries
    if not load_relaxed(entry.author) and compare_exchange(entry.author, 0, _BEING_WRITTEN):
        copy_terms(entry.terms, terms)
        store_release(entry.author, comm.rank + 1)
        return
    attempts = 0
    while load_acquire(entry.author) == _BEING_WRITTEN:  # pairs with the store above
        back_off(attempts)
        attempts += 1
    if hash_of_terms(entry.terms) != hash_of_terms(terms):
        _compare(comm, terms, entry, load_relaxed(entry.author) - 1)


@native
def free_ledger(context: Context) -> None:
    """Free what is left of the list, once no rank has the context."""
    page = _Page(load_relaxed(context.ledger))
    while page:
        following = _Page(load_relaxed(page.next))
        free(page)
        page = following
