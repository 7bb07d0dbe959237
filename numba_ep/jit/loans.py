"""Owners for the arrays that a parallel loop lends to its body.

Numba passes them with no meminfo, and frees them after their last use, though a request or a
window that the body made may outlive the loop. So a chunk that needs an owner gets a *keeper*: a
meminfo of its own, which holds all the loop's arrays.
"""

from __future__ import annotations

from numba_ep.jit.native import c_entry, native
from numba_ep.jit.primitives import copy_bytes
from numba_ep.jit.records import Int64s, Record, singleton
from numba_ep.jit.system import (
    add_reference,
    get_thread_value,
    new_meminfo,
    new_thread_key,
    owned_memory,
    release_meminfo,
    set_thread_value,
)

#: The key under which each thread keeps its `Borrower`.
_KEY = singleton(Int64s, "borrower_key")
_KEY[0] = new_thread_key()


class Borrower(Record):
    """A chunk of a loop, while it runs."""

    #: The number of the loop's meminfos, then those, of which some may be 0.
    loan: Int64s
    keeper: int
    #: The chunk of an enclosing loop that this thread is in.
    outer: int


@native
def begin_borrowing(borrower: Borrower, loan: Int64s) -> None:
    """Begin a chunk on this thread."""
    borrower.loan = loan
    borrower.keeper = 0
    borrower.outer = get_thread_value(_KEY[0])
    set_thread_value(_KEY[0], borrower)


@native
def end_borrowing(borrower: Borrower) -> None:
    """End it."""
    set_thread_value(_KEY[0], borrower.outer)
    if borrower.keeper:
        release_meminfo(borrower.keeper)


@native
def _give_back(loan: Int64s, size: int, unused: int) -> None:
    for i in range(1, loan[0] + 1):
        if loan[i]:
            release_meminfo(loan[i])


@native
def borrowed_owner() -> int:
    """Return the keeper of the chunk that this thread is in, or 0."""
    borrower = Borrower(get_thread_value(_KEY[0]))
    if not borrower:
        return 0
    if not borrower.keeper:
        loan = borrower.loan
        size = 8 * (loan[0] + 1)
        borrower.keeper = new_meminfo(size, c_entry(_give_back))
        copy_bytes(owned_memory(borrower.keeper), loan.address, size)
        for i in range(1, loan[0] + 1):
            add_reference(loan[i])
    return borrower.keeper
