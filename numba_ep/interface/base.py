"""What every chapter of `Comm` builds on: the handle, its Numba type and the basic queries."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from mpi4py import MPI

from numba_ep.communicators import queries
from numba_ep.engine.comms import SELF, WORLD
from numba_ep.errors import Site, call
from numba_ep.interface.errhandlers import Handled
from numba_ep.jit.handles import (
    allocating_method,
    method,
    new_word_type,
    word_function,
    wrap,
)
from numba_ep.jit.views import array_viewer
from numba_ep.kernels.ranks import ROW
from numba_ep.passthrough import comms
from numba_ep.state.comms import RankMap

_view_rows = array_viewer(ROW, writable=False)


def word_of(comm: Any) -> int:
    """Return the handle of one of our communicators, or of one of mpi4py's."""
    if isinstance(comm, CommBase):
        return comm._word
    if isinstance(comm, MPI.Comm):
        return comms.word_of(comm)
    raise TypeError(f"expected a communicator, not {type(comm).__name__}")


def or_mpi4py(function: Any) -> Any:
    """On a pass-through communicator, call mpi4py's method, which its peers will be calling too."""

    @functools.wraps(function)
    def choose(self: CommBase, *args: Any, **keywords: Any) -> Any:
        library = self._library
        if library is None:
            return function(self, *args, **keywords)
        return getattr(library, function.__name__)(*args, **keywords)

    return choose


class CommBase(Handled):
    """The root of the communicator classes. `rebuild(CommBase, word)` gives the right one."""

    __slots__ = ()
    _library_class = MPI.Comm
    #: Set once all the classes exist: returns the class for a handle.
    _class_of: ClassVar[Callable[[int], Any]]
    #: Likewise: returns `Intercomm` or `Intracomm`, given whether it is the former.
    _plain_class: ClassVar[Callable[[bool], Any]]

    @classmethod
    def _from_word(cls, word: int) -> Any:
        return wrap(CommBase._class_of(word), word)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """As in mpi4py, the two predefined communicators mean the receiver's own."""
        if self._constant_name() or not self:
            return super().__reduce__()
        if self._library is not None:
            return CommBase._plain_class(self.is_inter), (self._library,)
        if word := queries.predefined_word(self._word):
            return wrap, (type(self), word)
        return super().__reduce__()

    def _site(self, name: str) -> Site:
        return Site(queries.comm_address(self._word, call(name)))

    @property
    def _library(self) -> Any:
        """mpi4py's object if this is a pass-through communicator, else None."""
        return comms.mpi_comm_of(self._word)

    @method
    def __bool__(self) -> bool:
        return queries.live_comm(self._word) != 0

    @method
    def Get_rank(self) -> int:
        """Return this endpoint's rank."""
        return queries.rank_of(self._word)

    @method
    def Get_size(self) -> int:
        """Return the number of ranks; on an intercommunicator, that of the local group."""
        return queries.size_of(self._word)

    @method
    def Is_inter(self) -> bool:
        """Tell whether this is an intercommunicator."""
        return bool(queries.is_inter(self._word))

    @method
    def Is_intra(self) -> bool:
        """Tell whether this is an intracommunicator."""
        return queries.is_inter(self._word) == 0

    rank, size = property(Get_rank), property(Get_size)
    is_inter, is_intra = property(Is_inter), property(Is_intra)

    @property
    @method
    def process(self) -> int:
        """This endpoint's process, as a rank in the team's parent."""
        return queries.process_of(self._word)

    @property
    @method
    def local_rank(self) -> int:
        """This endpoint's index among the communicator's endpoints in its process."""
        return queries.local_rank_of(self._word)

    @property
    @method
    def local_size(self) -> int:
        """The number of the communicator's endpoints in this process."""
        return queries.local_size_of(self._word)

    @property
    @allocating_method
    def rank_map(self) -> np.ndarray[Any, Any]:
        """A read-only row for each rank that messages go to, with `process` and `local_rank`."""
        ranks = RankMap(queries.rank_map_of(self._word))
        return _view_rows(ranks.owner, ranks.rows.address, ranks.size)


CommBase.numba_type = new_word_type(
    "Comm",
    (CommBase, MPI.Comm),
    word_of,
    CommBase._from_word,
    live=queries.live_comm,
    is_stable=lambda word: word in (0, WORLD, SELF),
    drops_gil=True,
)
#: `word_of`, for a method that compiles.
comm_word = word_function(CommBase.numba_type, "a communicator")
