"""Helpers that several chapters share. Cached cases do not notice a change to this file."""

import numpy as np
from numba.extending import register_jitable


@register_jitable
def neighbours(comm):
    """The ranks to the left and to the right, on a ring."""
    return (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size


@register_jitable
def pattern(size, seed):
    """Bytes whose period is a prime, so that a shifted or repeated chunk shows."""
    return (np.arange(seed, seed + size) % 251).astype(np.uint8)
