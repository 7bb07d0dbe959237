"""The `w` collectives, whose blocks each have a datatype, and displacements in bytes."""

from __future__ import annotations

from typing import Any

from numba_ep.arguments.collective import ALLTOALL, NEIGHBOR_ALLTOALL, TYPED, VECTOR
from numba_ep.collectives.entry import any_collective, forms
from numba_ep.interface.base import CommBase
from numba_ep.interface.request import Prequest, Request
from numba_ep.jit.handles import method, wrap

_ALLTOALLW, _IALLTOALLW, _ALLTOALLW_INIT = forms("Alltoallw", ALLTOALL, VECTOR | TYPED)
_NEIGHBOR_ALLTOALLW, _INEIGHBOR_ALLTOALLW, _NEIGHBOR_ALLTOALLW_INIT = forms(
    "Neighbor_alltoallw", NEIGHBOR_ALLTOALL, VECTOR | TYPED
)


class TypedBlocks(CommBase):
    """`Alltoallw`."""

    __slots__ = ()

    @method
    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Alltoallv`, with a datatype for each block, and displacements in bytes."""
        any_collective(self._word, _ALLTOALLW, sendbuf, recvbuf, 0, 0, None)

    @method
    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Alltoallw`."""
        return wrap(Request, any_collective(self._word, _IALLTOALLW, sendbuf, recvbuf, 0, 0, None))

    @method
    def Alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Alltoallw`."""
        return wrap(
            Prequest, any_collective(self._word, _ALLTOALLW_INIT, sendbuf, recvbuf, 0, 0, None)
        )


class NeighborTypedBlocks(CommBase):
    """`Neighbor_alltoallw`."""

    __slots__ = ()

    @method
    def Neighbor_alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Neighbor_alltoallv`, with a datatype for each block, and displacements in bytes."""
        any_collective(self._word, _NEIGHBOR_ALLTOALLW, sendbuf, recvbuf, 0, 0, None)

    @method
    def Ineighbor_alltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_alltoallw`."""
        return wrap(
            Request, any_collective(self._word, _INEIGHBOR_ALLTOALLW, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Neighbor_alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_alltoallw`."""
        return wrap(
            Prequest,
            any_collective(self._word, _NEIGHBOR_ALLTOALLW_INIT, sendbuf, recvbuf, 0, 0, None),
        )
