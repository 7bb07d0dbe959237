"""Finds out whether a method is no more than one call of a native, and with which arguments.

The body is run once, on symbols in place of its parameters and of the functions that it names.
A body that branches, or does anything with a symbol that is not provided for here, has no shape.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar

from numba_ep.jit.native import Native

F = TypeVar("F", bound=Callable[..., Any])
#: The functions that a shape may apply to one or two parameters, and their native forms.
_CONVERSIONS: dict[Any, tuple[Native | None, ...]] = {}
_RESULT_CONVERSIONS: dict[Any, Native] = {}
_DECIDING = {*dis.hasjrel, *dis.hasjabs, dis.opmap["IS_OP"]}
word_attribute = operator.attrgetter("_word")


def conversion(*natives: Any) -> Callable[[F], F]:
    """Mark a function that makes a native's argument from one or two of a method's parameters.

    A native form, if given, takes the usual cases: see `bridge.Argument`. A function that returns
    a tuple has one for each item.
    """

    def mark(function: F) -> F:
        _CONVERSIONS[function] = natives or (None,)
        return function

    return mark


def result_conversion(native: Any) -> Callable[[F], F]:
    """Mark a function of a native's result, and name a second native that makes the same object."""

    def mark(function: F) -> F:
        _RESULT_CONVERSIONS[function] = native
        return function

    return mark


class _Symbol:
    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value")

    def __eq__(self, other: object) -> bool:
        raise TypeError("a symbol has no value")


@dataclass(eq=False)
class Parameter(_Symbol):
    """One of the method's parameters."""

    index: int

    @property
    def _word(self) -> Converted:
        return Converted(word_attribute, None, (self,))


@dataclass(eq=False)
class Converted(_Symbol):
    """What a conversion makes of parameters."""

    python: Callable[..., Any]
    native: Native | None
    sources: tuple[Parameter, ...]


class Comparison(NamedTuple):
    """Makes a bool of a result."""

    value: int
    is_equal: bool


@dataclass(eq=False)
class Result(_Symbol):
    """What the native returns, or what a comparison, a class or a second native makes of it."""

    made_by: Any = None

    def __ne__(self, other: object) -> Any:
        return self.then(Comparison(operator.index(other), False))  # type: ignore[arg-type]

    def __eq__(self, other: object) -> Any:
        return self.then(Comparison(operator.index(other), True))  # type: ignore[arg-type]

    def then(self, maker: Any) -> Result:
        """Return the symbol for what `maker` makes of this."""
        if self.made_by is not None:
            raise TypeError("a result is converted once at most")
        return Result(maker)


@dataclass
class Shape:
    """A method's one call. Its result is a `Result` or a constant."""

    function: Native
    arguments: tuple[Any, ...]
    result: Any = None


def _item_of(function: Callable[..., Any], index: int) -> Callable[..., Any]:
    return lambda *given: function(*given)[index]


def _converted(function: Any, sources: tuple[Any, ...]) -> Any:
    if not all(isinstance(source, Parameter) for source in sources):
        raise TypeError("a conversion takes parameters")
    natives = _CONVERSIONS[function]
    if len(natives) == 1:
        return Converted(function, natives[0], sources)
    return [Converted(_item_of(function, i), native, sources) for i, native in enumerate(natives)]


def shape_of(method: Any, wrap: Any) -> Shape | None:
    """Return the shape of a method, if it has one. `wrap(cls, word)` is how it makes handles."""
    code, calls, classes = method.__code__, list[Shape](), dict[object, type]()
    if method.__closure__ or _DECIDING.intersection(code.co_code[::2]):
        return None

    def call(function: Native, arguments: tuple[Any, ...]) -> Result:
        if calls and len(arguments) == 1 and not function.nogil:
            converters.append(function)
            return arguments[0].then(function)
        calls.append(Shape(function, arguments))
        return Result()

    def symbol_for(value: Any) -> Any:
        if isinstance(value, FunctionType):
            value = _RESULT_CONVERSIONS.get(value, value)
        if isinstance(value, Native):
            return lambda *arguments: call(value, arguments)
        if value is wrap:
            return lambda cls, word: word.then(classes[cls])
        if isinstance(value, FunctionType) and value in _CONVERSIONS:
            return lambda *sources: _converted(value, sources)
        if isinstance(value, int):
            return value
        opaque = object()
        classes[opaque] = value
        return opaque

    def symbols_in(names: dict[str, Any]) -> dict[str, Any]:
        return {name: symbol_for(names[name]) for name in code.co_names if name in names}

    converters: list[Native] = []
    symbols = symbols_in(method.__globals__)
    for name in symbols:
        if isinstance(module := method.__globals__[name], ModuleType):
            symbols[name] = SimpleNamespace(**symbols_in(vars(module)))
    symbols["__builtins__"] = {"bool": lambda result: result != 0}
    try:
        result = FunctionType(code, symbols)(*map(Parameter, range(code.co_argcount)))
    except (TypeError, AttributeError, NameError):
        return None
    made_by = result.made_by if isinstance(result, Result) else None
    is_planned = result is None or isinstance(result, Result | bool)
    if len(calls) != 1 or not is_planned or converters not in ([], [made_by]):
        return None
    if not all(isinstance(a, Parameter | Converted | int | None) for a in calls[0].arguments):
        return None
    calls[0].result = result
    return calls[0]
