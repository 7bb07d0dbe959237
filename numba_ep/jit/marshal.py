"""Builds, on the caller's stack, the records that describe users' arrays and sequences."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils, errors, types
from numba.cpython import listobj
from numba.np import numpy_support
from numba.np.arrayobj import populate_array

from numba_ep.jit.cells import CellType, emit_cell_address
from numba_ep.jit.handles import WordType
from numba_ep.jit.native import Marshalling
from numba_ep.jit.primitives import allocate_on_stack, as_word, primitive
from numba_ep.jit.records import POINTER, WORD, PointerType, load_field, store_field
from numba_ep.jit.system import allocate, allocate_owned, free_memory, owned_memory, release_owned

TypingError = errors.TypingError


def plain(kind: Any) -> Any:
    """Strip Optional, Literal and Omitted from a type."""
    if isinstance(kind, types.Omitted):
        return types.none if kind.value is None else kind
    return types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)


def is_sequence(kind: Any) -> bool:
    """Tell whether this is a list, a tuple or a 1-D array of integers, handles or cells."""
    if isinstance(kind, types.BaseTuple):
        items = list(kind)
    elif isinstance(kind, types.List | types.ListType) or getattr(kind, "ndim", 0) == 1:
        items = [kind.dtype]
    else:
        return False
    return all(
        isinstance(item, types.Integer | types.Boolean | WordType | CellType) for item in items
    )


class Value:
    """A value of compiled code, while code that takes it apart is emitted."""

    def __init__(
        self, context: Any, builder: Any, kind: Any, value: Any, call: Marshalling
    ) -> None:
        self.context, self.builder, self.kind, self.value = context, builder, kind, value
        self._call = call

    def _other(self, kind: Any, value: Any) -> Value:
        return Value(self.context, self.builder, kind, value, self._call)

    def items(self) -> list[Value]:
        """Return the parts of a tuple."""
        values = cgutils.unpack_tuple(self.builder, self.value, len(self.kind))
        return [self._other(kind, value) for kind, value in zip(self.kind, values, strict=True)]

    def pair(self, complaint: str) -> list[Value]:
        """Return the items of a list, and emit a ValueError unless it has two."""
        builder, context = self.builder, _counting(self.context)
        instance = listobj.ListInstance(context, builder, self.kind, self.value)
        with builder.if_then(builder.icmp_signed("!=", instance.size, WORD(2)), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, (complaint,))
        return [self._other(self.kind.dtype, instance.getitem(WORD(index))) for index in (0, 1)]

    def _afterwards(self, function: Any, word: Any) -> None:
        builder = self.builder
        with builder.goto_entry_block():
            cell = cgutils.alloca_once(builder, WORD)  # 0 unless this branch runs
        builder.store(word, cell)

        def emit() -> None:
            with builder.if_then(cgutils.is_not_null(builder, builder.load(cell)), likely=False):
                function.emit(self.context, builder, builder.load(cell))
                builder.store(WORD(0), cell)

        self._call.clean_ups.append(emit)

    def release_afterwards(self, meminfo: Any) -> None:
        """Emit the release of a meminfo, or of 0, for when the call is over."""
        self._afterwards(release_owned, meminfo)

    @contextmanager
    def unless_none(self) -> Iterator[Value | None]:
        """Emit the block only for when the value is not None. Gives None if it always is."""
        if isinstance(self.kind, types.Optional):
            optional = self.context.make_helper(self.builder, self.kind, self.value)
            with self.builder.if_then(cgutils.as_bool_bit(self.builder, optional.valid)):
                yield self._other(self.kind.type, optional.data)
        else:
            yield None if plain(self.kind) == types.none else self

    def word(self) -> Any:
        """Emit an integer, a handle or the address of a cell."""
        if isinstance(self.kind, WordType):
            return self.value
        if isinstance(self.kind, CellType):
            return emit_cell_address(self.context, self.builder, self.kind, self.value)
        return self.context.cast(self.builder, self.value, self.kind, types.int64)

    def new(self, record: Any) -> Fields:
        """Emit an uninitialised record."""
        return Fields(self, PointerType(record), allocate_on_stack(self.builder, record))

    def _on_stack(self, words: list[Any]) -> Any:
        packed = cgutils.pack_array(self.builder, words, WORD)
        return cgutils.alloca_once_value(self.builder, packed)

    def array(self) -> dict[str, Any]:
        """Emit the parts of an array, by name."""
        builder, array = self.builder, self.context.make_array(self.kind)
        parts = array(self.context, builder, self.value)
        return {
            "data": parts.data,
            "owner": parts.meminfo,
            "nbytes": builder.mul(parts.nitems, parts.itemsize),
            "shape": self._on_stack(cgutils.unpack_tuple(builder, parts.shape)),
            "strides": self._on_stack(cgutils.unpack_tuple(builder, parts.strides)),
        }

    def scalar(self) -> dict[str, Any]:
        """As `array`, for a copy of a scalar that lasts as long as the call needs it."""
        context, builder, kind = self.context, self.builder, plain(self.kind)
        value = context.cast(builder, self.value, self.kind, kind)
        data = context.data_model_manager[kind].as_data(builder, value)
        nbytes = context.get_abi_sizeof(data.type)
        if not self._call.keeps:
            return {"data": cgutils.alloca_once_value(builder, data), "owner": 0, "nbytes": nbytes}
        owner = allocate_owned.emit(context, builder, WORD(nbytes))  # type: ignore[attr-defined]
        self.release_afterwards(owner)
        address = owned_memory.emit(context, builder, owner)  # type: ignore[attr-defined]
        builder.store(data, builder.inttoptr(address, data.type.as_pointer()))
        return {"data": address, "owner": owner, "nbytes": nbytes}

    def sequence(self) -> tuple[Any, Any]:
        """Emit the address and the length of this sequence, as an array of words."""
        context, builder, kind = _counting(self.context), self.builder, self.kind
        if isinstance(kind, types.BaseTuple):
            return self._on_stack([item.word() for item in self.items()]), WORD(len(kind))
        if isinstance(kind.dtype, WordType) or kind.dtype == types.int64:
            if isinstance(kind, types.List):
                instance = listobj.ListInstance(context, builder, kind, self.value)
                return instance.data, instance.size
            if isinstance(kind, types.Array) and kind.layout == "C":
                parts = context.make_array(kind)(context, builder, self.value)
                return parts.data, parts.nitems
        return self._copied_sequence()

    def _copied_sequence(self) -> tuple[Any, Any]:
        context, builder = _counting(self.context), self.builder
        kind, item_kind = self.kind, self.kind.dtype
        length = context.compile_internal(builder, _length, types.int64(kind), [self.value])
        memory = allocate.emit(context, builder, builder.mul(length, WORD(8)))  # type: ignore[attr-defined]
        self._afterwards(free_memory, memory)
        words = builder.inttoptr(memory, WORD.as_pointer())
        with cgutils.for_range(builder, length) as loop:
            sig = item_kind(kind, types.int64)
            item = context.compile_internal(builder, _item, sig, [self.value, loop.index])
            builder.store(self._other(item_kind, item).word(), builder.gep(words, [loop.index]))
            context.nrt.decref(builder, item_kind, item)
        return words, length


def _counting(context: Any) -> Any:
    """Return a context that may look into lists, which takes Numba's runtime."""
    context = context.subtarget(enable_nrt=True)
    vars(context).pop("nrt", None)
    return context


def _length(sequence: Any) -> int:
    return len(sequence)


def _item(sequence: Any, index: int) -> Any:
    return sequence[index]


class Fields:
    """A record, while code that fills it is emitted."""

    def __init__(self, source: Value, kind: PointerType, pointer: Any) -> None:
        self._source, self._kind, self.pointer = source, kind, pointer

    def set(self, **values: Any) -> None:
        """Emit stores of Python integers or emitted values."""
        builder = self._source.builder
        for name, value in values.items():
            word = self._word(value)
            if self._kind.record.layout()[0][name].record:
                word = builder.inttoptr(word, POINTER)
            store_field(builder, self._kind, self.pointer, name, word)

    def part(self, name: str) -> Fields:
        """Return an inline record."""
        record = self._kind.record.layout()[0][name].record
        pointer = load_field(self._source.builder, self._kind, self.pointer, name)
        return Fields(self._source, PointerType(record), pointer)

    def call(self, function: Any, *args: Any) -> Any:
        """Emit `function(record, *args)`, for a native function."""
        values = [arg.pointer if isinstance(arg, Fields) else self._word(arg) for arg in args]
        return function.emit(self._source.context, self._source.builder, self.pointer, *values)

    def _word(self, value: Any) -> Any:
        return WORD(value) if isinstance(value, int) else as_word(self._source.builder, value)


def dtype_of(kind: Any) -> Any:
    """Return NumPy's dtype for a Numba scalar or record type."""
    return numpy_support.as_dtype(kind)


@primitive(lambda value: types.Array(value, 1, "C"), widen=False)
def scalar_array(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    """`scalar_array(x)`: an array that holds `x` and lasts until the calling function returns."""
    model = context.data_model_manager[kinds[0]]
    data = cgutils.alloca_once_value(builder, model.as_data(builder, value))
    array = context.make_array(types.Array(kinds[0], 1, "C"))(context, builder)
    size = WORD(context.get_abi_sizeof(data.type.pointee))
    populate_array(array, data=data, shape=[WORD(1)], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


@primitive(lambda array, count: types.List(array.dtype))
def leading_list(context: Any, builder: Any, kinds: Any, array: Any, count: Any) -> Any:
    """`leading_list(array, count)`: `list(array[:count])` of a 1-D C array, allocated once."""
    made = listobj.ListInstance.allocate(context, builder, types.List(kinds[0].dtype), count)
    made.size = count
    cgutils.memcpy(
        builder, made.data, context.make_array(kinds[0])(context, builder, array).data, count
    )
    return made.value


@primitive(types.voidptr)
def void_pointer(context: Any, builder: Any, kinds: Any, address: Any) -> Any:
    """`void_pointer(address)`: what `numba.carray` takes."""
    return builder.inttoptr(as_word(builder, address), POINTER)
