"""MPI endpoints for Numba: mpi4py's interface, with threads as ranks, in compiled code too."""

import typing as _typing

import numba_ep.buffers.from_compiled
import numba_ep.interface.clock
import numba_ep.interface.kernels
import numba_ep.interface.mistakes
import numba_ep.interface.packing
from numba_ep import kernels as kernels, numba_mpi as numba_mpi, types as types
from numba_ep.errors import (
    DeadlockError as DeadlockError,
    EndpointFailed as EndpointFailed,
    Exception as Exception,
)
from numba_ep.interface import scope as _scope
from numba_ep.interface.buffering import (
    Attach_buffer as Attach_buffer,
    Detach_buffer as Detach_buffer,
    Flush_buffer as Flush_buffer,
    Iflush_buffer as Iflush_buffer,
)
from numba_ep.interface.comm import (
    COMM_NULL as COMM_NULL,
    COMM_SELF as COMM_SELF,
    COMM_WORLD as COMM_WORLD,
    Cartcomm as Cartcomm,
    Comm as Comm,
    Distgraphcomm as Distgraphcomm,
    Graphcomm as Graphcomm,
    Intercomm as Intercomm,
    Intracomm as Intracomm,
    Topocomm as Topocomm,
)
from numba_ep.interface.errhandlers import Errhandler as Errhandler
from numba_ep.interface.file import FILE_NULL as FILE_NULL, File as File
from numba_ep.interface.grids import Compute_dims as Compute_dims
from numba_ep.interface.group import (
    GROUP_EMPTY as GROUP_EMPTY,
    GROUP_NULL as GROUP_NULL,
    Group as Group,
)
from numba_ep.interface.message import (
    MESSAGE_NO_PROC as MESSAGE_NO_PROC,
    MESSAGE_NULL as MESSAGE_NULL,
    Message as Message,
)
from numba_ep.interface.mpi4py_tools import guard_tools as _guard_tools
from numba_ep.interface.op import Op as Op
from numba_ep.interface.phases import (
    begin_phase as begin_phase,
    end_phase as end_phase,
    phase as phase,
)
from numba_ep.interface.private import (
    _addressof as _addressof,
    _comm_lock as _comm_lock,
    _comm_lock_table as _comm_lock_table,
    _commctx_inter as _commctx_inter,
    _commctx_intra as _commctx_intra,
    _handleof as _handleof,
    _sizeof as _sizeof,
)
from numba_ep.interface.request import (
    REQUEST_NULL as REQUEST_NULL,
    Grequest as Grequest,
    Prequest as Prequest,
    Request as Request,
)
from numba_ep.interface.status import Status as Status
from numba_ep.interface.win import WIN_NULL as WIN_NULL, Win as Win
from numba_ep.launch.finalizing import (
    Finalize as Finalize,
    Init as Init,
    Init_thread as Init_thread,
    Is_finalized as Is_finalized,
    Is_initialized as Is_initialized,
)
from numba_ep.launch.team import (
    Team as Team,
    create_endpoints as create_endpoints,
    current as current,
    run as run,
)
from numba_ep.tracing.stand_ins import install as _install_tracing

__version__ = "0.1.0"
_guard_tools()
_install_tracing()

# "X as X" above tells type checkers that a name is public.
if _typing.TYPE_CHECKING:
    from numba_ep.interface.forwarded import *  # noqa: F403
else:
    __all__ = _scope.public_names(globals())
    _forwarded = _scope.forwarded(globals())
    globals().update(_forwarded)
