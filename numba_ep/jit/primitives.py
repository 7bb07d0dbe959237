"""Machine operations for native code: atomics, the stack, raw copies and calls to C.

Read-modify-write operations and `fence` are sequentially consistent. Loads and stores say their
order in their name.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, imputils, types
from numba.core.typing import signature, templates

from numba_ep.jit.records import POINTER, WORD, PointerType, R

_INT = ir.IntType(32)


def primitive(
    result: Any, python: Any = None, *, widen: bool = True
) -> Callable[[Callable[..., Any]], Any]:
    """Turn `emit(context, builder, argument_types, *values)` into a function for compiled code.

    `result` is its Numba type, or a function from the argument types to it. Integer and boolean
    arguments arrive as words if `widen`. A `python` function, if given, becomes the compilable one.
    """

    def register(emit: Callable[..., Any]) -> Any:
        def refuse(*args: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only in compiled code")

        refuse.__name__, refuse.__doc__ = emit.__name__, emit.__doc__
        stub = python or refuse

        class _Typing(templates.AbstractTemplate):
            key = stub

            def generic(self, args: Any, kws: Any) -> Any:
                kinds = [types.int64 if widen and _is_integer(arg) else arg for arg in args]
                return signature(
                    result if isinstance(result, types.Type) else result(*kinds), *kinds
                )

        templates.infer_global(stub, types.Function(_Typing))

        @imputils.lower_builtin(stub, types.VarArg(types.Any))
        def _lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
            value = emit(context, builder, sig.args, *args)
            return context.get_dummy_value() if sig.return_type == types.none else value

        return stub

    return register


def _is_integer(kind: types.Type) -> bool:
    return isinstance(kind, types.Integer | types.Boolean)


def as_word(builder: Any, value: Any) -> Any:
    """Emit a pointer or a word as a word."""
    return builder.ptrtoint(value, WORD) if isinstance(value.type, ir.PointerType) else value


def _cell(builder: Any, kinds: Any, pointer: Any) -> tuple[Any, Any]:
    integer = ir.IntType(8 * kinds[0].record.SIZE)
    return builder.bitcast(pointer, integer.as_pointer()), integer


def _load(order: str) -> Any:
    def load(context: Any, builder: Any, kinds: Any, atomic: Any) -> Any:
        cell, integer = _cell(builder, kinds, atomic)
        return builder.sext(builder.load_atomic(cell, order, integer.width // 8), WORD)

    return primitive(types.int64)(load)


def _store(order: str) -> Any:
    def store(context: Any, builder: Any, kinds: Any, atomic: Any, value: Any) -> None:
        cell, integer = _cell(builder, kinds, atomic)
        builder.store_atomic(builder.trunc(value, integer), cell, order, integer.width // 8)

    return primitive(types.none)(store)


def _update(operation: str) -> Any:
    def update(context: Any, builder: Any, kinds: Any, atomic: Any, value: Any) -> Any:
        cell, integer = _cell(builder, kinds, atomic)
        old = builder.atomic_rmw(operation, cell, builder.trunc(value, integer), "seq_cst")
        return builder.sext(old, WORD)

    return primitive(types.int64)(update)


load_acquire, load_relaxed = _load("acquire"), _load("monotonic")
store_release, store_relaxed = _store("release"), _store("monotonic")
fetch_add, exchange = _update("add"), _update("xchg")


@primitive(types.boolean)
def compare_exchange(context: Any, builder: Any, kinds: Any, atomic: Any, *values: Any) -> Any:
    """`compare_exchange(atomic, old, new)`: store `new` if it holds `old`; tell whether it did."""
    cell, integer = _cell(builder, kinds, atomic)
    old, new = (builder.trunc(value, integer) for value in values)
    return builder.extract_value(builder.cmpxchg(cell, old, new, "seq_cst", "seq_cst"), 1)


@primitive(types.none)
def fence(context: Any, builder: Any, kinds: Any) -> None:
    """Order every earlier access before every later one."""
    builder.fence("seq_cst")


@primitive(types.none)
def light_fence(context: Any, builder: Any, kinds: Any) -> None:
    """As `fence`, except that a later load may pass an earlier store. It is free on x86."""
    builder.fence("acq_rel")


@primitive(types.none)
def compiler_fence(context: Any, builder: Any, kinds: Any) -> None:
    """Keep the compiler from moving any access past this point. It costs no instruction."""
    builder.fence("seq_cst", "singlethread")


@primitive(types.none)
def relax(context: Any, builder: Any, kinds: Any) -> None:
    """Tell the processor that this is a spin loop."""
    hint = {"x86_64": "pause", "aarch64": "yield"}.get(platform.machine(), "")
    builder.asm(ir.FunctionType(ir.VoidType(), []), hint, "~{memory}", [], side_effect=True)


@primitive(types.none)
def prefetch_to_write(context: Any, builder: Any, kinds: Any, address: Any) -> None:
    """Ask for the cache line of an address, ahead of a store."""
    kind = ir.FunctionType(ir.VoidType(), [POINTER, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    to_write, into_every_cache, is_data = _INT(1), _INT(3), _INT(1)
    pointer = builder.inttoptr(address, POINTER)
    builder.call(function, [pointer, to_write, into_every_cache, is_data])


@primitive(types.int64)
def trailing_zeros(context: Any, builder: Any, kinds: Any, word: Any) -> Any:
    """Return the index of the lowest set bit, or 64."""
    return builder.cttz(word, cgutils.false_bit)


def allocate_on_stack(builder: Any, record: Any, length: int = 1) -> Any:
    """Emit room for records that lasts until the function returns."""
    with builder.goto_entry_block():  # Numba's own way would also zero it
        room = builder.alloca(ir.ArrayType(POINTER.pointee, record.SIZE * length))
    room.align = record.layout()[2]
    return builder.bitcast(room, POINTER)


@primitive(lambda cls: PointerType(cls.record))
def stack(context: Any, builder: Any, kinds: Any, cls: Any) -> Any:
    """`stack(Cls)`: a zeroed record that lasts until the calling function returns."""
    room = allocate_on_stack(builder, kinds[0].record)
    cgutils.memset(builder, room, WORD(kinds[0].record.SIZE), 0)
    return room


@primitive(lambda cls: PointerType(cls.record))
def uninitialised(context: Any, builder: Any, kinds: Any, cls: Any) -> Any:
    """As `stack`, with any contents."""
    return allocate_on_stack(builder, kinds[0].record)


def _items_from(items: R, index: int) -> R:
    return type(items)(items.address + index * type(items).SIZE)


@primitive(lambda items, index: items, _items_from)
def items_from(context: Any, builder: Any, kinds: Any, items: Any, index: Any) -> Any:
    """`items_from(items, index)`: the rest of an array of integers, as `items[index:]` would be."""
    return builder.gep(items, [builder.mul(index, WORD(kinds[0].record.SIZE))])


@primitive(types.none)
def copy_bytes(context: Any, builder: Any, kinds: Any, target: Any, source: Any, size: Any) -> None:
    """`copy_bytes(target, source, size)`, on addresses. The ranges may overlap."""
    pointers = (builder.inttoptr(address, POINTER) for address in (target, source))
    cgutils.raw_memmove(builder, *pointers, size, 1)


@primitive(types.none)
def zero_bytes(context: Any, builder: Any, kinds: Any, target: Any, size: Any) -> None:
    """`zero_bytes(address, size)`."""
    cgutils.memset(builder, builder.inttoptr(target, POINTER), size, 0)


def _call_words(builder: Any, function: Any, result: ir.Type, args: Any) -> Any:
    # The 64-bit Linux ABIs give each int and each pointer a register or a stack word of its own.
    kind = ir.FunctionType(result, [WORD] * len(args))
    callee = builder.inttoptr(function, kind.as_pointer())
    return builder.sext(builder.call(callee, [as_word(builder, arg) for arg in args]), WORD)


@primitive(types.int64)
def call_c(context: Any, builder: Any, kinds: Any, function: Any, *args: Any) -> Any:
    """`call_c(address, *words)`: call a C function that returns an `int`."""
    return _call_words(builder, function, _INT, args)


def emit_c_call(builder: Any, symbol: str, result: ir.Type, args: Any) -> Any:
    """Emit a call to a registered symbol, with words and pointers as arguments."""
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, []), symbol)
    return _call_words(builder, builder.ptrtoint(function, WORD), result, args)


def c_address(name: str, library: Any = ctypes.pythonapi) -> int:
    """Return the address of a symbol, by default of libc or the interpreter."""
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


def c_symbol(name: str, library: Any) -> str:
    """Register a C function for compiled code, and return its symbol there."""
    binding.add_symbol(f"numba_ep.c.{name}", c_address(name, library))
    return f"numba_ep.c.{name}"


def c_function(name: str, library: Any = ctypes.pythonapi, *, wide: bool = False) -> Any:
    """Declare a C function over integers and pointers. `wide` says that it returns a word."""
    symbol = c_symbol(name, library)

    def call(context: Any, builder: Any, kinds: Any, *args: Any) -> Any:
        return emit_c_call(builder, symbol, WORD if wide else _INT, args)

    call.__name__ = name
    return primitive(types.int64)(call)
