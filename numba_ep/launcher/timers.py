"""Things that the launcher does after a while."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

from numba_ep.supervision.threads import OwnThread


def later(seconds: float, action: Callable[[], None]) -> None:
    """Act after so many seconds on a thread of ours, unless Python has exited by then."""

    def wait_and_act() -> None:
        time.sleep(seconds)
        action()

    with contextlib.suppress(RuntimeError):  # no thread starts once Python is exiting
        OwnThread(target=wait_and_act, name="numba_ep timer", daemon=True).start()
