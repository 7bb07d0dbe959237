"""C-like structures, declared as annotated classes.

A value of a `Record` class is a pointer: one word, in compiled code and in Python alike.
`Cls(address)` casts, `pointer.address` casts back, `pointer[i]` is the i-th record from there,
`Cls.SIZE` is the stride, and a null pointer is false. Every integer field reads as a 64-bit int.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import typing
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from llvmlite import binding, ir
from numba.core import imputils, types
from numba.core.datamodel import models
from numba.core.typeconv import Conversion
from numba.core.typing import signature, templates
from numba.extending import register_model, type_callable, typeof_impl

WORD = ir.IntType(64)
POINTER = ir.IntType(8).as_pointer()
_calloc = ctypes.CFUNCTYPE(*[ctypes.c_size_t] * 3)(("calloc", ctypes.pythonapi))
_C_INTEGERS = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}


class Width(NamedTuple):
    """Field option: the size of an integer in bytes."""

    bytes: int


class Inline(NamedTuple):
    """Field option: the field is this many records, not a pointer to them."""

    length: int = 1


class Align(NamedTuple):
    """Field option: the field starts on a multiple of this many bytes."""

    bytes: int


INLINE = Inline()
#: Keeps apart what different threads write: two cache lines, as prefetchers fetch them in pairs.
OWN_LINE = Align(128)
Int8 = Annotated[int, Width(1)]
Int16 = Annotated[int, Width(2)]
Int32 = Annotated[int, Width(4)]


class Field(NamedTuple):
    """Where a field is and what it holds. An inline record has width 0."""

    offset: int
    width: int
    record: RecordClass | None


class RecordClass(type):
    """Lays out a record on first use, so that records may name each other."""

    @functools.cache  # noqa: B019 - classes live for ever
    def layout(cls) -> tuple[dict[str, Field], int, int]:
        """Return the fields, the size and the alignment."""
        fields, offset, widest = {}, 0, 1
        for name, hint in typing.get_type_hints(cls, include_extras=True).items():
            if typing.get_origin(hint) is ClassVar:
                continue
            kind, *extras = typing.get_args(hint) or (hint,)
            options = {type(extra): extra[0] for extra in extras}
            record = None if kind is int else kind
            width = size = align = options.get(Width, 8)
            if record and (Inline in options or record.ALWAYS_INLINE):
                width, (_, stride, align) = 0, record.layout()
                size = stride * options.get(Inline, 1)
            align = options.get(Align, align)
            offset += -offset % align
            fields[name] = Field(offset, width, record)
            offset, widest = offset + size, max(widest, align)
        return fields, offset + -offset % widest, widest

    @property
    def SIZE(cls) -> int:
        """The size in bytes."""
        return cls.layout()[1]


class Record(metaclass=RecordClass):
    """A pointer to a structure whose fields are the annotations of the subclass."""

    ALWAYS_INLINE: ClassVar[bool] = False
    #: Whether `pointer[i]` is the `value` of record i, which makes it an array of integers.
    SCALAR: ClassVar[bool] = False

    def __init__(self, address: int) -> None:
        self.__dict__["address"] = address

    if typing.TYPE_CHECKING:

        @property
        def address(self) -> int:
            """The pointer as an integer."""

    else:

        def __getattr__(self, name):
            field = type(self).layout()[0].get(name)
            if field is None:
                raise AttributeError(name)
            value = self.address + field.offset
            if field.width:
                value = _C_INTEGERS[field.width].from_address(value).value
            return field.record(value) if field.record else value

        def __setattr__(self, name, value):
            field = type(self).layout()[0][name]
            word = value.address if field.record else value
            _C_INTEGERS[field.width].from_address(self.address + field.offset).value = word

    def __index__(self) -> int:
        return self.address

    def __bool__(self) -> bool:
        return self.address != 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self.address == other.address

    def __hash__(self) -> int:
        return self.address

    def __getitem__(self, index: int) -> Self:
        item = type(self)(self.address + index * type(self).SIZE)
        return item.value if self.SCALAR else item  # type: ignore[attr-defined]


class _Integers(Record):
    SCALAR = True

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> int: ...  # type: ignore[override]

    def __setitem__(self, index: int, value: int) -> None:
        type(self)(self.address + index * type(self).SIZE).value = value  # type: ignore[attr-defined]


class Int64s(_Integers):
    """An array of 64-bit integers."""

    value: int


class Int32s(_Integers):
    """An array of 32-bit integers, which are C's `int`."""

    value: Int32


class Int8s(_Integers):
    """An array of bytes."""

    value: Int8


class Atomic(Record):
    """A word that threads share through the operations of `primitives`."""

    ALWAYS_INLINE = True
    value: int


class Atomic32(Atomic):
    """Half a word, as futexes need."""

    value: Int32


#: The null pointer, of any record class.
NULL: Any = Record(0)
R = TypeVar("R", bound=Record)


def permanent(cls: type[R]) -> R:
    """Make a zeroed record that is never freed, as threads may outlive the interpreter."""
    _, size, align = cls.layout()
    memory = _calloc(size + align, 1)
    return cls(memory + -memory % align)


def singleton(cls: type[R], name: str) -> R:
    """Make a zeroed process-wide record that compiled code finds by name, so it stays cacheable."""
    record = permanent(cls)
    record.__dict__["symbol"] = f"numba_ep.global.{name}"
    binding.add_symbol(record.__dict__["symbol"], record.address)
    return record


def symbol_address(builder: ir.IRBuilder, name: str) -> ir.Value:
    """Emit the address of an external symbol."""
    module = builder.module
    return module.globals.get(name) or ir.GlobalVariable(module, POINTER.pointee, name)


class PointerType(types.Type):
    """Numba's type for pointers to one record class. They convert to its base classes."""

    def __init__(self, record: RecordClass) -> None:
        self.record: Any = record
        super().__init__(f"{record.__module__}.{record.__name__}*")

    def can_convert_to(self, context: Any, other: types.Type) -> Any:
        if isinstance(other, PointerType) and (
            self.record is Record or (issubclass(self.record, other.record) and other != NULL_TYPE)
        ):
            return Conversion.safe
        return None


class _ClassType(types.Callable, types.Opaque):
    """Numba's type for a record class itself."""

    def __init__(self, record: RecordClass) -> None:
        self.record = record
        super().__init__(f"type[{record.__module__}.{record.__name__}]")

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], types.Integer):
            return signature(PointerType(self.record), types.int64)
        return None

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return RecordClass


NULL_TYPE = PointerType(Record)
register_model(PointerType)(models.OpaqueModel)
register_model(_ClassType)(models.OpaqueModel)
typeof_impl.register(Record)(lambda value, c: PointerType(value.__class__))
typeof_impl.register(RecordClass)(lambda value, c: _ClassType(value))
imputils.lower_cast(PointerType, PointerType)(lambda context, builder, old, new, value: value)
imputils.lower_constant(_ClassType)(lambda context, builder, kind, value: POINTER(None))


@imputils.lower_constant(PointerType)
def _constant(context: Any, builder: Any, kind: PointerType, value: Record) -> Any:
    return symbol_address(builder, value.__dict__["symbol"]) if value else POINTER(None)


@imputils.lower_builtin(RecordClass, types.int64)
def _cast(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return builder.inttoptr(args[0], POINTER)


def _type_of(field: Field) -> types.Type:
    return PointerType(field.record) if field.record else types.int64


def _locate(builder: Any, pointer: Any, field: Field) -> Any:
    place = builder.gep(pointer, [WORD(field.offset)], inbounds=True)
    if not field.width:
        return place
    stored = POINTER if field.record else ir.IntType(8 * field.width)
    return builder.bitcast(place, stored.as_pointer())


def load_field(builder: Any, kind: PointerType, pointer: Any, name: str) -> Any:
    """Emit `pointer.name`."""
    if name == "address":
        return builder.ptrtoint(pointer, WORD)
    field = kind.record.layout()[0][name]
    place = _locate(builder, pointer, field)
    if not field.width:
        return place
    return builder.load(place) if field.record else builder.sext(builder.load(place), WORD)


def store_field(builder: Any, kind: PointerType, pointer: Any, name: str, value: Any) -> None:
    """Emit `pointer.name = value`."""
    field = kind.record.layout()[0][name]
    if not field.width:
        raise TypeError(f"{kind.record.__name__}.{name} is inline, so it cannot be assigned")
    place = _locate(builder, pointer, field)
    builder.store(value if field.record else builder.trunc(value, place.type.pointee), place)


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = PointerType

    def generic_resolve(self, kind: PointerType, name: str) -> Any:
        field = kind.record.layout()[0].get(name)
        return types.int64 if name == "address" else field and _type_of(field)


@templates.infer_getattr
class _Size(templates.AttributeTemplate):
    key = _ClassType

    def resolve_SIZE(self, kind: _ClassType) -> Any:
        return types.int64


imputils.lower_getattr(_ClassType, "SIZE")(lambda context, builder, cls, _: WORD(cls.record.SIZE))


@imputils.lower_getattr_generic(PointerType)
def _getattr(context: Any, builder: Any, kind: PointerType, pointer: Any, name: str) -> Any:
    return load_field(builder, kind, pointer, name)


@imputils.lower_setattr_generic(PointerType)
def _setattr(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    kind = sig.args[0]
    value = context.cast(builder, args[1], sig.args[1], _type_of(kind.record.layout()[0][name]))
    store_field(builder, kind, args[0], name, value)


@type_callable(operator.getitem)
def _type_getitem(context: Any) -> Any:
    def typer(pointer: Any, index: Any) -> Any:
        if isinstance(pointer, PointerType) and isinstance(index, types.Integer):
            return signature(
                types.int64 if pointer.record.SCALAR else pointer, pointer, types.int64
            )
        return None

    return typer


@type_callable(operator.setitem)
def _type_setitem(context: Any) -> Any:
    def typer(pointer: Any, index: Any, value: Any) -> Any:
        if isinstance(pointer, PointerType) and pointer.record.SCALAR:
            return signature(types.none, pointer, types.int64, types.int64)
        return None

    return typer


def _item(builder: Any, kind: PointerType, pointer: Any, index: Any) -> Any:
    return builder.gep(pointer, [builder.mul(index, WORD(kind.record.SIZE))])


@imputils.lower_builtin(operator.getitem, PointerType, types.int64)
def _getitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    kind = sig.args[0]
    item = _item(builder, kind, *args)
    return load_field(builder, kind, item, "value") if kind.record.SCALAR else item


@imputils.lower_builtin(operator.setitem, PointerType, types.int64, types.int64)
def _setitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    store_field(builder, sig.args[0], _item(builder, sig.args[0], *args[:2]), "value", args[2])
    return context.get_dummy_value()


def _register_test(function: Any, relation: str, operands: int) -> None:
    @templates.infer_global(function)
    class _Test(templates.AbstractTemplate):
        def generic(self, args: Any, kws: Any) -> Any:
            if all(isinstance(arg, PointerType) for arg in args):
                return signature(types.boolean, *args)
            return None

    @imputils.lower_builtin(function, *[PointerType] * operands)
    def _lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.icmp_unsigned(relation, *(*args, POINTER(None))[:2])


_register_test(bool, "!=", 1)
_register_test(operator.not_, "==", 1)
_register_test(operator.eq, "==", 2)
_register_test(operator.ne, "!=", 2)
