"""Takes a scalar or a tuple of scalars apart into words, and puts one together again.

An integer, a bool or a time is one word. A float is the bits of a double, and a complex is two.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import populate_array

from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import WORD

_WORDS = types.Array(types.int64, 1, "C")
_TIMES = types.NPDatetime | types.NPTimedelta


def _taken_apart(context: Any, builder: Any, kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, types.Optional):  # None gives any words
        present = context.make_helper(builder, kind, value).data
        yield from _taken_apart(context, builder, kind.type, present)
    elif isinstance(kind, types.BaseTuple):
        for item_kind, item in zip(kind, cgutils.unpack_tuple(builder, value, len(kind))):
            yield from _taken_apart(context, builder, item_kind, item)
    elif isinstance(kind, types.Complex):
        parts = context.make_complex(builder, kind, value)
        for part in (parts.real, parts.imag):
            yield from _taken_apart(context, builder, kind.underlying_float, part)
    elif isinstance(kind, types.Float):
        yield builder.bitcast(context.cast(builder, value, kind, types.float64), WORD)
    else:
        yield value if isinstance(kind, _TIMES) else context.cast(builder, value, kind, types.int64)


def _put_together(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        items = [_put_together(context, builder, item, words) for item in kind]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Complex):
        parts = context.make_complex(builder, kind)
        parts.real = _put_together(context, builder, kind.underlying_float, words)
        parts.imag = _put_together(context, builder, kind.underlying_float, words)
        return parts._getvalue()
    if isinstance(kind, types.Float):
        number = builder.bitcast(next(words), ir.DoubleType())
        return context.cast(builder, number, types.float64, kind)
    word = next(words)
    return word if isinstance(kind, _TIMES) else context.cast(builder, word, types.int64, kind)


@primitive(_WORDS, widen=False)
def to_words(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    """`to_words(value)`: an array that lasts until the calling function returns."""
    words = list(_taken_apart(context, builder, kinds[0], value))
    room = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words, WORD))
    array = context.make_array(_WORDS)(context, builder)
    populate_array(
        array, data=builder.bitcast(room, WORD.as_pointer()), shape=[WORD(len(words))],
        strides=[WORD(8)], itemsize=WORD(8), meminfo=None,
    )  # fmt: skip
    return array._getvalue()


def words_reader(kind: Any) -> Any:
    """Return a function `(words, start)` with which compiled code makes a value of this type."""

    def read(context: Any, builder: Any, kinds: Any, array: Any, start: Any) -> Any:
        first = builder.gep(context.make_array(kinds[0])(context, builder, array).data, [start])
        words = (builder.load(builder.gep(first, [WORD(i)])) for i in range(2**31))
        return _put_together(context, builder, kind, words)

    return primitive(kind)(read)
