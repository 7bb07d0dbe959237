"""Lets compiled code iterate over an object that has `len` and indexing."""

from __future__ import annotations

from typing import Any

from numba.core import cgutils, imputils, types
from numba.core.datamodel import models
from numba.extending import register_model

from numba_ep.jit.records import WORD


class _Iterator(types.SimpleIteratorType):
    def __init__(self, sequence: Any) -> None:
        self.sequence = sequence
        super().__init__(f"iter({sequence})", sequence.item_type)


@register_model(_Iterator)
class _IteratorModel(models.StructModel):
    def __init__(self, manager: Any, kind: _Iterator) -> None:
        members = [("word", types.int64), ("index", types.EphemeralPointer(types.int64))]
        super().__init__(manager, kind, members)


class Iterable(types.IterableType):
    """A base for a one-word type whose items are words too."""

    item_type: Any
    #: The natives `(word) -> length` and `(word, index) -> item`.
    length: Any
    item: Any

    @property
    def iterator_type(self) -> _Iterator:
        """What Numba iterates with."""
        return _Iterator(self)


@imputils.lower_builtin("getiter", Iterable)
def _begin(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    iterator = context.make_helper(builder, sig.return_type)
    iterator.word, iterator.index = args[0], cgutils.alloca_once_value(builder, WORD(0))
    return iterator._getvalue()


@imputils.lower_builtin("iternext", _Iterator)
@imputils.iternext_impl(imputils.RefType.UNTRACKED)
def _next(context: Any, builder: Any, sig: Any, args: Any, result: Any) -> None:
    sequence, iterator = sig.args[0].sequence, context.make_helper(builder, sig.args[0], args[0])
    index = builder.load(iterator.index)
    has_more = builder.icmp_signed(
        "<", index, sequence.length.emit(context, builder, iterator.word)
    )
    result.set_valid(has_more)
    with builder.if_then(has_more):
        result.yield_(sequence.item.emit(context, builder, iterator.word, index))
        builder.store(builder.add(index, WORD(1)), iterator.index)
