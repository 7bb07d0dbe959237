"""What a launched program gets when it imports `mpi4py` or `numba_mpi`.

`sys.modules` keeps the real mpi4py, because extension modules look there for its C types.
"""

from __future__ import annotations

import builtins
import functools
import importlib
import importlib.machinery
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import mpi4py
from mpi4py import MPI

import numba_ep
from numba_ep.launch.identity import current_rank
from numba_ep.launcher.pickles import PICKLE

_PARTS = ("mpi4py.util", "mpi4py.futures")


def _is_thread_main() -> bool:
    """Tell whether this is the thread on which the rank's script began."""
    rank = current_rank()
    return bool(rank and rank.program and rank.program.thread is threading.current_thread())


#: The functions of each data representation, by its name and then by the rank that gave them.
_datareps: dict[str, dict[Any, tuple[Any, ...]]] = {}
_registering = threading.Lock()


def _register_datarep(datarep: str, read_fn: Any, write_fn: Any, extent_fn: Any) -> None:
    """Register a data representation. The library takes a name once in a process."""
    rank, own = current_rank(), (read_fn, write_fn, extent_fn)

    def call(index: int, *args: Any) -> Any:
        return _datareps[datarep].get(current_rank(), own)[index](*args)

    with _registering:
        if datarep not in _datareps or rank in _datareps[datarep]:
            relays = (each and functools.partial(call, index) for index, each in enumerate(own))
            MPI.Register_datarep(datarep, *relays)
        _datareps.setdefault(datarep, {})[rank] = own


@functools.cache
def interface() -> ModuleType:
    """Return `mpi4py.MPI`. All ranks share it, as its COMM_WORLD is that of whoever uses it."""
    module = ModuleType(MPI.__name__)
    for name, value in vars(MPI).items():
        is_kept = name.startswith("__") or name == "Exception"
        setattr(module, name, value if is_kept else getattr(numba_ep, name, value))
    vars(module).update(Is_thread_main=_is_thread_main, Register_datarep=_register_datarep)
    vars(module).update(pickle=PICKLE)
    return module


def new_package() -> Any:
    """Return `mpi4py` for one rank."""
    package = ModuleType(mpi4py.__name__)
    vars(package).update(vars(mpi4py), MPI=interface(), rc=type(mpi4py.rc)(**vars(mpi4py.rc)))
    for name in _PARTS:
        vars(package).pop(name.partition(".")[2], None)
    return package


def is_ours(importer: dict[str, Any] | None) -> bool:
    """Tell whether these are the globals of one of our modules, which need the real mpi4py."""
    return str((importer or {}).get("__name__")).partition(".")[0] == "numba_ep"


def top_of(name: str, importer: dict[str, Any] | None, level: int) -> str:
    """Return the top-level package that an import statement is about."""
    whole = (importer or {}).get("__package__") or "" if level else name
    return whole.partition(".")[0]


class _NumbaMpi:
    """The finder and the loader of `numba_mpi`."""

    def find_spec(self, name: str, *where: Any) -> Any:
        return importlib.machinery.ModuleSpec(name, self) if name == "numba_mpi" else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules["numba_mpi"] = importlib.import_module("numba_ep.numba_mpi")


def prepare() -> None:
    """Provide `numba_mpi`, and forget those parts of mpi4py that hold on to its real classes."""
    sys.meta_path.insert(0, _NumbaMpi())
    for name in [name for name in sys.modules if name.startswith(_PARTS)]:
        del sys.modules[name]


def serve_only_rank(package: ModuleType) -> None:
    """Give Python's imports this package, in a process of one endpoint."""
    plain_import: Callable[..., Any] = builtins.__import__
    plain_import_module = importlib.import_module
    ours = {id(mpi4py): package, id(MPI): interface()}
    package.__getattr__ = functools.partial(getattr, mpi4py)  # type: ignore[method-assign]

    @functools.wraps(plain_import)
    def __import__(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = plain_import(name, globals, locals, fromlist, level)
        return ours[id(module)] if id(module) in ours and not is_ours(globals) else module

    @functools.wraps(plain_import_module)
    def import_module(name: str, package: str | None = None) -> ModuleType:
        module = plain_import_module(name, package)
        return ours.get(id(module), module)

    builtins.__import__, importlib.import_module = __import__, import_module
