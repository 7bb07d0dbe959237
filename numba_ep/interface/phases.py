"""Phases: slices of the user's own in the timeline. With tracing off they do nothing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numba import types
from numba.extending import overload, register_jitable

from numba_ep import errors
from numba_ep.jit.marshal import TypingError, plain
from numba_ep.jit.strings import string_parts
from numba_ep.state.tracks import TRACING
from numba_ep.tracing import marks

_NO_NAME = "the name of a phase is a string, not {}"


def _begin(name: str) -> int:
    if not isinstance(name, str):
        raise errors.BadType(MPI.ERR_ARG, _NO_NAME.format(type(name).__name__))
    if not TRACING.is_on:
        return 0
    characters = np.array([*map(ord, name)], np.uint32)
    return marks.begin_phase(characters.ctypes.data, len(name), characters.itemsize)


def begin_phase(name: str) -> None:
    """Start a phase on this rank's track of the timeline. Phases may nest. It compiles."""
    _begin(name)


@overload(begin_phase, strict=False)
def _compiled_begin_phase(name: Any) -> Any:
    if plain(name) != types.unicode_type:
        raise TypingError(_NO_NAME.format(name))

    def begin(name: Any) -> None:
        characters, length, width = string_parts(name)
        marks.begin_phase(characters, length, width)

    return begin


@register_jitable
def end_phase() -> None:
    """End the phase that this rank began last. It compiles."""
    marks.end_phases(-1)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Make a `with` block, or each call of a function that this decorates, a phase.

    It also ends the phases that an exception has left open inside it.
    """
    outer = _begin(name)
    try:
        yield
    finally:
        if TRACING.is_on:
            marks.end_phases(outer)
