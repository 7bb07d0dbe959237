"""Keeps the MPI library moving while threads wait on endpoints.

The library moves the program's own mpi4py traffic, and other processes' accesses to a window, only
while some thread calls it. To *poke* it is to make a call that has no other purpose.
"""

from __future__ import annotations

import os
import threading

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.engine import network
from numba_ep.jit.native import native
from numba_ep.jit.primitives import compare_exchange, load_relaxed, stack, store_relaxed
from numba_ep.jit.records import Atomic, Int32s, Record, singleton
from numba_ep.jit.system import MICROSECOND, now, thread_id
from numba_ep.libmpi import HANDLES
from numba_ep.state.endpoints import Team

_ANY_THREAD = -1
_POKE_EVERY = 100 * MICROSECOND
#: The library does not say whether it has moved anything, but a poke that takes this long has.
#: Taking one for the other costs only time.
_FRUITFUL = 5 * MICROSECOND
_IDLE_POKES = 3
_LONGEST_BURST = 500 * MICROSECOND
#: Every library has the tags up to this.
_TAG_MASK = 32767
#: Whether an endpoint's thread has called the library since the progress thread last asked.
_UNUSED, USED, IN_USE = range(3)


class _Library(Record):
    #: The thread that may poke it, or _ANY_THREAD, or 0 for none.
    poker: int
    #: Whether only the thread that started the library may call it.
    is_funneled: int
    poked_at: Atomic
    attend_until: Atomic
    use: Atomic


_LIBRARY = singleton(_Library, "library")
_is_thread_main = libmpi.function("Is_thread_main")
os.register_at_fork(after_in_child=lambda: setattr(_LIBRARY, "poker", 0))


def allow_pokes() -> None:
    """Find out which threads may call the library, as far as this thread can tell.

    Under THREAD_SERIALIZED none may poke, as a wait cannot know that no other thread is in it.
    """
    level = MPI.Query_thread()
    _LIBRARY.is_funneled = level < MPI.THREAD_SERIALIZED
    if MPI.COMM_WORLD.size == 1:
        return  # there is no other process whose traffic could be held up
    if level == MPI.THREAD_MULTIPLE:
        _LIBRARY.poker = _ANY_THREAD
    elif _LIBRARY.is_funneled and MPI.Is_thread_main():
        _LIBRARY.poker = threading.get_ident()


@native
def may_call() -> bool:
    """Tell whether the thread level lets this thread call the library for an endpoint."""
    if not _LIBRARY.is_funneled:
        return True
    flag = stack(Int32s)
    _is_thread_main(flag)
    return flag[0] != 0


@native(inline=True)
def may_poke(team: Team) -> bool:
    """Tell whether this thread's waits in a team are to poke. The library's own call it anyway."""
    poker = _LIBRARY.poker
    return team.processes != 0 and (poker == _ANY_THREAD or poker == thread_id())


@native(inline=True)
def note_use(use: int) -> None:
    """Tell the progress thread that this one moves the library. A lost note costs only time."""
    store_relaxed(_LIBRARY.use, use)


@native(inline=True)
def was_used() -> bool:
    """Tell whether a use has been noted since the last time, or still lasts."""
    return compare_exchange(_LIBRARY.use, USED, _UNUSED) or load_relaxed(_LIBRARY.use) != _UNUSED


@native
def poke_until_idle(communicator: int) -> None:
    """Poke for as long as that seems to move something, within bounds."""
    start = before = now()
    idle = 0
    while idle < _IDLE_POKES and before - start < _LONGEST_BURST:
        # The tag varies, as a probe that finds one of the program's messages moves nothing.
        network.poke(communicator, (before >> 10) & _TAG_MASK)
        after = now()
        idle = idle + 1 if after - before < _FRUITFUL else 0
        before = after


@native
def poke_if_due(team: Team, moment: int) -> None:
    """From a wait, poke the library, unless some thread has just done so. Hold no lock."""
    if may_poke(team) and moment - load_relaxed(_LIBRARY.poked_at) > _POKE_EVERY:
        store_relaxed(_LIBRARY.poked_at, moment)
        poke_until_idle(team.parent or HANDLES.comm_world)
        store_relaxed(_LIBRARY.poked_at, now())
        note_use(USED)


@native
def attend(nanoseconds: int) -> None:
    """Have no wait sleep for this long, as the library has work of which it gives no sign."""
    store_relaxed(
        _LIBRARY.attend_until, max(now() + nanoseconds, load_relaxed(_LIBRARY.attend_until))
    )


@native(inline=True)
def is_attended(moment: int) -> bool:
    """Tell whether the time that `attend` asked for still runs."""
    return moment < load_relaxed(_LIBRARY.attend_until)
