"""What could still end a wait when all of a program's endpoints are blocked.

Nothing here asks what a thread is doing, which nobody can know for long. That it exists is enough.
"""

from __future__ import annotations

import functools
import os
import signal
import sys
import threading
from collections.abc import Iterator

from numba_ep.supervision.waits import Survey

#: Packages whose own threads and signal handlers never call endpoints.
_BYSTANDERS = frozenset(
    "IPython ipykernel ipyparallel zmq debugpy pydevd _pydevd_bundle _pydev_bundle tqdm _pytest "
    "pytest_timeout".split()
)
_getsignal = signal.getsignal  # the launcher replaces it by one that answers for a rank
#: The modules of those packages whose threads run the user's code all the same.
_RUN_USERS_CODE = frozenset(
    "IPython.lib.backgroundjobs IPython.terminal.embed ipykernel.subshell tqdm.contrib.concurrent "
    "_pytest.config".split()
)


class OwnThread(threading.Thread):
    """A thread of numba_ep's, which runs the user's code only as part of a crew."""

    is_ours = True


def _module_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__module__", None) or ""


def _is_bystander(*parts: object) -> bool:
    modules = {*map(_module_of, parts)}
    packages = {module.partition(".")[0] for module in modules}
    return bool(packages & _BYSTANDERS) and not modules & _RUN_USERS_CODE


def _is_users(thread: threading.Thread) -> bool:
    targets = (getattr(thread, name, None) for name in ("_target", "function"))  # a Timer's
    return not isinstance(thread, OwnThread) and not _is_bystander(type(thread), *targets)


def _exists(task: int) -> bool:
    try:
        os.sched_getscheduler(task)
    except ProcessLookupError:
        return False
    return True


def _python_threads() -> set[threading.Thread]:
    hidden = threading._active.copy().values()  # type: ignore[attr-defined]  # by debugpy
    threads = {*threading.enumerate(), *hidden}
    return {thread for thread in threads if not isinstance(thread, threading._DummyThread)}


def _threads(survey: Survey, blocked: set[int]) -> Iterator[str]:
    threads, main = _python_threads(), threading.main_thread()
    # Once the script has ended, the main thread does nothing until these have.
    holds_up_exit = any(each.ident in blocked and not each.daemon for each in threads - {main})
    for thread in threads:
        is_done = thread is main and holds_up_exit and not main.is_alive()
        if thread.ident not in blocked and _is_users(thread) and not is_done:
            yield f"the thread {thread.name!r}"
    alive = [each for each in survey.sightings if _exists(each.task)]
    others = {*sys._current_exceptions(), *(each.thread for each in alive)}
    pooled = {each.thread for each in alive if each.has_served}
    if others - pooled - blocked - {thread.ident for thread in threads}:
        yield "a thread that the threading module did not start"


def _handlers() -> Iterator[str]:
    for number in signal.valid_signals():
        handler = _getsignal(number)
        # The launcher's handler stands for those of all ranks, and says if each is the default.
        is_default = handler is signal.default_int_handler or getattr(handler, "is_default", False)
        is_default &= number == signal.SIGINT
        # asyncio's only pass the signal on to a loop on the main thread, which counts by itself.
        is_relay = _module_of(handler).startswith("asyncio.")
        if callable(handler) and not (is_default or is_relay or _is_bystander(handler)):
            yield f"the handler of {getattr(number, 'name', f'signal {number}')}"


def possible_helpers(survey: Survey, blocked: set[int]) -> list[str]:
    """Name all that might yet make a call, given the threads that are known to be blocked."""
    helpers = [*sorted(_threads(survey, blocked)), *_handlers()]
    if any(wait.team.is_exported for wait in survey.waits.values()):
        helpers.append("a thread of C code that was given a handle from toint")
    return helpers
