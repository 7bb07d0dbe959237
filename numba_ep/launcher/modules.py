"""Each rank's own copies of modules, in a process of several endpoints.

Python code sees a `sys.modules` that has the calling rank's copies, so importlib itself loads them,
with all its usual rules. C code, such as pickle's, sees the interpreter's own table, in which a
stand-in answers for each of them. A copy is loaded under a lock of its rank's, so a module may make
a collective call while it is imported.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Iterator, MutableMapping, Sequence
from importlib.machinery import ExtensionFileLoader
from types import ModuleType
from typing import Any

from numba_ep.launch.identity import current_rank
from numba_ep.launcher.choice import Choice
from numba_ep.launcher.facade import is_ours, top_of
from numba_ep.launcher.program import Program

_bootstrap: Any = importlib._bootstrap
_INTERPRETERS = sys.modules
_plain_attribute = ModuleType.__getattribute__
#: Each local rank's copies, by name.
TABLES: list[dict[str, Any]] = []


class _Importing(threading.local):
    #: Whether the innermost import is of a module that all ranks share.
    for_all = False


importing = _Importing()


def _own_table() -> dict[str, Any] | None:
    rank = current_rank()
    return rank.program.modules if rank and rank.program else None


class StandIn(ModuleType):
    """Answers with the calling rank's copy of a module, or for other threads with the first."""

    def __getattribute__(self, name: str) -> Any:
        # C code's import asks for `__spec__` before it takes a module from the table.
        copy = _copy_behind(self, load=name == "__spec__")
        return _plain_attribute(self, name) if copy is None else getattr(copy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_copy_behind(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_copy_behind(self), name)


def _copy_behind(stand_in: StandIn, load: bool = False) -> Any:
    name, own = _plain_attribute(stand_in, "__name__"), _own_table()
    if load and own is not None and name not in own:
        return importlib.import_module(name)
    copies = (table.get(name) for table in (own or {}, *TABLES))
    return next((copy for copy in copies if copy is not None), None)


def _is_extension(module: Any) -> bool:
    """Tell whether a module was made by C code."""
    names = _plain_attribute(module, "__dict__") if type(module) is ModuleType else {}
    return isinstance(names.get("__loader__"), ExtensionFileLoader)


class Modules(MutableMapping[str, Any]):
    """`sys.modules`, as the calling thread sees it."""

    def __init__(self, choice: Choice) -> None:
        self._known = choice.known

    def _table(self, name: str) -> dict[str, Any]:
        is_private = isinstance(name, str) and self._known.get(name.partition(".")[0])
        own = _own_table() if is_private else None
        return _INTERPRETERS if own is None else own

    def __getitem__(self, name: str) -> Any:
        table = self._table(name)
        if name not in table and type(module := _INTERPRETERS.get(name)) is ModuleType:
            if not vars(module).get("__spec__"):  # an extension module has made it, for all
                return module
        return table[name]

    def __setitem__(self, name: str, module: Any) -> None:
        if isinstance(module, ModuleType) and not importing.for_all and _own_table() is not None:
            self._known.setdefault(name.partition(".")[0], True)  # the rank has made it by hand
        table = self._table(name)
        table[name] = module
        if table is not _INTERPRETERS:
            _INTERPRETERS.setdefault(name, module if _is_extension(module) else StandIn(name))

    def __delitem__(self, name: str) -> None:
        del self._table(name)[name]

    def copy(self) -> dict[str, Any]:
        """Return a dictionary of the modules that the calling thread has."""
        own, modules = _own_table(), _INTERPRETERS.copy()
        if own is None:
            return modules
        return {name: each for name, each in modules.items() if type(each) is not StandIn} | own

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def items(self) -> Any:
        """As a dictionary's, but other ranks' imports do not disturb a loop over them."""
        return self.copy().items()

    def values(self) -> Any:
        """As `items`."""
        return self.copy().values()


@contextlib.contextmanager
def _importing(for_all: bool) -> Iterator[None]:
    outer, importing.for_all = importing.for_all, for_all
    try:
        yield
    finally:
        importing.for_all = outer


@contextlib.contextmanager
def _extending_paths(programs: Sequence[Program]) -> Iterator[None]:
    """Give every rank the folders that a shared module adds to the importing rank's `sys.path`."""
    before = list(sys.path)
    yield
    for place, entry in enumerate(sys.path if sys.path != before else ()):
        for path in (vars(sys)["path"], *(program.path for program in programs)):
            if entry not in before and entry not in path:
                path.insert(place if place < len(before) else len(path), entry)


def install(choice: Choice, programs: Sequence[Program]) -> Modules:
    """Have each rank import its own copies, and return what `sys.modules` must be from now on."""
    plain_import, modules = builtins.__import__, Modules(choice)
    get_lock, find_and_load = _bootstrap._get_module_lock, _bootstrap._find_and_load
    load = _bootstrap._load_unlocked
    extensions: dict[str, ModuleType] = {}

    def is_own(name: str) -> bool:
        return choice.is_private(name.partition(".")[0]) and _own_table() is not None

    @functools.wraps(plain_import)
    def __import__(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        top = top_of(name, globals, level)
        if not is_own(top) or (top == "mpi4py" and is_ours(globals)):
            return plain_import(name, globals, locals, fromlist, level)
        module = _bootstrap.__import__(name, globals, locals, fromlist, level)
        if importing.for_all and top != "mpi4py":  # what a shared module keeps must serve all
            return _INTERPRETERS.get(module.__name__, module)
        return module

    def find_and_load_own(name: str, import_: Any) -> Any:
        is_private = is_own(name)
        with _importing(for_all=not is_private):
            return find_and_load(name, _bootstrap._gcd_import if is_private else import_)

    def get_own_lock(name: str) -> Any:
        table = modules._table(name)
        return get_lock(name if table is _INTERPRETERS else f"{name} of {id(table)}")

    def load_once(spec: Any) -> Any:
        if not is_own(spec.name):
            with _extending_paths(programs):
                return load(spec)
        if not isinstance(spec.loader, ExtensionFileLoader):
            return load(spec)
        with _bootstrap._ModuleLockManager(f"the extension {spec.name}"):
            if spec.name not in extensions:
                extensions[spec.name] = load(spec)
        modules[spec.name] = extensions[spec.name]
        return extensions[spec.name]

    TABLES[:] = [program.modules for program in programs]
    builtins.__import__ = __import__
    _bootstrap._find_and_load, _bootstrap._get_module_lock = find_and_load_own, get_own_lock
    _bootstrap._load_unlocked = load_once
    _INTERPRETERS["__main__"] = StandIn("__main__")
    os.register_at_fork(after_in_child=_keep_own_table)
    return modules


def _keep_own_table() -> None:
    """A forked child is one rank's, on all its threads."""
    TABLES.sort(key=lambda table: table is not _own_table())


def hand_to_interpreter() -> None:
    """Have Python clear the copies at exit as it does any module, which closes their files."""
    for number, table in enumerate(TABLES):
        _INTERPRETERS.update({f"{name} of {number}": module for name, module in table.items()})
