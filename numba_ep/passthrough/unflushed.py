"""The accesses that a window has given to the library, and that no call has completed yet.

Numba frees an array after its last use, so the window holds the buffers of each until then.
"""

from __future__ import annotations

from numba_ep.buffers.spans import unpack
from numba_ep.jit.native import native
from numba_ep.jit.primitives import stack
from numba_ep.passthrough.invocation import Invocation, Stage, end_stages
from numba_ep.state.locks import lock, unlock
from numba_ep.state.windows import Window

#: Whose accesses a call completes, if not one rank's.
NO_RANK, EVERY_RANK = -(2**62), 2**62


@native(inline=True)
def joined(first: Stage, second: Stage) -> Stage:
    """Return one list for two, in time proportional to the first."""
    if not first or not second:
        return first if first else second
    last = first
    while last.next:
        last = last.next
    last.next = second
    return first


@native(inline=True)
def note_unflushed(win: Window, rank: int, stages: Stage) -> None:
    """Under `library.lock`, note an access to a rank, and take over its buffers."""
    library = win.library
    target = win.targets[rank]
    if not target.unflushed:
        library.unflushed[library.unflushed_count] = rank
        library.unflushed_count += 1
        target.unflushed = library.unflushed_count
    target.stages = joined(stages, Stage(target.stages)).address


@native(inline=True)
def next_unflushed(win: Window, completed: int) -> int:
    """Return a rank with accesses among those that a call completes, or NO_RANK."""
    if completed == EVERY_RANK:
        lock(win.library.lock)
        count = win.library.unflushed_count
        rank = win.library.unflushed[count - 1] if count else NO_RANK
        unlock(win.library.lock)
        return rank
    return completed if 0 <= completed < win.size and win.targets[completed].unflushed else NO_RANK


@native(inline=True)
def take_unflushed(win: Window, rank: int, stages: Stage) -> Stage:
    """Under that lock, forget the accesses to a rank. Return their buffers, and then `stages`."""
    library = win.library
    target = win.targets[rank]
    if target.unflushed:
        library.unflushed_count -= 1
        moved = library.unflushed[library.unflushed_count]
        library.unflushed[target.unflushed - 1] = moved
        win.targets[moved].unflushed = target.unflushed
        target.unflushed = 0
    taken = Stage(target.stages)
    target.stages = 0
    return joined(taken, stages)


@native
def take_stages(win: Window, completed: int) -> Stage:
    """Take over the buffers of the accesses to a rank, to EVERY_RANK or to NO_RANK."""
    stages = Stage(0)
    rank = next_unflushed(win, completed)
    while rank != NO_RANK:
        lock(win.library.lock)
        stages = take_unflushed(win, rank, stages)
        unlock(win.library.lock)
        rank = next_unflushed(win, completed)
    return stages


@native(inline=True)
def fill_results(stage: Stage) -> None:
    """Copy what the library has fetched into the strided buffers that it was meant for."""
    while stage:
        if stage.span.layout and stage.writing:
            unpack(stage.span, 0, stage[1].address, stage.span.nbytes)
        stage = stage.next


@native
def finish_stages(stages: Stage) -> None:
    """Let go of buffers that the library is done with. That may run Python code."""
    invocation = stack(Invocation)
    invocation.stages = stages
    end_stages(invocation, False)
