"""Numba types for the objects of the interface, and `@method`, which gives a method both its forms.

In compiled code such an object is one word, which `value._word` reads and `wrap` makes. Users'
caches name `word_type`, so it never moves.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

from numba.core import cgutils, errors, imputils, types
from numba.core.datamodel import models
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    box,
    overload,
    overload_attribute,
    register_model,
    typeof_impl,
    unbox,
)

from numba_ep.jit import cache
from numba_ep.jit.bridge import BRIDGE, WORD_OFFSET
from numba_ep.jit.builtins import make_builtin
from numba_ep.jit.cpython import PyObject
from numba_ep.jit.equality import compare
from numba_ep.jit.explanations import explain_attribute, explain_attributes_of
from numba_ep.jit.literal_lists import overload_method_with_lists
from numba_ep.jit.patches.gil import drop_gil_around_call
from numba_ep.jit.patches.reach import Ours
from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import POINTER, WORD, PointerType, load_field
from numba_ep.jit.shapes import conversion

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
_TYPES: dict[str, WordType] = {}
_OPERATORS = {"__bool__": bool, "__len__": len, "__getitem__": operator.getitem}
_PLAIN_DUNDERS = "__bool__", "__eq__", "__ne__"


def word_type(name: str) -> WordType:
    """Return the type of that name."""
    return _TYPES[name]


class WordType(types.Type, Ours):
    """The Numba type of one kind of object. Each kind is a subclass with one instance."""

    to_word: Callable[[Any], int]
    from_word: Callable[[int], Any]
    #: Whether an object's word is the same in every run, so that cached code may hold it.
    is_stable: Callable[[int], bool]
    #: Whether a function that takes one runs without the GIL.
    drops_gil: bool
    classes: tuple[type, ...]
    live: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return word_type, (self.name,)

    def __repr__(self) -> str:
        return self.name


class _WordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: WordType) -> None:
        super().__init__(manager, kind, WORD)


def new_word_type(
    name: str,
    classes: tuple[type, ...],
    to_word: Callable[[Any], int],
    from_word: Callable[[int], Any],
    *,
    is_stable: Callable[[int], bool] = operator.not_,
    drops_gil: bool = False,
    live: Any = None,
    bases: tuple[type, ...] = (),
) -> WordType:
    """Make instances of `classes` usable in compiled code, as one word.

    `live` is a native that returns a word, or 0 if it is stale: stale objects equal the null one.
    """
    own_class = type(f"{name}Type", (WordType, *bases), {})
    kind = _TYPES[f"numba_ep.{name}"] = own_class(f"numba_ep.{name}")
    kind.to_word, kind.from_word = to_word, from_word
    type(kind)._code = kind._code  # which a dispatcher looks for in the class first
    kind.is_stable, kind.drops_gil = is_stable, drops_gil
    register_model(type(kind))(_WordModel)
    for cls in classes:
        typeof_impl.register(cls)(lambda value, context: kind)
        if issubclass(cls, Handle):
            cls._numba_type_ = kind  # which a dispatcher reads with no call to Python
    kind.classes, kind.live = classes, live
    _compare_by(kind, live)
    return kind


def _compare_by(kind: WordType, live: Any) -> None:
    def same(a: Any, b: Any) -> bool:
        return a._word == b._word

    def same_live(a: Any, b: Any) -> bool:
        return live(a._word) == live(b._word)

    def differ(a: Any, b: Any) -> bool:
        return not a == b

    for relation, function in ((operator.eq, same_live if live else same), (operator.ne, differ)):
        overload(relation, strict=False)(_if_both(kind, function))


def _if_both(kind: WordType, function: Any) -> Any:
    return lambda a, b: function if a == b == kind else None


def call_python(c: Any, function: Callable[..., Any], *args: Any) -> Any:
    """While boxing or unboxing, emit a call to a Python function that can be pickled."""
    c.context.active_code_library._reload_init.add(cache.STAMP)
    callee = c.pyapi.unserialize(c.pyapi.serialize_object(function))
    result = c.pyapi.call_function_objargs(callee, args)
    c.pyapi.decref(callee)
    return result


def unbox_integer(c: Any, number: Any) -> tuple[Any, Any]:
    """Emit the value of a new reference that may be null, and whether that failed."""
    word = cgutils.alloca_once_value(c.builder, WORD(0))
    with c.builder.if_then(cgutils.is_not_null(c.builder, number), likely=True):
        c.builder.store(c.pyapi.long_as_longlong(number), word)
        c.pyapi.decref(number)
    return c.builder.load(word), cgutils.is_null(c.builder, number)


def _to_word(kind: WordType, value: Any) -> int:
    return kind.to_word(value)


def _from_word(kind: WordType, word: int) -> Any:
    return kind.from_word(word)


def _word_object(kind: WordType, value: Any, c: Any) -> Any:
    """Emit a new reference to an object's word, or null. That of a handle is in its slot."""
    builder, header, bridge = c.builder, PointerType(PyObject), PointerType(type(BRIDGE))
    cls = builder.inttoptr(load_field(builder, header, value, "type"), POINTER)
    shared = c.context.get_constant_generic(builder, bridge, BRIDGE)
    ours = load_field(builder, bridge, shared, "handle_metaclass")
    number = cgutils.alloca_once(builder, POINTER)
    is_handle = builder.icmp_signed("==", load_field(builder, header, cls, "type"), ours)
    with builder.if_else(is_handle) as (handle, other):
        with handle:
            slot = builder.bitcast(builder.gep(value, [WORD(WORD_OFFSET)]), POINTER.as_pointer())
            builder.store(builder.load(slot), number)
            c.pyapi.incref(builder.load(slot))
        with other:
            builder.store(call_python(c, functools.partial(_to_word, kind), value), number)
    return builder.load(number)


@unbox(WordType)
def _unbox(kind: WordType, value: Any, c: Any) -> Any:
    if kind.drops_gil:
        drop_gil_around_call(c)
    word, failed = unbox_integer(c, _word_object(kind, value, c))
    return NativeValue(word, is_error=failed)


@box(WordType)
def _box(kind: WordType, word: Any, c: Any) -> Any:
    number = c.pyapi.long_from_longlong(word)
    result = call_python(c, functools.partial(_from_word, kind), number)
    c.pyapi.decref(number)
    return result


@imputils.lower_constant(WordType)
def _constant(context: Any, builder: Any, kind: WordType, value: Any) -> Any:
    context.active_code_library._reload_init.add(cache.STAMP)
    word = kind.to_word(value)
    if kind.is_stable(word):
        return WORD(word)
    return builder.ptrtoint(context.add_dynamic_addr(builder, word, kind.name), WORD)  # uncacheable


@templates.infer_getattr
class _Word(templates.AttributeTemplate):
    key = WordType

    def resolve__word(self, kind: WordType) -> Any:
        return types.int64

    def generic_resolve(self, kind: WordType, name: str) -> None:
        explain_attribute(kind.name.removeprefix("numba_ep."), kind.classes[:1], name)


imputils.lower_getattr(WordType, "_word")(lambda context, builder, kind, word: word)


class CompiledClass(type):
    """The metaclass of classes that compiled code can name, to call them or their class methods."""

    numba_type: Any


typeof_impl.register(CompiledClass)(lambda cls, c: types.TypeRef(type(cls.numba_type)))
BRIDGE.handle_metaclass = id(CompiledClass)


class Handle(metaclass=CompiledClass):
    """A Python object that is a reference to a native one."""

    __slots__ = ("__weakref__", "_word")
    _word: int
    numba_type: ClassVar[Any]
    _numba_type_: ClassVar[Any]
    #: That of its kind's `live`, once `compare` has needed it.
    _live_address: ClassVar[int] = 0

    @classmethod
    def _from_word(cls, word: int) -> Self:
        """Make the object for a word. A class with subclasses picks among them here."""
        return wrap(cls, word)

    def __eq__(self, other: Any) -> Any:
        return compare(self, other, True)  # type: ignore[arg-type]

    def __ne__(self, other: Any) -> Any:
        return compare(self, other, False)  # type: ignore[arg-type]

    def _constant_name(self) -> str | None:
        """Return the name of a predefined object, which is its own copy, as in mpi4py."""
        module = type(self).__module__
        names = vars(sys.modules[module]) if module.startswith("numba_ep.") else {}
        return next((name for name, value in names.items() if value is self), None)

    def __copy__(self) -> Self:
        return self if self._constant_name() else wrap(type(self), self._word)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if name := self._constant_name():
            return name
        if not self.numba_type.is_stable(self._word if self else 0):
            raise ValueError(
                f"cannot pickle a {type(self).__name__}, which means nothing elsewhere"
            )
        return wrap, (type(self), self._word if self else 0)


def wrap(cls: type[T], word: int) -> T:
    """Return an object of exactly this class, for this word."""
    handle = object.__new__(cls)
    handle._word = word  # type: ignore[attr-defined]
    return handle


def rebuild(cls: type[T], word: int) -> T:
    """As `wrap`, where the word decides the subclass."""
    return cls._from_word(word)  # type: ignore[attr-defined]


def _instance_of(cls: Any, word: Any) -> Any:
    return next(kind for kind in _TYPES.values() if type(kind) is cls.instance_type)


for _function in (wrap, rebuild):
    primitive(_instance_of, _function)(lambda context, builder, kinds, cls, word: word)


def word_function(kind: WordType, description: str, *native_form: Any) -> Any:
    """Return a function that gives the word of any object of a kind, in both forms."""
    conversion(*native_form)(kind.to_word)

    def result(given: Any) -> Any:
        if given != kind:
            raise errors.TypingError(f"expected {description}, not {given}")
        return types.int64

    return primitive(result, kind.to_word, widen=False)(lambda context, builder, kinds, word: word)


def word_as(kind: WordType) -> Any:
    """Return a function with which compiled code makes an object of a kind from its word."""
    return primitive(kind)(lambda context, builder, kinds, word: word)


def python_conversion(function: F) -> F:
    """Mark a function that converts its first argument in Python. Compiled, it returns it as is."""

    def emit(context: Any, builder: Any, kinds: Any, value: Any, *others: Any) -> Any:
        if context.enable_nrt:
            context.nrt.incref(builder, kinds[0], value)
        return value

    return primitive(lambda kind, *others: kind, function, widen=False)(emit)


def method(function: F) -> F:
    """Mark a method, property or class method as one that compiles too. It goes innermost.

    It runs without reference counting, which would cost two atomic operations for each array. So
    it may not make, slice or return arrays, lists or statuses: use `allocating_method` for that.
    """
    function.compiled = lambda *args, **keywords: function  # type: ignore[attr-defined]
    function.counts_references = False  # type: ignore[attr-defined]
    return function


def allocating_method(function: F) -> F:
    """As `method`, with reference counting."""
    method(function).counts_references = True  # type: ignore[attr-defined]
    return function


def compiled_as(choose: Callable[..., Any]) -> Callable[[F], F]:
    """Mark a method whose compiled form is another function, as with pickled objects.

    `choose` takes the types of the arguments and returns that function, as for Numba's `overload`.
    """

    def mark(function: F) -> F:
        allocating_method(function).compiled = choose  # type: ignore[attr-defined]
        return function

    return mark


def _register(kind: Any, name: str, member: Any) -> None:
    function = getattr(member, "fget", None) or getattr(member, "__func__", member)
    if not hasattr(function, "compiled"):
        return

    @functools.wraps(function)
    def choose(*args: Any, **keywords: Any) -> Any:
        return function.compiled(*args, **keywords)

    options = {
        "strict": False,
        "jit_options": {"forceinline": True, "_nrt": function.counts_references},
    }
    if name in _OPERATORS:

        @functools.wraps(function)
        def choose_operator(*args: Any) -> Any:
            return choose(*args) if args[0] == kind else None

        overload(_OPERATORS[name], **options)(choose_operator)
        if name == "__bool__":
            overload(operator.not_)(lambda a: (lambda a: not bool(a)) if a == kind else None)
    elif isinstance(member, property):
        overload_attribute(type(kind), name, **options)(choose)
    elif isinstance(member, classmethod):
        overload_method_with_lists(types.TypeRef(type(kind)), name, choose, **options)
    else:
        overload_method_with_lists(type(kind), name, choose, **options)


def compile_methods(kind: Any, *classes: type) -> None:
    """Give `kind` the marked methods of these classes and their bases. Earlier classes win."""
    members: dict[str, Any] = {}
    for cls in classes:
        for base in cls.__mro__:
            members = {**vars(base), **members}
    for name, member in members.items():
        _register(kind, name, member)
    if isinstance(kind, WordType):
        owner = kind.name.removeprefix("numba_ep.")
        explain_attributes_of(types.TypeRef(type(kind)), owner, kind.classes[:1])
    for base in {base for cls in classes for base in cls.__mro__ if issubclass(base, Handle)}:
        for name in [name for name in vars(base) if name in _PLAIN_DUNDERS or name[:2] != "__"]:
            make_builtin(base, name, wrap)
        if hasattr(base, "_numba_type_"):  # a dispatcher's look-up walks all bases at each call
            base._numba_type_ = base._numba_type_
