"""The kernel that takes an `Op`, which `numba_ep.kernels` gets from here."""

from __future__ import annotations

from typing import Any

from numba.extending import register_jitable

from numba_ep import errors, kernels
from numba_ep.arguments.user_ops import reduce_local
from numba_ep.interface.op import op_word

_ACCUMULATE = errors.call("accumulate")


@register_jitable
def accumulate(op: Any, target: Any, source: Any) -> None:
    """`target = source op target`, element by element, for arrays of one size and dtype."""
    reduce_local(_ACCUMULATE, op_word(op), source, target)


kernels.accumulate = accumulate
