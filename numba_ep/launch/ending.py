"""Ends a job of several processes when one of its endpoints fails, as the others would hang."""

from __future__ import annotations

import atexit
import contextlib
import functools
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from mpi4py import MPI
from mpi4py.run import set_abort_status

from numba_ep import errors
from numba_ep.communicators.lifetime import flush_output
from numba_ep.jit.deadline import die_after
from numba_ep.launch import surviving
from numba_ep.tracing import spools

_GRACE_SECONDS = 2.0
#: How long the other processes get to print their part of a deadlock.
_REPORTING_SECONDS = 1.0
#: How long the remaining `atexit` functions and `MPI_Abort` get. The latter would wait for ever
#: for a launcher that is out of reach.
_ABORTING_SECONDS = 10
_MAPS = Path("/proc/self/maps")
_errors: list[BaseException] = []


@functools.cache
def unlink_library_memory() -> None:
    """Take the name off MPICH's shared memory, whose file outlives a job that aborts or is killed.

    Every process must have started MPI, and so have mapped it.
    """
    with contextlib.suppress(OSError):
        for name in re.findall(rb"/dev/shm/mpich_shm_\w+$", _MAPS.read_bytes(), re.MULTILINE):
            Path(name.decode()).unlink(missing_ok=True)


def original(failures: list[BaseException]) -> BaseException:
    """Return the first exception that is not just the consequence of another."""
    return min(failures, key=lambda error: isinstance(error, errors.EndpointFailed))


def _show_error() -> None:
    error, session = original(_errors), surviving.pytest_session()
    if session and (capture := session.pluginmanager.getplugin("capturemanager")):
        capture.stop_global_capturing()
    if error is not getattr(sys, "last_value", None):  # which Python has printed
        sys.stderr.write("".join(traceback.format_exception(error)))
    flush_output()
    if isinstance(error, errors.DeadlockError):
        time.sleep(_REPORTING_SECONDS)


def abort(status: int = 1, last_words: Callable[[], None] = flush_output) -> None:
    """End the job now, but keep its output and its timeline."""
    try:
        last_words()
        spools.salvage()
    finally:
        die_after(_ABORTING_SECONDS)
        MPI.COMM_WORLD.Abort(status)


_timer = threading.Timer(_GRACE_SECONDS, abort, (1, _show_error))
_timer.daemon = True
_once = threading.Lock()


@atexit.register
def _before_exit() -> None:
    if _errors:
        _timer.cancel()
        _show_error()
        die_after(_ABORTING_SECONDS)


def end_job(error: BaseException) -> None:
    """Abort when the process exits, or in a moment if it goes on. Under pytest, do neither."""
    if surviving.is_wanted() and not isinstance(error, KeyboardInterrupt):
        surviving.KEPT.append(error)
        return
    _errors.append(error)
    if _once.acquire(blocking=False):
        code = error.code if isinstance(error, SystemExit) else None
        set_abort_status(code if isinstance(code, int) and code % 256 else 1)
        with contextlib.suppress(RuntimeError):  # no thread starts once Python is exiting
            _timer.start()
