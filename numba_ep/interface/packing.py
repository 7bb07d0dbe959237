"""Lets `Pack`, `Unpack` and `Pack_size` of mpi4py's `Datatype` take our communicators.

Datatypes are mpi4py's own objects, whose methods would refuse them. All ranks share one data
representation, so the communicator makes no difference to what is packed.
"""

from __future__ import annotations

import functools
from typing import Any

from mpi4py import MPI

from numba_ep.interface.base import CommBase
from numba_ep.libmpi.methods import replace_method


def _library_comm(comm: Any) -> Any:
    if not isinstance(comm, CommBase):
        return comm
    return MPI.COMM_SELF if comm else MPI.COMM_NULL


def _with_any_comm(original: Any) -> Any:
    @functools.wraps(original)
    def call(*args: Any, **keywords: Any) -> int:
        if "comm" in keywords:
            return original(*args, **keywords | {"comm": _library_comm(keywords["comm"])})
        return original(*args[:-1], *map(_library_comm, args[-1:]), **keywords)

    return call


for _name in ("Pack", "Unpack", "Pack_size"):
    replace_method(MPI.Datatype, _name, _with_any_comm(vars(MPI.Datatype)[_name]))
