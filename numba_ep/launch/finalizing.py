"""`Init` and `Finalize` for ranks, and the end of the teams when the MPI library ends.

A rank's `Finalize` is its own affair, as its siblings still need the library. The library's
`Finalize`, whoever calls it, first frees the teams, which completes their traffic.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from mpi4py import MPI

from numba_ep import errors
from numba_ep.launch.identity import current_rank

_finalize_library = MPI.Finalize


def Init() -> None:
    """Start MPI. For a rank it runs already."""
    Init_thread()


def Init_thread(required: int = MPI.THREAD_MULTIPLE) -> int:
    """Start MPI, and return its level of thread support. For a rank it runs already."""
    rank = current_rank()
    if not rank:
        return MPI.Init_thread(required)
    if rank.program:
        rank.program.initialize()
    return MPI.Query_thread()


def Finalize() -> None:
    """End MPI for the calling rank. Any other thread frees the teams, and ends the library."""
    rank = current_rank()
    if not rank:
        _finalize_library()
    elif rank.has_finalized:
        raise errors.Exception(MPI.ERR_OTHER, "Finalize: this rank has called it before")
    else:
        if rank.program:
            rank.program.finalize()
        rank.has_finalized = True


def Is_initialized() -> bool:
    """Tell whether MPI has been started."""
    rank = current_rank()
    return rank.program.is_initialized() if rank and rank.program else MPI.Is_initialized()


def Is_finalized() -> bool:
    """Tell whether the calling rank, or the process, has called `Finalize`."""
    rank = current_rank()
    return bool(rank and rank.has_finalized) or MPI.Is_finalized()


@functools.cache
def precede_library(free_teams: Callable[[], None]) -> None:
    """Have the library's `Finalize` call this first, and keep ranks from reaching it."""
    key = MPI.Comm.Create_keyval(delete_fn=lambda *attribute: free_teams())
    MPI.COMM_SELF.Set_attr(key, None)  # the standard's hook: `Finalize` begins by deleting these
    MPI.Finalize = Finalize
