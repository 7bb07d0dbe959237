"""Gives numba-mpi's functions mpi4py's spelling, so that it runs the same kernels.

Each method is one compiled call of numba-mpi, which knows only the world communicator.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import numba_mpi
import numpy as np
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, PROC_NULL, get_vendor
from numba import njit, types
from numba.extending import overload_method

__all__ = ["ANY_SOURCE", "ANY_TAG", "COMM_WORLD", "KERNELS", "PROC_NULL", "Request"]

KERNELS = {
    *("pingpong", "pingpong_used", "pingpong_f32", "pingpong_any", "stream", "ring", "exchange"),
    *("barrier", "allreduce", "allreduce_used", "allreduce_f32", "bcast"),
    *("stencil", "cg", "particle_mesh", "even_load", "moving_load", "hot_spot", "memory"),
}
if get_vendor()[0] == "Open MPI":
    KERNELS.remove("stream")  # In numba-mpi 1.3, waitall corrupts the heap there.


class World(NamedTuple):
    """The world communicator."""

    rank: int
    size: int


COMM_WORLD = World(int(numba_mpi.rank()), int(numba_mpi.size()))

METHODS = {
    "Send": lambda comm, buf, dest, tag: numba_mpi.send(buf, dest, tag),
    "Recv": lambda comm, buf, source, tag: numba_mpi.recv(buf, source, tag),
    "Isend": lambda comm, buf, dest, tag: numba_mpi.isend(buf, dest, tag)[1][0],
    "Irecv": lambda comm, buf, source, tag: numba_mpi.irecv(buf, source, tag)[1][0],
    "Sendrecv": lambda comm, sendbuf, dest, sendtag, recvbuf, source, recvtag: numba_mpi.sendrecv(
        sendbuf, dest, recvbuf, source, sendtag, recvtag
    ),
    "Barrier": lambda comm: numba_mpi.barrier(),
    "Bcast": lambda comm, buf: numba_mpi.bcast(buf, 0),
    "Allreduce": lambda comm, sendbuf, recvbuf: numba_mpi.allreduce(sendbuf, recvbuf),
}


def _add_method(name: str) -> None:
    method = METHODS[name]
    overload_method(types.NamedUniTuple, name)(functools.wraps(method)(lambda *args: method))


for _name in METHODS:
    _add_method(_name)

Request = ModuleType("Request")  # Numba resolves a module's attributes when it compiles.
vars(Request)["Waitall"] = njit(lambda requests: numba_mpi.waitall(np.array(requests)))
