"""The compiled forms of the lowercase reductions, which carry scalars and arrays unpickled.

Each function takes the types of a method's arguments, and returns its compiled form.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI
from numba import types
from numba.extending import overload, register_jitable

from numba_ep.arguments.collective import (
    ALLREDUCE,
    EXSCAN,
    KIND_SHIFT,
    REDUCE,
    SCAN,
)
from numba_ep.collectives.entry import collective
from numba_ep.errors import BadValue, fail_call, problem
from numba_ep.interface.op import SUM, op_word
from numba_ep.jit.marshal import TypingError, plain, scalar_array
from numba_ep.kernels.reductions import MAXLOC, MINLOC, OPERATIONS
from numba_ep.passthrough.functions import declare

ALLREDUCE_CALL, REDUCE_CALL, SCAN_CALL, EXSCAN_CALL = (
    declare(name, kind << KIND_SHIFT, name.capitalize())
    for name, kind in {
        "allreduce": ALLREDUCE, "reduce": REDUCE, "scan": SCAN, "exscan": EXSCAN,
    }.items()
)  # fmt: skip
_MAX, _MIN = map(OPERATIONS.index, ("MAX", "MIN"))
_ROOT = MPI.ROOT
SCALARS = types.Number | types.Boolean | types.NPDatetime | types.NPTimedelta
_PAIR_OP = problem(MPI.ERR_OP, "a pair needs MINLOC or MAXLOC, not {0:op}", BadValue)
NONE_GIVEN = problem(MPI.ERR_ARG, "this rank has to give a value, not None", BadValue)


def _scalar_type(name: str, kind: Any, *, for_reducing: bool = False) -> Any:
    kind = plain(kind)
    if not isinstance(kind, SCALARS):
        raise TypingError(
            f"{name}: in compiled code, sendobj is a scalar, not {kind}: use {name.capitalize()} "
            "for an array, or make this call from Python"
        )
    return types.int64 if for_reducing and kind == types.boolean else kind  # True + True is 2


def _as(value: Any, kind: Any, call: int, needed: bool) -> Any:
    """Return a value as that type. None, unless a value is needed, becomes 0."""


@overload(_as, strict=False, jit_options={"forceinline": True})
def _compile_as(value: Any, kind: Any, call: Any, needed: Any) -> Any:
    def convert(value: Any, kind: Any, call: int, needed: bool) -> Any:
        return kind(value)

    def convert_optional(value: Any, kind: Any, call: int, needed: bool) -> Any:
        cell = np.zeros(1, kind)
        if value is not None:
            cell[0] = value
        elif needed:
            fail_call(call, -1, NONE_GIVEN)
        return cell[0]

    if value == kind.dtype:
        return lambda value, kind, call, needed: value
    return convert_optional if isinstance(value, types.Optional) else convert


@register_jitable
def is_root(comm: Any, root: int) -> bool:
    """Tell whether this rank is the root of a rooted call."""
    return bool(root == (_ROOT if comm.is_inter else comm.rank))


def _allreduce_array(self: Any, sendobj: Any, op: Any = SUM) -> Any:
    operand = sendobj if sendobj.flags.c_contiguous else sendobj.copy()
    total = np.empty(sendobj.shape, sendobj.dtype)
    collective(self._word, ALLREDUCE_CALL, operand, total, 0, op_word(op))
    return total


def _allreduce_pair(self: Any, sendobj: Any, op: Any = SUM) -> Any:
    """The extreme value, then the lowest index at which it occurs."""
    code = op_word(op)
    if code != MAXLOC and code != MINLOC:
        fail_call(ALLREDUCE_CALL, self.rank, _PAIR_OP, code)
    value, index = scalar_array(sendobj[0]), scalar_array(sendobj[1])
    best, found = scalar_array(sendobj[0]), scalar_array(sendobj[1])
    own_best, own_last = scalar_array(sendobj[0]), scalar_array(sendobj[1])
    collective(self._word, ALLREDUCE_CALL, value, best, 0, _MAX if code == MAXLOC else _MIN)
    collective(self._word, ALLREDUCE_CALL, index, found, 0, _MAX)
    own_best[0], own_last[0] = best[0], found[0]
    if self.is_inter:  # those are the other group's, which has ours
        collective(self._word, ALLREDUCE_CALL, best, own_best, 0, _MAX)
        collective(self._word, ALLREDUCE_CALL, found, own_last, 0, _MAX)
    if value[0] != own_best[0] and value[0] == value[0]:
        index[0] = own_last[0]
    collective(self._word, ALLREDUCE_CALL, index, found, 0, _MIN)
    return best[0], found[0]


def allreduce(self: Any, sendobj: Any, op: Any = SUM) -> Any:
    """For a scalar, an array or a pair."""
    if isinstance(sendobj, types.Array):
        return _allreduce_array
    if isinstance(sendobj, types.BaseTuple) and len(sendobj) == 2:
        return _allreduce_pair
    return _same_type_reduction("allreduce", sendobj, ALLREDUCE_CALL)


def _same_type_reduction(name: str, given: Any, call: int) -> Any:
    kind = _scalar_type(name, given, for_reducing=True)

    def reduction(self: Any, sendobj: Any, op: Any = SUM) -> Any:
        value = _as(sendobj, kind, call, True)
        total = scalar_array(value)
        collective(self._word, call, scalar_array(value), total, 0, op_word(op))
        return total[0]

    return reduction


def scan(self: Any, sendobj: Any, op: Any = SUM) -> Any:
    """For a scalar."""
    return _same_type_reduction("scan", sendobj, SCAN_CALL)


def exscan(self: Any, sendobj: Any, op: Any = SUM) -> Any:
    """For a scalar. Rank 0 gets None."""
    kind = _scalar_type("exscan", sendobj, for_reducing=True)

    def reduction(self: Any, sendobj: Any, op: Any = SUM) -> Any:
        value = _as(sendobj, kind, EXSCAN_CALL, True)
        total = scalar_array(value)
        collective(self._word, EXSCAN_CALL, scalar_array(value), total, 0, op_word(op))
        return total[0] if self.rank else None

    return reduction


def reduce(self: Any, sendobj: Any, op: Any = SUM, root: Any = 0) -> Any:
    """For a scalar. All but the root get None."""
    kind = _scalar_type("reduce", sendobj, for_reducing=True)

    def reduction(self: Any, sendobj: Any, op: Any = SUM, root: int = 0) -> Any:
        value = _as(sendobj, kind, REDUCE_CALL, root >= 0)
        total = scalar_array(value)
        collective(self._word, REDUCE_CALL, scalar_array(value), total, root, op_word(op))
        return total[0] if is_root(self, root) else None

    return reduction
