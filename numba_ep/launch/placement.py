"""How the processes of one machine share its cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numba


def fair_share(mine: frozenset[int], machine: Sequence[frozenset[int]]) -> int:
    """Return a process's default count, given its cores and those of each on its machine."""
    users = Counter(core for cores in machine for core in cores)
    share = int(sum(Fraction(1, users[core]) for core in mine))
    return max(1, min(share, numba.config.NUMBA_NUM_THREADS))  # so that prange can run them


def is_crowded(mine: frozenset[int], machine: Sequence[tuple[frozenset[int], int]]) -> bool:
    """Tell whether endpoints have to share cores, given each process's cores and count."""
    load = sum(Fraction(count * len(cores & mine), len(cores)) for cores, count in machine)
    return load > len(mine)
