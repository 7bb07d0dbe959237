"""What Numba would freeze into a function if it compiled it now: its code, and all that it names.

Two functions whose descriptions are equal compile to the same code. What cannot be seen through,
such as a class or a user's overload, is described by its identity, so it equals only itself.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import itertools
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import dispatcher, registry, types

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
#: Packages whose objects do not depend on a rank, apart from the standard library.
_NEUTRAL = frozenset({"numba", "numba_ep", "numpy", "mpi4py"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
#: Numba copies an array up to this size into the code, and refers to any other by its address.
_LARGEST_COPIED = 10**6
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def is_neutral(module: object) -> bool:
    """Tell whether the module of this name is one whose objects do not depend on a rank."""
    name = str(module).partition(".")[0]
    if name not in sys.stdlib_module_names:
        return name in _NEUTRAL
    file = getattr(sys.modules.get(name), "__file__", None)  # a user may have a `wave.py` too
    return not file or file.startswith(_STANDARD_LIBRARY)


class _Use(NamedTuple):
    """A variable from outside a function, and the attributes that the function takes of it."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _uses(code: CodeType, cells: Sequence[str]) -> Iterator[_Use]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps, 1):
        is_global = step.opname in _GLOBAL_LOADS
        if is_global or (step.opname.endswith("DEREF") and step.argval in cells):
            rest = itertools.islice(steps, index, None)
            loads = itertools.takewhile(lambda each: each.opname in _ATTRIBUTE_LOADS, rest)
            yield _Use(is_global, step.argval, tuple(each.argval for each in loads))


@functools.lru_cache(4096)
def _summary(outer: CodeType) -> tuple[str, list[_Use]]:
    """Return a hash of code and its inner functions, and what they use from outside."""
    text, uses = hashlib.sha256(), set[_Use]()
    for code in _codes(outer):
        constants = [
            sorted(map(repr, each)) if isinstance(each, frozenset) else each
            for each in code.co_consts
            if not isinstance(each, CodeType)
        ]
        layout = code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_firstlineno
        parts = code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames
        text.update(repr((layout, parts, code.co_freevars, constants)).encode())
        uses.update(_uses(code, outer.co_freevars))
    return text.hexdigest(), sorted(uses)


def _variable(function: FunctionType, use: _Use) -> Any:
    """Return a variable's value, or None if it has none yet or is built in."""
    if use.is_global:
        return function.__globals__.get(use.name)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    try:
        return cells[use.name].cell_contents
    except ValueError:
        return None


def _jitable_options(function: FunctionType) -> list[Any] | None:
    """Return the options that `register_jitable` gave a function, or None if it has overloads."""
    kind = registry.cpu_target.typing_context._lookup_global(function)
    templates = getattr(kind, "templates", ())
    sources = [getattr(template, "_overload_func", None) for template in templates]
    if not sources or any("register_jitable" not in repr(source) for source in sources):
        return None
    return [(each._jit_options, each._inline._inline) for each in templates]


def _is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and kind.__bases__ == (tuple,) and hasattr(kind, "_fields")


class Frozen:
    """The description of one function, for arguments of some types."""

    def __init__(self, function: Any, arguments: Sequence[Any] = ()) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}
        #: The objects that are described by their identity, which this keeps from being reused.
        self.opaque: list[Any] = []
        #: The compiled functions and the classes of named tuples, which are described by their
        #: contents. Another rank's can take their place, as long as they do not reach Python.
        self.callees: list[Any] = []
        self.classes: list[type] = []
        #: Whether `digest` leaves out something that may differ between ranks.
        self.is_partial = False
        #: Whether the code runs Python, on the globals of its own module.
        self.runs_python = False
        self._function(function)
        #: The same in any run in which the function freezes the same.
        self.digest = self._hash.hexdigest()
        shapes = tuple(map(self._argument, arguments))
        #: The same for all of this process's functions and arguments that compile alike.
        self.key = self._hash.hexdigest(), shapes, tuple(map(id, self.opaque))

    def _add(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _is_repeat(self, value: object) -> bool:
        is_repeat = id(value) in self._seen
        self._add(self._seen.setdefault(id(value), (len(self._seen), value))[0])
        return is_repeat

    def _argument(self, kind: Any) -> object:
        """Describe the functions and classes in a type, and return the rest of it."""
        if type(kind) is types.Dispatcher:
            self._value(kind.dispatcher)
            return types.Dispatcher
        if not isinstance(kind, types.BaseTuple) or isinstance(kind, types.Literal):
            return kind
        self._value(getattr(kind, "instance_class", None))
        return type(kind), *map(self._argument, kind)

    def _function(self, function: FunctionType) -> None:
        if self._is_repeat(function):
            return
        text, uses = _summary(function.__code__)
        self._add(function.__module__, function.__qualname__, text)
        for use in uses:
            self.runs_python |= "objmode" in use.attributes
            self._attribute(_variable(function, use), use.attributes)
        self._value([function.__defaults__, function.__kwdefaults__])

    def _attribute(self, value: Any, attributes: Sequence[str]) -> None:
        """Describe only that part of a module which the code takes."""
        for name in attributes:
            if not isinstance(value, ModuleType):
                break
            module, value = value, getattr(value, name, None)
            if is_neutral(module.__name__) and not isinstance(value, ModuleType):
                return self._add(module.__name__)
        return self._value(value)

    def _value(self, value: Any) -> None:
        kind = type(value)
        self._add(value.__class__.__qualname__)
        if kind in _PLAIN or isinstance(value, np.dtype):
            self._add(value)
        elif isinstance(value, tuple | list | frozenset | dict):
            self._collection(value)
        elif isinstance(value, np.ndarray | np.generic):
            self._array(value)
        elif isinstance(value, ModuleType):  # which is passed on, so any part of it may be read
            self._add(value.__name__)
            if not is_neutral(value.__name__):
                self._object(vars(value), is_described=False)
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
        elif _is_named_tuple(value):
            self.classes.append(value)
            self._add(value.__qualname__, value._fields)
            if not self._is_repeat(value):
                self._value(value._field_defaults)
        else:
            self._object(value)

    def _collection(self, value: Any) -> None:
        if type(value) not in (tuple, list, frozenset, dict):
            self._value(type(value))
        if isinstance(value, list | dict) and self._is_repeat(value):
            return
        self._add(len(value))
        if isinstance(value, frozenset):
            value = sorted(value, key=repr)
        for item in value.items() if isinstance(value, dict) else value:
            self._value(item)

    def _array(self, array: Any) -> None:
        self._add(array.dtype, array.shape, array.strides)
        if array.nbytes <= _LARGEST_COPIED and array.flags.forc and not array.dtype.hasobject:
            self._hash.update(array.tobytes())
        else:
            self._object(array, is_described=False)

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


def is_anonymous(kind: Any) -> bool:
    """Tell whether Python gets values of this type with no function or named tuple in them."""
    if isinstance(kind, types.BaseAnonymousTuple):
        return all(map(is_anonymous, kind))
    parts = (getattr(kind, name, None) for name in ("type", "dtype", "keyvalue_type"))
    named = types.BaseNamedTuple | types.Callable | types.FunctionType | types.Generator
    return not isinstance(kind, named) and all(
        is_anonymous(part) for part in parts if isinstance(part, types.Type)
    )
