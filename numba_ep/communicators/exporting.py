"""The MPI library's communicator of the same ranks as an endpoint's, for code that needs one."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from numba_ep import errors, libmpi
from numba_ep.communicators.attributes import mark, notes_of
from numba_ep.communicators.notes import Key
from numba_ep.state.comms import Comm

_CALL = errors.call("to_mpi4py")


def _free(word: int, library: MPI.Intracomm) -> None:
    library.free()


_KEY = Key(MPI.KEYVAL_INVALID, _free)


def library_comm(comm: Any) -> MPI.Intracomm:
    """`to_mpi4py`, for one of the interface's communicators of endpoints."""
    if comm.is_inter:
        raise errors.BadType(MPI.ERR_COMM, "to_mpi4py: Merge an intercommunicator first")
    processes = comm.rank_map["process"].tolist()
    if len(set(processes)) < len(processes):
        raise errors.Exception(
            MPI.ERR_COMM,
            "to_mpi4py: the MPI library's ranks are processes, and several of this communicator's "
            "are in one. Use one endpoint in each process (`-n 1`), or Split(comm.local_rank)",
        )
    attributes, record = notes_of(comm._word, _CALL).attributes, Comm(mark(comm._word, _CALL))
    if not attributes.get(_KEY):
        # Once all are here, the first endpoint is in no other such call, so it can be the tag.
        comm.Barrier()
        tag = int(comm.rank_map["endpoint"][0]) % MPI.COMM_WORLD.Get_attr(MPI.TAG_UB)  # type: ignore[operator]
        handle = record.team.parent
        parent = libmpi.from_handle(MPI.Intracomm, handle) if handle else MPI.COMM_SELF
        everyone = parent.Get_group()
        group = everyone.Incl(processes)
        attributes[_KEY] = parent.Create_group(group, tag)
        attributes[_KEY].Set_errhandler(MPI.ERRORS_RETURN)
        group.Free()
        everyone.Free()
    return attributes[_KEY]
