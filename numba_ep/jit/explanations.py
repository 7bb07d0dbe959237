"""Puts the cause first when compiled code misuses one of our objects.

Numba reports a call that it cannot type as a list of all that it tried, and any method that has no
compiled form as an unknown attribute.
"""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from typing import Any

from numba.core import errors, types
from numba.core.typing import templates

#: Each takes a parameter and its Numba type, and returns what is wrong with that, or None.
ARGUMENT_CHECKS: list[Callable[[inspect.Parameter, Any], str | None]] = []
_FROM_PYTHON = "make the call from Python, and pass the compiled function what it needs"


class Mistake(errors.TypingError):
    """A typing error whose text is complete."""

    def __init__(self, text: str) -> None:
        super().__init__(text, highlighting=False)


def describe(kind: Any) -> str:
    """Name a Numba type as its user would."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.Array):
        return f"a {kind.ndim}-D array of {kind.dtype}"
    if isinstance(kind, types.List | types.ListType):
        return f"a list of {str(kind.dtype).removeprefix('numba_ep.')}"
    if isinstance(kind, types.TypeRef):
        return "a class"
    if isinstance(kind, types.Callable):
        return "a function"
    names = {types.UnicodeType: "a string", types.DictType: "a dict", types.NoneType: "None"}
    return names.get(type(kind)) or str(kind).replace("numba_ep.", "")


def _usage(name: str, signature: inspect.Signature) -> str:
    parameters = list(signature.parameters.values())[1:]
    names = [f"{each.name}{'' if each.default is each.empty else '=...'}" for each in parameters]
    return f"{name}({', '.join(names)})"


def explain_call(name: str, function: Any, args: Any, keywords: Any) -> None:
    """Raise what is wrong with the types of a method's arguments, if that can be told."""
    signature = inspect.signature(function)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        raise Mistake(f"{name}: {error}; write {_usage(name, signature)}") from None
    for parameter, kind in list(given.items())[1:]:
        for check in ARGUMENT_CHECKS:
            if text := check(signature.parameters[parameter], kind):
                raise Mistake(f"{name}: {parameter} {text}") from None
    try:
        function.compiled(*args, **keywords)
    except errors.TypingError as error:
        raise Mistake(error.msg if name in error.msg else f"{name}: {error.msg}") from None


def _compiles(member: Any) -> bool:
    return hasattr(getattr(member, "fget", member), "compiled")


def _with_subclasses(cls: type) -> list[type]:
    return [cls, *(each for sub in type.__subclasses__(cls) for each in _with_subclasses(sub))]


def explain_attribute(owner: str, classes: tuple[type, ...], name: str) -> None:
    """Raise why compiled code has no such attribute of these classes, unless it has."""
    everything = [each for cls in classes for each in _with_subclasses(cls)]
    members = {each: getattr(cls, each) for cls in everything[::-1] for each in dir(cls)}
    member = members.get(name)
    if name.startswith("_"):
        return
    if name not in members:
        likely = difflib.get_close_matches(name, members, 1)
        likely = [each for each in members if each.lower() == name.lower()] or likely
        cure = f"did you mean {likely[0]}?" if likely else "see the manual's table of calls"
        raise Mistake(f"{owner} has no attribute {name!r}: {cure}")
    if hasattr(member, "out_of_scope"):
        raise Mistake(f"{owner}.{name}: {member.__doc__}")
    twins = name.capitalize(), name.removesuffix("_with_info")
    twin = next((each for each in twins if each != name and _compiles(members.get(each))), None)
    if twin:
        given = ", with arrays" if name.islower() else ""
        raise Mistake(f"{owner}.{name} is Python only: in compiled code, use {twin}{given}")
    if not _compiles(member):
        raise Mistake(f"{owner}.{name} is Python only: {_FROM_PYTHON}")


def explain_attributes_of(key: Any, owner: str, classes: tuple[type, ...]) -> None:
    """Explain the attributes that no template registered so far gives a Numba type."""

    class _Explaining(templates.AttributeTemplate):
        def generic_resolve(self, kind: Any, name: str) -> None:
            explain_attribute(owner, classes, name)

    _Explaining.key = key
    templates.infer_getattr(_Explaining)


@templates.infer_getattr
class _ModuleAttributes(templates.AttributeTemplate):
    key = types.Module

    def generic_resolve(self, kind: Any, name: str) -> None:
        module = kind.pymod
        if module.__name__ not in ("numba_ep", "mpi4py.MPI"):
            return
        if not module.Comm.__module__.startswith("numba_ep."):  # as it is under the launcher
            return
        if not hasattr(module, name):
            likely = difflib.get_close_matches(name, dir(module), 1)
            cure = f": did you mean {likely[0]}?" if likely else ""
            raise Mistake(f"{module.__name__} has no attribute {name!r}{cure}")
        try:
            self.context.resolve_value_type(getattr(module, name))
        except (ValueError, errors.TypingError):
            raise Mistake(f"{module.__name__}.{name} is Python only: {_FROM_PYTHON}") from None
