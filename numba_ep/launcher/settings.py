"""Each rank's own share of what the standard library keeps for the whole process.

That is `sys`'s streams, arguments and path, `print`, the configuration of `logging`, `warnings` and
`multiprocessing`, and the exit hooks. What a shared module sets while it is imported is the
process's, since it is imported once.
"""

from __future__ import annotations

import atexit
import builtins
import copy
import functools
import logging
import multiprocessing.context
import sys
import threading
import types
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from numba_ep.launch.identity import current_rank
from numba_ep.launcher.modules import Modules, importing

STREAMS = ("stdin", "stdout", "stderr")
_MISSING = object()


def _program() -> Any:
    rank = None if importing.for_all else current_rank()
    return rank and rank.program


class _PerRank:
    """An attribute that each rank can change for itself. The process's value is in `__dict__`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        if owner is None:
            return self
        program, key = _program(), (owner, self._name)
        if program and key in program.settings:
            return program.settings[key]
        value = vars(owner).get(self._name, _MISSING)
        if value is _MISSING:
            raise AttributeError(self._name)
        if program and isinstance(value, list | dict):
            return program.settings.setdefault(key, copy.copy(value))
        return value

    def __set__(self, owner: Any, value: Any) -> None:
        program, shared = _program(), vars(owner).get(self._name, _MISSING)
        if not program or shared is _MISSING:
            vars(owner)[self._name] = value
        elif isinstance(value, _Stream):  # which is what mock.patch restores
            program.settings[owner, self._name] = program.settings[sys, f"__{value._name}__"]
        else:
            program.settings[owner, self._name] = value


class _Stream:
    """What C code, such as `print`, finds in `sys`: it passes all on to the calling rank's."""

    def __init__(self, name: str) -> None:
        self._name, self._otherwise = name, getattr(sys, name)

    def _target(self) -> Any:
        rank = current_rank()
        settings = rank.program.settings if rank and rank.program else {}
        return settings.get((sys, self._name), self._otherwise)

    def __getattr__(self, name: str) -> Any:
        target = self._target()
        return (lambda *args: None) if target is None else getattr(target, name)

    def __iter__(self) -> Any:
        return iter(self._target())


class _AnyModule(type):
    """Much code says `type(sys)` for the class of all modules, so a subclass must pass for it."""

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        if cls.__base__ is ModuleType:
            return ModuleType(*args, **keywords)
        return super().__call__(*args, **keywords)

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), ModuleType if cls.__base__ is ModuleType else cls)


def _lack(module: ModuleType, name: str) -> Any:
    return ModuleType.__getattribute__(module, name)  # which raises the usual error


def _extend(module: Any, **members: Any) -> None:
    # Python 3.14 goes straight to a module's dictionary, unless its class looks names up itself.
    members["__getattr__"] = _lack
    module.__class__ = _AnyModule("module", (ModuleType,), members)


def _get_path(module: ModuleType) -> Any:
    rank = current_rank()  # whose path also finds the modules that all share
    return rank.program.path if rank and rank.program else vars(module)["path"]


def _set_path(module: ModuleType, path: Any) -> None:
    rank = current_rank()
    vars(rank.program if rank and rank.program else module)["path"] = path


def _separate_sys(modules: Modules) -> None:
    for name in STREAMS:
        setattr(sys, name, _Stream(name))
    names = *STREAMS, *(f"__{name}__" for name in STREAMS), "argv", "excepthook"
    members = {name: _PerRank(name) for name in (*names, "path_importer_cache")}
    _extend(
        sys, modules=property(lambda _: modules), path=property(_get_path, _set_path), **members
    )


def _separate_print() -> None:
    """Programs replace `builtins.print` to silence some ranks, or to have it show the rank."""
    plain, inside = print, threading.local()

    def get(module: ModuleType) -> Any:
        program = _program()
        return (program.settings if program else {}).get(plain, shared[0])

    def relay(*args: Any, **keywords: Any) -> Any:
        if vars(inside):  # the replacement has taken this for the original
            return plain(*args, **keywords)
        try:
            inside.is_printing = True
            return get(builtins)(*args, **keywords)
        finally:
            vars(inside).clear()

    def replace(module: ModuleType, function: Any) -> None:
        if program := _program():
            program.settings[plain] = function
        else:
            shared[0] = function
        vars(module)["print"] = relay

    shared = [plain]
    _extend(builtins, print=property(get, replace))


def _separate_logging() -> None:
    for name in "level", "handlers", "filters", "propagate", "disabled", "_cache":
        setattr(logging.Logger, name, _PerRank(name))
    logging.Manager._disable = _PerRank("_disable")  # type: ignore[attr-defined]
    logging.Logger.manager.factory = logging.getLogRecordFactory()  # type: ignore[attr-defined]
    logging.Manager.factory = _PerRank("factory")  # type: ignore[attr-defined]
    manager: Any = logging.Logger.manager
    logging.setLogRecordFactory(lambda *args, **keywords: manager.factory(*args, **keywords))
    logging.getLogRecordFactory = lambda: manager.factory
    logging.setLogRecordFactory = lambda factory: setattr(manager, "factory", factory)
    # `logging.config` closes all the handlers that it finds here, which would be other ranks' too.
    _extend(logging, _handlerList=property(lambda _: []))


def _own_warnings() -> dict[str, Any]:
    """Return the globals of `warnings` for this thread, with functions that work on them."""
    shared, program = ModuleType.__getattribute__(warnings, "__dict__"), _program()
    if not program:
        return shared
    if warnings not in program.settings:
        own = {**shared, "filters": list(shared["filters"])}

        @functools.cache
        def rebound(function: Any) -> Any:
            new = types.FunctionType(function.__code__, own, None, function.__defaults__)
            new.__kwdefaults__ = function.__kwdefaults__
            return new

        for name, value in shared.items():
            if getattr(value, "__globals__", None) is shared:
                own[name] = rebound(value)
        program.settings.setdefault(warnings, own)
    return program.settings[warnings]


def _separate_warnings() -> None:
    def get(module: ModuleType, name: str) -> Any:
        value = _own_warnings().get(name, _MISSING)
        return ModuleType.__getattribute__(module, name) if value is _MISSING else value

    _extend(
        warnings,
        __getattribute__=get,
        __setattr__=lambda _, name, value: _own_warnings().__setitem__(name, value),
    )


def _for_own_modules(shared: Callable[..., Any], method: str) -> Callable[..., Any]:
    """Send a call to the rank's program if it comes from one of the rank's own modules."""

    @functools.wraps(shared)
    def choose(*args: Any, **keywords: Any) -> Any:
        program, caller = _program(), sys._getframe(1).f_globals
        is_own = program and caller.get("__name__") in program.modules
        return (getattr(program, method) if is_own else shared)(*args, **keywords)

    return choose


def separate(modules: Modules) -> None:
    """Make all of these each rank's own."""
    _separate_sys(modules)
    _separate_print()
    multiprocessing.context.DefaultContext._actual_context = _PerRank("_actual_context")  # type: ignore[attr-defined]
    _separate_logging()
    _separate_warnings()
    atexit.register = _for_own_modules(atexit.register, "at_exit")
    atexit.unregister = _for_own_modules(atexit.unregister, "not_at_exit")
    threading._register_atexit = _for_own_modules(threading._register_atexit, "before_joining")  # type: ignore[attr-defined]
