"""What the other threads of the process are doing, as far as Python and Linux can tell."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from numba_ep.jit.build import compiling

THREAD_NAME = "numba_ep progress"
#: Packages whose own threads never run the user's code.
_BYSTANDERS = frozenset(
    {"IPython", "ipykernel", "debugpy", "_pydevd_bundle", "tqdm", "pytest_timeout"}
)
#: The functions in which a thread waits for another one, unless it has a `timeout`.
_PARKING = frozenset(
    [("threading", name) for name in ("wait", "join", "_wait_for_tstate_lock", "_shutdown")]
    + [("concurrent.futures.thread", "_worker")]
)
#: Longer than the interval at which a thread that wants the GIL wakes up to ask for it.
_GLANCE_SECONDS = 0.01
_LONGEST_CALL_SECONDS = 0.03
_GLANCES = 50


class Census(NamedTuple):
    """The Python threads that may run the user's code, by identity."""

    #: Those that may do anything at any time.
    busy: set[int]
    #: Those that sleep until another thread wakes them.
    parked: set[int]


def _tasks() -> set[int]:
    return {int(task) for task in os.listdir("/proc/self/task")} - {threading.get_native_id()}


def _is_asleep(task: int | None) -> bool:
    try:
        return Path(f"/proc/self/task/{task}/stat").read_bytes().rpartition(b") ")[2][:1] in b"SZ"
    except OSError:
        return True


def _cpu_seconds(task: int) -> float:
    try:
        return time.clock_gettime((~task << 3) | 6)  # Linux's number for the clock of a thread
    except OSError:
        return 0.0


def _is_bystander(frame: FrameType | None) -> bool:
    if frame and frame.f_code.co_qualname == "RankThread.run":  # which waits for a job
        return True
    outermost = ""
    while frame:
        module = frame.f_globals.get("__name__") or ""
        outermost = outermost if module == "threading" else module
        frame = frame.f_back
    return outermost.partition(".")[0] in _BYSTANDERS


def _is_parked(frame: FrameType) -> bool:
    place = frame.f_globals.get("__name__"), frame.f_code.co_name
    return place in _PARKING and frame.f_locals.get("timeout") in (None, -1)


def take() -> Census:
    """Sort all Python threads but this one."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    known = {
        thread.ident: thread
        for thread in threading.enumerate()
        if not isinstance(thread, threading._DummyThread)
    }
    ours = {ident for ident, thread in known.items() if thread.name == THREAD_NAME}
    census = Census(set(), set())
    for ident in {*frames, *known} - ours - {threading.get_ident()}:
        frame, thread = frames.get(ident or 0), known.get(ident)
        if thread is threading.main_thread() or not _is_bystander(frame):
            parked = frame and thread and _is_parked(frame) and _is_asleep(thread.native_id)
            (census.parked if parked else census.busy).add(ident or 0)
    return census


def native_threads_sleep(waiting: set[int]) -> bool:
    """Tell whether no thread that Python did not start is at work, apart from these tasks."""
    python = {thread.native_id for thread in threading.enumerate()}
    return all(map(_is_asleep, _tasks() - python - waiting))


def let_calls_end() -> None:
    """Return once other threads have left their calls on a team that has ended.

    Calls are not counted, which would slow each of them. But none can begin or wait any longer,
    so a thread is out of its call once it has been seen to sleep, or to work for a while.
    """
    if not take().busy:
        return
    with compiling():  # a call may be loading its code
        pass
    first = {task: _cpu_seconds(task) for task in _tasks()}
    last = first
    for glance in itertools.count():
        time.sleep(_GLANCE_SECONDS)
        patient = glance < _GLANCES  # with those that nap; one that waits for a core has no limit
        last = {
            task: used
            for task, before in last.items()
            if (used := _cpu_seconds(task)) - first[task] < _LONGEST_CALL_SECONDS
            and ((patient and used != before) or not _is_asleep(task))
        }
        if not last:
            return
