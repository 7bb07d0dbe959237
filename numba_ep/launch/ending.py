"""Ends a job of several processes when one of its endpoints fails, as the others would hang."""

from __future__ import annotations

import functools
import sys
import threading
import traceback

from mpi4py import MPI
from mpi4py.run import set_abort_status

from numba_ep.tracing import spools

_GRACE_SECONDS = 2.0


@functools.cache
def _timer() -> threading.Timer:
    timer = threading.Timer(_GRACE_SECONDS, _abort)
    timer.daemon = True
    return timer


def _abort(error: BaseException) -> None:
    traceback.print_exception(error)
    sys.stdout.flush()
    sys.stderr.flush()
    spools.salvage()
    MPI.COMM_WORLD.Abort(1)


def end_job(error: BaseException) -> None:
    """Abort when the process exits, or in a moment if it goes on."""
    set_abort_status(error if isinstance(error, SystemExit) and error.code else 1)
    if not _timer().args:
        _timer().args = [error]
        _timer().start()
