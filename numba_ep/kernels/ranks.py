"""Rank-map lookup. A rank map is a structured NumPy array with one row per rank."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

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
#: The numbers of the columns, for `lookup`.
PROCESS, LOCAL_RANK, ENDPOINT, PROCESS_INDEX = range(len(Row.__annotations__))


def _select(row: Any, column: int | None) -> Any:
    """Return what `lookup` does. Its type depends on whether there is a column."""


@overload(_select)
def _choose_select(row, column):  # with no annotations, as Numba compares them with the lambdas'
    if not isinstance(column, types.Integer):
        return lambda row, column: (row["process"], row["local_rank"])
    return lambda row, column: (
        row["process"], row["local_rank"], row["endpoint"], row["process_index"]
    )[column]  # fmt: skip


@kernel
def lookup(rank_map: Any, rank: int, column: int | None = None) -> Any:
    """Return the process and the local rank of a rank, or else one column of its row.

    Columns are numbered as in `ROW.names`. Every message finds its destination with this kernel.
    """
    return _select(rank_map[rank], column)
