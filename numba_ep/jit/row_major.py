"""Marks an array whose items are to be taken in the order of their indices, as `flat` does."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import imputils, types
from numba.core.datamodel import models
from numba.extending import register_model

from numba_ep.jit.primitives import primitive


class RowMajor(types.Array):
    """The type of a marked array."""

    def __init__(self, kind: Any) -> None:
        super().__init__(kind.dtype, kind.ndim, "A", not kind.mutable, f"row-major {kind}")

    @property
    def key(self) -> Any:
        return super().key, RowMajor


register_model(RowMajor)(models.ArrayModel)


def row_major(data: Any) -> Any:
    """Mark an array. From Python, this may give a copy, for `copy_back`."""
    return np.ascontiguousarray(data) if getattr(data, "ndim", 0) > 1 else data


def copy_back(marked: Any, data: Any) -> None:
    """Bring what was written to a marked array into the original."""
    if marked is not data:
        data[...] = marked


def _marked(kind: Any) -> Any:
    is_plain = not isinstance(kind, types.Array) or kind.ndim < 2 or kind.layout == "C"
    return kind if is_plain else RowMajor(kind)


@primitive(_marked, row_major, widen=False)
def _mark(context: Any, builder: Any, kinds: Any, data: Any) -> Any:
    return imputils.impl_ret_borrowed(context, builder, kinds[0], data)


primitive(types.none, copy_back)(lambda context, builder, kinds, marked, data: None)
