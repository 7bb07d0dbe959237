"""What each thread shows of a long wait, so that one thread can review them all."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from numba_ep.jit.callers import DEPTH_MASK, ENDED_SHIFT, Caller, first_caller
from numba_ep.jit.native import native
from numba_ep.jit.primitives import (
    copy_bytes,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from numba_ep.jit.records import INLINE, Atomic, Record, singleton
from numba_ep.jit.system import allocate_zeroed
from numba_ep.state.endpoints import Team
from numba_ep.state.locks import try_lock, unlock, wake
from numba_ep.supervision.crews import current_crew

#: What `activity_of` returns while something is being done for a team.
BUSY = -1
#: How often the progress thread has begun a sweep, or 0 if there is no such thread. While this does
#: not rise, it may be running the user's code, such as a finalizer.
PROGRESS_LAPS = singleton(Atomic, "progress_laps")


class Loop(Record):
    """The parallel loop in which a thread waits. All is 0 if there is none."""

    #: The threads that launched it, and the outermost loop around it.
    launcher: int
    first_launcher: int
    threads: int
    iterations: int
    #: Whether it, or a loop around it, has chunks that no thread has begun.
    is_starting: int


class Wait(Record):
    """A thread's last long wait. That it goes on is certain only once `looks` has risen."""

    #: How many times the thread has found that it cannot go on.
    looks: Atomic
    #: The thread's `Caller.state`, which names the call.
    state: int
    team: Team
    #: The index of the endpoint.
    index: int
    #: When it last made progress, which identifies it; 0 if something outside the team can end it.
    since: int
    call: int
    rank: int
    #: The context of the call's communicator, or -1.
    context: int
    #: Whether it is a probe, and for what.
    probes: int
    match: int
    loop: Annotated[Loop, INLINE]


class Sighting(Record):
    """A copy of a `Caller`, and of its wait if it is still in that call."""

    thread: int
    task: int
    on_duty: int
    has_served: int
    is_waiting: int
    wait: Annotated[Wait, INLINE]


@native
def own_wait(caller: Caller) -> Wait:
    """Return the record in which this thread shows its wait. Fill it in, then call `show`."""
    if not load_relaxed(caller.wait):
        store_release(caller.wait, allocate_zeroed(Wait.SIZE))  # pairs with `_present_wait`
    return Wait(load_relaxed(caller.wait))


@native
def show(caller: Caller, wait: Wait) -> None:
    """Count one more fruitless look."""
    loop = wait.loop
    loop.launcher = loop.first_launcher = loop.threads = loop.iterations = loop.is_starting = 0
    crew = current_crew()
    while crew and crew.chunks:
        if not loop.launcher:
            loop.launcher, loop.threads = crew.launcher, crew.threads
            loop.iterations = crew.iterations
        loop.first_launcher = crew.launcher
        loop.is_starting |= load_acquire(crew.started) < crew.chunks  # a started one is on duty
        crew = crew.outer
    wait.state = load_relaxed(caller.state)
    store_release(wait.looks, load_relaxed(wait.looks) + 1)  # pairs with `_present_wait`


@native
def _present_wait(caller: Caller) -> Wait:
    wait = Wait(load_acquire(caller.wait))
    state = load_relaxed(caller.state)
    if not wait or not load_acquire(wait.looks) or not state & DEPTH_MASK:
        return Wait(0)
    return wait if (wait.state >> ENDED_SHIFT) == (state >> ENDED_SHIFT) else Wait(0)


@native
def count_callers(only_waiting: bool) -> int:
    """Count the threads that have made a call, or those of them that seem to wait."""
    count = 0
    caller = first_caller()
    while caller:
        count += 1 if not only_waiting or _present_wait(caller) else 0
        caller = caller.next
    return count


@native
def sight_callers(sightings: Sighting, room: int) -> bool:
    """Fill in a sighting for each caller, unless there are more than there is room for."""
    caller = first_caller()
    for index in range(room):
        sighting = sightings[index]
        sighting.thread, sighting.task = caller.thread, caller.task
        sighting.on_duty, sighting.has_served = load_acquire(caller.on_duty), caller.has_served
        wait = _present_wait(caller)
        if wait:
            sighting.is_waiting = True
            looks = load_acquire(wait.looks)  # first, so that no later wait's looks count for this
            copy_bytes(sighting.wait.address, wait.address, Wait.SIZE)
            store_relaxed(sighting.wait.looks, looks)
        caller = caller.next
    return not caller


class Survey:
    """All threads that have made a call, at about one moment."""

    def __init__(self) -> None:
        while True:
            room = count_callers(False)
            self._memory = np.zeros(room * Sighting.SIZE, np.uint8)
            first = Sighting(self._memory.ctypes.data)
            if sight_callers(first, room):
                break
        self.sightings = [first[index] for index in range(room)]
        #: By thread. Like the sightings, they are valid for as long as the survey lives.
        self.waits = {each.thread: each.wait for each in self.sightings if each.is_waiting}

    def waits_in(self, team: Team) -> list[Wait]:
        """Return the waits on a team's endpoints."""
        return [wait for wait in self.waits.values() if wait.team == team]


@native
def activity_of(team: Team) -> int:
    """Return a number that rises with all that is done for a team's messages, or BUSY."""
    activity = 0
    for index in range(team.count):
        endpoint = team.endpoints[index]
        if not try_lock(endpoint.lock):
            return BUSY
        activity += endpoint.activity
        is_busy = endpoint.ready.first or endpoint.errands.first
        unlock(endpoint.lock)
        if is_busy:
            return BUSY
    return BUSY if load_acquire(team.errands) else activity


@native
def rouse(team: Team) -> None:
    """Have all that wait in a team look again."""
    for index in range(team.count):
        wake(team.endpoints[index].inbox)
