"""What Numba would freeze into a function if it compiled it now: its code, and all that it names.

Two functions whose descriptions are equal compile to the same code. What cannot be seen through,
such as a class or a user's overload, is described by its identity, so it equals only itself.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import dispatcher, registry

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
#: Packages whose objects do not depend on a rank.
_NEUTRAL = frozenset({"numba", "numba_ep", "numpy", "mpi4py", *sys.stdlib_module_names})
#: Numba copies an array up to this size into the code, and refers to any other by its address.
_LARGEST_COPIED = 10**6
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def is_neutral(module: object) -> bool:
    """Tell whether the module of this name is one whose objects do not depend on a rank."""
    return str(module).partition(".")[0] in _NEUTRAL


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


@functools.lru_cache(4096)
def _summary(outer: CodeType) -> tuple[str, list[str], list[str]]:
    """Return a hash of code and its inner functions, all their names, and those of globals."""
    text, names, global_names = hashlib.sha256(), set[str](), set[str]()
    for code in _codes(outer):
        constants = [
            sorted(map(repr, each)) if isinstance(each, frozenset) else each
            for each in code.co_consts
            if not isinstance(each, CodeType)
        ]
        layout = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_firstlineno
        parts = code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames
        text.update(repr((layout, parts, constants)).encode())
        names.update(code.co_names)
        steps = dis.get_instructions(code)
        global_names.update(step.argval for step in steps if step.opname in _GLOBAL_LOADS)
    return text.hexdigest(), sorted(names), sorted(global_names)


def _jitable_options(function: FunctionType) -> list[Any] | None:
    """Return the options that `register_jitable` gave a function, or None if it has overloads."""
    kind = registry.cpu_target.typing_context._lookup_global(function)
    templates = getattr(kind, "templates", ())
    sources = [getattr(template, "_overload_func", None) for template in templates]
    if not sources or any("register_jitable" not in repr(source) for source in sources):
        return None
    return [(each._jit_options, each._inline._inline) for each in templates]


class Frozen:
    """The description of one function."""

    def __init__(self, function: Any) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}
        self._modules: set[tuple[str, ...]] = set()
        #: The objects that are described by their identity, which this keeps from being reused.
        self.opaque: list[Any] = []
        #: Whether `digest` leaves out something that may differ between ranks.
        self.is_partial = False
        #: Whether the code runs Python, on the globals of its own module.
        self.runs_python = False
        #: The compiled functions that it calls.
        self.callees: list[Any] = []
        self._function(function)
        #: The same in any run in which the function freezes the same.
        self.digest = self._hash.hexdigest()

    def _add(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _is_repeat(self, value: object) -> bool:
        is_repeat = id(value) in self._seen
        self._add(self._seen.setdefault(id(value), (len(self._seen), value))[0])
        return is_repeat

    def _function(self, function: FunctionType) -> None:
        if self._is_repeat(function):
            return
        text, names, global_names = _summary(function.__code__)
        self.runs_python |= "objmode" in names
        self._add(function.__module__, function.__qualname__, text)
        for name in global_names:
            self._value(function.__globals__.get(name), names)
        self._value([function.__defaults__, function.__kwdefaults__], names)
        for cell in function.__closure__ or ():
            try:
                self._value(cell.cell_contents, names)
            except ValueError:
                self._add("empty")

    def _value(self, value: Any, names: Any) -> None:
        kind = type(value)
        self._add(value.__class__.__qualname__)
        if kind in _PLAIN or isinstance(value, np.dtype):
            self._add(value)
        elif isinstance(value, tuple | list | frozenset | dict):
            self._collection(value, names)
        elif isinstance(value, np.ndarray | np.generic):
            self._array(value)
        elif isinstance(value, ModuleType):
            self._module(value, names)
        elif isinstance(value, dispatcher.Dispatcher) and not is_neutral(value.__module__):
            self.callees.append(value)
            self.runs_python |= not value.targetoptions.get("nopython", True)
            signatures = () if value._can_compile else value.nopython_signatures
            self._add(sorted(value.targetoptions.items()), value.locals, signatures)
            self._function(value.py_func)
        elif kind is FunctionType and not is_neutral(value.__module__):
            options = _jitable_options(value)
            self._add(options)
            self._function(value) if options else self._object(value)
        else:
            self._object(value)

    def _collection(self, value: Any, names: Any) -> None:
        if type(value) not in (tuple, list, frozenset, dict):
            self._object(type(value))
        if isinstance(value, list | dict) and self._is_repeat(value):
            return
        self._add(len(value))
        if isinstance(value, frozenset):
            value = sorted(value, key=repr)
        for item in value.items() if isinstance(value, dict) else value:
            self._value(item, names)

    def _array(self, array: Any) -> None:
        self._add(array.dtype, array.shape, array.strides)
        if array.nbytes <= _LARGEST_COPIED and array.flags.forc and not array.dtype.hasobject:
            self._hash.update(array.tobytes())
        else:
            self._object(array, is_described=False)

    def _module(self, module: ModuleType, names: Any) -> None:
        self._add(module.__name__)
        if is_neutral(module.__name__):
            return
        key = (module.__name__, *names)
        if key not in self._modules:
            self._modules.add(key)
            for name in filter(vars(module).__contains__, names):
                self._add(name)
                self._value(vars(module)[name], names)

    def _object(self, value: Any, is_described: bool = True) -> None:
        self.opaque.append(value)
        self.runs_python |= value is numba.objmode
        home = getattr(value, "__module__", None) or type(value).__module__
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        self._add(home, name)
        if not is_described or not is_neutral(home):
            self.is_partial = True
        elif not name or "<locals>" in name:
            try:
                self._hash.update(pickle.dumps(value))
            except Exception:
                self.is_partial = True
