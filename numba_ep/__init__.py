"""MPI endpoints for Numba: mpi4py's interface, with threads as ranks, in compiled code too."""

from typing import Any as _Any

import numba_ep.buffers.from_compiled
import numba_ep.interface.clock
import numba_ep.interface.kernels
from numba_ep import kernels, types
from numba_ep.errors import DeadlockError, EndpointFailed, Exception
from numba_ep.interface import scope as _scope
from numba_ep.interface.buffering import Attach_buffer, Detach_buffer, Flush_buffer, Iflush_buffer
from numba_ep.interface.comm import (
    COMM_NULL,
    Cartcomm,
    Comm,
    Distgraphcomm,
    Graphcomm,
    Intercomm,
    Intracomm,
    Topocomm,
)
from numba_ep.interface.grids import Compute_dims
from numba_ep.interface.group import GROUP_EMPTY, GROUP_NULL, Group
from numba_ep.interface.message import MESSAGE_NO_PROC, MESSAGE_NULL, Message
from numba_ep.interface.op import Op
from numba_ep.interface.request import REQUEST_NULL, Grequest, Prequest, Request
from numba_ep.interface.status import Status
from numba_ep.interface.win import WIN_NULL, Win
from numba_ep.launch.team import Team, create_endpoints, current, run
from numba_ep.tracing.stand_ins import install as _install_tracing

__version__ = "0.1.0"
_install_tracing()


def __getattr__(name: str) -> _Any:
    """Whatever needs no communicator is mpi4py's own."""
    return _scope.from_mpi4py(name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_scope.SHARED})
