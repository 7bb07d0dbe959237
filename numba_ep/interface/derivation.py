"""The chapter of `Comm` on making, comparing and freeing communicators."""

from __future__ import annotations

from typing import Any, Self

from mpi4py import MPI
from numba import types
from numba.extending import overload

from numba_ep import libmpi
from numba_ep.communicators import algebra, duplication, groups, lifetime, queries, splitting
from numba_ep.communicators.attributes import notes_of
from numba_ep.communicators.exporting import library_comm
from numba_ep.engine.comms import SELF, WORLD
from numba_ep.interface.base import CommBase, comm_word
from numba_ep.interface.errhandlers import inherit_handler
from numba_ep.interface.group import Group, group_word
from numba_ep.interface.request import Request
from numba_ep.jit.handles import method, python_conversion, rebuild, wrap
from numba_ep.jit.marshal import TypingError, plain


def _info_handle(info: MPI.Info | None) -> int:
    return libmpi.handle_of(info) if info else 0


@overload(_info_handle, strict=False)
def _compile_info_handle(info: Any) -> Any:
    if info is not None and plain(info) != types.none:
        raise TypingError("compiled code cannot give an Info: make the communicator in Python")
    return lambda info: 0


@python_conversion
def _as_duplicate(new: Any, old: CommBase, info: MPI.Info | None) -> Any:
    """As in mpi4py, a duplicate has the class of its original."""
    if info and not queries.is_passthrough(new._word):
        notes_of(new._word, duplication.DUP).hints.update(info.items())
    return wrap(type(old), new._word)


@python_conversion
def _as_part(new: Any, old: CommBase) -> Any:
    """Even a null result has the methods of its kind, which raise ERR_COMM."""
    return new or wrap(CommBase._plain_class(old.is_inter), 0)


@python_conversion
def _drop_copy(comm: CommBase) -> CommBase:
    """As in mpi4py, `free` makes a copy of a predefined communicator null."""
    if comm._word in (WORLD, SELF) and not comm._constant_name():
        comm._word = 0
    return comm


@python_conversion
def _split_type(kind: int, comm: CommBase, info: MPI.Info | None) -> int:
    guided = (
        kind in (MPI.COMM_TYPE_HW_GUIDED, MPI.COMM_TYPE_RESOURCE_GUIDED) and kind != MPI.UNDEFINED
    )
    shared = guided and info and info.get("mpi_hw_resource_type") == "mpi_shared_memory"
    return MPI.COMM_TYPE_SHARED if shared and not comm._library else kind


class Derivation(CommBase):
    """What every communicator can make. An `info` is for Python only."""

    __slots__ = ()

    @method
    def Get_group(self) -> Group:
        """Return the group; on an intercommunicator, the local one."""
        return wrap(Group, groups.get_group(self._word, False))

    group = property(Get_group)

    @method
    def Compare(self, comm: CommBase) -> int:
        """Return IDENT, CONGRUENT, SIMILAR or UNEQUAL."""
        return algebra.compare_comms(self._word, comm_word(comm))

    @method
    def Dup(self, info: MPI.Info | None = None) -> Self:
        """Return a communicator with the same ranks and topology, and a context of its own."""
        word = inherit_handler(duplication.dup(self._word, _info_handle(info)), self._word)
        return _as_duplicate(wrap(CommBase, word), self, info)

    @method
    def Clone(self) -> Self:
        """`Dup`."""
        return self.Dup()

    def Dup_with_info(self, info: MPI.Info) -> Self:
        """`Dup`, with hints."""
        return self.Dup(info)

    @method
    def Idup(self, info: MPI.Info | None = None) -> tuple[Self, Request]:
        """Start a `Dup`. The duplicate may be used once the request is complete."""
        word = inherit_handler(duplication.begin_idup(self._word), self._word)
        request = wrap(Request, duplication.start_idup(self._word, word, _info_handle(info)))
        return _as_duplicate(wrap(CommBase, word), self, info), request

    def Idup_with_info(self, info: MPI.Info) -> tuple[Self, Request]:
        """`Idup`, with hints."""
        return self.Idup(info)

    @method
    def Split(self, color: int = 0, key: int = 0) -> Any:
        """Return the communicator of the ranks with this colour, in the order of their keys."""
        word = splitting.split(self._word, color, key)
        return _as_part(rebuild(CommBase, inherit_handler(word, self._word)), self)

    @method
    def Split_type(self, split_type: int, key: int = 0, info: MPI.Info | None = None) -> Any:
        """`Split` by what ranks share: with COMM_TYPE_SHARED, their memory."""
        kind = _split_type(split_type, self, info)
        word = splitting.split_type(self._word, kind, key, _info_handle(info))
        return _as_part(rebuild(CommBase, inherit_handler(word, self._word)), self)

    @method
    def Create(self, group: Group) -> Any:
        """Return the communicator of a group, or COMM_NULL on the ranks outside it."""
        word = splitting.create(self._word, group_word(group))
        return _as_part(rebuild(CommBase, inherit_handler(word, self._word)), self)

    @method
    def Free(self) -> None:
        """Free the communicator. Operations in progress on it still complete."""
        lifetime.free_comm(self._word, False)

    @method
    def free(self) -> None:
        """`Free`, unless it is null or cannot be freed."""
        lifetime.free_comm(self._word, True)
        _drop_copy(self)

    @method
    def Abort(self, errorcode: int = 0) -> None:
        """End every process of the job."""
        lifetime.abort(self._word, errorcode)

    def to_mpi4py(self) -> MPI.Comm:
        """Return mpi4py's communicator of the same ranks, which must be in different processes.

        It is collective. The result is for libraries such as h5py, and is freed with this one.
        """
        return self._library or library_comm(self)

    @method
    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the communicator in this process."""
        return queries.comm_to_int(self._word)

    @classmethod
    @method
    def fromint(cls, arg: int) -> Any:
        """Return the communicator for what `toint` gave."""
        return rebuild(CommBase, queries.comm_from_int(arg))
