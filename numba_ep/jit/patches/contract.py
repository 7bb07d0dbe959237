"""The means to change Numba. Each checks that Numba is as the patch assumes, or raises."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba

#: The dotted name of everything that has been changed, and the module that changed it.
APPLIED: list[tuple[str, str]] = []


class PatchError(ImportError):
    """Numba is not as one of our patches assumes."""


def require(holds: object, assumption: str) -> None:
    """Raise unless an assumption about Numba holds."""
    if not holds:
        raise PatchError(
            f"numba_ep cannot work with Numba {numba.__version__}: it assumes that {assumption}"
        )


def replaces(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Put a function in the place of one that a module or class of Numba's has.

    Its first parameter receives the original. The others must be named as the original's are.
    """
    place = f"{owner.__name__}.{name}"

    def install(patch: Callable[..., Any]) -> Callable[..., Any]:
        original: Any = getattr(owner, name, None)
        require(callable(original), f"{place} exists")
        assumed = list(inspect.signature(patch).parameters)[1:]
        found = list(inspect.signature(original).parameters)
        require(found == assumed, f"{place} takes {assumed}, but it takes {found}")

        @functools.wraps(original)
        def patched(*args: Any, **keywords: Any) -> Any:
            return patch(original, *args, **keywords)

        setattr(owner, name, patched)
        APPLIED.append((place, patch.__module__))
        return patch

    return install


def extends(owner: Any, name: str, *keys: type) -> Callable[[Callable[..., Any]], Any]:
    """Enter a function under each key in one of Numba's tables of extensions."""
    place = f"{owner.__name__}.{name}"

    def install(patch: Callable[..., Any]) -> Callable[..., Any]:
        table: Any = getattr(owner, name, None)
        require(isinstance(table, dict), f"{place} is a table")
        require(table.keys().isdisjoint(keys), f"nothing else has an entry for {keys} in {place}")
        table.update(dict.fromkeys(keys, patch))
        APPLIED.append((place, patch.__module__))
        return patch

    return install
