"""Ends the process after a while, even if Python has exited by then."""

from __future__ import annotations

import ctypes
import signal


def die_after(seconds: int) -> None:
    """Have the kernel kill this process."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGALRM, None)  # the default action, which Python lets only one thread set
    libc.alarm(seconds)
