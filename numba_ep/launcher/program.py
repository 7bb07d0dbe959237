"""One rank's run of the program, from its first line to its exit, as a process would have it."""

from __future__ import annotations

import builtins
import contextlib
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from mpi4py import MPI

from numba_ep import errors
from numba_ep.communicators.attributes import mark, notes_of
from numba_ep.engine.comms import SELF
from numba_ep.interface.comm import Intracomm
from numba_ep.launch import finalizing, identity
from numba_ep.launcher import facade, output
from numba_ep.state.comms import Comm
from numba_ep.supervision import reports

_FINALIZE = errors.call("Finalize")
Hook = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class Script(NamedTuple):
    """What the ranks run, as Python's own command line would find it."""

    argv: list[str]
    #: What comes first on `sys.path`.
    folder: str
    #: The code and its file, or else the name of a module.
    code: CodeType | None = None
    file: str | None = None
    module: str = "__main__"

    @classmethod
    def from_path(cls, argv: list[str]) -> Script:
        """Read a file. A folder or an archive has a `__main__` module."""
        path = os.path.abspath(argv[0])
        if pkgutil.get_importer(path):
            return cls(argv, path)
        with open(path, "rb") as file:
            code = pkgutil.read_code(file)
        code = code or compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
        return cls(argv, os.path.dirname(os.path.realpath(path)), code, path)

    def execute(self, main: ModuleType) -> None:
        """Run it in the module that `sys.modules` has as `__main__`."""
        vars(main).update(__builtins__=builtins, __annotations__={})
        if self.file:
            loader = importlib.machinery.SourceFileLoader("__main__", self.file)
            vars(main).update(__file__=self.file, __cached__=None, __loader__=loader)
        if self.code:
            exec(self.code, vars(main))
        else:
            runpy._run_module_as_main(self.module, self.module != "__main__")  # type: ignore[attr-defined]


def _without_our_frames(error: BaseException) -> BaseException:
    """Take the launcher out of a traceback, and for an MPI error all of this package."""
    ours = Path(__file__).parents[isinstance(error, MPI.Exception)]
    hidden = f"{ours}{os.sep}", "<frozen importlib._bootstrap"
    entries, trace, kept = [], error.__traceback__, None
    while trace:
        entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(hidden):
            entry.tb_next, kept = kept, entry
    return error.with_traceback(kept)


def show(error: BaseException) -> None:
    """Print an uncaught exception as Python does."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        seen.append(_without_our_frames(cause))
        cause = cause.__cause__ or cause.__context__
    try:
        sys.excepthook(type(error), error, error.__traceback__)
    except Exception:
        traceback.print_exc()


def status_of(error: BaseException) -> int:
    """Return the exit status for an exception, and print the message of a `sys.exit`."""
    if not isinstance(error, SystemExit):
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) % 256
    print(error.code, file=sys.stderr)
    return 1


class Program:
    """What one rank has in place of a process's state. Make it on the rank's thread."""

    def __init__(self, rank: identity.Rank, comm: Intracomm, tags: bool) -> None:
        self.rank, self.number, self.thread = rank, comm.rank, threading.current_thread()
        self.thread.name = threading.main_thread().name  # by which programs and logs know it
        self.package, self.main = facade.new_package(), ModuleType("__main__")
        #: Its own modules, and its own values of the standard library's settings.
        self.modules = {
            "__main__": self.main, "mpi4py": self.package, "mpi4py.MPI": self.package.MPI,
            "mpi4py.rc": self.package.rc,
        }  # fmt: skip
        self.settings: dict[Any, Any] = {}
        self.path = list(sys.path)
        tag = f"[{comm.rank}] " if tags else ""
        self.streams = {
            "stdin": open(os.devnull) if comm.rank else sys.__stdin__,
            "stdout": output.whole_lines(sys.__stdout__, tag, comm.size == 1),
            "stderr": output.whole_lines(sys.__stderr__, tag, comm.size == 1),
        }
        self._has_initialized = False
        self._exit_hooks: list[Hook] = []
        self._joining_hooks: list[Hook] = []
        self._closing = comm.Dup()
        reports.FINALIZING.add(Comm(mark(self._closing._word, _FINALIZE)).id)

    def adopt_streams(self) -> None:
        """Put its streams into `sys`."""
        for name, stream in self.streams.items():
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)

    def initialize(self) -> None:
        """`MPI.Init`."""
        self._has_initialized = True

    def is_initialized(self) -> bool:
        """`MPI.Is_initialized`."""
        return self._has_initialized or bool(self.package.rc.initialize)

    def finalize(self) -> None:
        """`MPI.Finalize`. Once all ranks have called it, no message is on its way."""
        notes_of(SELF, _FINALIZE).delete_all()
        self._closing.Barrier()

    def at_exit(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        """`atexit.register`."""
        if not callable(function):
            raise TypeError("the first argument must be callable")
        self._exit_hooks.append((function, args, keywords))
        return function

    def not_at_exit(self, function: Callable[..., Any]) -> None:
        """`atexit.unregister`."""
        self._exit_hooks[:] = [hook for hook in self._exit_hooks if hook[0] != function]

    def before_joining(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> None:
        """Have a function called at exit, before the rank waits for its threads."""
        self._joining_hooks.append((function, args, keywords))

    def wind_down(self) -> None:
        """Do what Python does between the end of a script and its own."""
        _call_all(self._joining_hooks)
        while True:
            with identity.guard:
                pools, threads = list(self.rank.pools), list(self.rank.threads)
            for pool in pools:
                pool.shutdown()
            threads = [each for each in threads if each.is_alive() and not each.daemon]
            if not threads:
                break
            threads[0].join()
        _call_all(self._exit_hooks)
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()

    def leave(self) -> None:
        """Call `MPI.Finalize`, unless the program has."""
        if not self.rank.has_finalized and not MPI.Is_finalized():
            with contextlib.suppress(errors.EndpointFailed, errors.DeadlockError):
                finalizing.Finalize()  # those who still needed this rank say what went wrong


def _call_all(hooks: list[Hook]) -> None:
    while hooks:
        function, args, keywords = hooks.pop()
        try:
            function(*args, **keywords)
        except BaseException as error:
            print(f"Exception ignored in atexit callback {function!r}:", file=sys.stderr)
            traceback.print_exception(_without_our_frames(error))
