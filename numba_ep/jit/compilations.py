"""Tells when a thread has compiled, loaded compiled code, or waited for another that did."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from numba.core import event


class _Nesting(threading.local):
    depth = 0
    start = 0


class _Listener(event.Listener):
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report, self._nesting = report, _Nesting()

    def on_start(self, _: Any) -> None:
        if not self._nesting.depth:
            self._nesting.start = time.monotonic_ns()
        self._nesting.depth += 1

    def on_end(self, _: Any) -> None:
        if self._nesting.depth == 1:
            self._report(self._nesting.start)  # whatever this compiles is part of the same spell
        self._nesting.depth = max(self._nesting.depth - 1, 0)  # we may have joined in the middle


def after_each_compilation(report: Callable[[int], None]) -> None:
    """Call `report` on the thread that compiled, with the monotonic clock's time at the start."""
    event.register("numba:compiler_lock", _Listener(report))
