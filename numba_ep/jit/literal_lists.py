"""Lets a method take a list whose items differ in type, such as `[array, MPI.DOUBLE]`.

Numba types one as a `LiteralList`, which it refuses to pass unless the method is compiled anew for
every constant among its arguments. So the method is given the tuple of the same items.
"""

from __future__ import annotations

from typing import Any

from numba.core import cgutils, errors, imputils, types
from numba.core.typing import templates
from numba.extending import overload, register_model

from numba_ep.jit.explanations import explain_call
from numba_ep.jit.pruning import marked_key, register_marked

#: The name and the function for the key of each method's template.
_METHODS: dict[Any, tuple[str, Any]] = {}


def as_tuples(kind: Any) -> Any:
    """Return a type with a tuple in place of each such list in it."""
    if isinstance(kind, types.LiteralList | types.Tuple):
        items = [as_tuples(item) for item in kind.types]
        if isinstance(kind, types.LiteralList) or items != list(kind.types):
            return types.BaseTuple.from_types([types.unliteral(item) for item in items])
    return kind


@imputils.lower_cast(types.LiteralList, types.BaseTuple)
def _to_tuple(context: Any, builder: Any, old: Any, new: Any, value: Any) -> Any:
    items = zip(cgutils.unpack_tuple(builder, value, len(old)), old, new, strict=True)
    return context.make_tuple(builder, new, [context.cast(builder, *item) for item in items])


class _Method(types.BoundFunction):
    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        keywords = {name: as_tuples(kind) for name, kind in kws.items()}
        args = tuple(map(as_tuples, args))
        try:
            return super().get_call_type(context, args, keywords)
        except errors.TypingError:
            explain_call(*_METHODS[self.template.key], (self.this, *args), keywords)
            raise

    def get_impl_key(self, sig: Any) -> Any:
        return marked_key(self.template.key)


register_model(_Method)(lambda manager, kind: manager[kind.this])


def overload_method_with_lists(owner: Any, name: str, function: Any, **options: Any) -> None:
    """As Numba's `overload_method(owner, name, **options)(function)`."""
    _METHODS[owner, name] = name, function
    register_marked((owner, name))
    base = templates.make_overload_method_template(owner, name, function, inline="never", **options)

    class _Template(base):  # type: ignore[misc, valid-type]
        def _resolve(self, kind: Any, attribute: str) -> Any:
            bound = super()._resolve(kind, attribute)
            return bound and _Method(bound.template.__base__, kind)

    templates.infer_getattr(_Template)
    overload(function, **options)(function)
