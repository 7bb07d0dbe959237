"""Gives each pass-through communicator one `Comm` record, which lasts until it is freed.

All of them share one endpoint, which belongs to no real team and serves to hold their requests.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

import mpi4py
from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.buffers.datatypes import load_datatypes
from numba_ep.engine.comms import COMMS, blank_comm, find_comm, set_topology
from numba_ep.engine.waiting import SPINS
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.jit.records import singleton
from numba_ep.jit.system import free
from numba_ep.state.comms import Comm
from numba_ep.state.endpoints import Endpoint, Team
from numba_ep.state.inboxes import Inbox
from numba_ep.state.pools import give_back

PASSTHROUGH = singleton(Endpoint, "library_endpoint")
PASSTHROUGH.team, PASSTHROUGH.inbox = (
    singleton(Team, "library_team"),
    singleton(Inbox, "library_inbox"),
)
PASSTHROUGH.spins = SPINS
_WRAP = errors.call("Comm")
_CLASSES = {MPI.UNDEFINED: MPI.Intracomm, MPI.CART: MPI.Cartcomm, MPI.GRAPH: MPI.Graphcomm,
            MPI.DIST_GRAPH: MPI.Distgraphcomm}  # fmt: skip
_guard = threading.RLock()


@native
def forget_comm(word: int) -> None:
    """Make the handle of a pass-through communicator null, unless it is already."""
    comm = find_comm(word)
    if comm:
        free(comm.neighbours)
        give_back(COMMS, comm)


@native
def library_handle(word: int) -> int:
    """Return the MPI handle of a pass-through communicator, or 0 for any other handle."""
    comm = find_comm(word)
    return comm.handle if comm and comm.is_passthrough else 0


@functools.cache
def _keyval() -> int:
    load_datatypes()
    libmpi.load_world()
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, word: forget_comm(word))


def _copy_topology(word: int, comm: Any) -> None:
    if comm.topology == MPI.DIST_GRAPH:
        weights = comm.Get_dist_neighbors()[2]
        details = [1, *weights[0], *weights[1]] if weights else [0]
    else:
        details = [*comm.Get_topo()[0], *comm.Get_topo()[1]]
    set_topology(word, comm.topology, comm.inedges, comm.outedges, details)  # type: ignore[arg-type]


def word_of(mpi_comm: MPI.Comm) -> int:
    """Return the handle for one of mpi4py's communicators."""
    if not mpi_comm:
        return 0
    with _guard:
        word = mpi_comm.Get_attr(_keyval())
        if word is None:
            comm = Comm(int(blank_comm(PASSTHROUGH, _WRAP)))
            comm.is_passthrough, comm.is_inter = True, mpi_comm.is_inter
            comm.handle, comm.rank, comm.size = (
                libmpi.handle_of(mpi_comm),
                mpi_comm.rank,
                mpi_comm.size,
            )
            comm.peer_count = MPI.Intercomm(mpi_comm).remote_size if comm.is_inter else comm.size
            if not comm.is_inter and mpi_comm.is_topo:
                _copy_topology(comm.word, _CLASSES[mpi_comm.topology](mpi_comm))
            word = comm.word
            mpi_comm.Set_attr(_keyval(), word)
    return word


def mpi_comm_of(word: int) -> Any:
    """Return mpi4py's object for a pass-through communicator, or None for any other handle."""
    handle = library_handle(word)
    if not handle:
        return None
    comm = libmpi.from_handle(MPI.Comm, handle)
    return MPI.Intercomm(comm) if comm.is_inter else _CLASSES[comm.topology](comm)


@callback
def adopt_comm(handle: int) -> int:
    """Return our handle for a communicator that the library has just made, or 0 if it is null."""
    comm = libmpi.from_handle(MPI.Comm, handle)
    if comm and mpi4py.rc.errors == "exception":  # as mpi4py does, whatever the parent's handler
        comm.Set_errhandler(MPI.ERRORS_RETURN)
    return word_of(comm)
