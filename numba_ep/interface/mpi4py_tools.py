"""Makes mpi4py's pure-Python tools refuse an endpoint at once, and say what to do.

Outside the launcher they are bound to the real mpi4py, and fail far from the cause, or hang. Under
it each rank has its own copy of them, which is bound to numba_ep, and is left alone.
"""

from __future__ import annotations

import functools
import importlib.machinery
import sys
import threading
from types import ModuleType
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.interface.base import CommBase
from numba_ep.interface.comm import COMM_WORLD

_LAUNCHER = "start the program with `python -m numba_ep run`, under which it works unchanged"
#: By module: the constructors that take a communicator, and any other cure.
_TOOLS = {
    "mpi4py.util.pkl5": (
        ["Comm.__new__"],
        ", or use the endpoint itself, whose lowercase calls have pkl5's advantages",
    ),
    "mpi4py.util.sync": (
        ["Counter.__init__", "Mutex.__init__", "Condition.__init__", "Semaphore.__init__"], "",
    ),
    "mpi4py.futures.pool": (["MPICommExecutor.__init__"], ""),
}  # fmt: skip


def _is_one_of_several_ranks() -> bool:
    is_main = threading.current_thread() is threading.main_thread()
    return not is_main and bool(COMM_WORLD) and COMM_WORLD.local_size > 1


def _refusing(constructor: Any, cure: str) -> Any:
    @functools.wraps(constructor)
    def construct(subject: Any, *args: Any, **keywords: Any) -> Any:
        cls = subject if isinstance(subject, type) else type(subject)
        name, given = f"{cls.__module__}.{cls.__name__}", (*args, *keywords.values())
        if any(isinstance(value, CommBase) for value in given):
            raise errors.BadType(MPI.ERR_COMM, f"{name} cannot take an endpoint here: {cure}")
        takes_world = "Executor" in name and not any(isinstance(each, MPI.Comm) for each in given)
        if takes_world and _is_one_of_several_ranks():
            text = f"{name} would do the whole job on each rank of this process: {cure}"
            raise errors.BadType(MPI.ERR_COMM, text)
        return constructor(subject, *args, **keywords)

    return construct


def _guard(module: ModuleType) -> None:
    if getattr(getattr(module, "_core", module), "MPI", None) is not MPI:
        return
    constructors, other_cure = _TOOLS[module.__name__]
    for class_name, name in (each.split(".") for each in constructors):
        cls = getattr(module, class_name)
        guarded = _refusing(getattr(cls, name), _LAUNCHER + other_cure)
        setattr(cls, name, staticmethod(guarded) if name == "__new__" else guarded)


class _Finder:
    """Guards each of those modules once it has been imported."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _TOOLS else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_guard(module: ModuleType) -> None:
                execute(module)
                _guard(module)

            loader.exec_module = execute_and_guard
        return spec


def guard_tools() -> None:
    """Guard the tools that have been imported, and those that will be."""
    for name in _TOOLS.keys() & sys.modules.keys():
        _guard(sys.modules[name])
    finders: list[Any] = sys.meta_path
    usual = importlib.machinery.PathFinder
    finders.insert(finders.index(usual) if usual in finders else 0, _Finder())
