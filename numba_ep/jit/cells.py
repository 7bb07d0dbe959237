"""A Numba type for small mutable C structures that Python objects own, as mpi4py's `Status` is.

Compiled code shares the memory of an object that is passed in, and can make more.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba.core import cgutils, errors, imputils, types
from numba.core.datamodel import models
from numba.extending import NativeValue, box, register_model, typeof_impl, unbox

from numba_ep.jit.handles import call_python, unbox_integer
from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import POINTER, WORD

_CELL_BYTES = 64


class CellType(types.Type):
    """`address_of` gives an object's memory, and `copy_of` makes an object from such memory."""

    def __init__(
        self, name: str, cls: type, address_of: Callable[[Any], int], copy_of: Callable[[int], Any]
    ) -> None:
        self.address_of, self.copy_of = address_of, copy_of
        super().__init__(name)
        typeof_impl.register(cls)(lambda value, c: self)


@register_model(CellType)
class _CellModel(models.StructModel):
    def __init__(self, manager: Any, kind: CellType) -> None:
        super().__init__(manager, kind, [("meminfo", types.MemInfoPointer(types.voidptr))])


def _pack(context: Any, builder: Any, kind: CellType, meminfo: Any) -> Any:
    return builder.insert_value(context.get_constant_undef(kind), meminfo, 0)


def emit_cell_address(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Emit the address of a cell that may be optional; 0 for none."""
    if isinstance(kind, types.Optional):
        optional = context.make_helper(builder, kind, value)
        address = cgutils.alloca_once_value(builder, WORD(0))
        with builder.if_then(cgutils.as_bool_bit(builder, optional.valid)):
            builder.store(emit_cell_address(context, builder, kind.type, optional.data), address)
        return builder.load(address)
    if not isinstance(kind, CellType):
        return WORD(0)
    data = builder.bitcast(builder.extract_value(value, 0), WORD.as_pointer())
    return builder.load(builder.gep(data, [WORD(3)]))  # a meminfo's fourth word is its data


def cell_address_function(python: Callable[[Any], int]) -> Any:
    """Give a function from a cell or None to its address or 0 a compiled form."""

    def result(kind: Any) -> Any:
        plain = kind.type if isinstance(kind, types.Optional) else kind
        if not isinstance(plain, CellType | types.NoneType | types.Omitted):
            raise errors.TypingError(f"status must be a Status or None, not {kind}")
        return types.int64

    def emit(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
        return emit_cell_address(context, builder, kinds[0], value)

    return primitive(result, python)(emit)


def make_assignable(**indices: int) -> None:
    """Let compiled code assign to these attributes, each a C `int` at an index in the cell."""

    @imputils.lower_setattr_generic(CellType)
    def _assign(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
        if name not in indices:
            raise errors.TypingError(f"{name} cannot be assigned in compiled code; use its setter")
        address = emit_cell_address(context, builder, sig.args[0], args[0])
        fields = builder.inttoptr(address, cgutils.int32_t.as_pointer())
        value = context.cast(builder, args[1], sig.args[1], types.int32)
        builder.store(value, builder.gep(fields, [WORD(indices[name])]))


def cell_maker(kind: CellType) -> Any:
    """Return a function with which compiled code makes a zeroed cell."""

    def new_cell(context: Any, builder: Any, kinds: Any) -> Any:
        meminfo = context.nrt.meminfo_alloc(builder, WORD(_CELL_BYTES))
        cgutils.memset(builder, context.nrt.meminfo_data(builder, meminfo), WORD(_CELL_BYTES), 0)
        return _pack(context, builder, kind, meminfo)

    return primitive(kind)(new_cell)


@unbox(CellType)
def _unbox(kind: CellType, value: Any, c: Any) -> Any:
    address, failed = unbox_integer(c, call_python(c, kind.address_of, value))
    meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(c.builder.inttoptr(address, POINTER), value)
    return NativeValue(_pack(c.context, c.builder, kind, meminfo), is_error=failed)


@box(CellType)
def _box(kind: CellType, value: Any, c: Any) -> Any:
    address = c.pyapi.long_from_longlong(emit_cell_address(c.context, c.builder, kind, value))
    result = call_python(c, kind.copy_of, address)
    c.pyapi.decref(address)
    c.context.nrt.decref(c.builder, kind, value)
    return result
