"""Each rank's own signal handlers, in a process of several endpoints.

Only the main thread gets signals. It runs each rank's handler with that rank current, and has the
rank's own thread raise whatever the handler raised.
"""

from __future__ import annotations

import functools
import os
import queue
import signal
import threading
import time
from concurrent.futures import Future
from types import FrameType
from typing import Any

from numba_ep.jit.callers import DEPTH_MASK, Caller, first_caller
from numba_ep.jit.thread_state import raise_in_thread
from numba_ep.launch import identity
from numba_ep.launch.running import Runner
from numba_ep.launcher.program import Program
from numba_ep.launcher.timers import later
from numba_ep.supervision.failure import fail_team

#: How long a rank gets to return to Python by itself, before its calls are ended.
_PATIENCE_SECONDS = 1.0
_GLANCE_SECONDS = 0.05
_set_handler, _get_handler, _sleep = signal.signal, signal.getsignal, time.sleep


class _Inbox:
    """What a rank has of its own."""

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        #: The exceptions that its thread has yet to raise.
        self.pending: list[BaseException] = []
        self.alarm: queue.SimpleQueue[None] = queue.SimpleQueue()


class Signals:
    """Takes the place of `signal.signal` for the ranks. Make it on the main thread."""

    def __init__(self, runner: Runner, programs: list[Program]) -> None:
        self._runner, self._process = runner, os.getpid()
        self._inboxes = {program: _Inbox() for program in programs}
        self._initial = {int(each): _get_handler(each) for each in signal.valid_signals()}
        #: Keeps an exception from being sent to a rank that has just finished.
        self._guard = threading.RLock()
        signal.signal = functools.wraps(_set_handler)(lambda *args: self._set(*args))  # type: ignore[assignment]
        signal.getsignal = functools.wraps(_get_handler)(lambda number: self._get(number))  # type: ignore[assignment]
        time.sleep = functools.wraps(_sleep)(lambda seconds: self._sleep(seconds))
        self._install(signal.SIGINT)

    def _inbox(self) -> _Inbox | None:
        """Return the calling rank's, on its own thread or in one of its handlers."""
        rank, thread = identity.here.rank, threading.current_thread()
        if not rank or os.getpid() != self._process:
            return None
        is_main = rank.program and thread in (rank.program.thread, threading.main_thread())
        return self._inboxes.get(rank.program) if is_main else None

    def _get(self, number: int) -> Any:
        inbox = self._inbox()
        if not inbox or number not in self._initial:
            return _get_handler(number)
        return inbox.handlers.get(number, self._initial[number])

    def _set(self, number: int, handler: Any) -> Any:
        inbox = self._inbox()
        if not inbox:
            return _set_handler(number, handler)
        if not callable(handler) and handler not in (signal.SIG_DFL, signal.SIG_IGN):
            raise TypeError("signal handler must be SIG_IGN, SIG_DFL, or a callable object")
        previous, inbox.handlers[number] = self._get(number), handler
        if threading.current_thread() is threading.main_thread():
            self._install(number)
        else:
            done: Future[None] = Future()
            self._runner.ask_caller(lambda: self._install_for(done, number))
            done.result()
        return previous

    def _install_for(self, done: Future[None], number: int) -> None:
        try:
            done.set_result(self._install(number))  # type: ignore[func-returns-value]
        except (OSError, ValueError) as error:
            done.set_exception(error)

    def _install(self, number: int) -> None:
        """Give the process the handler that serves what all its ranks want."""
        initial = self._initial.get(number)
        wishes = [each.handlers.get(number, initial) for each in list(self._inboxes.values())]
        if any(map(callable, wishes)):
            relay: Any = functools.partial(self._relay)
            relay.is_default = all(wish is signal.default_int_handler for wish in wishes)
            _set_handler(number, relay)
        else:
            _set_handler(number, signal.SIG_IGN if signal.SIG_IGN in wishes else signal.SIG_DFL)

    def _relay(self, number: int, frame: FrameType | None) -> None:
        outer, inboxes = identity.here.rank, list(self._inboxes.items())
        if os.getpid() != self._process:  # a forked child, which is one rank's
            own = dict(inboxes).get(outer and outer.program) or _Inbox()  # type: ignore[arg-type]
            handler = own.handlers.get(number, self._initial[number])
            handler(number, frame) if callable(handler) else _act_by_default(number, handler)
            return
        if number == signal.SIGINT and (not inboxes or any(each.pending for _, each in inboxes)):
            _act_by_default(number, signal.SIG_DFL)  # the last Ctrl-C has not got through
        for program, inbox in inboxes:
            handler = inbox.handlers.get(number, self._initial[number])
            try:
                identity.become(program.rank, program.rank.comm)
                if callable(handler):
                    handler(number, frame)
            except BaseException as error:
                self._deliver(error, program, inbox)
            finally:
                identity.become(outer, outer.comm if outer else 0)

    def _deliver(self, error: BaseException, program: Program, inbox: _Inbox) -> None:
        def take(kind: type, *args: Any) -> BaseException:
            inbox.pending.clear()
            return error

        def insist() -> None:
            """End the calls of a rank that stays in one, or in compiled code that makes them."""
            before = _call_state(program.thread)
            while error in inbox.pending and program in self._inboxes:
                with self._guard:
                    state = _call_state(program.thread)
                    if (state != before or state & DEPTH_MASK) and program in self._inboxes:
                        return fail_team(self._runner.team, program.number)
                _sleep(_GLANCE_SECONDS)

        with self._guard:
            if program in self._inboxes:
                inbox.pending.append(error)
                raise_in_thread(program.thread, type("Signal", (BaseException,), {"__new__": take}))
                inbox.alarm.put(None)
                # The call then raises this exception, as it runs Python to make its own.
                later(_PATIENCE_SECONDS, insist)

    def _sleep(self, seconds: float) -> None:
        """`time.sleep`, which a handler's exception cuts short, as it does on a main thread."""
        inbox = self._inbox()
        if not inbox or not isinstance(seconds, int | float) or not seconds > 0:
            return _sleep(seconds)
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            try:
                inbox.alarm.get(timeout=left)
            except queue.Empty:
                break

    def forget(self, program: Program) -> None:
        """From a rank that has finished, run its handlers no longer."""
        with self._guard:
            inbox = self._inboxes.pop(program, None)
            raise_in_thread(program.thread, None)
        for number in inbox.handlers if inbox and self._inboxes else ():
            self._runner.ask_caller(functools.partial(self._install_for, Future(), number))


def _call_state(thread: threading.Thread) -> int:
    """Return a number that changes with each call of a thread, and shows whether it is in one."""
    caller = Caller(int(first_caller()))
    while caller and caller.thread != thread.ident:
        caller = caller.next
    return caller.state.value if caller else 0


def _act_by_default(number: int, handler: Any) -> None:
    _set_handler(number, handler or signal.SIG_DFL)
    signal.raise_signal(number)
