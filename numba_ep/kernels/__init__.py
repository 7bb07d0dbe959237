"""The njit kernels at the heart of the runtime: tags, rank maps and reductions.

Call them from Python, from `@njit` code or from the threads of a `prange` loop.
"""

from collections.abc import Callable
from typing import Any

from numba_ep.kernels.ranks import ROW, lookup
from numba_ep.kernels.tags import decode_match, decode_tag, encode_match, encode_tag, match_mask

# It takes an `Op`, so `interface.kernels` provides it.
accumulate: Callable[[Any, Any, Any], None]
"""`accumulate(op, target, source)` does `target = source op target`, element by element."""

__all__ = [
    "ROW",
    "accumulate",
    "decode_match",
    "decode_tag",
    "encode_match",
    "encode_tag",
    "lookup",
    "match_mask",
]
