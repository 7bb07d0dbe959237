"""Rank-map lookup. A rank map is a structured NumPy array with one row per rank."""

from __future__ import annotations

from typing import Any

import numpy as np

from numba_ep.jit.build import kernel
from numba_ep.jit.records import Int32, Record


class Row(Record):
    """Where one rank of a communicator is."""

    #: Its process, as a rank in the team's parent.
    process: Int32
    #: Its index among the communicator's endpoints in that process.
    local_rank: Int32
    #: Its rank in the team, which identifies the endpoint in every communicator.
    endpoint: Int32
    #: The index of its process among the communicator's processes, in order of their lowest ranks.
    process_index: Int32


ROW = np.dtype([(name, np.int32) for name in Row.__annotations__])


@kernel
def lookup(rank_map: Any, rank: int) -> tuple[int, int]:
    """Return the process and the local rank of a rank."""
    row = rank_map[rank]
    return row["process"], row["local_rank"]


@kernel
def endpoint_of(rank_map: Any, rank: int) -> int:
    """Return the team's rank for a rank."""
    return rank_map[rank]["endpoint"]
