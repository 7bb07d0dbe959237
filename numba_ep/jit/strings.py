"""The characters of a string in compiled code. Numba's own loop over them is slow to compile."""

from __future__ import annotations

from typing import Any

from numba.core import types

from numba_ep.jit.primitives import primitive
from numba_ep.jit.records import WORD

_PARTS = types.UniTuple(types.int64, 3)


@primitive(_PARTS)
def string_parts(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    """Return the address of a string's characters, their number, and the bytes of each."""
    unicode = context.cast(builder, value, kinds[0], types.unicode_type)
    text = context.make_helper(builder, types.unicode_type, unicode)
    parts = builder.ptrtoint(text.data, WORD), text.length, builder.sext(text.kind, WORD)
    return context.make_tuple(builder, _PARTS, parts)
