"""The options of `create_endpoints`, with their defaults from the environment."""

from __future__ import annotations

import math
import operator
import os
from typing import NamedTuple

from mpi4py import MPI

from numba_ep import errors

MOST_ENDPOINTS = 4096


class Settings(NamedTuple):
    """What one process asks for."""

    endpoints: int | None
    #: None starts the thread only when a window needs it.
    progress_thread: bool | None
    timeout: float | None
    shared_memory: bool


def refuse(text: str) -> errors.BadValue:
    """Return the error for a bad request."""
    return errors.BadValue(MPI.ERR_ARG, f"create_endpoints: {text}")


def _switch(name: str) -> bool | None:
    text = os.environ.get(name, "")
    if text not in ("", "0", "1"):
        raise refuse(f"{name} must be 0 or 1, not {text!r}")
    return text == "1" if text else None


def _seconds(timeout: float | str | None) -> float | None:
    try:
        if timeout is None or float(timeout) > 0:
            return None if timeout is None or math.isinf(float(timeout)) else float(timeout)
    except (TypeError, ValueError):
        pass
    raise refuse(
        f"timeout or NUMBA_EP_TIMEOUT must be a positive number of seconds, not {timeout!r}"
    )


def read(count: int | None, progress_thread: bool | None, timeout: float | None) -> Settings:
    """Check the arguments, and fill in those that are None."""
    if count is not None:
        if not hasattr(count, "__index__"):
            raise errors.BadType(MPI.ERR_ARG, f"create_endpoints: count {count!r} is no integer")
        count = operator.index(count)
        if not 0 <= count <= MOST_ENDPOINTS:
            raise refuse(f"a process can have from 0 to {MOST_ENDPOINTS} endpoints, not {count}")
    return Settings(
        count,
        _switch("NUMBA_EP_PROGRESS_THREAD") if progress_thread is None else bool(progress_thread),
        _seconds((os.environ.get("NUMBA_EP_TIMEOUT") or None) if timeout is None else timeout),
        _switch("NUMBA_EP_SHARED_MEMORY") is not False,
    )
