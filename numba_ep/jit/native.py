"""`@native`: a function with one signature, compiled once, callable from anywhere.

Its annotations are its signature: `int`, `bool`, `None` or a record class. The public natives of
a module form a unit, which is compiled or loaded when one of them is first needed. Native code
calls them directly. Users' code calls through a slot that is filled on first use, so it compiles
quickly and can be cached. Python calls through `bridge`. Exceptions propagate through all three.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import binding, ir
from numba.core import cgutils, errors, imputils, types
from numba.core.callconv import excinfo_ptr_t
from numba.core.datamodel import models
from numba.core.typing import signature, templates
from numba.extending import register_model, typeof_impl

from numba_ep.jit import build, cache
from numba_ep.jit.callbacks import register_callback
from numba_ep.jit.primitives import as_word, primitive
from numba_ep.jit.records import (
    WORD,
    PointerType,
    Record,
    load_field,
    store_field,
    symbol_address,
)

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
#: Every native function, by symbol.
NATIVES: dict[str, Native] = {}
_by_slot: dict[int, Native] = {}
_SCALARS = {int: types.int64, bool: types.boolean, type(None): types.none}


class Marshaller(typing.Protocol):
    """Turns what a user passes into the record that a native function takes."""

    #: A native `(python_object, scratch, keep) -> address of the record`; see `bridge`.
    from_python: Any

    def check(self, kind: types.Type) -> None:
        """Raise a typing error unless compiled code may pass this type."""

    def emit(self, *value: Any) -> Any:
        """Emit the record, given the arguments of a `marshal.Value`."""


class Marshalling(typing.NamedTuple):
    """What the marshallers of one call share."""

    #: Whether the native may hold on to its buffers after it returns.
    keeps: bool
    #: Each emits something that has to follow the call, even one that raised.
    clean_ups: list[Callable[[], None]]


#: The marshaller of each record class that has one.
MARSHALLERS: dict[type, Marshaller] = {}
_redirected: list[Any] = []


def redirect(partial: Any, function: Callable[..., Any]) -> None:
    """Give a `partial` another function. Without the GIL, a thread may be using its old parts."""
    _redirected.append((partial.func, function))
    partial.__setstate__((function, (), partial.keywords, partial.__dict__))


class Native(functools.partial):
    """A native function. Being a `partial` lets Python reach it with no frame in between."""

    #: Set by `bridge`: makes the builtin function through which Python calls a native.
    make_builtin: Callable[[Native], Any]
    #: If set before its first use, makes the native that Python and users' code call in its place.
    make_stand_in: Callable[[Native], Any] | None = None
    #: Set by `callers`: emits the start of a call from a user's code, and returns what emits its
    #: end; and the native that this needs.
    emit_begin: Callable[[Any, Any], Callable[[], None]]
    prerequisite: Native
    _code = 0

    def __new__(cls, function: Any, **options: Any) -> Native:
        return super().__new__(cls, lambda *args: NATIVES[options["symbol"]]._connect(*args))

    def __init__(
        self, function: Any, *, symbol: str, inline: bool = False, lazy: bool = False,
        nogil: bool = False, keeps: int = False, alone: bool = False,
        raises_with_values: bool = False, raises: bool = False, brief: bool = False,
    ) -> None:  # fmt: skip
        self.function, self.symbol, self.__doc__ = function, symbol, function.__doc__
        self.inline, self.lazy, self.nogil, self.keeps = inline, lazy, nogil, keeps
        self.brief = brief
        self.raises_with_values, self.raises = raises_with_values, raises
        #: Whether each unit that calls it gets a copy.
        self.copied = inline or function.__name__.startswith("_")
        self.unit = symbol if self.copied or alone else function.__module__
        imputils.lower_builtin(self.function, types.VarArg(types.Any))(self._emit_call)
        self.slot = ctypes.c_int64()
        binding.add_symbol(f"{symbol}.slot", ctypes.addressof(self.slot))
        NATIVES[symbol] = _by_slot[ctypes.addressof(self.slot)] = self

    def _connect(self, *args: Any) -> Any:
        redirect(self, Native.make_builtin(self))
        return self(*args)

    @functools.cached_property
    def hints(self) -> list[Any]:
        """The annotations of the parameters, then of the result."""
        hints = typing.get_type_hints(self.function)
        return [hints[name] for name in (*inspect.signature(self.function).parameters, "return")]

    @functools.cached_property
    def signature(self) -> Any:
        """The annotations as Numba's types."""
        *parameters, result = (_SCALARS.get(hint) or PointerType(hint) for hint in self.hints)
        return signature(result, *parameters)

    @functools.cached_property
    def numba_type(self) -> types.Type:
        """Teach Numba to call this function."""
        native = self

        class _Typing(templates.AbstractTemplate):
            key = native.function

            def generic(self, args: Any, kws: Any) -> Any:
                return None if kws else native._accept(self.context, args)

        _Typing.native = self
        return _NativeType(_Typing)

    def _accept(self, context: Any, args: Any) -> Any:
        names, kinds = inspect.signature(self.function).parameters, []
        inspect.signature(self.function).bind(*args)
        for name, hint, wanted, given in zip(
            names, self.hints[:-1], self.signature.args, args, strict=False
        ):
            plain = given.type if isinstance(given, types.Optional) else given
            if hint in MARSHALLERS and not isinstance(given, PointerType):
                MARSHALLERS[hint].check(given)
                wanted = given
            elif isinstance(plain, types.Float) or context.can_convert(plain, wanted) is None:
                raise errors.TypingError(f"{name} must be of type {wanted}, not {given}")
            kinds.append(wanted)
        return signature(self.signature.return_type, *kinds)

    def own_address(self) -> int:
        """Return the address of the code, compiling or loading its unit if need be."""
        if not self._code:
            with build.compiling():
                _load(self.unit, self.function.__module__)
        return self._code

    def address(self) -> int:
        """Fill the slot, and return the address in it: that of the code, or of its stand-in."""
        if not self.slot.value:
            with build.compiling():
                Native.prerequisite.own_address()
                callee = self.make_stand_in(self) if self.make_stand_in else self
                self.slot.value = callee.own_address()
        return self.slot.value

    def _emit_slot(self, builder: Any) -> tuple[Any, Any]:
        slot = symbol_address(builder, f"{self.symbol}.slot")
        return slot, builder.load_atomic(builder.bitcast(slot, WORD.as_pointer()), "acquire", 8)

    def emit_loaded(self, context: Any, builder: Any, *values: Any) -> Any:
        """Emit a call that cannot fail: the function is loaded by then, and never raises."""
        return emit_indirect_call(context, builder, self._emit_slot(builder)[1], values)[1]

    def emit_address(self, context: Any, builder: Any) -> Any:
        """Emit the function, as a callable LLVM value."""
        kind = context.call_conv.get_function_type(self.signature.return_type, self.signature.args)
        library = context.active_code_library
        if isinstance(library, build.Lowered) and not self.lazy:
            library.callees[self] = None
            function = cgutils.get_or_insert_function(builder.module, kind, self.symbol)
            if self.raises:
                function.attributes.add("cold")
            return function
        if not isinstance(library, build.Lowered):
            library._reload_init.add(cache.STAMP)
        slot, found = self._emit_slot(builder)
        address = cgutils.alloca_once_value(builder, found)
        with builder.if_then(cgutils.is_null(builder, found), likely=False):
            builder.store(_emit_fill_slot(context, builder, (), slot), address)
        return builder.inttoptr(builder.load(address), kind.as_pointer())

    def emit(self, context: Any, builder: Any, *values: Any, after: Any = lambda: None) -> Any:
        """Emit a call with values of the declared types, then `after`, then any exception."""
        callee, sig = self.emit_address(context, builder), self.signature
        is_users = not isinstance(context.active_code_library, build.Lowered)
        emit_end = Native.emit_begin(context, builder) if is_users else lambda: None
        status, result = _emit_plain_call(
            context, builder, callee, sig.return_type, sig.args, values
        )
        emit_end()
        after()
        with cgutils.if_unlikely(builder, cgutils.true_bit if self.raises else status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    def _emit_call(self, context: Any, builder: Any, sig: Any, args: Any) -> Any:
        call = Marshalling(bool(self.keeps), [])
        values = [
            value if kind == wanted
            else MARSHALLERS[hint].emit(context, builder, kind, value, call)
            for hint, wanted, kind, value in zip(
                self.hints, self.signature.args, sig.args, args, strict=False
            )
        ]  # fmt: skip
        omitted = list(inspect.signature(self.function).parameters.values())[len(values) :]
        values += [WORD(parameter.default) for parameter in omitted]

        def clean_up() -> None:
            for emit in call.clean_ups:
                emit()

        return self.emit(context, builder, *values, after=clean_up)


class _NativeType(types.Function):
    """Reports a wrong argument in one line, not as a list of candidates."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        template = self.templates[0]
        sig = template(context).apply([types.unliteral(arg) for arg in args], kws)
        if sig is not None:
            self._impl_keys[sig.args] = template.key
        return sig


register_model(_NativeType)(models.OpaqueModel)
typeof_impl.register(Native)(lambda value, c: value.numba_type)


def _load(unit: str, module: str) -> None:
    members = [native for native in list(NATIVES.values()) if native.unit == unit]
    if members[0]._code:
        return
    needed, code = cache.cached(unit, module, lambda: build.compile_unit(members))
    for symbol in needed:
        NATIVES[symbol].own_address()
    addresses = build.load_unit(code, [native.symbol for native in members])
    for native, address in zip(members, addresses, strict=True):
        native._code = address
        if not native.make_stand_in:
            native.slot.value = address


def _fill_slot(slot: int) -> int:
    return _by_slot[slot].address()


_emit_fill_slot = register_callback(_fill_slot)


@typing.overload
def native(function: F) -> F: ...
@typing.overload  # an entry point takes users' objects for its buffers and sequences
def native(*, nogil: bool, **options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]: ...
@typing.overload
def native(**options: Any) -> Callable[[F], F]: ...
def native(function: Any = None, **options: Any) -> Any:
    """Declare a native function. One named `_like_this` is compiled into each unit that calls it.

    inline: compile it into each native caller.
    lazy: native callers too load its unit only when they reach the call.
    nogil: a call from Python gives up the GIL, as whatever may wait or copy much must.
    brief: with small buffers it seldom waits, so then it keeps the GIL, which is quicker.
    keeps: it may hold on to its buffers after it returns; or only if its `call` has these bits.
    alone: it is a unit of its own, as generated functions are.
    raises: it never returns, which lets its callers keep their values in registers.
    raises_with_values: it has a `raise` statement.
    """
    if function is None:
        return functools.partial(native, **options)
    symbol = f"{function.__module__}.{function.__name__}"
    with build.compiling():  # threads may generate the same function at once
        return NATIVES.get(symbol) or Native(function, symbol=symbol, **options)


@primitive(types.int64)
def function_address(context: Any, builder: Any, kinds: Any, function: Any) -> Any:
    """`function_address(some_native)`: a word for `call_native`."""
    return as_word(builder, kinds[0].templates[0].native.emit_address(context, builder))


def _emit_plain_call(
    context: Any, builder: Any, callee: Any, result_type: Any, kinds: Any, values: Any
) -> tuple[Any, Any]:
    """As Numba's `call_function`, without its three stores of zeros, which small calls feel."""
    convention = context.call_conv
    with builder.goto_entry_block():
        slots = [builder.alloca(argument.pointee) for argument in callee.function_type.args[:2]]
    arguments = convention._get_arg_packer(kinds).as_arguments(builder, values)
    code = builder.call(callee, [*slots, *arguments])
    status = convention._get_return_status(builder, code, builder.load(slots[1]))
    return status, context.get_returned_value(builder, result_type, builder.load(slots[0]))


def emit_indirect_call(context: Any, builder: Any, address: Any, args: Any) -> tuple[Any, Any]:
    """Emit a call to the native at `address`; return its status and its result as a word."""
    words = [types.int64] * len(args)
    kind = context.call_conv.get_function_type(types.int64, words)
    return context.call_conv.call_function(  # which zeroes the word, as a bool fills one byte of it
        builder, builder.inttoptr(address, kind.as_pointer()), types.int64, words,
        [as_word(builder, arg) for arg in args],
    )  # fmt: skip


@primitive(types.int64)
def call_native(context: Any, builder: Any, kinds: Any, address: Any, *args: Any) -> Any:
    """`call_native(address, *args)`: call a native function through its address."""
    status, result = emit_indirect_call(context, builder, address, args)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


class Outcome(Record):
    """What a call gave: a result, or a status and an exception in Numba's form."""

    result: int
    status: int
    exception: int


def store_outcome(builder: Any, outcome: Any, status: Any, result: Any) -> None:
    """Emit the filling of an `Outcome`."""
    code = builder.select(status.is_error, builder.sext(status.code, WORD), WORD(0))
    values = result, code, builder.ptrtoint(status.excinfoptr, WORD)
    for name, value in zip(("result", "status", "exception"), values, strict=True):
        store_field(builder, PointerType(Outcome), outcome, name, value)


def load_status(context: Any, builder: Any, outcome: Any) -> Any:
    """Emit Numba's status from an `Outcome`."""
    code, exception = (
        load_field(builder, PointerType(Outcome), outcome, name) for name in ("status", "exception")
    )
    return context.call_conv._get_return_status(
        builder, builder.trunc(code, cgutils.int32_t), builder.inttoptr(exception, excinfo_ptr_t)
    )


@primitive(types.boolean)
def attempt(context: Any, builder: Any, kinds: Any, outcome: Any, address: Any, *args: Any) -> Any:
    """`attempt(outcome, address, *args)`: `call_native`, but return False if it raised."""
    status, result = emit_indirect_call(context, builder, address, args)
    store_outcome(builder, outcome, status, result)
    return status.is_ok


@primitive(types.none)
def rethrow(context: Any, builder: Any, kinds: Any, outcome: Any) -> None:
    """`rethrow(outcome)`: raise the exception that `attempt` caught. It can be raised once."""
    context.call_conv.return_status_propagate(builder, load_status(context, builder, outcome))


@primitive(types.int64)
def c_entry(context: Any, builder: Any, kinds: Any, function: Any) -> Any:
    """`c_entry(some_native)`: an address that C can call. An exception makes it return 0."""
    target = kinds[0].templates[0].native
    kind = ir.FunctionType(WORD, [WORD] * len(target.signature.args))
    entry = ir.Function(builder.module, kind, builder.module.get_unique_name(f"{target.symbol}.c"))
    entry.linkage = "internal"
    body = ir.IRBuilder(entry.append_basic_block())
    address = as_word(body, target.emit_address(context, body))
    status, result = emit_indirect_call(context, body, address, entry.args)
    body.ret(body.select(status.is_error, WORD(0), result))
    return as_word(builder, entry)
